"""Logits to probabilities."""

from typing import Any

import gpublas
from gpublas import GPUArray, hooks, nn
from gpublas.hooks import Shape
from layers._core.module import Module
from layers._modules.direct import takeInput
from layers._modules.owning import sealed
from layers._modules.shapes import axisOf, oneShape
from layers._settings import ShapeSetting


@sealed
class SoftMax(Module):
    """Turns logits into probabilities: y = eˣ/Σeˣ along `axis`.

    Do not put one before CrossEntropy, which takes logits.
    """

    _inputKind = "floats"
    axis = ShapeSetting(hooks.toInteger)

    def __init__(self, axis: int = 1, *, name: str | None = None) -> None:
        super().__init__(name)
        self.axis = axis

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = oneShape(self, shape)
        axisOf(self, sizes, self.axis)
        return sizes

    def updateData(self, data: GPUArray) -> None:
        self.data = self.forBackward = gpublas.softmax(takeInput(self, data), self.axis)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.softmaxGrad(grad, self.forBackward, self.axis)
