"""A penalty on activations."""

from enum import StrEnum
from typing import Any

from gpublas import Blas, GPUArray, gpuarray, hooks, nn
from gpublas.hooks import Shape
from gpublas.training import scaled
from layers._core.checks import checkReal
from layers._core.module import Module
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import sealed
from layers._modules.shapes import oneShape, wrongShape
from layers._settings import Setting, ShapeSetting
from layers._tape.lossscale import lossScale


class PenaltyMode(StrEnum):
    """The norm that a Penalty acts on."""

    l1 = "l1"
    l2 = "l2"


@sealed
class Penalty(Module):
    """Passes its input (B, …) on unchanged, and penalises large values in the backward pass.

    The gradient is what it would be if the loss had (weight/B)·Σ|x| added for the mode "l1", or (weight/B)·Σx²/2 for
    "l2". So the output's gradient g becomes g − (weight/B)·sign(x), with sign(0) = 0, or g − (weight/B)·x.
    """

    _inputKind = "floats"
    _addsLoss = True
    mode = ShapeSetting(hooks.toOption, PenaltyMode)
    weight = Setting(checkReal)

    def __init__(self, mode: str = "l1", weight: float = 0.01, *, name: str | None = None) -> None:
        super().__init__(name)
        self.mode = mode
        self.weight = weight

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = oneShape(self, shape)
        if not sizes:
            raise wrongShape(self, sizes, "(batch, …)")
        return sizes

    def _weightFor(self, x: GPUArray) -> float:
        return self.weight / max(1, len(x))

    def _gain(self) -> float:
        """The term whose gradient the backward pass adds, at the last input. This waits for the device."""
        x = lastInput(self)
        flat = hooks.contiguous(x).ravel()
        total = Blas.dot(flat, flat) / 2 if self.mode == PenaltyMode.l2 else Blas.vectorL1Norm(flat)
        return -self._weightFor(x) * total

    def updateData(self, data: GPUArray) -> None:
        self.data = takeInput(self, data)

    def updateGrad(self, grad: GPUArray) -> None:
        x = lastInput(self)
        if (scale := lossScale.get()) is None:
            self.grad = nn.penaltyGrad(grad, x, self.mode, self._weightFor(x))
        else:  # it is scaled before it is rounded to a half type
            wide = x.astype(hooks.wide(x.dtype))
            own = scaled(nn.penaltyGrad(gpuarray.zeros_like(wide), wide, self.mode, self._weightFor(x)), scale)
            self.grad = (own + grad.astype(wide.dtype)).astype(x.dtype)
