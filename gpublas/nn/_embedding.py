"""The lookups and row-sparse gradients of cu/embedding.cu."""

import math
from copy import copy
from typing import Any, NamedTuple

from gpublas import gpuarray
from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import INDICES, int64, wide
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, toInteger
from gpublas._core.tracing import operation
from gpublas._ops.axpby import scale
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import FaultSite, Rows
from gpublas._ops.sortrows import Ordering, orderRows
from gpublas.nn._checks import Writes, checkFactors, checkFit, wrongShape

_BLOCK_IDS = 64  # as in cu/embedding.cu
_TEAMS = 4096  # enough to fill a GPU

_LOOK_UP = Rows("embedding", "LookUpRows")
_CARRY = Rows("embedding", "CarryRuns", reads="tableGrad scratch")
_ADD = Rows("embedding", "AddRuns", reads="carries", updates="tableGrad")
_COUNT_NEW = Rows("embedding", "CountNewRows", reads="list places")
_LIST_NEW = Rows("embedding", "ListNewRows", reads="counts", updates="list places")
_SCALE_LISTED = Rows("embedding", "ScaleListedRows", updates="table")
_ID = FaultSite("Embedder: id")


class _Runs(NamedTuple):
    """`Runs` of cu/embedding.cu."""

    ids: GPUArray
    origins: GPUArray
    wide: bool
    size: int
    vocabsize: int
    padding: int


