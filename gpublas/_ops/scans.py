"""Running sums and products, and the searches of cu/scans.cu."""

import math
from typing import Any

from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.dtypes import FLOATS, NUMBERS, boolean, float64, int64, toDtype, wide
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout, dense
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import operation
from gpublas._errors import brief
from gpublas._ops.arithmetic import operand
from gpublas._ops.checks import checkRank, checkSameShape
from gpublas._ops.copying import copyInto, denseAs, fill
from gpublas._ops.functions import floor_divide, remainder
from gpublas._ops.gather import take
from gpublas._ops.kernels import Each, Fused
from gpublas._ops.promotion import castOutput, promoted
from gpublas._ops.reductions import SUM
from gpublas._ops.shaping import flatOrAxis, shapeOf

_SCAN = Each("scans", "ScanSpans")
_COUNT = Each("scans", "CountSpans")
_LIST = Each("scans", "ListTrue")
_OWN_COUNT = Fused("masks", "CountToEnds")
_OWN_LIST = Fused("masks", "ListByEights")
_SEARCH = Each("scans", "Search")

_SPAN = 128  # the elements that one thread takes in turn
_WIDE_SPAN = 8  # where each is in another cache line, which the next column needs again
_OWN_SPAN = 16384  # of a mask, on the CPU
_SEARCHES = 4  # as in cu/scans.cu


@arrayOperation
def cumsum(x: GPUArray, axis: int | None = None, dtype: Any = None, out: GPUArray | None = None) -> GPUArray:
    """Returns the running sums along `axis`, or by default of the flattened x. Integers and bools give int64."""
    return _scan("cumsum", False, x, axis, dtype, out)


@operation
def cumprod(x: GPUArray, axis: int | None = None, dtype: Any = None, out: GPUArray | None = None) -> GPUArray:
    """Returns the running products along `axis`, or by default of the flattened x. Integers and bools give int64."""
    return _scan("cumprod", True, x, axis, dtype, out)


def _scan(call: str, multiplies: bool, x: GPUArray, axis: int | None, dtype: Any, out: GPUArray | None) -> GPUArray:
    x, axis = flatOrAxis(call, x, axis)
    dtype = toDtype(call, dtype, NUMBERS) if dtype is not None else x.dtype if x.dtype in FLOATS else int64
    if out is not None:
        checkArrays(call, {"x": x, "out": out})
        castOutput(call, out._layout, x._layout, x.shape, dtype)
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    result = denseAs(_scanned(denseAs(x, wide(dtype)).reshape(shape), multiplies), dtype).reshape(x.shape)
    return result if out is None else copyInto(call, out, result)


def _scanned(x: GPUArray, multiplies: bool) -> GPUArray:
    """Along the middle axis. Each span starts from the scan of the totals of those before it.

    Products are taken in one span: that of a later one could overflow where the running product never does.
    """
    outer, length, inner = x.shape
    span, spans, totals = _planSpans("scan", x, multiplies)
    carries, out = _scanned(totals(None, x, 1, 0), False) if totals else None, allocate(x._layout.fresh())
    _SCAN(outer * spans, inner, out, x, carries, length, span, spans, multiplies)
    return out


@planner
def _planSpans(call: str, x: Layout, multiplies: bool) -> tuple[int, int, Plan | None]:
    """The length of a span, their number, and the sum of each but the last."""
    outer, length, inner = x.shape
    whole = multiplies or not x.size or (length <= 4 * _SPAN and inner == 1)
    span = max(length, 1) if whole else _SPAN if inner < 16 else _WIDE_SPAN
    if (spans := -(-length // span)) <= 1:
        return span, spans, None
    cut = x.view((outer, spans - 1, span, inner), (length * inner, span * inner, inner, 1))
    return span, spans, SUM.plan(call, (2,), x.fresh((outer, spans - 1, inner)), cut)


def whereTrue(mask: GPUArray) -> GPUArray:
    """The positions, in C order, of the elements that are not zero. It waits to learn how many there are."""
    mask = denseAs(mask, boolean)
    ofEnds, ofCount, own = _planEnds("nonzero", mask)
    size, spans, ends = mask.size, ofEnds.size, allocate(ofEnds)
    if own:
        _OWN_COUNT(spans, _OWN_SPAN, ends, mask, size)
    else:
        _COUNT(1, spans, ends, mask, size, _SPAN)
        ends = _scanned(ends, False)
    count = int(viewOf(ends, ofCount, ofEnds.nbytes - ofCount.nbytes)) if spans else 0
    found = allocate(dense((count,), int64, ofEnds.device))
    if own:
        _OWN_LIST(spans if count else 0, _OWN_SPAN, found, ends, mask, size)
    else:
        _LIST(1, spans if count else 0, found, ends, mask, size, _SPAN)
    return found


@planner
def _planEnds(call: str, mask: Layout) -> tuple[Layout, Layout, bool]:
    """The running counts at the ends of the spans, one such count, and whether the backend has kernels of its own."""
    own = _OWN_LIST.source in mask.device.backend.fused
    return mask.fresh((1, -(-mask.size // (_OWN_SPAN if own else _SPAN)), 1), int64), mask.fresh((), int64), own


@operation
def nonzero(x: GPUArray) -> tuple[GPUArray, ...]:
    """Returns the indices of the non-zero elements, as an int64 vector for each axis. It waits for the device."""
    if not (shape := shapeOf("nonzero", x)):
        raise ValueError("nonzero: got shape (), needs at least one axis")
    positions = whereTrue(x)
    inner: list[GPUArray] = []
    for size in shape[:0:-1]:
        inner.insert(0, remainder(positions, size))
        floor_divide(positions, size, positions)
    return positions, *inner


@operation
def searchsorted(x: GPUArray, values: Any, side: str = "left", sorter: GPUArray | None = None) -> GPUArray:
    """Returns the index at which each of `values` would be inserted to keep the vector x sorted.

    A value goes before the elements that equal it, or with `side="right"` after them. If x is not sorted, give the
    indices that sort it as `sorter`.
    """
    call = "searchsorted"
    if side not in ("left", "right"):
        raise ValueError(f"{call}: got {brief(side)} for side, needs 'left' or 'right'")
    shapeOf(call, x)
    checkRank(call, 1, x=x)
    if type(values := operand(call, "values", values)) is not GPUArray:
        exact = float64 if type(values) is float or x.dtype in FLOATS else int64
        values = fill(allocate(x._layout.fresh((), exact)), values, call)
    checkArrays(call, {"x": x, "values": values} | ({} if sorter is None else {"sorter": sorter}))
    if sorter is not None:
        checkSameShape(call, x=x, sorter=sorter)
        x = take(x, sorter)
    dtype = wide(promoted(x.dtype, values.dtype))
    return searchRows(denseAs(x, dtype)[None], denseAs(values, dtype).reshape(1, -1), side).reshape(values.shape)


def searchRows(ordered: GPUArray, values: GPUArray, side: str) -> GPUArray:
    """`searchsorted` for each row of two contiguous matrices of one wide dtype."""
    out = allocate(values._layout.fresh(dtype=int64))
    if not ordered.size:
        return fill(out, 0)
    rows, count = values.shape
    _SEARCH(rows, -(-count // _SEARCHES), ordered, values, out, ordered.shape[1], count, side == "right")
    return out
