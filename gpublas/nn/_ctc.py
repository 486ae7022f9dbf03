"""Connectionist temporal classification: cu/ctc.cu, which describes the workspace."""

from typing import Any

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import INDICES, DType, float64, int64, wide
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import MULTIPLY
from gpublas._ops.checks import checkDtypes, toNumber
from gpublas._ops.kernels import Each, FaultSite, Rows
from gpublas._ops.reductions import SUM
from gpublas.nn._checks import Writes, toCount, wrongShape
from gpublas.nn._means import WEIGHTED, checkCost, newError, placing, sharesIn, total

_SPANS = Each("ctc", "CtcSpans")
_LINKS = Rows("ctc", "CtcLinks", updates="spans")
_EMISSIONS = Rows("ctc", "CtcEmissions", reads="work.shifts work.totals")
_SWEEP = Rows("ctc", "CtcSweep", reads="work.frames", updates="work.lattices")
_GRAD = Rows("ctc", "CtcGrad", reads="work.frames work.shifts work.totals", updates="work.lattices")

_LENGTH = FaultSite("CTC: length")
_LABEL_LENGTH = FaultSite("CTC: label length")
_LABEL = FaultSite("CTC: label")
_BLANK = FaultSite("CTC: the blank cannot be a label, so a target's number of blanks")

_SPAN_FIELDS, _LINK_FIELDS, _FRAME_FIELDS = 5, 3, 4


@operation
def ctc(
    logits: GPUArray,
    lengths: GPUArray,
    labels: GPUArray,
    labelLengths: GPUArray,
    blank: int = 0,
    zeroInfinity: bool = False,
    *,
    sampleWeights: GPUArray | None = None,
    out: GPUArray | None = None,
    alpha: float = 1,
    counted: GPUArray | None = None,
) -> GPUArray:
    """Returns alpha times the CTC cost: the batch's mean of −log P(labels | logits), where P sums over all alignments.

    `logits` is (T, B, V), and `lengths` (B) counts each sample's frames. `labels` holds the targets end to end, and
    `labelLengths` (B) counts each sample's labels.

    A target that no alignment can give counts as inf, or as 0 with `zeroInfinity`. A sample with a length or a label
    out of range, or with the blank as a label, counts as 0, and raises IndexError at the next wait for the device.
    """
    call, inputs = "ctc", (logits, lengths, labels, labelLengths)
    writes, blank = _plan(call, *inputs, blank, sampleWeights, out, counted, None, "out")
    writes.checkApart(out, counted, None, *inputs, sampleWeights)
    alpha = toNumber(call, "alpha", alpha)
    losses, _ = _align(contiguous(logits), lengths, labels, labelLengths, blank, zeroInfinity)
    shares = _shares(call, logits, sampleWeights, counted)
    return _mean(call, newError(logits) if out is None else out, alpha, losses, shares)


@operation
def ctcGrad(
    logits: GPUArray,
    lengths: GPUArray,
    labels: GPUArray,
    labelLengths: GPUArray,
    blank: int = 0,
    zeroInfinity: bool = False,
    *,
    sampleWeights: GPUArray | None = None,
    lossScale: GPUArray | None = None,
    error: GPUArray | None = None,
    alpha: float = 1,
    counted: GPUArray | None = None,
) -> GPUArray:
    """Returns −∂cost/∂logits for `ctc`. It is multiplied by `lossScale` after it is rounded to its dtype.

    A sample that has no alignment, or that is out of range, gets no gradient.
    """
    call, inputs = "ctcGrad", (logits, lengths, labels, labelLengths)
    writes, blank = _plan(call, *inputs, blank, sampleWeights, error, counted, lossScale, "error")
    writes.checkApart(error, counted, lossScale, *inputs, sampleWeights)
    (steps, batch, classes), logits = logits.shape, contiguous(logits)
    alpha = toNumber(call, "alpha", alpha)
    losses, work = _align(logits, lengths, labels, labelLengths, blank, zeroInfinity)
    grad, shares = allocate(logits._layout.fresh()), _shares(call, logits, sampleWeights, counted)
    _GRAD(steps * batch, classes, grad, logits, shares, *work, blank)
    if error is not None:
        _mean(call, error, alpha, losses, shares)
    return grad if lossScale is None else MULTIPLY(grad, grad, lossScale)


