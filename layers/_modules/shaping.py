"""Layers that give the same elements another shape."""

import math
from typing import Any

from gpublas import GPUArray, hooks
from gpublas.hooks import Shape
from layers._core.checks import Data, ModuleError
from layers._core.module import Module
from layers._lists import isList
from layers._modules.direct import lastInput, takeGrad, takeInput
from layers._modules.owning import sealed
from layers._modules.shapes import oneShape, wrongShape
from layers._settings import ShapeSetting


def _checkShape(owner: str, name: str, value: Any) -> Shape:
    shape = hooks.toIntegers(owner, name, value)
    if min(shape, default=0) < -1 or shape.count(-1) > 1:
        raise ModuleError(f"{owner}: got {name}={shape}, needs sizes of at least 0 and at most one -1")
    return shape


def _checkAxes(owner: str, name: str, value: Any) -> Shape:
    axes = hooks.toIntegers(owner, name, value)
    if sorted(_fromFront(axes)) != list(range(len(axes))):
        raise ModuleError(f"{owner}: got {name}={axes}, needs each of {len(axes)} axes once")
    return axes


def _fromFront(axes: Shape) -> list[int]:
    return [axis + len(axes) if axis < 0 else axis for axis in axes]


class Rearrangement(Module):
    """A layer that only moves elements, and so takes integers too, such as indices on their way to another layer."""

    _inputKind = "any"

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name)


@sealed
class Identity(Rearrangement):
    """Returns its input, an array or a list, unchanged."""

    def dataShapeFrom(self, shape: Any) -> Any:
        return list(map(self.dataShapeFrom, shape)) if isList(shape) else oneShape(self, shape)

    def updateData(self, data: Data) -> None:
        self.data = self.forBackward = takeInput(self, data)

    def updateGrad(self, grad: Data) -> None:
        self.grad = takeGrad(self, grad)


class _View(Rearrangement):
    def updateData(self, data: GPUArray) -> None:
        x = takeInput(self, data)
        self.data = self.forBackward = x.reshape(self.dataShapeFrom(x.shape))

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = takeGrad(self, grad).reshape(lastInput(self).shape)


@sealed
class Reshape(_View):
    """Returns a view of the input with another `shape`, which includes the batch axis.

    A size of 0 keeps the input's size on that axis, and one size may be −1 to take what is left.
    """

    shape = ShapeSetting(_checkShape)

    def __init__(self, shape: Any, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.shape = shape

    def dataShapeFrom(self, shape: Any) -> Shape:
        shape = oneShape(self, shape)
        # Kept axes are left out of the count, so that −1 has a value in an empty batch too.
        count = math.prod(size for axis, size in enumerate(shape) if self.shape[axis : axis + 1] != (0,))
        known = math.prod(size for size in self.shape if size > 0)
        if 0 in self.shape[len(shape) :] or (count % known if -1 in self.shape else count != known):
            raise wrongShape(self, shape, f"one that fits {self.shape}")
        return tuple(count // known if size == -1 else size or shape[axis] for axis, size in enumerate(self.shape))


@sealed
class Flatten(_View):
    """Merges all axes after the first, and returns a view of (B, …) as (B, n)."""

    def dataShapeFrom(self, shape: Any) -> Shape:
        shape = oneShape(self, shape)
        if not shape:
            raise wrongShape(self, shape, "(B, …)")
        return shape[0], math.prod(shape[1:])


@sealed
class Transpose(Rearrangement):
    """Reorders the axes: axis i of the output is axis `axes[i]` of the input."""

    axes = ShapeSetting(_checkAxes)

    def __init__(self, axes: Any, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axes = axes

    def dataShapeFrom(self, shape: Any) -> Shape:
        shape = oneShape(self, shape, len(self.axes))
        return tuple(shape[axis] for axis in self.axes)

    def updateData(self, data: GPUArray) -> None:
        self.data = self.forBackward = hooks.contiguous(takeInput(self, data).transpose(self.axes))

    def updateGrad(self, grad: GPUArray) -> None:
        grad, order = takeGrad(self, grad), _fromFront(self.axes)
        self.grad = hooks.contiguous(grad.transpose([order.index(axis) for axis in range(len(order))]))
