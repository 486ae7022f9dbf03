"""Costs that are a mean over elements: cu/costs.cu."""

from enum import StrEnum
from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import FLOATS, float64, wide
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import MULTIPLY
from gpublas._ops.checks import checkDtypes, checkSameShape, toNumber
from gpublas._ops.kernels import Map, Reduce
from gpublas._ops.options import toOption
from gpublas._ops.reductions import SUM
from gpublas.nn._checks import Writes, toReal, wrongShape
from gpublas.nn._means import checkCost, constant, newCount, newError, placed, placing, sharesIn, total


class _Pointwise(NamedTuple):
    term: Reduce  # of (pred, target), with a setting
    grad: Map  # (out, pred, target, scale, setting)
    weighted: Map  # (out, pred, target, settings, shares)
    weightedGrad: Map
    factor: float  # of each term
    takesIntegers: bool


def _row(functor: str, factor: float = 1, takesIntegers: bool = False) -> _Pointwise:
    grad, weighted, weightedGrad = (Map("costs", functor + suffix) for suffix in ("Grad", "Weighted", "WeightedGrad"))
    return _Pointwise(Reduce("costs", functor), grad, weighted, weightedGrad, factor, takesIntegers)


_COSTS = {
    "mse": _row("SquaredError", factor=0.5),
    "abs": _row("AbsoluteError"),
    "smoothL1": _row("SmoothL1"),
    "bce": _row("BinaryEntropy", takesIntegers=True),
    "hinge": _row("Hinge", takesIntegers=True),
}
_Kind = StrEnum("_Kind", {kind: kind for kind in _COSTS})  # type: ignore[misc]

_BINARY_MISTAKES = Reduce("costs", "BinaryMistakes")


class _Work(NamedTuple):
    cost: _Pointwise
    writes: Writes
    setting: float  # unless posWeight is an array
    unrounded: Layout  # like pred, in the wide type
    mean: Plan | None  # None where the weighted kernels do the work


@operation
def pointwiseCost(
    pred: GPUArray,
    target: GPUArray,
    kind: str,
    *,
    beta: float = 1,
    posWeight: GPUArray | float = 1,
    sampleWeights: GPUArray | None = None,
    out: GPUArray | None = None,
    alpha: float = 1,
    counted: GPUArray | None = None,
) -> GPUArray:
    """Returns alpha times the mean of one `kind` of term, over the elements x of `pred` and t of `target`:

    mse       (t − x)²/2
    abs       |t − x|
    smoothL1  (t − x)²/2β where |t − x| < β, and elsewhere |t − x| − β/2
    bce       −posWeight·t·log σ(x) − (1 − t)·log(1 − σ(x)), where posWeight may be an array that broadcasts to x
    hinge     max(0, 1 − x) where t is 1, and max(0, 1 + x) where it is −1 or 0

    The targets of the last two may be integers or bools too. `counted`, a float64, gets the elements' total weight.
    """
    call = "pointwiseCost"
    work = _plan(call, pred, target, kind, beta, posWeight, sampleWeights, out, counted, None, "out")
    work.writes.checkApart(out, counted, None, pred, target, posWeight, sampleWeights)
    alpha = toNumber(call, "alpha", alpha)
    weights = None if work.mean else _weights(call, work, pred, posWeight, sampleWeights, counted)
    return _mean(call, work, newError(pred) if out is None else out, alpha, pred, target, weights)


@operation
def pointwiseCostGrad(
    pred: GPUArray,
    target: GPUArray,
    kind: str,
    *,
    beta: float = 1,
    posWeight: GPUArray | float = 1,
    sampleWeights: GPUArray | None = None,
    lossScale: GPUArray | None = None,
    error: GPUArray | None = None,
    alpha: float = 1,
    counted: GPUArray | None = None,
) -> GPUArray:
    """Returns −∂cost/∂pred for `pointwiseCost`. It is multiplied by `lossScale` before it is rounded to its dtype."""
    call = "pointwiseCostGrad"
    work = _plan(call, pred, target, kind, beta, posWeight, sampleWeights, error, counted, lossScale, "error")
    work.writes.checkApart(error, counted, lossScale, pred, target, posWeight, sampleWeights)
    alpha = toNumber(call, "alpha", alpha)
    weights = None if work.mean else _weights(call, work, pred, posWeight, sampleWeights, counted)
    if error is not None:
        _mean(call, work, error, alpha, pred, target, weights)
    grad = None if lossScale is None else allocate(work.unrounded)
    if weights:
        grad = work.cost.weightedGrad(grad, pred, target, *weights)
    else:
        grad = work.cost.grad(grad, pred, target, 1 / pred.size, work.setting)
    return grad if lossScale is None else MULTIPLY(allocate(pred._layout.fresh()), grad, lossScale)


