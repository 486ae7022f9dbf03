"""The costs of a classifier, and the counts that go with them: cu/crossentropy.cu.

The kernels take the classes along the last axis, so only logits that have them elsewhere are copied.
"""

from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import FLOATS, INDICES, DType, float32, int64, wide
from gpublas._core.launch import Launch, Plan, planner
from gpublas._core.layout import Layout, toAxis, toInteger
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes, checkSameShape, toNumber
from gpublas._ops.kernels import Each, FaultSite, Reduce, Rows
from gpublas._ops.reductions import DOT, SUM, shapeWithout
from gpublas._ops.softmax import Spans, planSpans
from gpublas._ops.statistics import argmax
from gpublas.nn._checks import Writes, toReal, wrongShape
from gpublas.nn._means import (
    checkCost,
    constant,
    newCount,
    newError,
    placed,
    placing,
    sharesIn,
    sharesOf,
    total,
    weightedCount,
)

_CROSS_ENTROPY = Rows("crossentropy", "CrossEntropy", reads="spans.partials")
_SOFT_CROSS_ENTROPY = Rows("crossentropy", "SoftCrossEntropy", reads="spans.partials")
_COUNT_LABELS = Reduce("crossentropy", "CountLabels")
_LABEL_MASSES = Each("crossentropy", "LabelMasses")
_LABEL = FaultSite("CrossEntropy: label")


class _Work(NamedTuple):
    call: str
    writes: Writes
    axis: int
    ignored: int | None
    smoothing: float
    relative: bool  # the target's own entropy is taken off
    hasLabels: bool  # rather than probabilities
    orders: tuple[list[int], list[int]] | None  # the transpositions that move the classes to the last axis, and back
    grad: Layout  # with the classes last
    rows: Layout  # a number for each row
    losses: Layout
    spans: Spans
    kernel: Launch
    mean: Plan


@operation
def crossEntropy(
    logits: GPUArray,
    labels: GPUArray,
    ignoreLabel: int | None = None,
    *,
    axis: int = 1,
    weights: GPUArray | None = None,
    smoothing: float = 0,
    sampleWeights: GPUArray | None = None,
    out: GPUArray | None = None,
    alpha: float = 1,
    counted: GPUArray | None = None,
) -> GPUArray:
    """Returns alpha times the mean of −log softmax(logits)[label], with the C classes along `axis`.

    `labels` are int32 or int64 and lack that axis, or else are probabilities of the logits' shape and dtype. `weights`
    (C) weighs the classes, and `smoothing` spreads that share of the target evenly over them, both as in PyTorch.

    Labels equal to `ignoreLabel` do not count, and if all are ignored the mean is 0. Any other label outside 0 … C − 1
    adds nothing, and raises IndexError at the next wait for the device.
    """
    settings = ignoreLabel, axis, weights, smoothing, False, sampleWeights
    work = _plan("crossEntropy", logits, labels, *settings, out, counted, None, "out")
    out = newError(logits) if out is None else out
    _run(work, logits, labels, weights, sampleWeights, None, out, alpha, counted)
    return out


@operation
def crossEntropyGrad(
    logits: GPUArray,
    labels: GPUArray,
    ignoreLabel: int | None = None,
    *,
    axis: int = 1,
    weights: GPUArray | None = None,
    smoothing: float = 0,
    sampleWeights: GPUArray | None = None,
    lossScale: GPUArray | None = None,
    error: GPUArray | None = None,
    alpha: float = 1,
    counted: GPUArray | None = None,
) -> GPUArray:
    """Returns −∂cost/∂logits for `crossEntropy`. It is multiplied by `lossScale` before it is rounded to its dtype."""
    settings = ignoreLabel, axis, weights, smoothing, False, sampleWeights
    work = _plan("crossEntropyGrad", logits, labels, *settings, error, counted, lossScale, "error")
    return _asLogits(work, _run(work, logits, labels, weights, sampleWeights, lossScale, error, alpha, counted))


@operation
def klDivergence(
    logits: GPUArray,
    target: GPUArray,
    *,
    axis: int = 1,
    sampleWeights: GPUArray | None = None,
    out: GPUArray | None = None,
    alpha: float = 1,
    counted: GPUArray | None = None,
) -> GPUArray:
    """Returns alpha times the mean of Σ t·(log t − log softmax(logits)), with the sum along `axis`.

    The target t is probabilities of the logits' shape and dtype.
    """
    work = _plan("klDivergence", logits, target, None, axis, None, 0, True, sampleWeights, out, counted, None, "out")
    out = newError(logits) if out is None else out
    _run(work, logits, target, None, sampleWeights, None, out, alpha, counted)
    return out