def _shares(call: str, logits: GPUArray, sampleWeights: GPUArray | None, counted: GPUArray | None) -> GPUArray | None:
    """Each sample's share of the mean, or None where they are equal and nothing asks for their total."""
    if sampleWeights is None and counted is None:
        return None
    return sharesIn(call, sampleWeights, logits.shape[1:2], logits, counted, dense=True)


def _mean(call: str, out: GPUArray, alpha: float, losses: GPUArray, shares: GPUArray | None) -> GPUArray:
    if shares is None:
        return total(call, SUM, out, alpha / len(losses), losses)
    return total(call, SUM, out, alpha, WEIGHTED(None, losses, shares))


def _align(
    logits: GPUArray, lengths: GPUArray, labels: GPUArray, counts: GPUArray, blank: int, zeroInfinity: bool
) -> tuple[GPUArray, tuple[Any, ...]]:
    """Each sample's negative log likelihood, and the workspace from which its gradient follows."""

    def new(dtype: DType, *shape: int) -> GPUArray:
        return allocate(logits._layout.fresh(shape, dtype))

    lengths, labels, counts = contiguous(lengths), contiguous(labels), contiguous(counts)
    (steps, batch, classes), real = logits.shape, wide(logits.dtype)
    # The lattices lie end to end, each as wide as its own target. One with more labels than frames needs none.
    columns = min(labels.size, batch * steps) + 2 * batch
    spans, links = new(int64, batch, _SPAN_FIELDS), new(int64, labels.size, _LINK_FIELDS)
    frames, lattices = new(real, batch, steps, _FRAME_FIELDS), new(real, 2, columns, steps + 1)
    shifts, totals, losses = new(float64, 2, batch, steps), new(float64, batch), new(real, batch)
    work = spans, links, frames, lattices, shifts, totals, steps, batch, columns

    fault, width = _LABEL.record(logits), columns // batch
    sizes = lengths.dtype == int64, counts.dtype == int64, steps, batch, labels.size
    _SPANS(1, 1, spans, lengths, counts, fault, *sizes, _LENGTH.number, _LABEL_LENGTH.number)
    sites = _LABEL.number, _BLANK.number
    _LINKS(batch, width, spans, links, labels, fault, labels.dtype == int64, classes, blank, *sites)
    _EMISSIONS(steps * batch, classes, logits, *work, blank)
    _SWEEP(2 * batch, width, losses, new(real, 2, 2, columns), *work, bool(zeroInfinity))
    return losses, work


@planner
def _plan(
    call: str,
    logits: Layout,
    lengths: Layout,
    labels: Layout,
    labelLengths: Layout,
    blank: Any,
    sampleWeights: Layout | None,
    out: Layout | None,
    counted: Layout | None,
    lossScale: Layout | None,
    outName: str,
) -> tuple[Writes, int]:
    checkCost(call, "logits", logits, outName, out, counted, lossScale)
    blank = toCount(call, "blank", blank, 0)
    if logits.ndim != 3 or blank >= logits.shape[2]:
        raise wrongShape(call, "logits", logits, f"(T, B, V) with V above blank={blank}")
    integers = {"lengths": lengths, "labels": labels, "labelLengths": labelLengths}
    for name, array in integers.items():
        checkDtypes(call, INDICES, **{name: array})
        if array.shape != (needed := (array.size,) if name == "labels" else logits.shape[1:2]):
            raise wrongShape(call, name, array, needed)
    if sampleWeights is not None:
        placing(call, sampleWeights, logits.shape[1:2])
    read = {"lossScale": lossScale, "logits": logits, **integers, "sampleWeights": sampleWeights}
    return Writes(call, {outName: out, "counted": counted}, **read), blank
