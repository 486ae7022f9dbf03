"""Group normalisation."""

from typing import Any

from gpublas import GPUArray, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleError
from layers._modules.direct import takeInput
from layers._modules.owning import dataOf, sealed
from layers._modules.scaled import ScaledLayer, addScaleAndBias
from layers._modules.shapes import oneShape, wrongShape
from layers._settings import ShapeSetting, checkCount


@sealed
class GroupNorm(ScaledLayer):
    """Group normalisation of (B, size, …): y = scale·(x − mean)/√(variance + epsilon) + bias.

    The `size` channels are cut into `groups` groups of equal size, and each group of each sample has its own mean and
    biased variance. `scale` and `bias` are (size), and start at 1 and 0.
    """

    _primitiveGrad = nn.groupNormGrad
    groups = ShapeSetting(checkCount)
    size = ShapeSetting(checkCount)

    def __init__(self, groups: int, size: int, epsilon: float = 1e-5, *, name: str | None = None) -> None:
        super().__init__(name)
        self.groups = groups
        self.size = size
        self.epsilon = epsilon
        if self.size % self.groups:
            raise ModuleError(f"{self._label}: got groups={self.groups}, needs a divisor of size={self.size}")
        addScaleAndBias(self, self.size)

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = oneShape(self, shape)
        if sizes[1:2] != (self.size,) or 0 in sizes[2:]:
            raise wrongShape(self, sizes, f"(batch, {self.size}, …) with maps that are not empty")
        return sizes

    def updateData(self, data: GPUArray) -> None:
        x, scale, bias = takeInput(self, data), dataOf(self, "scale"), dataOf(self, "bias")
        self.data, self.forBackward = nn.groupNorm(x, self.groups, scale, bias, self.epsilon, save=True)
