"""The costs of a classifier."""

import math
from typing import Any

from gpublas import GPUArray, hooks, nn
from layers._core.checks import Data, ModuleError, ModuleTypeError, checkReal
from layers._costs.cost import checkSingle
from layers._costs.joint import JointCost
from layers._costs.weights import checkWeights
from layers._settings import AddedSetting, Setting, checkOptionalInteger, takeAdded


def _checkClassWeights(owner: str, name: str, value: Any) -> Any:
    weights = checkWeights(owner, name, value)
    if weights is not None and not (isinstance(weights, tuple) and weights and isinstance(weights[0], float)):
        raise ModuleError(f"{owner}: {name} needs one axis, with a number for each class")
    return weights


class _OverClasses(JointCost):
    """A mean with a term for each row of logits along an axis."""

    _axis = 1

    def _checkLogits(self, pred: Data, target: Data) -> None:
        checkSingle(self._label, pred, target)
        if pred.ndim < 2 or not -pred.ndim <= self._axis < pred.ndim:
            raise ModuleError(
                f"{self._label}: got logits of shape {pred.shape} and a target of shape {target.shape}, "
                f"needs a batch axis, and the classes along axis {self._axis}"
            )

    def _checkProbabilities(self, pred: GPUArray, target: GPUArray) -> None:
        if target.shape != pred.shape:
            raise ModuleError(f"{self._label}: the logits have shape {pred.shape} but the target {target.shape}")
        if target.dtype != pred.dtype:
            raise ModuleTypeError(
                f"{self._label}: the logits are {pred.dtype} but the probabilities {target.dtype}; "
                f"call target.astype('{pred.dtype}')"
            )

    def _termsIn(self, pred: GPUArray) -> int:
        return math.prod(self._shapeOfTerms(pred))

    def _shapeOfTerms(self, pred: GPUArray) -> hooks.Shape:
        axis = self._axis % pred.ndim
        return pred.shape[:axis] + pred.shape[axis + 1 :]

    def _axisOfTerms(self, target: hooks.HostArray, axis: int) -> int:
        return axis - (self._axis % target.ndim < axis)

    def _countTerms(self, target: GPUArray, sampleWeights: GPUArray | None) -> GPUArray | None:
        return None if sampleWeights is None else self._totalWeight(sampleWeights, self._shapeOfTerms(target))