@operation
def countBinaryMistakes(logits: GPUArray, target: GPUArray, *, sampleWeights: GPUArray | None = None) -> GPUArray:
    """Returns the number of wrong answers of a binary classifier, as a 0-d float64.

    An answer is wrong if its logit is NaN, or lies on the other side of 0 than its target does of ½.
    """
    call = "countBinaryMistakes"
    _plan(call, logits, target, "bce", 1, 1, sampleWeights, None, None, None, "out")
    weighted = sampleWeights is not None
    inputs = logits, target, logits if sampleWeights is None else placed(call, sampleWeights, logits.shape)
    compute = float64 if weighted else None
    return total(call, _BINARY_MISTAKES, newCount(logits), 1, *inputs, scalars=(weighted,), compute=compute)


def _weights(
    call: str, work: _Work, pred: GPUArray, posWeight: Any, sampleWeights: GPUArray | None, counted: GPUArray | None
) -> tuple[GPUArray, GPUArray]:
    """The settings and the shares of the weighted kernels."""
    settings = posWeight if isinstance(posWeight, GPUArray) else constant(pred, work.setting)
    return settings, sharesIn(call, sampleWeights, pred.shape, pred, counted)


def _mean(
    call: str, work: _Work, out: GPUArray, alpha: float, pred: GPUArray, target: GPUArray, weights: Any
) -> GPUArray:
    factor = work.cost.factor * alpha
    if work.mean:
        return work.mean(out, pred, target, factor / pred.size, 0, work.setting)
    return total(call, SUM, out, factor, work.cost.weighted(allocate(work.unrounded), pred, target, *weights))


@planner
def _plan(
    call: str,
    pred: Layout,
    target: Layout,
    kind: str,
    beta: Any,
    posWeight: Any,
    sampleWeights: Layout | None,
    out: Layout | None,
    counted: Layout | None,
    lossScale: Layout | None,
    outName: str,
) -> _Work:
    kind = toOption(call, "kind", kind, _Kind)
    cost, positives = _COSTS[kind], posWeight if isinstance(posWeight, Layout) else None
    checkCost(call, "pred", pred, outName, out, counted, lossScale)
    checkSameShape(call, pred=pred, target=target)
    if target.dtype in FLOATS or not cost.takesIntegers:
        checkDtypes(call, pred=pred, target=target)
    if sampleWeights is not None:
        placing(call, sampleWeights, pred.shape)
    if positives is not None:
        checkArrays(call, {"pred": pred, "posWeight": positives})
        checkDtypes(call, posWeight=positives)
        if positives.ndim > pred.ndim or not positives.broadcastsTo(pred.shape):
            raise wrongShape(call, "posWeight", positives, f"one that broadcasts to {pred.shape}")
    beta, posWeight = toReal(call, "beta", beta, 0), 1 if positives else toReal(call, "posWeight", posWeight, 0)
    if kind != "bce" and (positives or posWeight != 1):
        raise ValueError(f"{call}: got a posWeight for the kind {kind.value!r}, but only 'bce' takes one")

    read = {"lossScale": lossScale, "pred": pred, "target": target, "posWeight": positives}
    writes = Writes(call, {outName: out, "counted": counted}, **read, sampleWeights=sampleWeights)
    unrounded, mean = pred.fresh(dtype=wide(pred.dtype)), None
    if not (positives or sampleWeights or counted):
        mean = cost.term.plan(call, tuple(range(pred.ndim)), out or unrounded.fresh(()), pred, target)
    return _Work(cost, writes, posWeight if kind == "bce" else beta, unrounded, mean)
