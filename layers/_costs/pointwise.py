"""Costs that are a mean over the n elements of a prediction and a target of the same shape."""

from typing import Any, ClassVar, Literal

import numpy as np

from gpublas import GPUArray, hooks, nn
from layers._core.checks import Data, ModuleError, ModuleTypeError, checkReal
from layers._costs.cost import checkSingle
from layers._costs.joint import JointCost
from layers._costs.weights import checkWeights
from layers._settings import AddedSetting, Setting, takeAdded


class _Pointwise(JointCost):
    _kind: ClassVar[str]  # as `nn.pointwiseCost` names it
    _targetKind: ClassVar[Literal["floats", "any"]] = "floats"

    def _settingsFor(self, pred: GPUArray) -> dict[str, Any]:
        """As keywords of `nn.pointwiseCost`."""
        return {}

    def _check(self, pred: Data, target: Data) -> None:
        checkSingle(self._label, pred, target)
        if target.shape != pred.shape:
            cure = "; give the target a last axis with target[..., None]" if pred.shape == (*target.shape, 1) else ""
            raise ModuleError(
                f"{self._label}: the prediction has shape {pred.shape} but the target {target.shape}{cure}"
            )
        if target.dtype != pred.dtype and (target.dtype in hooks.FLOATS or self._targetKind == "floats"):
            raise ModuleTypeError(
                f"{self._label}: the prediction is {pred.dtype} but the target {target.dtype}; "
                f"call target.astype('{pred.dtype}')"
            )

    def _termsIn(self, pred: GPUArray) -> int:
        return pred.size

    def _shapeOfTerms(self, pred: GPUArray) -> hooks.Shape:
        return pred.shape

    def _countTerms(self, target: GPUArray, sampleWeights: GPUArray | None) -> GPUArray | None:
        return None if sampleWeights is None else self._totalWeight(sampleWeights, target.shape)

    def _grad(self, pred: Data, target: Data, **keywords: Any) -> GPUArray:
        return nn.pointwiseCostGrad(pred, target, self._kind, **self._settingsFor(pred), **keywords)

    def _writeError(self, pred: GPUArray, target: GPUArray) -> None:
        nn.pointwiseCost(pred, target, self._kind, **self._settingsFor(pred), out=self.devErr, alpha=len(pred))

    def _measure(self, pred: GPUArray, target: GPUArray, sampleWeights: GPUArray | None) -> float:
        return float(nn.pointwiseCost(pred, target, self._kind, **self._settingsFor(pred), sampleWeights=sampleWeights))


class MSE(_Pointwise):
    """Half the mean squared error: Σ (target − pred)² / 2n, over the n elements of two arrays of one shape."""

    _kind = "mse"


class Abs(_Pointwise):
    """The mean absolute error: Σ |target − pred| / n, over the n elements of two arrays of one shape."""

    _kind = "abs"


class SmoothL1(_Pointwise):
    """A cost that is quadratic for small differences d = |target − pred|, and linear for large ones.

    It is the mean over all elements of d²/(2·beta) where d < beta, and of d − beta/2 elsewhere.
    """

    _kind = "smoothL1"
    beta = Setting(checkReal, 0)

    def __init__(self, beta: float = 1, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.beta = beta

    def _settingsFor(self, pred: GPUArray) -> dict[str, Any]:
        return {"beta": self.beta}


class _Binary(_Pointwise):
    """Each element is a choice between two classes, and `validate` gives the share of mistakes."""

    _targetKind = "any"

    def _measure(self, pred: GPUArray, target: GPUArray, sampleWeights: GPUArray | None) -> float:
        wrong = nn.countBinaryMistakes(pred, target, sampleWeights=sampleWeights)
        return float(wrong) / (self._weightOf(target, sampleWeights, pred.size) or 1)


class BCE(_Binary):
    """Binary cross-entropy on logits, for which each element is a separate choice between two classes.

    The error is the mean of −posWeight·t·log σ(x) − (1 − t)·log(1 − σ(x)), where σ is the sigmoid. The targets t have
    the shape of the logits x, and are probabilities, integers or bools. `posWeight` is a number, or an array that
    broadcasts to the logits; None means 1. `validate` returns the share of wrong answers.
    """

    _kind = "bce"
    _posWeight: Any = None
    posWeight = AddedSetting(checkWeights)

    def __init__(self, posWeight: Any = None, *, name: str | None = None) -> None:
        super().__init__(name=name)
        takeAdded(self, posWeight=posWeight)

    def _check(self, pred: Data, target: Data) -> None:
        super()._check(pred, target)
        shape = np.shape(self._posWeight)
        last = pred.shape[pred.ndim - len(shape) :]
        if len(shape) > pred.ndim or any(n not in (1, size) for n, size in zip(shape, last, strict=True)):
            raise ModuleError(f"{self._label}: posWeight has shape {shape}, which does not broadcast to {pred.shape}")

    def _settingsFor(self, pred: GPUArray) -> dict[str, Any]:
        if (weight := self._posWeight) is None:
            return {}
        return {"posWeight": self._uploaded(weight, pred) if isinstance(weight, tuple) else weight}


class Hinge(_Binary):
    """The hinge loss, for which each element is a separate choice between two classes.

    The error is the mean over the scores x of max(0, 1 − x) where the target is 1, and of max(0, 1 + x) where it is −1
    or 0. `validate` returns the share of wrong answers.
    """

    _kind = "hinge"
