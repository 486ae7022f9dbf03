"""Quantisation that can be trained through."""

from enum import StrEnum
from typing import Any

import gpublas
from gpublas import GPUArray, hooks
from gpublas.hooks import Shape
from layers._core.module import Module
from layers._modules.direct import takeGrad, takeInput
from layers._modules.owning import sealed
from layers._modules.shapes import oneShape
from layers._settings import ShapeSetting


class _Kind(StrEnum):
    sign = "sign"
    round = "round"


@sealed
class StraightThrough(Module):
    """Quantises its input, and passes the gradient back unchanged, as if it computed y = x.

    The `kind` "sign" gives −1, 0 or 1. "round" gives the nearest whole number, with ties to even. The true gradient of
    either is 0 almost everywhere, which would stop training.
    """

    _inputKind = "floats"
    kind = ShapeSetting(hooks.toOption, _Kind)

    def __init__(self, kind: str, *, name: str | None = None) -> None:
        super().__init__(name)
        self.kind = kind
        self._relaxed = False

    def _relax(self) -> None:
        """Becomes the function whose gradient the backward pass gives. `gradCheck` does this to its copy."""
        self._relaxed = True

    def dataShapeFrom(self, shape: Any) -> Shape:
        return oneShape(self, shape)

    def updateData(self, data: GPUArray) -> None:
        x, quantise = takeInput(self, data), gpublas.sign if self.kind == _Kind.sign else gpublas.round
        self.data = self.forBackward = x if self._relaxed else quantise(x)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = takeGrad(self, grad)
