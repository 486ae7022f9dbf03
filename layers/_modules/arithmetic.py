"""Layers that combine a list of arrays into one."""

import math
from typing import Any

import numpy as np

from gpublas import BlasGroup, GPUArray, nn
from gpublas.hooks import Shape
from layers._core.module import Module
from layers._modules.direct import lastInput, takeGrad, takeInput
from layers._modules.owning import sealed
from layers._modules.shapes import shapeList, wrongShape


class _Elementwise(Module):
    _inputKind = "floats"

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name)

    def dataShapeFrom(self, shape: Any) -> Shape:
        shapes = shapeList(self, shape)
        try:
            return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            raise wrongShape(self, shapes, "arrays that broadcast against each other") from None


@sealed
class Add(_Elementwise):
    """Adds up a list of arrays, which broadcast as in NumPy."""

    def updateData(self, data: list[GPUArray]) -> None:
        self.data = self.forBackward = nn.sumOf(takeInput(self, data))

    def updateGrad(self, grad: GPUArray) -> None:
        arrays = lastInput(self)
        self.grad = nn.sumOfGrad(takeGrad(self, grad), arrays)


@sealed
class Mul(_Elementwise):
    """Multiplies a list of arrays element by element. They broadcast as in NumPy."""

    def updateData(self, data: list[GPUArray]) -> None:
        self.data = nn.productOf(takeInput(self, data))

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.productOfGrad(grad, lastInput(self))


@sealed
class MatMul(Module):
    """Multiplies matrices: it takes the list [A (…, m, k), B (…, k, n)], and returns A·B (…, m, n).

    Any leading axes must be the same in both.
    """

    _inputKind = "floats"

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name)

    def dataShapeFrom(self, shape: Any) -> Shape:
        a, b = shapeList(self, shape, 2)
        if min(len(a), len(b)) < 2 or a[:-2] != b[:-2] or a[-1] != b[-2]:
            raise wrongShape(self, [a, b], "[(…, m, k), (…, k, n)] with the same leading axes")
        return (*a[:-1], b[-1])

    def updateData(self, data: list[GPUArray]) -> None:
        self.data = self.forBackward = _product(*takeInput(self, data))

    def updateGrad(self, grad: GPUArray) -> None:
        (A, B), grad = lastInput(self), takeGrad(self, grad)
        self.grad = [_product(grad, B, transpB=True), _product(A, grad, transpA=True)]


def _product(A: GPUArray, B: GPUArray, transpA: bool = False, transpB: bool = False) -> GPUArray:
    leading = A.shape[:-2]
    a, b = (x.reshape(math.prod(leading), *x.shape[-2:]) for x in (A, B))
    out = BlasGroup.mulTensorBatch(a, b, "gbp", "gbp", None, "gbp", transpA, transpB)
    return out.reshape((*leading, *out.shape[1:]))
