"""Pooling."""

from typing import Any

from gpublas import GPUArray, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleError
from layers._core.module import Module
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import sealed
from layers._modules.settings import checkFlag
from layers._modules.shapes import oneShape, wrongShape
from layers._modules.windows import Padding, PerAxis, Sizes, Windowed, checkPad, checkSizes, sidesOf
from layers._settings import ShapeSetting


class Pool(Windowed):
    """The settings and shapes of a pooling layer."""

    size = PerAxis(checkSizes)
    stride = PerAxis(checkSizes)
    pad = PerAxis(checkPad)
    ceilMode = ShapeSetting(checkFlag)

    def __init__(
        self, size: Sizes = 2, stride: Sizes = 2, pad: Padding = 0, *, ceilMode: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.size = size
        self.stride = stride
        self.pad = pad
        self.ceilMode = ceilMode
        self._checkSettings()

    def _checkSettings(self) -> None:
        if any(pad != "same" and 2 * max(sidesOf(pad)) > size for pad, size in zip(self.pad, self.size, strict=True)):
            raise ModuleError(
                f"{self._label}: got pad={self.pad} and size={self.size}, needs a pad of at most half the size"
            )

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = self._mapsShape(shape)
        return *sizes[:2], *self._countWindows(sizes, self.size, self.stride, self.pad, self.ceilMode)


class AvgPool(Pool):
    includePad = ShapeSetting(checkFlag)

    def __init__(
        self,
        size: Sizes = 2,
        stride: Sizes = 2,
        pad: Padding = 0,
        includePad: bool = True,
        *,
        ceilMode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(size, stride, pad, ceilMode=ceilMode, name=name)
        self.includePad = includePad

    def updateData(self, data: GPUArray) -> None:
        x = takeInput(self, data)
        self.data = nn.avgPool(x, self.size, self.stride, self.pad, self.includePad, ceilMode=self.ceilMode)

    def updateGrad(self, grad: GPUArray) -> None:
        x = lastInput(self)
        self.grad = nn.avgPoolGrad(grad, x, self.size, self.stride, self.pad, self.includePad, ceilMode=self.ceilMode)


class MaxPool(Pool):
    def updateData(self, data: GPUArray) -> None:
        x = takeInput(self, data)
        self.data, self.forBackward = nn.maxPool(x, self.size, self.stride, self.pad, ceilMode=self.ceilMode, save=True)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.maxPoolGrad(grad, lastInput(self), self.forBackward)


@sealed
class AvgPool2D(AvgPool):
    """Takes the mean of each window of an image, from (B, C, H, W) to (B, C, H′, W′).

    H′ = ⌊(H + 2·pad − size)/stride⌋ + 1, and `ceilMode` rounds it up instead, unless the last window would hold no
    input. `size`, `stride` and `pad` are given as for Conv2D. The stride is 2 by default, whatever the size.

    A pad is at most half the size. The padding is zeros, which count in the mean only with `includePad`.
    """

    _axes = 2


@sealed
class AvgPool1D(AvgPool):
    """Takes the mean of each window of (B, C, L), with the settings of AvgPool2D."""

    _axes = 1


@sealed
class AvgPool3D(AvgPool):
    """Takes the mean of each window of (B, C, D, H, W), with the settings of AvgPool2D."""

    _axes = 3


@sealed
class MaxPool2D(MaxPool):
    """Takes the maximum of each window of an image (B, C, H, W), with the settings and shapes of AvgPool2D.

    The padding is never chosen, and a window that holds NaN gives NaN. The gradient goes to one input of each window:
    in row-major order, the first maximum or the last NaN.
    """

    _axes = 2


@sealed
class MaxPool1D(MaxPool):
    """Takes the maximum of each window of (B, C, L), with the settings of MaxPool2D."""

    _axes = 1


@sealed
class MaxPool3D(MaxPool):
    """Takes the maximum of each window of (B, C, D, H, W), with the settings of MaxPool2D."""

    _axes = 3


class GlobalPool(Module):
    """The shapes of a pooling over whole maps."""

    _inputKind = "floats"

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name)

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = oneShape(self, shape)
        if len(sizes) < 3 or 0 in sizes[2:]:
            raise wrongShape(self, sizes, "(batch, maps, …), with maps that are not empty")
        return sizes[:2]


@sealed
class GlobalAvgPool(GlobalPool):
    """Takes the mean of each whole map, from (B, C, …) to (B, C)."""

    def updateData(self, data: GPUArray) -> None:
        self.data = nn.globalAvgPool(takeInput(self, data))

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.globalAvgPoolGrad(grad, lastInput(self))


@sealed
class GlobalMaxPool(GlobalPool):
    """Takes the maximum of each whole map, from (B, C, …) to (B, C).

    The gradient goes to the first maximum, or to the first NaN.
    """

    def updateData(self, data: GPUArray) -> None:
        self.data = nn.globalMaxPool(takeInput(self, data))

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.globalMaxPoolGrad(grad, lastInput(self))
