"""A layer's state: parameters with their gradients, and Buffers."""

import copy
import warnings
from enum import StrEnum
from operator import attrgetter
from typing import Any, ClassVar, Self
from weakref import WeakSet

from gpublas import Blas, GPUArray, Utils, gpuarray, hooks
from gpublas.nn import UsedRows
from layers._core.checks import ModuleTypeError, checkReal


class GradReq(StrEnum):
    """What a backward pass does with a Variable's gradient. `Variable` describes the three values."""

    write = "write"
    add = "add"
    null = "null"


class Structure:
    """`epoch` changes whenever any Variable or Module is rewired, so that what is derived from them can be cached."""

    epoch = object()

    @classmethod
    def changed(cls) -> None:
        cls.epoch = object()


liveVariables: "WeakSet[Variable]" = WeakSet()


def _multiplier(name: str, doc: str) -> Any:
    def assign(var: "Variable", value: float) -> None:
        var._change(**{f"_{name}": checkReal("Variable", name, value)})

    return property(attrgetter(f"_{name}"), assign, doc=doc)


class Variable:
    """A parameter of a layer: its values in `data`, and their gradient, −∂loss/∂data, in `grad`.

    It is made from a GPUArray or a host array of floats. Assigning to `data` or `grad` copies into the existing array.

    `gradReq` says what a backward pass does with `grad`. With "write" the gradient is replaced, or blended with the old
    one if `backward` is given a `momentum`. With "add" it is always added to. With "null" the Variable is not updated
    or decayed, and the values in `grad` mean nothing.

    Optimizers multiply their learning rate by `lrMult`, and their weight decay by `wdMult`.
    """

    _learns: ClassVar[bool] = True
    _versionToken: object = None  # recordings hold only while this stays
    _thawed: GradReq | None = None  # while frozen, the gradReq to go back to
    _gradLeftBehind = False  # by a pickle
    _isNewHead = False  # drawn for a pretrained model, whose files cannot give it again
    _data: GPUArray
    _gradReq: GradReq
    lrMult: float = _multiplier("lrMult", "The factor by which optimizers multiply their learning rate for it.")
    wdMult: float = _multiplier("wdMult", "The factor by which optimizers multiply their weight decay for it.")

    def __init__(
        self, data: Any, name: str | None = None, gradReq: str = "write", lrMult: float = 1, wdMult: float = 1
    ) -> None:
        self.name, self.gradReq, self.lrMult, self.wdMult = name, gradReq, lrMult, wdMult
        self._inferred = False  # made by a layer's first call, which an optimizer may have been set up before
        self._usedRows: UsedRows | None = None  # of a sparse Embedder's table

        array = hooks.contiguous(data) if isinstance(data, GPUArray) else gpuarray.to_gpu(data)
        if hooks.signature(array).readOnly:  # optimizers write to it
            array = array.copy()
        if self._learns and array.dtype not in hooks.FLOATS:
            raise ModuleTypeError(f"Variable: got {array.dtype}, needs a float dtype; convert it with astype()")
        self._rebind(array, None)
        liveVariables.add(self)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves the gradient behind, unless it is a sum that is still growing."""
        dropped = self._grad is not None and self._gradReq is not GradReq.add
        return vars(self) | ({"_grad": None, "_gradLeftBehind": True} if dropped else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        liveVariables.add(self)
        Structure.changed()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(vars(self), memo))
        return twin

    @property
    def data(self) -> GPUArray:
        """The array of values. Assigning an array of the same shape copies it into this one."""
        return self._data

    @data.setter
    def data(self, value: Any) -> None:
        copyIn(self._data, value)

    @property
    def grad(self) -> GPUArray:
        """The gradient, in the shape of `data`. It is allocated, as zeros, when it is first needed."""
        if self._grad is None:
            with hooks.unwatched():
                self._grad: GPUArray | None = gpuarray.zeros_like(self._data)
            Structure.changed()
        assert self._grad is not None
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        copyIn(self.grad, value)
        if self._usedRows:
            self._usedRows.listAll()

    @property
    def gradReq(self) -> str:
        """What a backward pass does with `grad`: "write", "add" or "null"."""
        return self._gradReq

    @gradReq.setter
    def gradReq(self, value: str) -> None:
        gradReq = hooks.toOption("Variable", "gradReq", value, GradReq)
        self._change(_gradReq=gradReq, _thawed=None if self._learns else self._thawed)

    @property
    def isTrained(self) -> bool:
        """Whether backward passes and optimizers work on it."""
        return self._learns and self._gradReq is not GradReq.null

    @property
    def isFrozen(self) -> bool:
        """Whether a layer's `freeze` has frozen it. `unfreeze` ends that, as does setting a parameter's `gradReq`."""
        return self._thawed is not None

    def _change(self, **attributes: Any) -> None:
        hooks.assume(self, "_versionToken")  # a replay does not repeat the change
        if "_data" in attributes or any(getattr(self, name, None) != value for name, value in attributes.items()):
            vars(self).update(attributes, _versionToken=object())
            Structure.changed()

    def _rebind(self, data: GPUArray, grad: GPUArray | None) -> None:
        hooks.preserve(data, grad)
        self._change(_data=data, _grad=grad, _usedRows=self._usedRows and self._usedRows.to(data.device))

    def _setFrozen(self, frozen: bool) -> None:
        hooks.assume(self, "_versionToken")
        if frozen and not self.isFrozen:
            self._change(_gradReq=GradReq.null, _thawed=self._gradReq)
        elif self.isFrozen and not frozen:
            self._change(_gradReq=self._thawed, _thawed=None)

    def _dtypeIn(self, calctype: hooks.DType) -> hooks.DType:
        """Its dtype in a layer that computes in `calctype`."""
        return calctype

    def _makeSparse(self) -> None:
        if not self._usedRows:
            self._change(_usedRows=UsedRows(self._data if self._grad is None else self._grad.fill(0)))

    def _scaleGrad(self, factor: float) -> None:
        """grad *= factor, where 0 clears NaN too."""
        if self._grad is None:  # it is 0 already
            hooks.assume(self, "_grad")
            self._gradLeftBehind &= factor != 0
        elif factor != 1 and self._usedRows:
            self._usedRows.scale(self._grad, factor)
        elif factor != 1:
            Blas.addVectorToVector(self._grad, self._grad, self._grad, factor, 0)

    def _gradForUpdate(self) -> GPUArray:
        if self._grad is None and self._gradLeftBehind:
            message = "a pickle holds gradients only if it holds their optimizer too, so this update uses zeros"
            warnings.warn(f"{self!r}: {message}; call backward() first", RuntimeWarning, stacklevel=3)
        return self.grad

    def __repr__(self) -> str:
        name = "" if self.name is None else f"{self.name!r}, "
        gradReq = f", gradReq={str(self.gradReq)!r}" if self._learns else ""
        kind = "Variable" if self._learns else "Buffer"
        return f"{kind}({name}shape={self.data.shape}, dtype={self.data.dtype}{gradReq})"


class Buffer(Variable):
    """An array of any dtype that is saved with its layer but never trained, such as a running mean.

    The layer's `to` moves it. The layer's `calcMode` converts a Buffer of floats too, but never to less than float32,
    because a running mean would stop moving in a half type.
    """

    _learns = False

    def __init__(self, array: Any, name: str | None = None) -> None:
        super().__init__(array, name, GradReq.null)

    def _dtypeIn(self, calctype: hooks.DType) -> hooks.DType:
        return hooks.wide(calctype) if self._data.dtype in hooks.FLOATS else self._data.dtype


Statistic = Buffer  # its name in pickles of the first release


def copyIn(buffer: GPUArray, value: Any) -> None:
    """Writes a host or device array of the same shape to `buffer`."""
    if not isinstance(value, GPUArray):
        buffer.set(value)
    elif value is not buffer:
        Utils.copy(buffer, value if value.dtype == buffer.dtype else value.astype(buffer.dtype))
