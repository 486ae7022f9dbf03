"""Normalisation by a window round each element of (B, C, H, W).

Along an axis, the window of size N at i is i − ⌊(N − 1)/2⌋ … i + ⌊N/2⌋, clipped to the input.
"""

from typing import Any, ClassVar

from gpublas import GPUArray, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleError, checkReal
from layers._core.module import Module
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import sealed
from layers._modules.settings import checkFlag
from layers._modules.shapes import mapsShape
from layers._settings import Setting, ShapeSetting, checkCount


class LocalResponse(Module):
    """y = x / (K + α·S/n)^β, for a sum of squares S over a window of n elements."""

    _inputKind = "floats"
    _acrossMaps: ClassVar[bool]
    N = ShapeSetting(checkCount)
    alpha = Setting(checkReal, 0)
    beta = Setting(checkReal)
    K = Setting(checkReal, 0)

    def __init__(
        self, N: int = 5, alpha: float = 1e-4, beta: float = 0.75, K: float = 2, *, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.N = N
        self.alpha = alpha
        self.beta = beta
        self.K = K

    def dataShapeFrom(self, shape: Any) -> Shape:
        return mapsShape(self, shape, windowed=not self._acrossMaps)

    def updateData(self, data: GPUArray) -> None:
        x, settings = takeInput(self, data), (self.N, self.alpha, self.beta, self.K)
        self.data, self.forBackward = nn.localResponse(x, *settings, acrossMaps=self._acrossMaps, save=True)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.localResponseGrad(grad, lastInput(self), self.forBackward)


@sealed
class CrossMapLRN(LocalResponse):
    """Local response normalisation across the channels of (B, C, H, W): y = x / (K + alpha·S/N)^beta.

    For channel c, S is the sum of x² at the same pixel over those of the channels c − ⌊(N − 1)/2⌋ … c + ⌊N/2⌋ that
    exist.
    """

    _acrossMaps = True


LRN = CrossMapLRN


@sealed
class MapLRN(LocalResponse):
    """Local response normalisation within each map of (B, C, H, W): y = x / (K + alpha·S/N²)^beta.

    S is the sum of x² over the N×N window round the pixel. The window is cut off at the edges of the map.
    """

    _acrossMaps = False


@sealed
class LCN(MapLRN):
    """Local contrast normalisation of (B, C, H, W): y = x / (K + alpha·S/N²)^beta, for an odd N.

    S is the sum of (x − m)² over the N×N window round the pixel, which is cut off at the edges of the map. m is the
    mean of that window, as `SubtractMean` computes it with the same `includePad`.
    """

    includePad = ShapeSetting(checkFlag)

    def __init__(
        self,
        N: int = 5,
        alpha: float = 1e-4,
        beta: float = 0.75,
        K: float = 2,
        includePad: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(N, alpha, beta, K, name=name)
        self.includePad = includePad
        self._checkSettings()

    def _checkSettings(self) -> None:
        if self.N % 2 == 0:
            raise ModuleError(f"{self._label}: got N={self.N}, needs an odd number")

    def updateData(self, data: GPUArray) -> None:
        x, settings = takeInput(self, data), (self.N, self.alpha, self.beta, self.K, self.includePad)
        self.data, self.forBackward = nn.localContrast(x, *settings, save=True)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.localContrastGrad(grad, lastInput(self), self.forBackward)


@sealed
class SubtractMean(Module):
    """Subtracts from each pixel of (B, C, H, W) the mean of the size×size window round it.

    Near the edges, the pixels outside the map count as zeros. With `includePad=False` they are left out of the mean.
    """

    _inputKind = "floats"
    size = ShapeSetting(checkCount)
    includePad = ShapeSetting(checkFlag)

    def __init__(self, size: int = 5, includePad: bool = True, *, name: str | None = None) -> None:
        super().__init__(name)
        self.size = size
        self.includePad = includePad

    def dataShapeFrom(self, shape: Any) -> Shape:
        return mapsShape(self, shape)

    def updateData(self, data: GPUArray) -> None:
        self.data, self.forBackward = nn.subtractMean(takeInput(self, data), self.size, self.includePad, save=True)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.subtractMeanGrad(grad, lastInput(self), self.forBackward)
