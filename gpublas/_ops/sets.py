"""The distinct elements of an array, in rising order. As NaN equals nothing, each one is distinct."""

from typing import NamedTuple

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import boolean
from gpublas._core.launch import checkArrays
from gpublas._core.tracing import operation
from gpublas._ops.copying import fill
from gpublas._ops.elementwise import minimum, not_equal
from gpublas._ops.gather import take
from gpublas._ops.joining import diff
from gpublas._ops.scans import cumsum, searchsorted, whereTrue
from gpublas._ops.selection import Selection, put
from gpublas._ops.shaping import flatOrAxis
from gpublas._ops.sorting import argsort, sort


class UniqueCounts(NamedTuple):
    values: GPUArray
    counts: GPUArray


class UniqueInverse(NamedTuple):
    values: GPUArray
    inverse_indices: GPUArray


class UniqueAll(NamedTuple):
    values: GPUArray
    indices: GPUArray  # of each value's first occurrence, in C order
    inverse_indices: GPUArray  # of x's shape: `values[inverse_indices]` is x
    counts: GPUArray


def _starts(ordered: GPUArray) -> GPUArray:
    """True at the first of each run of equal elements."""
    starts = allocate(ordered._layout.fresh(dtype=boolean))
    fill(starts[:1], True)
    not_equal(ordered[1:], ordered[:-1], starts[1:])
    return starts


@operation
def unique_values(x: GPUArray) -> GPUArray:
    """Returns the distinct elements of x, sorted. Every NaN counts as distinct. It waits for the device."""
    ordered = sort(*flatOrAxis("unique_values", x, None))
    return ordered[_starts(ordered)]


@operation
def unique_counts(x: GPUArray) -> UniqueCounts:
    """Returns (values, counts): the `unique_values` of x, and how often each occurs."""
    ordered = sort(*flatOrAxis("unique_counts", x, None))
    firsts = whereTrue(_starts(ordered))
    return UniqueCounts(take(ordered, firsts), diff(firsts, append=x.size))


@operation
def unique_inverse(x: GPUArray) -> UniqueInverse:
    """Returns (values, inverse_indices): the `unique_values` of x, and the indices into them that rebuild x."""
    found = _everything("unique_inverse", x)
    return UniqueInverse(found.values, found.inverse_indices)


@operation
def unique_all(x: GPUArray) -> UniqueAll:
    """Returns (values, indices, inverse_indices, counts) for the distinct elements of x.

    `indices` says where each value first occurs in the flattened x. The others are as in `unique_inverse` and
    `unique_counts`.
    """
    return _everything("unique_all", x)


def _everything(call: str, x: GPUArray) -> UniqueAll:
    flat, _ = flatOrAxis(call, x, None)
    order = argsort(flat)
    ordered = take(flat, order)
    starts, inverse = _starts(ordered), allocate(order._layout)
    put(inverse, Selection(call, None, (order,), 0, distinct=True), cumsum(starts) - 1)
    firsts = whereTrue(starts)
    return UniqueAll(take(ordered, firsts), take(order, firsts), inverse.reshape(x.shape), diff(firsts, append=x.size))


@operation
def isin(x: GPUArray, candidates: GPUArray, *, invert: bool = False) -> GPUArray:
    """Returns a bool array that is true where an element of x is among `candidates`, or with `invert`, is not."""
    checkArrays("isin", {"x": x, "candidates": candidates})
    if not candidates.size:
        return fill(allocate(x._layout.fresh(dtype=boolean)), bool(invert))
    ordered = sort(candidates, None)
    nearest = take(ordered, minimum(searchsorted(ordered, x), ordered.size - 1))
    return nearest != x if invert else nearest == x