@operation
def klDivergenceGrad(
    logits: GPUArray,
    target: GPUArray,
    *,
    axis: int = 1,
    sampleWeights: GPUArray | None = None,
    lossScale: GPUArray | None = None,
    error: GPUArray | None = None,
    alpha: float = 1,
    counted: GPUArray | None = None,
) -> GPUArray:
    """Returns −∂cost/∂logits for `klDivergence`. It is multiplied by `lossScale` before it is rounded to its dtype."""
    settings = None, axis, None, 0, True, sampleWeights
    work = _plan("klDivergenceGrad", logits, target, *settings, error, counted, lossScale, "error")
    return _asLogits(work, _run(work, logits, target, None, sampleWeights, lossScale, error, alpha, counted))


@operation
def countLabels(
    labels: GPUArray,
    ignoreLabel: int | None = None,
    *,
    weights: GPUArray | None = None,
    sampleWeights: GPUArray | None = None,
) -> GPUArray:
    """Returns the number of labels that differ from `ignoreLabel`, as a 0-d float64.

    With `weights` or `sampleWeights`, each label counts as the weight of its class times that of its sample.
    """
    call = "countLabels"
    ignored = _checkLabels(call, labels, ignoreLabel, weights, sampleWeights)
    if not labels.size:
        return newCount(labels).fill(0)
    if weights is None and sampleWeights is None:
        return _countLabels(call, newCount(labels), labels, ignored)
    dtype, classes = (float32, 0) if weights is None else (wide(weights.dtype), weights.size)
    return weightedCount(call, _labelMasses(labels, ignored, classes, dtype, _widened(weights, dtype)), sampleWeights)


@operation
def countMistakes(
    logits: GPUArray,
    labels: GPUArray,
    ignoreLabel: int | None = None,
    *,
    axis: int = 1,
    sampleWeights: GPUArray | None = None,
) -> GPUArray:
    """Returns the number of labels that are not the class with the largest logit, as a 0-d float64.

    Labels equal to `ignoreLabel` are left out. If `labels` holds probabilities, the likeliest class is the label.
    """
    call = "countMistakes"
    work = _plan(call, logits, labels, ignoreLabel, axis, None, 0, False, sampleWeights, None, None, None, "out")
    labels, guesses = labels if work.hasLabels else argmax(labels, work.axis), contiguous(argmax(logits, work.axis))
    wrong = _labelMasses(labels, work.ignored, work.spans.length, float32, None, guesses)
    return weightedCount(call, wrong, sampleWeights)


def _run(
    work: _Work,
    logits: GPUArray,
    target: GPUArray,
    weights: GPUArray | None,
    sampleWeights: GPUArray | None,
    lossScale: GPUArray | None,
    error: GPUArray | None,
    alpha: float,
    counted: GPUArray | None,
) -> GPUArray:
    """Writes the error if it is wanted, and returns the gradient, with the classes along its last axis."""
    call, ignored, hasLabels = work.call, work.ignored, work.hasLabels
    work.writes.checkApart(error, counted, lossScale, logits, target, weights, sampleWeights)
    alpha = toNumber(call, "alpha", alpha)
    if work.orders:
        logits, target = logits.transpose(work.orders[0]), target if hasLabels else target.transpose(work.orders[0])
    logits, target, shares, masses = contiguous(logits), contiguous(target), None, None

    if not hasLabels or weights is not None or sampleWeights is not None:
        weights, counted = _widened(weights, work.rows.dtype), newCount(logits) if counted is None else counted
        shares, masses = _weighRows(work, target, weights, sampleWeights, counted)
    elif counted is not None or ignored is not None:
        counted = _countLabels(call, newCount(logits) if counted is None else counted, target, ignored)

    grad, losses = allocate(work.grad), allocate(work.losses)
    arrays = grad, losses, logits, target if hasLabels else None, shares, masses, None if ignored is None else counted
    fields: tuple[Any, ...] = lossScale, _LABEL.record(logits), *work.spans.fields(logits)
    fields += target.dtype == int64, ignored or 0, work.rows.size, _LABEL.number
    if work.smoothing or not hasLabels:
        meanWeight = None
        if weights is not None:
            meanWeight = total(call, SUM, newError(logits), 1 / weights.size, weights)
        elif not hasLabels:
            weights = allocate(work.rows.fresh(grad.shape[-1:])).fill(1)
        fields += None if hasLabels else target, weights, meanWeight, work.relative, work.smoothing
    work.kernel(*arrays, *fields)
    if error is not None:
        work.mean(error, losses, alpha, 0)
    return grad


def _asLogits(work: _Work, grad: GPUArray) -> GPUArray:
    return contiguous(grad.transpose(work.orders[1])) if work.orders else grad


