"""Sorting and the k largest or smallest, along any axis of any view.

NaN is larger than any number, the two zeros are equal, and equal elements keep their order in either direction.
"""

from gpublas._core.array import GPUArray, allocate, contiguous, viewOf
from gpublas._core.dtypes import NARROW, DType, boolean, int32, int64
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, toAxis, toInteger
from gpublas._core.tracing import operation
from gpublas._ops.checks import outputOf
from gpublas._ops.copying import copyInto, denseAs, fill
from gpublas._ops.sortrows import LONGEST_ROW, Ordering, orderRows


@operation
def sort(x: GPUArray, axis: int | None = -1, *, descending: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns the elements sorted along `axis`, or for None those of the flattened x.

    NaN counts as larger than any number. `out` may be x itself.
    """
    rows = _planSort("sort", axis, None, x, out)
    values = rows.empty()
    rows.order(x, descending, values=values)
    return rows.restored(values, out)


@operation
def argsort(x: GPUArray, axis: int | None = -1, *, descending: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns the int64 indices that sort x along `axis`, or for None those that sort the flattened x.

    Equal elements keep their order, with `descending` too.
    """
    rows = _planSort("argsort", axis, int64, x, out)
    indices = rows.empty(int64)
    rows.order(x, descending, indices=indices)
    return rows.restored(indices, out)


@operation
def topk(x: GPUArray, k: int, axis: int | None = -1, largest: bool = True) -> tuple[GPUArray, GPUArray]:
    """Returns (values, indices) of the k largest elements along `axis`, or with `largest=False` the k smallest.

    The most extreme comes first, and the indices are int64. With `axis=None`, x is flattened first.
    """
    rows = _planTop("topk", toInteger("topk", "k", k), axis, x)
    values, indices = rows.empty(), rows.empty(int64)
    rows.order(x, largest, values=values, indices=indices)
    return rows.restored(values), rows.restored(indices)


@operation
def topkMask(x: GPUArray, k: int, axis: int | None = -1, largest: bool = True) -> GPUArray:
    """Returns a bool array of x's shape that is true at exactly the elements that `topk` picks."""
    rows = _planTop("topkMask", toInteger("topkMask", "k", k), axis, x)
    mask = fill(allocate(rows.moved.fresh(dtype=boolean)), 0)
    rows.order(x, largest, mask=mask)
    return rows.restored(mask)


class _Rows:
    """An array seen with the axis to order last, as the kernels need it. They keep k of a row, by default all."""

    def __init__(self, call: str, x: Layout, axis: int | None, k: int | None) -> None:
        self.call = call
        if axis is None:
            self.moved, self.n, outer = x, x.size, list[int]()
            self._back = None
        else:
            axis = toAxis(call, axis, x.shape)
            order = [*range(axis), *range(axis + 1, x.ndim), axis]
            self.moved = x.transposed(*order)
            *outer, self.n = self.moved.shape
            self._back = None if axis == x.ndim - 1 else tuple(map(order.index, range(x.ndim)))
        self.k = self.n if k is None else k
        if not 0 <= self.k <= self.n:
            raise ValueError(f"{call}: got k={k}, needs 0 to {self.n} for shape {x.shape} and axis {axis}")
        if self.n > LONGEST_ROW and x.size:
            raise ValueError(f"{call}: got {self.n:,} elements to order in one row, and the most is {LONGEST_ROW:,}")
        self._result = x.fresh((*outer, self.k))

    def empty(self, dtype: DType | None = None) -> GPUArray:
        return allocate(self._result if dtype is None else self._result.fresh(dtype=dtype))

    def order(
        self,
        x: GPUArray,
        descending: bool,
        values: GPUArray | None = None,
        indices: GPUArray | None = None,
        mask: GPUArray | None = None,
    ) -> None:
        if self._result.size:
            dtype = int32 if x.dtype in NARROW else x.dtype
            rows = denseAs(viewOf(x, self.moved), dtype)
            found = values if values is None or dtype == x.dtype else self.empty(dtype)
            orderRows(Ordering(found, indices, mask, rows, x.size // self.n, self.n, self.k, bool(descending)))
            if found is not None and values is not None and found is not values:
                copyInto(self.call, values, found)

    def restored(self, result: GPUArray, out: GPUArray | None = None) -> GPUArray:
        """With the axis back in its place: contiguous, or in `out`."""
        result = result if self._back is None else result.transpose(self._back)
        return contiguous(result) if out is None else copyInto(self.call, out, result)


@planner
def _planSort(call: str, axis: int | None, dtype: DType | None, x: Layout, out: Layout | None) -> _Rows:
    rows = _Rows(call, x, axis, None)
    outputOf(call, out, x, (x.size,) if axis is None else x.shape, x.dtype if dtype is None else dtype)
    return rows


@planner
def _planTop(call: str, k: int, axis: int | None, x: Layout) -> _Rows:
    return _Rows(call, x, axis, k)
