"""Batch normalisation."""

from typing import Any

from gpublas import GPUArray, gpuarray, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleTypeError
from layers._core.variable import Buffer, Variable
from layers._modules.direct import takeInput
from layers._modules.owning import dataOf, sealed
from layers._modules.scaled import ScaledLayer, addScaleAndBias
from layers._modules.shapes import oneShape, wrongShape
from layers._settings import ShapeSetting, checkCount


@sealed
class BatchNorm(ScaledLayer):
    """Batch normalisation of each channel of (B, size, …): y = scale·(x − μ)/√(σ² + epsilon) + bias.

    In train mode, μ and σ² are the channel's mean and biased variance in the batch, and each call moves the running
    statistics `mean` and `variance` a tenth of the way to them. Eval mode uses the running statistics instead, and so
    does a frozen layer. They are Buffers, and stay in float32 when the layer computes in a half type.

    All four Variables are (size). `scale` and `variance` start at 1, and `bias` and `mean` at 0.
    """

    _primitiveGrad = nn.batchNormGrad
    size = ShapeSetting(checkCount)

    def __init__(self, size: int, epsilon: float = 1e-5, *, name: str | None = None) -> None:
        super().__init__(name)
        self.size = size
        self.epsilon = epsilon
        addScaleAndBias(self, self.size)
        self._addVar("mean", Buffer(gpuarray.zeros(self.size), "mean"))
        self._addVar("variance", Buffer(gpuarray.ones(self.size), "variance"))

    def _checkVar(self, name: str, var: Variable) -> None:
        super()._checkVar(name, var)
        if name in ("mean", "variance") and not isinstance(var, Buffer):
            raise ModuleTypeError(
                f"{self._label}: {name!r} can be shared only with another BatchNorm; assign to layer.{name} to set it"
            )

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = oneShape(self, shape)
        if sizes[1:2] != (self.size,):
            raise wrongShape(self, sizes, f"(batch, {self.size}, …)")
        return sizes

    def updateData(self, data: GPUArray) -> None:
        x = takeInput(self, data)
        scale, bias, mean, variance = (dataOf(self, name) for name in ("scale", "bias", "mean", "variance"))
        train = self.train and not self._vars["mean"].isFrozen
        self.data, self.forBackward = nn.batchNorm(x, scale, bias, mean, variance, self.epsilon, train=train, save=True)
