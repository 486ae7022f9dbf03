"""Layers that join, cut and repeat arrays."""

import math
from typing import Any

from gpublas import BlasGroup, GPUArray, Utils, hooks, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleError
from layers._modules.direct import lastInput, takeGrad, takeInput
from layers._modules.owning import sealed
from layers._modules.shapes import axisOf, oneShape, shapeList, wrongShape
from layers._modules.shaping import Rearrangement
from layers._settings import ShapeSetting, checkCount


def _checkSections(owner: str, name: str, value: Any) -> Shape:
    sections = hooks.toIntegers(owner, name, value)
    if min(sections, default=-1) < 0:
        raise ModuleError(f"{owner}: got {name}={sections}, needs one or more sizes of at least 0")
    return sections


class _AlongAxis(Rearrangement):
    axis = ShapeSetting(hooks.toInteger)

    def __init__(self, axis: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axis = axis

    def _lengthOf(self, shape: Shape) -> int:
        return shape[axisOf(self, shape, self.axis)]

    def _resized(self, shape: Shape, length: int) -> Shape:
        axis = axisOf(self, shape, self.axis)
        return (*shape[:axis], length, *shape[axis + 1 :])


@sealed
class Concat(_AlongAxis):
    """Joins a list of arrays whose shapes differ only along `axis`."""

    def dataShapeFrom(self, shape: Any) -> Shape:
        shapes = shapeList(self, shape)
        if len({self._resized(one, 0) for one in shapes}) > 1:
            raise wrongShape(self, shapes, f"shapes that differ only along axis {self.axis}")
        return self._resized(shapes[0], sum(map(self._lengthOf, shapes)))

    def updateData(self, data: list[GPUArray]) -> None:
        self.data = self.forBackward = Utils.concatenate(takeInput(self, data), self.axis)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = Utils.split(takeGrad(self, grad), [x.shape[self.axis] for x in lastInput(self)], self.axis)


@sealed
class Split(_AlongAxis):
    """Cuts an array along `axis` into a list of arrays whose sizes there are `sections`."""

    sections = ShapeSetting(_checkSections)

    def __init__(self, axis: int, sections: Any, *, name: str | None = None) -> None:
        super().__init__(axis, name=name)
        self.sections = sections

    def dataShapeFrom(self, shape: Any) -> list[Shape]:
        shape = oneShape(self, shape)
        if self._lengthOf(shape) != sum(self.sections):
            raise wrongShape(self, shape, f"{sum(self.sections)} along axis {self.axis}, for sections {self.sections}")
        return [self._resized(shape, size) for size in self.sections]

    def updateData(self, data: GPUArray) -> None:
        self.data = self.forBackward = Utils.split(takeInput(self, data), self.sections, self.axis)

    def updateGrad(self, grad: list[GPUArray]) -> None:
        self.grad = Utils.concatenate(takeGrad(self, grad), self.axis)


@sealed
class Tile(_AlongAxis):
    """Joins `times` copies of the input end to end along `axis`."""

    times = ShapeSetting(checkCount)

    def __init__(self, axis: int, times: int, *, name: str | None = None) -> None:
        super().__init__(axis, name=name)
        self.times = times

    def dataShapeFrom(self, shape: Any) -> Shape:
        shape = oneShape(self, shape)
        return self._resized(shape, self._lengthOf(shape) * self.times)

    def updateData(self, data: GPUArray) -> None:
        self.data = self.forBackward = Utils.tile(takeInput(self, data), self.times, self.axis)

    def updateGrad(self, grad: GPUArray) -> None:
        grad = takeGrad(self, grad)
        if grad.dtype not in hooks.FLOATS:
            self.grad = None
            return
        shape = lastInput(self).shape
        copies = grad.reshape(math.prod(shape[: self.axis]), self.times, math.prod(shape[self.axis :]))
        self.grad = BlasGroup.sumOnTensorGroup(copies, formatT="gbp").reshape(shape)


@sealed
class Replicate(Rearrangement):
    """Returns a list that holds the input `times` times, without copying it. Their gradients are added up."""

    times = ShapeSetting(checkCount)

    def __init__(self, times: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.times = times

    def dataShapeFrom(self, shape: Any) -> list[Shape]:
        return [oneShape(self, shape)] * self.times

    def updateData(self, data: GPUArray) -> None:
        self.data = self.forBackward = [takeInput(self, data)] * self.times

    def updateGrad(self, grad: list[GPUArray]) -> None:
        self.grad = nn.sumOf(takeGrad(self, grad))
