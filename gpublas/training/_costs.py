"""The bookkeeping of costs: sums of errors, and scaled gradients."""

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import float64
from gpublas._core.launch import Launch, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import MULTIPLY
from gpublas._ops.checks import checkDtypes, checkWritable, outputOf
from gpublas._ops.kernels import Each

_TALLY = Each("costs", "Tally", updates="total sums")


@operation
def tally(
    sums: GPUArray,
    error: GPUArray,
    batchsize: int,
    terms: int,
    counted: GPUArray | None = None,
    total: GPUArray | None = None,
) -> None:
    """Adds one batch's error to the running sums from which a cost's mean error is found, in one launch.

    `error` is the batch's mean times `batchsize`, and `sums` is four float64s. Let n be the one float64 in `counted`,
    or without that, `terms`. Then sums[0] gains n·mean, and sums[1] gains n. `total`, if it is given, gains `error`. So
    does sums[2], which is then rounded to the dtype of `error`. sums[3] is not touched.
    """
    launch = _planTally("tally", sums, error, counted, total)
    launch(error if total is None else total, error, sums, counted, terms, batchsize, total is not None)


@planner
def _planTally(call: str, sums: Layout, error: Layout, counted: Layout | None, total: Layout | None) -> Launch:
    outputOf(call, sums, sums, (4,), float64, name="sums")
    checkDtypes(call, error=error, total=total or error)
    if counted is not None:
        checkDtypes(call, (float64,), counted=counted)
    if total is not None:
        checkWritable(call, total, "total")
    for name, array in {"error": error, "counted": counted, "total": total}.items():
        if array is not None and array.size != 1:
            raise ValueError(f"{call}: {name} has shape {array.shape}, needs one element")
    if not sums.contiguous:
        raise ValueError(f"{call}: sums is not contiguous; call sums.copy()")
    return _TALLY.plan(error.device, error.dtype, 1, 1)


@operation
def scaled(x: GPUArray, factor: GPUArray) -> GPUArray:
    """Returns x·factor in x's dtype, rounded once. `factor` is a 0-d array of any float dtype, such as a loss scale."""
    return MULTIPLY(allocate(_planScaled("scaled", x, factor)), x, factor)


@planner
def _planScaled(call: str, x: Layout, factor: Layout) -> Layout:
    checkDtypes(call, x=x)
    checkDtypes(call, factor=factor)
    if factor.ndim:
        raise ValueError(f"{call}: factor has shape {factor.shape}, needs ()")
    return x.fresh()
