"""NumPy's basic indexing, reshape and transpose, as changes of layout."""

import math
import operator
from functools import lru_cache
from typing import Any

import numpy as np

from gpublas._core.layout import Layout, Shape, toAxis
from gpublas._core.tape import watchers
from gpublas._core.tracing import follower
from gpublas._errors import brief


class NotBasic(Exception):
    """The key needs more than a view, if it is valid at all."""


def isBasic(item: Any) -> bool:
    return item is None or item is Ellipsis or (isinstance(item, (slice, int, np.integer)) and type(item) is not bool)


def indexed(layout: Layout, key: Any) -> tuple[Layout, int]:
    """The layout of `array[key]`, and the distance to its first element in bytes."""
    items = key if isinstance(key, tuple) else (key,)
    ellipses = sum(item is Ellipsis for item in items)
    skipped = layout.ndim - sum(item is not None for item in items) + ellipses
    if skipped < 0 or ellipses > 1:
        if not all(map(isBasic, items)):
            raise NotBasic
        raise IndexError(f"GPUArray: index {brief(key)} has too many entries for shape {layout.shape}")

    shape: list[int] = []
    strides: list[int] = []
    axis = offset = 0
    for item in items if ellipses else (*items, Ellipsis):
        if item is None:
            shape.append(1)
            strides.append(0)
        elif item is Ellipsis:
            shape += layout.shape[axis : axis + skipped]
            strides += layout.strides[axis : axis + skipped]
            axis += skipped
        elif isinstance(item, slice):
            picked = range(layout.shape[axis])[item]
            if watchers and (found := follower()):
                found.slicing(item, layout.shape[axis])
            shape.append(len(picked))
            strides.append(layout.strides[axis] * (picked.step if len(picked) > 1 else 1))
            offset += layout.strides[axis] * picked.start
            axis += 1
        else:
            offset += layout.strides[axis] * _position(item, axis, layout.shape)
            axis += 1
    result = layout.view(shape, strides)
    return result, offset * layout.dtype.itemsize if result.size else 0


def _position(item: Any, axis: int, shape: Shape) -> int:
    if isinstance(item, bool) or not isinstance(item, (int, np.integer)):
        raise NotBasic
    index = operator.index(item)
    if not -shape[axis] <= index < shape[axis]:
        raise IndexError(f"GPUArray: index {index} is out of range for axis {axis} of shape {shape}")
    return index % shape[axis]


@lru_cache(maxsize=2048)
def reshaped(layout: Layout, wanted: Shape) -> Layout:
    known = math.prod(size for size in wanted if size != -1)
    shape = tuple(layout.size // known if size == -1 and known else size for size in wanted)
    if wanted.count(-1) > 1 or min(shape, default=0) < 0 or math.prod(shape) != layout.size:
        raise ValueError(f"reshape: the {layout.size} elements of shape {layout.shape} do not fit shape {wanted}")
    if (result := layout.reshaped(shape)) is None:
        raise ValueError(f"reshape: this view of shape {layout.shape} cannot be seen as {shape}; call copy() first")
    return result


@lru_cache(maxsize=2048)
def transposed(layout: Layout, axes: Shape | None) -> Layout:
    if axes is None:
        return layout.transposed(*reversed(range(layout.ndim)))
    order = [toAxis("transpose", axis, layout.shape) for axis in axes]
    if sorted(order) != list(range(layout.ndim)):
        raise ValueError(f"transpose: got axes {axes}, needs each axis of shape {layout.shape} once")
    return layout.transposed(*order)
