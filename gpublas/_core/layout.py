"""Everything about an array except its address, and the views that can be made by changing it."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from gpublas._backends.base import MAX_RANK
from gpublas._core.device import Device
from gpublas._core.dtypes import DType
from gpublas._core.pool import sizeClass
from gpublas._errors import brief

Shape = tuple[int, ...]


class Layout:
    """Made by `layoutOf`, which gives the same object for the same arguments, so plans are looked up by identity."""

    def __init__(self, shape: Shape, strides: Shape, dtype: DType, device: Device, readOnly: bool) -> None:
        self.shape = shape
        self.strides = strides  # in elements
        self.dtype = dtype
        self.device = device
        self.readOnly = readOnly
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.blockBytes = sizeClass(self.nbytes)

        axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
        self.contiguous = not self.size or tuple(s for _, s in axes) == _denseStrides([size for size, _ in axes])

        # The bytes from `low` up to `high`, counted from the first element, hold all the others.
        reaches = [(size - 1) * stride * dtype.itemsize for size, stride in axes]
        self.low = sum(reach for reach in reaches if reach < 0)
        self.high = sum(reach for reach in reaches if reach > 0) + dtype.itemsize

    def view(self, shape: Iterable[int], strides: Iterable[int]) -> "Layout":
        return layoutOf(tuple(shape), tuple(strides), self.dtype, self.device, self.readOnly)

    def fresh(self, shape: Iterable[int] | None = None, dtype: DType | None = None) -> "Layout":
        """That of a new array on the same device, by default of the same shape and dtype."""
        return dense(self.shape if shape is None else tuple(shape), self.dtype if dtype is None else dtype, self.device)

    def transposed(self, *axes: int) -> "Layout":
        return self.view([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def expanded(self, axis: int) -> "Layout":
        """With a new axis of length 1."""
        shape, strides = self.shape, self.strides
        return self.view((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))

    def stridesIn(self, shape: Shape) -> Shape:
        """The strides after broadcasting to `shape`."""
        own = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return tuple(([0] * len(shape) + own)[self.ndim :])

    def broadcastsTo(self, shape: Shape) -> bool:
        padded = (1,) * self.ndim + shape
        return all(own in (1, size) for own, size in zip(self.shape, padded[len(shape) :], strict=True))

    def reshaped(self, shape: Shape) -> "Layout | None":
        """The same elements in C order under another shape of the same size, if strides can express that."""
        if self.contiguous:
            return self.view(shape, _denseStrides(shape))
        runs = mergeAxes(self.shape[::-1], [self.strides[::-1]])
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, (stride,) = runs.pop(0)
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.view(shape, reversed(strides))

    def overlapsItself(self) -> bool:
        """Exact for views of a dense array. Axes that interleave in any other way count as overlapping."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach and self.size:
                return True
            reach += (size - 1) * stride
        return False

    def __reduce__(self) -> tuple[object, ...]:
        return layoutOf, (self.shape, self.strides, self.dtype, self.device, self.readOnly)

    def __repr__(self) -> str:
        return f"{self.dtype} {self.shape} on {self.device.name}"


@lru_cache(maxsize=8192)
def layoutOf(shape: Shape, strides: Shape, dtype: DType, device: Device, readOnly: bool) -> Layout:
    if len(shape) > MAX_RANK:
        raise ValueError(f"shape {shape} has {len(shape)} axes, but an array can have at most {MAX_RANK}")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 63:
        raise MemoryError(f"shape {shape} of {dtype} needs {math.prod(filter(None, shape)) * dtype.itemsize:,} bytes")
    return Layout(shape, strides, dtype, device, readOnly)


@lru_cache(maxsize=2048)
def dense(shape: Shape, dtype: DType, device: Device) -> Layout:
    return layoutOf(shape, _denseStrides(shape), dtype, device, False)


def _denseStrides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(filter(None, shape[axis + 1 :])) for axis in range(len(shape)))


def mergeAxes(sizes: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, Shape]]:
    """The fewest loops, as (size, each operand's stride), that do what these do. Both go innermost first."""
    merged: list[tuple[int, Shape]] = []
    for axis, size in enumerate(sizes):
        steps = tuple(operand[axis] for operand in strides)
        if size == 1:
            continue
        if merged and all(step == inner * merged[-1][0] for step, inner in zip(steps, merged[-1][1], strict=True)):
            merged[-1] = (merged[-1][0] * size, merged[-1][1])
        else:
            merged.append((size, steps))
    return merged


def toInteger(call: str, name: str, value: Any) -> int:
    """Returns `value` as an int, or raises a TypeError that names the call and the argument."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{call}: got {brief(value)} for {name}, needs an integer") from None


def toIntegers(call: str, name: str, values: Any) -> Shape:
    """Returns an integer, or a sequence of integers, as a tuple. Anything else raises TypeError."""
    if type(values) is int:
        return (values,)
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        return (toInteger(call, name, values),)


def toShape(call: str, shape: Any) -> Shape:
    sizes = toIntegers(call, "the shape", shape)
    if sizes and min(sizes) < 0:
        raise ValueError(f"{call}: got shape {sizes}, needs sizes of at least 0")
    return sizes


def toAxis(call: str, axis: Any, shape: Shape) -> int:
    """Returns an axis of `shape` as a number from 0, given one that may be negative. One out of range is an error."""
    index = toInteger(call, "axis", axis)
    if not -len(shape) <= index < len(shape):
        raise ValueError(f"{call}: got axis {index}, but shape {shape} has {len(shape)} axes")
    return index % len(shape)


def toAxes(call: str, axis: Any, shape: Shape, inOrder: bool = True) -> Shape:
    """One or several axes of `shape`, or all for None, counted from the front."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = [toAxis(call, index, shape) for index in toIntegers(call, "axis", axis)]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{call}: got axis {axis}, which names an axis twice")
    return tuple(sorted(axes) if inOrder else axes)