class CrossEntropy(_OverClasses):
    """The cost for a classifier: the mean of −log softmax(logits)[label], as in PyTorch.

    The prediction is logits, such as (B, C), with the C classes along `axis`. The target is int32 or int64 labels, such
    as (B), which lack that axis; or it is probabilities of the logits' shape and dtype. `weights` has a weight for each
    class, and `smoothing` spreads that share of the target evenly over the classes. `validate` returns the share of
    wrong answers.

    Labels equal to `ignoreLabel` count neither in the mean nor in `validate`; if all are, the error is 0. Any other
    label outside 0 … C − 1 gets no gradient, and raises IndexError at the next wait for the device.
    """

    _targetKind = "ids"  # and floats stay floats
    _weights: Any = None
    _smoothing = 0
    ignoreLabel = Setting(checkOptionalInteger)
    axis = AddedSetting(hooks.toInteger)
    weights = AddedSetting(_checkClassWeights)
    smoothing = AddedSetting(checkReal, 0, 1)

    def __init__(
        self,
        ignoreLabel: int | None = None,
        *,
        axis: int = 1,
        weights: Any = None,
        smoothing: float = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.ignoreLabel = ignoreLabel
        takeAdded(self, axis=axis, weights=weights, smoothing=smoothing)

    def _check(self, pred: Data, target: Data) -> None:
        self._checkLogits(pred, target)
        hasLabels = target.shape != pred.shape
        if not hasLabels:
            self._checkProbabilities(pred, target)
        elif target.shape != (needed := self._shapeOfTerms(pred)):
            raise ModuleError(
                f"{self._label}: got logits of shape {pred.shape} and labels of shape {target.shape}, needs labels of "
                f"shape {needed} for classes along axis {self._axis}, or probabilities of the logits' shape"
            )
        elif target.dtype not in hooks.INDICES:
            raise ModuleTypeError(
                f"{self._label}: the labels are {target.dtype}, needs int32 or int64; call labels.astype('int32')"
            )
        if self._weights is not None and len(self._weights) != pred.shape[self._axis]:
            raise ModuleError(
                f"{self._label}: has {len(self._weights)} weights, but got logits of shape {pred.shape}, "
                f"with {pred.shape[self._axis]} classes along axis {self._axis}"
            )
        self._weighsTerms = hasLabels and (self.ignoreLabel is not None or self._weights is not None)

    def _axisOfTerms(self, target: hooks.HostArray, axis: int) -> int:
        return axis if target.dtype.kind in "biu" else super()._axisOfTerms(target, axis)

    def _countTerms(self, target: GPUArray, sampleWeights: GPUArray | None) -> GPUArray | None:
        return self._countWith(self._weights, target, sampleWeights)

    def _weightOf(self, target: GPUArray, sampleWeights: GPUArray | None, samples: int) -> float:
        """The share of mistakes leaves the classes' weights out."""
        terms = self._countWith(None, target, sampleWeights)
        return samples if terms is None else float(terms)

    def _countWith(self, weights: Any, target: GPUArray, sampleWeights: GPUArray | None) -> GPUArray | None:
        if target.dtype not in hooks.INDICES:
            return super()._countTerms(target, sampleWeights)
        if sampleWeights is not None:
            self._checkShapeOfWeights(sampleWeights.shape, target.shape)
        elif weights is None and self.ignoreLabel is None:
            return None
        weights = weights and self._uploaded(weights, target)
        return nn.countLabels(target, self.ignoreLabel, weights=weights, sampleWeights=sampleWeights)

    def _settingsFor(self, pred: GPUArray) -> dict[str, Any]:
        weights = self._weights and self._uploaded(self._weights, pred)
        return {"axis": self._axis, "weights": weights, "smoothing": self._smoothing}

    def _grad(self, pred: Data, target: Data, **keywords: Any) -> GPUArray:
        return nn.crossEntropyGrad(pred, target, self.ignoreLabel, **self._settingsFor(pred), **keywords)

    def _writeError(self, pred: GPUArray, target: GPUArray) -> GPUArray | None:
        nn.crossEntropy(pred, target, self.ignoreLabel, **self._settingsFor(pred), out=self.devErr, alpha=len(pred))
        return self._countTerms(target, None)

    def _measure(self, pred: GPUArray, target: GPUArray, sampleWeights: GPUArray | None) -> float:
        wrong = nn.countMistakes(pred, target, self.ignoreLabel, axis=self._axis, sampleWeights=sampleWeights)
        return float(wrong) / (self._weightOf(target, sampleWeights, self._termsIn(pred)) or 1)


class KLDivergence(_OverClasses):
    """The Kullback-Leibler divergence: the mean of Σ t·(log t − log softmax(logits)), with the sum along `axis`.

    The prediction is logits, and the target t is probabilities of the same shape and dtype.
    """

    _targetKind = "floats"
    axis = AddedSetting(hooks.toInteger)

    def __init__(self, *, axis: int = 1, name: str | None = None) -> None:
        super().__init__(name=name)
        self._gotAdded = True  # it has no older subclasses
        self.axis = axis

    def _check(self, pred: Data, target: Data) -> None:
        self._checkLogits(pred, target)
        self._checkProbabilities(pred, target)

    def _grad(self, pred: Data, target: Data, **keywords: Any) -> GPUArray:
        return nn.klDivergenceGrad(pred, target, axis=self._axis, **keywords)

    def _writeError(self, pred: GPUArray, target: GPUArray) -> None:
        nn.klDivergence(pred, target, axis=self._axis, out=self.devErr, alpha=len(pred))

    def _measure(self, pred: GPUArray, target: GPUArray, sampleWeights: GPUArray | None) -> float:
        return float(nn.klDivergence(pred, target, axis=self._axis, sampleWeights=sampleWeights))