class UsedRows:
    """A list of the rows of an embedding table whose gradient may be non-zero, so that updates can skip the rest.

    It starts empty, and `embeddingGrad` adds to it. It is kept on the table's device, so it works in a recorded step.
    """

    def __init__(self, table: GPUArray) -> None:
        rows, _ = _checkTable("UsedRows", table, "the table")
        self._listing = gpuarray.zeros(1 + rows, int64, device=table.device)  # its length, then each row once
        self._places = gpuarray.zeros(rows, int64, device=table.device)  # where a row is, if it is listed at all

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release called the list `listing`."""
        self._listing, self._places = state["listing" if "listing" in state else "_listing"], state["_places"]

    @property
    def _teams(self) -> int:
        """The host does not know the length of the list, so this many teams take turns at it."""
        return min(len(self._places), _TEAMS)

    def to(self, device: str) -> "UsedRows":
        """Returns the same list on `device`. If it is there already, the two share their memory."""
        moved = copy(self)
        moved._listing, moved._places = self._listing.to(device), self._places.to(device)
        return moved

    def forget(self) -> None:
        """Empties the list, for a gradient that has been cleared."""
        self._listing[:1].fill(0)

    def listAll(self) -> None:
        """Lists every row, for a gradient that has been written in some other way."""
        self._listing[:1].fill(len(self._places))
        self._listing[1:] = self._places[...] = gpuarray.arange(len(self._places), device=self._places.device)

    @operation
    def scale(self, gradW: GPUArray, factor: float) -> None:
        """Multiplies the listed rows of gradW by `factor`. A factor of 0 clears NaN too, and empties the list."""
        _checkListed("UsedRows.scale", gradW, self._places)
        _SCALE_LISTED(self._teams, gradW.shape[1], gradW, self._listing, self._teams, factor)
        if not factor:
            self.forget()

    def _add(self, runs: _Runs) -> None:
        span = math.isqrt(runs.size)  # balances the two levels of the prefix sum
        spans = -(-runs.size // span)
        counts = allocate(self._listing._layout.fresh((1 + spans,)))
        for kernel in (_COUNT_NEW, _LIST_NEW):
            kernel(spans, span, self._listing, self._places, counts, *runs)


@operation
def embedding(ids: GPUArray, W: GPUArray, *, padIndex: int | None = None) -> GPUArray:
    """Looks up int32 or int64 ids (…) in a table W (vocabsize, embsize), and returns W[ids], which is (…, embsize).

    An id outside 0 … vocabsize − 1 gives zeros and no gradient, and raises IndexError at the next wait for the device.
    The row `padIndex` is read like any other, but gets no gradient.
    """
    y, (vocabsize, embsize) = allocate(_plan("embedding", ids, W, padIndex)[0]), W.shape
    arrays = y, contiguous(W), contiguous(ids), _ID.record(W)
    _LOOK_UP(ids.size, embsize, *arrays, ids.dtype == int64, vocabsize, _ID.number)
    return y


@operation
def embeddingGrad(
    grad: GPUArray,
    ids: GPUArray,
    *,
    gradW: GPUArray,
    usedRows: UsedRows | None = None,
    padIndex: int | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> None:
    """Writes the gradient of `embedding`'s table to `gradW`. The sums have a fixed order, so they repeat exactly.

    With `usedRows`, it touches only the rows in use, and keeps that list up to date. `gradW` must then be zero in all
    rows that are not listed.
    """
    call = "embeddingGrad"
    writes, padding = _planGrad(call, grad, ids, gradW, padIndex)
    writes.checkApart(gradW, grad, ids)
    checkFactors(call, alpha, beta)
    if usedRows is not None:
        if not isinstance(usedRows, UsedRows):
            raise TypeError(f"{call}: got {type(usedRows).__name__} for usedRows, needs a UsedRows")
        _checkListed(call, gradW, usedRows._places)
    if beta != 1 and usedRows:
        usedRows.scale(gradW, beta)
    elif beta != 1:
        scale(gradW, gradW, beta)
    _addRows(gradW, usedRows, contiguous(ids), contiguous(grad), alpha, padding)


def _addRows(gradW: GPUArray, used: UsedRows | None, ids: GPUArray, grad: GPUArray, alpha: float, padding: int) -> None:
    """gradW[ids[k]] += alpha·grad[k] for every id but `padding`, on contiguous arrays that have been checked."""
    count, (vocabsize, embsize) = ids.size, gradW.shape
    if not count:
        return
    ordered, origins = (allocate(ids._layout.fresh((count,), dtype)) for dtype in (ids.dtype, int64))
    orderRows(Ordering(ordered, origins, None, ids, 1, count, count, False), vocabsize)
    runs = _Runs(ordered, origins, ids.dtype == int64, count, vocabsize, padding)
    if used:
        used._add(runs)

    blocks, dtype = -(-count // _BLOCK_IDS), wide(grad.dtype)
    carries = allocate(grad._layout.fresh((blocks, embsize), dtype))
    scratch = None if dtype == grad.dtype else allocate(grad._layout.fresh(dtype=dtype))
    for kernel, rows in ((_CARRY, blocks), (_ADD, count)):
        kernel(rows, embsize, gradW, carries, scratch, grad, *runs, alpha)


@planner
def _checkTable(call: str, table: Layout, name: str) -> tuple[int, ...]:
    checkDtypes(call, **{name: table})
    if table.ndim != 2 or not table.size:
        raise wrongShape(call, name, table, "(vocabsize, embsize), and not empty")
    return table.shape


@planner
def _plan(call: str, ids: Layout, W: Layout, padIndex: Any) -> tuple[Layout, int]:
    """The result, and the id that gets no gradient, or −1."""
    checkDtypes(call, INDICES, ids=ids)
    (vocabsize, embsize), padding = _checkTable(call, W, "W"), -1
    if padIndex is not None:
        if not -vocabsize <= (padding := toInteger(call, "padIndex", padIndex)) < vocabsize:
            raise ValueError(f"{call}: got padIndex={padding}, needs one of the table's {vocabsize} rows")
        padding %= vocabsize
    return W.fresh((*ids.shape, embsize)), padding


@planner
def _planGrad(call: str, grad: Layout, ids: Layout, gradW: Layout, padIndex: Any) -> tuple[Writes, int]:
    _checkTable(call, gradW, "gradW")
    result, padding = _plan(call, ids, gradW, padIndex)
    checkFit(call, result.shape, gradW.dtype, grad=grad)
    return Writes(call, {"gradW": gradW}, grad=grad, ids=ids), padding


@planner
def _checkListed(call: str, gradW: Layout, usedRows: Layout) -> Writes:
    if _checkTable(call, gradW, "gradW")[0] != usedRows.size:
        raise wrongShape(call, "gradW", gradW, f"the {usedRows.size} rows of the table that its UsedRows was made for")
    return Writes(call, {"gradW": gradW})
