"""Views and writes in place, which ONNX lacks, as operations on whole tensors."""

import math
import operator
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from gpublas._core.dtypes import int64
from gpublas.onnx._graph import Graph, Value
from gpublas.onnx._sizes import Size, Varying, always, each, first
from gpublas.onnx._trace import Place

_BEFORE_ALL = -(2**63)


class Held(NamedTuple):
    """What a memory holds: a tensor that fills it, whose axes lie there in this order, the outermost first."""

    value: Value
    order: tuple[int, ...]

    @classmethod
    def dense(cls, value: Value) -> "Held":
        return cls(value, tuple(range(value.ndim)))

    @property
    def size(self) -> Size:
        return math.prod(self.value.shape)

    @property
    def stored(self) -> Value:
        return self.value.transpose(*self.order)


def _movingAxes(place: Place) -> list[int]:
    """The axes along which the address changes, the outermost first."""
    moving = [axis for axis, stride in enumerate(place.strides) if stride != 0]
    return sorted(moving, key=lambda axis: -abs(first(place.strides[axis])))


def fillingOrder(place: Place, size: Size) -> tuple[int, ...] | None:
    """The order of the view's axes in memory, or None unless the view covers all `size` elements exactly once."""
    moving, stride = _movingAxes(place), 1
    for axis in reversed(moving):
        if place.strides[axis] != stride:
            return None
        stride *= place.shape[axis]
    if place.offset != 0 or stride != size or math.prod(place.shape) != size:
        return None
    following = iter(moving)
    return tuple(next(following) if axis in moving else axis for axis in range(len(place.shape)))


def read(held: Held, place: Place) -> Value:
    if held.value.shape == place.shape and fillingOrder(place, held.size) == held.order:
        return held.value
    moving = _movingAxes(place)
    if (cut := _cut(held, place, moving)) is None:
        return held.stored.reshape(-1).apply("Gather", _positions(held.value.graph, place)).shaped(place.shape)
    if moving != sorted(moving):
        cut = cut.reshape(*(place.shape[axis] for axis in moving)).transpose(*map(moving.index, sorted(moving)))
    return cut.reshape(*(size if axis in moving else 1 for axis, size in enumerate(place.shape))).expand(place.shape)


def _cut(held: Held, place: Place, moving: list[int]) -> Value | None:
    """Reshapes the memory so that it has the view's strides, and slices the view out. None if no shape does that."""
    strides = [place.strides[axis] for axis in moving]
    backward = [first(stride) < 0 for stride in strides]
    counts = [*(place.shape[axis] for axis in moving), 1]
    start = place.offset + sum((n - 1) * step for n, step, back in zip(counts, strides, backward, strict=False) if back)
    steps = [held.size, *(each(abs, stride) for stride in strides), 1]
    if any(outer % inner != 0 for outer, inner in pairwise(steps)):
        return None
    shape = [outer // inner for outer, inner in pairwise(steps)]
    starts = [start % outer // inner for outer, inner in pairwise(steps)]
    if not all(always(lambda a, n, size: a + n <= size, *row) for row in zip(starts, counts, shape, strict=True)):
        return None
    if counts == shape and not any(backward):
        return held.stored

    cut = held.stored.reshape(*shape[: len(shape) - (shape[-1] == 1)])
    for axis, (at, count, size) in enumerate(zip(starts, counts, shape, strict=True)):
        if count != size:
            cut = cut.slice(axis, _bound(cut.graph, at), _bound(cut.graph, at + count))
    for axis in (axis for axis, back in enumerate(backward) if back):
        cut = cut.slice(axis, -1, _BEFORE_ALL, -1)
    return cut.shaped(counts[: len(shape) - (shape[-1] == 1)])


def _bound(graph: Graph, index: Size) -> Size:
    """A slice's start or stop. At a size below the traced ones its formula could turn negative, and count backwards."""
    return graph.value(index, int64).apply("Max", 0) if isinstance(index, Varying) else index


def _positions(graph: Graph, place: Place) -> Value:
    """The position in its memory of each of the view's elements."""
    ndim = len(place.shape)
    along = (
        (graph.range(size) * stride).unsqueeze(*(other for other in range(ndim) if other != axis))
        for axis, (size, stride) in enumerate(zip(place.shape, place.strides, strict=True))
    )
    return reduce(operator.add, along, graph.value(place.offset, int64))


def overwritten(held: Held, place: Place, value: Value) -> Held:
    """The memory after `value`, of the view's shape, has been written to a part of it."""
    return Held.dense(held.stored.scatter(_positions(value.graph, place), value))
