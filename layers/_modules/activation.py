"""Elementwise activations."""

from enum import StrEnum
from typing import Any

from gpublas import GPUArray, hooks, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleError, checkReal
from layers._core.module import Module
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import addVars, dataOf, sealed
from layers._modules.shapes import oneShape, wrongShape
from layers._modules.weights import constantWeights
from layers._settings import Setting, ShapeSetting, checkCount

ActivationKind = StrEnum("ActivationKind", {kind: kind for kind in nn.ACTIVATIONS})  # type: ignore[misc]
ActivationKind.__doc__ = "The names of the functions that `Activation` takes as its `kind`."


@sealed
class Activation(Module):
    """Applies an activation function to each element of an array of any shape. `kind` names the function:

    sigmoid    1/(1 + e⁻ˣ)                  tanh      tanh x
    relu       max(x, 0)                    softPlus  log(1 + eˣ)
    leakyRelu  x if x > 0, else slope·x     gelu      x·Φ(x), with the exact normal distribution function
    elu        x if x > 0, else α(eˣ − 1)   clip      x held between `low` and `high`
    silu       x/(1 + e⁻ˣ)                  geluTanh  x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))/2
    """

    _inputKind = "floats"
    kind = ShapeSetting(hooks.toOption, ActivationKind)
    slope = Setting(checkReal)
    alpha = Setting(checkReal)
    low = Setting(hooks.toNumber)
    high = Setting(hooks.toNumber)

    def __init__(
        self,
        kind: str,
        *,
        slope: float = 0.01,
        alpha: float = 1,
        low: float = 0,
        high: float = 6,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.kind = kind
        self.slope = slope
        self.alpha = alpha
        self.low = low
        self.high = high
        self._checkSettings()

    def _checkSettings(self) -> None:
        if not self.low <= self.high:
            raise ModuleError(f"{self._label}: got low={self.low} and high={self.high}, needs low ≤ high")

    def dataShapeFrom(self, shape: Any) -> Shape:
        return oneShape(self, shape)

    def updateData(self, data: GPUArray) -> None:
        x = takeInput(self, data)
        y = nn.activation(x, self.kind, slope=self.slope, alpha=self.alpha, low=self.low, high=self.high)
        self.data = self.forBackward = y

    def updateGrad(self, grad: GPUArray) -> None:
        x, y = lastInput(self), self.forBackward
        self.grad = nn.activationGrad(
            grad, x, y, self.kind, slope=self.slope, alpha=self.alpha, low=self.low, high=self.high
        )


@sealed
class PRelu(Module):
    """A leaky ReLU whose slope is trained: y = x if x > 0, else slope·x.

    The input is (B, size, …), with one slope for each of the `size` channels. With a `size` of 1, one slope serves an
    input of any shape. The Variable `slope` is (size), and starts at 0.25.
    """

    _inputKind = "floats"
    size = ShapeSetting(checkCount)

    def __init__(self, size: int = 1, *, name: str | None = None) -> None:
        super().__init__(name)
        self.size = size
        addVars(self, slope=constantWeights(0.25, self.size))

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = oneShape(self, shape)
        if self.size > 1 and sizes[1:2] != (self.size,):
            raise wrongShape(self, sizes, f"(batch, {self.size}, …)")
        return sizes

    def updateData(self, data: GPUArray) -> None:
        self.data = nn.prelu(takeInput(self, data), dataOf(self, "slope"))

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.preluGrad(grad, lastInput(self), dataOf(self, "slope"))

    def accGradParams(self, grad: GPUArray, scale: float = 1, momentum: float = 0) -> None:
        inputs = grad, lastInput(self), dataOf(self, "slope")
        nn.preluGrad(*inputs, withData=False, gradSlope=self.gradOf("slope"), alpha=scale, beta=momentum)
