"""Instance normalisation."""

from typing import Any

from gpublas import GPUArray, nn
from gpublas.hooks import Shape
from layers._modules.direct import takeInput
from layers._modules.owning import dataOf, sealed
from layers._modules.scaled import ScaledLayer, addScaleAndBias
from layers._modules.settings import FixedFlag
from layers._modules.shapes import mapsShape, wrongShape
from layers._settings import ShapeSetting, checkCount


@sealed
class InstanceNorm2D(ScaledLayer):
    """Instance normalisation of (B, numOfMaps, H, W): y = scale·(x − mean)/√(variance + epsilon) + bias.

    Each map of each sample has its own mean and biased variance. `scale` and `bias` are (numOfMaps), and start at 1 and
    0. With `affine=False` they are left out.
    """

    _primitiveGrad = nn.instanceNormGrad
    numOfMaps = ShapeSetting(checkCount)
    affine = FixedFlag()

    def __init__(self, numOfMaps: int, epsilon: float = 1e-5, affine: bool = True, *, name: str | None = None) -> None:
        super().__init__(name)
        self.numOfMaps = numOfMaps
        self.epsilon = epsilon
        self.affine = affine
        if self.affine:
            addScaleAndBias(self, self.numOfMaps)

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = mapsShape(self, shape, windowed=False)
        if sizes[1] != self.numOfMaps or 0 in sizes[2:]:
            raise wrongShape(self, sizes, f"(batch, {self.numOfMaps}, height, width) with maps that are not empty")
        return sizes

    def updateData(self, data: GPUArray) -> None:
        x, scale, bias = takeInput(self, data), dataOf(self, "scale"), dataOf(self, "bias")
        self.data, self.forBackward = nn.instanceNorm(x, scale, bias, self.epsilon, save=True)
