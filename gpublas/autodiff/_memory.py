"""Which memory an array is a view of, and where one view lies in another."""

from functools import lru_cache
from typing import Any

from gpublas._core.array import GPUArray, viewOf, wrap
from gpublas._core.launch import checkArrays
from gpublas._core.layout import Layout, mergeAxes
from gpublas._ops import checks

CONSTANT = object()  # the `_alias` of what `stopGradient` returns


def stopGradient(x: GPUArray) -> GPUArray:
    """Returns a view of x that is a constant: no gradient passes through it, or through views made from it."""
    checkArrays("stopGradient", {"x": x})
    return aliasOf(x, CONSTANT)


def aliasOf(array: GPUArray, token: object) -> GPUArray:
    """A view of the whole array that a tracer can tell from it, as it can the views that are made from that one."""
    alias = viewOf(array, array._layout)
    alias._alias = token
    return alias


def ownerOf(array: GPUArray) -> Any:
    owner = array._owner
    while type(owner) is tuple:  # `record` wraps the owners of its arguments
        (owner,) = owner
    return owner


def serialOf(array: GPUArray) -> int:
    """Returns the serial number of the allocation that holds the array. An empty array may have 0.

    Each allocation gets a higher number than all before it, so comparing with `nextSerial()` tells old memory from new.
    """
    return getattr(ownerOf(array), "serial", 0)


def placeOf(array: GPUArray) -> GPUArray:
    """An array that says where this one lies, and does not keep it alive. It must never be read."""
    return wrap(array._layout, array._ptr, None)


def overlap(a: GPUArray, b: GPUArray) -> bool:
    """Says whether two arrays have an element in common in memory."""
    return checks.overlap(a, b) and _overlap(a._layout, b._layout, b._ptr - a._ptr)


@lru_cache(maxsize=8192)
def _overlap(a: Layout, b: Layout, distance: int) -> bool:
    anywhere = 1 << 62
    return a.device is b.device and checks.shareElements(wrap(a, anywhere, None), wrap(b, anywhere + distance, None))


def contains(outer: GPUArray, inner: GPUArray) -> bool:
    """Whether `inner` is a view that could have been made from `outer`."""
    return locate(outer, inner, outer._layout) is not None


def locate(outer: GPUArray, inner: GPUArray, carrier: Layout) -> tuple[Layout, int] | None:
    """The view that is to an array of the layout `carrier` what `inner` is to `outer`, with its offset in bytes.

    It is None if `inner` reaches outside `outer`, or if strides cannot express it. `outer` must not overlap itself.
    """
    return _locate(outer._layout, inner._layout, inner._ptr - outer._ptr, carrier)


@lru_cache(maxsize=8192)
def _locate(outer: Layout, inner: Layout, distance: int, carrier: Layout) -> tuple[Layout, int] | None:
    start, misaligned = divmod(distance - outer.low, outer.dtype.itemsize)
    if misaligned or inner.dtype != outer.dtype:
        return None

    # The axes of `outer` are taken in the order of memory, and those that run backwards from their far ends.
    axes = sorted(zip(outer.strides, carrier.strides, outer.shape, strict=True), key=lambda axis: abs(axis[0]))
    origin = sum((size - 1) * carried for stride, carried, size in axes if stride < 0)
    steps = [
        [abs(stride) for stride, _, _ in axes],
        [carried if stride > 0 else -carried for stride, carried, _ in axes],
    ]
    loops = mergeAxes([size for _, _, size in axes], steps)[::-1]

    first = _indices(loops, start)
    if first is None:
        return None
    moves = []
    for size, stride in zip(inner.shape, inner.strides, strict=True):
        if (second := _indices(loops, start + stride if size > 1 else start)) is None:
            return None
        moves.append([after - before for before, after in zip(first, second, strict=True)])
    for loop, (length, _) in enumerate(loops):
        reaches = [(size - 1) * move[loop] for size, move in zip(inner.shape, moves, strict=True)]
        if not -sum(r for r in reaches if r < 0) <= first[loop] < length - sum(r for r in reaches if r > 0):
            return None

    offset, *strides = (sum(i * loop[1][1] for i, loop in zip(at, loops, strict=True)) for at in (first, *moves))
    return carrier.view(inner.shape, strides), (origin + offset) * carrier.dtype.itemsize


def _indices(loops: list[tuple[int, tuple[int, ...]]], offset: int) -> list[int] | None:
    """The index along each loop, outermost first, of the element at `offset`, if there is one."""
    found = []
    for size, (stride, _) in loops:
        index, offset = divmod(offset, stride)
        if not 0 <= index < size:
            return None
        found.append(index)
    return None if offset else found
