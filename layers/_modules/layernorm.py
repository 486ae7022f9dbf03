"""The normalisations of the last axis."""

from typing import Any

from gpublas import GPUArray, nn
from gpublas.hooks import Shape
from layers._core.checks import checkReal
from layers._core.module import Module
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import addVars, dataOf, sealed
from layers._modules.scaled import addScaleAndBias
from layers._modules.shapes import oneShape, wrongShape
from layers._modules.weights import constantWeights
from layers._settings import Setting, ShapeSetting, checkCount


class _LastAxisNorm(Module):
    _inputKind = "floats"
    size = ShapeSetting(checkCount)
    epsilon = Setting(checkReal, 0)

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = oneShape(self, shape)
        if sizes[-1:] != (self.size,):
            raise wrongShape(self, sizes, f"(…, {self.size})")
        return sizes


@sealed
class LayerNorm(_LastAxisNorm):
    """Layer normalisation of (…, size): y = scale·(x − mean)/√(variance + epsilon) + bias.

    The mean and the biased variance are taken along the last axis. `scale` and `bias` are (size), and start at 1 and 0.
    """

    def __init__(self, size: int, epsilon: float = 1e-5, *, name: str | None = None) -> None:
        super().__init__(name)
        self.size = size
        self.epsilon = epsilon
        addScaleAndBias(self, self.size)

    def updateData(self, data: GPUArray) -> None:
        x, scale, bias = takeInput(self, data), dataOf(self, "scale"), dataOf(self, "bias")
        self.data, self.forBackward = nn.layerNorm(x, scale, bias, self.epsilon, save=True)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.layerNormGrad(grad, lastInput(self), dataOf(self, "scale"), self.forBackward)

    def accGradParams(self, grad: GPUArray, scale: float = 1, momentum: float = 0) -> None:
        inputs = grad, lastInput(self), dataOf(self, "scale"), self.forBackward
        gradScale, gradBias = self.gradOf("scale"), self.gradOf("bias")
        nn.layerNormGrad(*inputs, withData=False, gradScale=gradScale, gradBias=gradBias, alpha=scale, beta=momentum)


@sealed
class RMSNorm(_LastAxisNorm):
    """Root-mean-square normalisation of (…, size): y = scale·x/√(mean(x²) + epsilon).

    The mean is taken along the last axis. `scale` is (size), and starts at 1.
    """

    def __init__(self, size: int, epsilon: float = 1e-6, *, name: str | None = None) -> None:
        super().__init__(name)
        self.size = size
        self.epsilon = epsilon
        addVars(self, scale=constantWeights(1, self.size))

    def updateData(self, data: GPUArray) -> None:
        self.data, self.forBackward = nn.rmsNorm(takeInput(self, data), dataOf(self, "scale"), self.epsilon, save=True)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.rmsNormGrad(grad, lastInput(self), dataOf(self, "scale"), self.forBackward)

    def accGradParams(self, grad: GPUArray, scale: float = 1, momentum: float = 0) -> None:
        inputs = grad, lastInput(self), dataOf(self, "scale"), self.forBackward
        nn.rmsNormGrad(*inputs, withData=False, gradScale=self.gradOf("scale"), alpha=scale, beta=momentum)