def _weighRows(
    work: _Work, target: GPUArray, weights: GPUArray | None, sampleWeights: GPUArray | None, counted: GPUArray
) -> tuple[GPUArray, GPUArray]:
    """The kernels' `shares` and `masses`. As in PyTorch, the classes' weights count in the total only for labels."""
    call, rows = work.call, work.rows
    if not work.hasLabels:
        kernel, inputs = (SUM, [target]) if weights is None else (DOT, [target, weights])
        masses = kernel.plan(call, (rows.ndim,), rows, *[x._layout for x in inputs])(None, *inputs, 1, 0)
        return sharesIn(call, sampleWeights, rows.shape, target, counted, dense=True), masses
    masses = _labelMasses(target, work.ignored, work.spans.length, rows.dtype, weights)
    ofSamples = constant(masses, 1) if sampleWeights is None else placed(call, sampleWeights, rows.shape)
    return sharesOf(ofSamples, weightedCount(call, masses, sampleWeights, counted), rows), masses


def _labelMasses(
    labels: GPUArray,
    ignored: int | None,
    classes: int,
    dtype: DType,
    weights: GPUArray | None,
    guesses: GPUArray | None = None,
) -> GPUArray:
    masses = allocate(labels._layout.fresh(dtype=dtype))
    arrays = masses, contiguous(labels), weights, guesses, _LABEL.record(labels)
    scalars = labels.dtype == int64, ignored is not None, ignored or 0, _LABEL.number, classes
    _LABEL_MASSES(1, labels.size, *arrays, *scalars)
    return masses


def _widened(weights: GPUArray | None, dtype: DType) -> GPUArray | None:
    return None if weights is None else contiguous(weights) if weights.dtype == dtype else weights.astype(dtype)


def _countLabels(call: str, out: GPUArray, labels: GPUArray, ignored: int | None) -> GPUArray:
    return total(call, _COUNT_LABELS, out, 1, labels, scalars=(ignored is not None, ignored or 0))


@planner
def _checkLabels(
    call: str, labels: Layout, ignoreLabel: Any, weights: Layout | None, sampleWeights: Layout | None
) -> int | None:
    checkDtypes(call, INDICES, labels=labels)
    _checkWeights(call, weights, None, sampleWeights, labels.shape)
    return None if ignoreLabel is None else toInteger(call, "ignoreLabel", ignoreLabel)


def _checkWeights(
    call: str, weights: Layout | None, classes: int | None, sampleWeights: Layout | None, rows: tuple[int, ...]
) -> None:
    if weights is not None:
        checkDtypes(call, weights=weights)
        if weights.shape != (classes or max(1, weights.size),):
            raise wrongShape(call, "weights", weights, f"({classes or 'classes'},)")
    if sampleWeights is not None:
        placing(call, sampleWeights, rows)


@planner
def _plan(
    call: str,
    logits: Layout,
    target: Layout,
    ignoreLabel: Any,
    axis: Any,
    weights: Layout | None,
    smoothing: Any,
    relative: bool,
    sampleWeights: Layout | None,
    out: Layout | None,
    counted: Layout | None,
    lossScale: Layout | None,
    outName: str,
) -> _Work:
    checkCost(call, "logits", logits, outName, out, counted, lossScale)
    if logits.ndim < 2:
        raise wrongShape(call, "logits", logits, "an axis for the batch and one for the classes")
    axis, smoothing = toAxis(call, axis, logits.shape), toReal(call, "smoothing", smoothing, 0, 1)
    classes, shape, last = logits.shape[axis], shapeWithout(logits.shape, (axis,)), logits.ndim - 1
    hasLabels, ignored = not relative and (target.dtype not in FLOATS or target.ndim != logits.ndim), None
    if not hasLabels:
        checkSameShape(call, logits=logits, target=target)
        checkDtypes(call, logits=logits, target=target)
    elif target.shape != shape:
        raise wrongShape(call, "labels", target, f"{shape} for logits of shape {logits.shape} and axis {axis}")
    else:
        ignored = _checkLabels(call, target, ignoreLabel, None, None)
    _checkWeights(call, weights, classes, sampleWeights, shape)
    read = {"lossScale": lossScale, "logits": logits, "target": target, "weights": weights}
    writes = Writes(call, {outName: out, "counted": counted}, **read, sampleWeights=sampleWeights)

    orders = [*range(axis), *range(axis + 1, last + 1), axis], [*range(axis), last, *range(axis, last)]
    grad, rows = logits.fresh((*shape, classes)), logits.fresh(shape, wide(logits.dtype))
    spans, isSoft = planSpans(call, grad, classes), smoothing or not hasLabels
    kernel = (_SOFT_CROSS_ENTROPY if isSoft else _CROSS_ENTROPY).plan(grad.device, grad.dtype, spans.teams, spans.size)
    losses = rows.fresh((spans.teams if isSoft else rows.size,))
    mean = SUM.plan(call, (0,), out or rows.fresh(()), losses)
    settings = axis, ignored, smoothing, relative, hasLabels, None if axis == last else orders
    return _Work(call, writes, *settings, grad, rows, losses, spans, kernel, mean)
