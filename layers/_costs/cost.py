"""The base of all costs."""

import math
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from gpublas import Blas, GPUArray, gpuarray, hooks
from gpublas.hooks import scopedDevice, signature, watchers
from gpublas.training import scaled, tally
from layers._core.checks import Data, ModuleError, ModuleTypeError, labelOf, mapArrays


class Cost:
    """The base class of all costs, or loss functions. `cost(pred, target)` returns the error and its gradient.

    The error is a float, and the gradient is exactly −∂error/∂pred, ready to pass to a layer's `backward`. It is also
    kept in `grad`.

    To write a cost, define `calcGrad`, `calcError` and `calcVal`, which get C-contiguous arrays; or use `Loss`, which
    needs only a function. `devErr` holds the last error times the batch size, and `accumErr` the sum of those. Both are
    0-d arrays on the prediction's device: float64 for a float64 prediction, and otherwise float32.
    """

    grad: Data = hooks.Result()
    _transcribes: ClassVar[bool] = False  # whether it takes [logits, lengths] and [flat labels, label lengths]
    _targetKind: ClassVar[Literal["floats", "ids", "any"] | None] = None  # None where it is not known
    _versionToken: object = None  # recordings hold only while this stays
    _lossScale: GPUArray | None = None  # an optimizer's, set by its `scaleLoss`
    _sizes: Any = None  # the batch size, and `_termsIn`, of the prediction that was accepted last
    _sums: GPUArray | None = None  # of `tally`; a pickle of the first release has none

    def __init__(self, *, name: str | None = None) -> None:
        self.name = name
        self.grad = None
        self.devErr = gpuarray.zeros(())
        self.accumErr = gpuarray.zeros(())
        self._sums = _newSums(self.devErr.device)
        self._batchsize = 0
        self._samples = 0
        self._accepted: object = None  # the signatures of arguments that have passed `_check`

    def __getstate__(self) -> Any:
        """A copy has no `grad`, and is scaled only if the optimizer that undoes the scale is copied with it."""
        state = {name: value for name, value in vars(self).items() if name != "_lossScale"}
        state |= {"grad": None, "_accepted": None}
        whole = super().__getstate__()
        return (state, whole[1]) if isinstance(whole, tuple) else state  # the second part holds a subclass's slots

    @property
    def _label(self) -> str:
        return labelOf(self)

    def calcGrad(self, pred: Data, target: Data) -> Data:
        """Returns −∂error/∂pred."""
        raise NotImplementedError(f"{self._label} does not define calcGrad")

    def calcError(self, pred: Data, target: Data) -> None:
        """Writes error × batch size to `devErr`, and adds it to `accumErr`."""
        self._writeError(*self._accept(pred, target))
        Blas.toVectorAddVector(self.accumErr, self.devErr)

    def _writeError(self, pred: Data, target: Data) -> GPUArray | None:
        """A built-in cost writes `devErr` here. It returns what `_countTerms` would, which it has found on the way."""
        raise NotImplementedError(f"{self._label} does not define calcError")

    def calcVal(self, pred: Data, target: Data) -> float:
        """Returns the measure that `validate` reports."""
        raise NotImplementedError(f"{self._label} does not define calcVal")

    def __call__(self, pred: Data, target: Data, queryError: bool = True, *, sampleWeights: Any = None) -> Any:
        """Returns (error, grad). With `queryError=False` it returns only `grad`, and does not wait for the device.

        The built-in costs, except Loss, take `sampleWeights`, with a weight for each sample or each term. The error is
        then the weighted mean of its terms.
        """
        pred, target = self._accept(pred, target)
        if sampleWeights is not None:
            sampleWeights = self._acceptWeights(pred, sampleWeights, "calcGrad", "calcError")
        if self._lossScale is not None and self._lossScale.device != self.devErr.device:
            raise ModuleError(
                f"{self._label}: got arrays on {self.devErr.device}, but its loss scale is on "
                f"{self._lossScale.device}; call the optimizer's setupOn() again"
            )
        sizes = self._sizes
        if watchers:
            errors = {"devErr": self.devErr, "accumErr": self.accumErr}
            with hooks.scope(self._label):
                self._run(pred, target, sizes, sampleWeights)
            hooks.keep(self, *(name for name, before in errors.items() if getattr(self, name) is not before))
            hooks.preserve(self.devErr, self.accumErr)  # a user's cost may have bound new arrays
            hooks.effect(partial(self._count, sizes[0]))
        else:
            self._run(pred, target, sizes, sampleWeights)
            self._count(sizes[0])
        return (self.getError(), self.grad) if queryError else self.grad

    def validate(self, pred: Data, target: Data, *, sampleWeights: Any = None) -> float:
        """Returns the error, or for a classifier's cost the share of wrong answers, as a float.

        It computes no gradient, and does not count towards `getMeanError`.
        """
        pred, target = self._accept(pred, target)
        if sampleWeights is not None:
            return self._measure(pred, target, self._acceptWeights(pred, sampleWeights, "calcVal"))
        return float(self._onDevice(self.calcVal, pred, target))

    def _measure(self, pred: Data, target: Data, sampleWeights: GPUArray | None) -> float:
        """`calcVal` of a cost that takes weights."""
        raise NotImplementedError

    def _acceptWeights(self, pred: Data, sampleWeights: Any, *methods: str) -> GPUArray:
        """The weights on the device, for a call that would otherwise use these methods."""
        raise ModuleError(
            f"{self._label}: takes no sampleWeights, as only the built-in costs' own {' and '.join(methods)} can "
            "apply them; give your cost the weights in its target, as the list [target, weights]"
        )

    def getError(self) -> float:
        """Returns the error of the last call as a float. It waits for the device."""
        if not self._batchsize:
            raise ModuleError(f"{self._label}: has no error yet; call the cost first")
        return float(self.devErr) / self._batchsize

    def getMeanError(self) -> float:
        """Returns the mean error of all calls since `resetAccumulator`. It waits for the device.

        Each batch counts in proportion to its number of terms, or to their total weight.
        """
        if not self._samples:
            raise ModuleError(f"{self._label}: has seen no samples since its accumulator was reset")
        sums = self._ownSums()
        sums[3:] = self.accumErr.reshape(1)  # so that one read gets all
        errors, terms, plain, actual = sums.get()
        onlyTallied = plain.astype(self.accumErr.dtype) == actual
        return float(errors / (terms or 1) if onlyTallied else actual / self._samples)

    def resetAccumulator(self) -> None:
        """Forgets the errors so far, so that `getMeanError` covers only the calls that follow."""
        hooks.assume(self, "_versionToken")
        self.accumErr.fill(0)
        self._ownSums().fill(0)
        hooks.effect(partial(setattr, self, "_samples", 0))

    def _run(self, pred: Data, target: Data, sizes: tuple[int, int], sampleWeights: GPUArray | None) -> None:
        self._onDevice(self._evaluate, pred, target)

    def _evaluate(self, pred: Data, target: Data) -> None:
        scale = self._lossScale
        self.grad = self.calcGrad(pred, target) if scale is None else self._scaledGrad(pred, target, scale)
        sizes = self._batchSizeOf(pred), self._termsIn(pred)
        if isStill(self.calcError, Cost.calcError):  # the tally adds to `accumErr`: a launch less
            self._tally(sizes, self._writeError(pred, target), self.accumErr)
        else:
            self.calcError(pred, target)
            self._tally(sizes, self._countTerms(target, None), None)

    def _tally(self, sizes: tuple[int, int], counted: GPUArray | None, total: GPUArray | None) -> None:
        sums, (batchsize, terms) = self._ownSums(), sizes
        try:
            tally(sums, self.devErr, batchsize, terms, counted, total)
        except (TypeError, ValueError):  # a user has bound one of them to another array
            raise ModuleError(
                f"{self._label}: devErr is {hooks.brief(self.devErr)} and accumErr {hooks.brief(self.accumErr)}, "
                f"needs one float in each, of the same dtype and on {sums.device}"
            ) from None

    def _ownSums(self) -> GPUArray:
        if self._sums is None:
            with hooks.unwatched():
                self._sums = _newSums(self.devErr.device).fill(math.nan)  # they account for nothing until a reset
        return self._sums

    def _scaledGrad(self, pred: Data, target: Data, scale: GPUArray) -> Data:
        """scale·calcGrad. A cost that can apply the scale before it rounds to a half type overrides this."""
        return scaledBy(self.calcGrad(pred, target), scale)

    def _count(self, batchsize: int) -> None:
        self._batchsize = batchsize
        self._samples += batchsize

    def _batchSizeOf(self, pred: Data) -> int:
        return len(_firstArray(pred))

    def _termsIn(self, pred: Data) -> int:
        """How many terms the error is the mean of, if none is ignored."""
        return self._batchSizeOf(pred)

    def _weightOf(self, target: Data, sampleWeights: GPUArray | None, samples: int) -> float:
        """What a batch's `validate` counts for in a mean over batches."""
        terms = self._countTerms(target, sampleWeights)
        return samples if terms is None else float(terms)

    def _countTerms(self, target: Data, sampleWeights: GPUArray | None) -> GPUArray | None:
        """The total weight of the terms that the error is the mean of, in float64; None if they all count alike."""
        return None

    def _axisOfTerms(self, target: hooks.HostArray, axis: int) -> int:
        """The axis of the terms, and so of `sampleWeights`, that an axis of the target stands for."""
        return axis

    def _checkSettings(self) -> None:
        """A changed setting may refuse the arguments that were accepted last."""
        self._accepted = None

    def _check(self, pred: Data, target: Data) -> None:
        """A built-in cost checks shapes and dtypes here."""

    def _accept(self, pred: Data, target: Data) -> tuple[Data, Data]:
        single = type(pred) is type(target) is GPUArray
        if not (single and (signature(pred), signature(target)) == self._accepted and self._sizes):
            pred, target = self._acceptNew(pred, target)
            self._sizes = self._batchSizeOf(pred), self._termsIn(pred)
            self._accepted = (signature(pred), signature(target)) if single else None
        if watchers:
            hooks.assume(self, "_versionToken")
        return pred, target

    def _acceptNew(self, pred: Data, target: Data) -> tuple[Data, Data]:
        pred, target = (mapArrays(self._label, data, hooks.contiguous) for data in (pred, target))
        devices: list[str] = []
        mapArrays(self._label, pred, lambda array: devices.append(array.device))
        if not devices:
            raise ModuleError(f"{self._label}: got an empty list as the prediction, needs at least one array")
        mapArrays(self._label, target, lambda array: devices.append(array.device))
        if len(set(devices)) > 1:
            raise ModuleError(f"{self._label}: got arrays on {' and '.join(dict.fromkeys(devices))}; call to(device)")
        first = _firstArray(pred)
        if not first.ndim or not first.size:
            raise ModuleError(
                f"{self._label}: got a prediction of shape {first.shape}, needs a batch that is not empty"
            )
        self._check(pred, target)

        dtype = hooks.wide(first.dtype) if first.dtype in hooks.FLOATS else np.dtype(np.float32)
        if (self.devErr.dtype, self.devErr.device) != (dtype, first.device):
            with hooks.unwatched():
                errors = [x.to(first.device).astype(dtype) for x in (self.devErr, self.accumErr)]
                self.devErr, self.accumErr, self._sums = *errors, self._ownSums().to(first.device)
        return pred, target

    def _onDevice(self, method: Any, pred: Data, target: Data) -> Any:
        outside = scopedDevice.get()
        try:
            scopedDevice.set(signature(self.devErr).device)
            return method(pred, target)
        finally:
            scopedDevice.set(outside)


def _newSums(device: str) -> GPUArray:
    return gpuarray.zeros(4, np.float64, device=device)


def isStill(method: Any, function: Any) -> bool:
    """Whether a bound method is this function, and has been replaced neither by a subclass nor on the instance."""
    return getattr(method, "__func__", None) is function


def scaledBy(grad: Data, scale: GPUArray) -> Data:
    if isinstance(grad, (list, tuple)):
        return [scaledBy(item, scale) for item in grad]
    return grad if grad is None or grad.dtype not in hooks.FLOATS else scaled(grad, scale)


def _firstArray(data: Data) -> GPUArray:
    return data if isinstance(data, GPUArray) else _firstArray(data[0])


def checkSingle(owner: str, pred: Data, target: Data) -> None:
    """The prediction must be one array of floats, and the target one array."""
    if isinstance(pred, list) or isinstance(target, list):
        raise ModuleError(f"{owner}: got a list, needs one array each for the prediction and the target")
    if pred.dtype not in hooks.FLOATS:
        raise ModuleTypeError(f"{owner}: the prediction is {pred.dtype}, needs a float dtype")
