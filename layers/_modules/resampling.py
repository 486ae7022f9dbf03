"""Layers that make maps larger."""

from operator import length_hint
from typing import Any

from gpublas import GPUArray, hooks, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleError
from layers._core.module import Module
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import sealed
from layers._modules.shapes import mapsShape, oneShape, wrongShape
from layers._modules.windows import Padding, Sizes, checkMapSize, checkPad, checkSizes, sidesOf
from layers._settings import Setting, ShapeSetting


def _checkMode(owner: str, name: str, value: Any, *modes: str) -> str:
    if value not in modes:
        raise ModuleError(f"{owner}: got {hooks.brief(value)} for {name}, needs one of {', '.join(map(repr, modes))}")
    return str(value)


def _checkWidths(owner: str, name: str, value: Any) -> Any:
    """The input's axes are not known yet, so a sequence is checked for as many as it has entries."""
    axes = max(length_hint(value), 1)
    if axes > 3 or "same" in (widths := checkPad(owner, name, value, axes)):
        needed = "an integer, or an integer or a pair (before, after) for each of at most three axes"
        raise ModuleError(f"{owner}: got {name}={hooks.brief(value)}, needs {needed}")
    return widths


@sealed
class Upsample2D(Module):
    """Enlarges images from (B, C, H, W) to (B, C, scale·H, scale·W). `scale` is an integer or (height, width).

    The mode "nearest" repeats each pixel. "linear" interpolates between the pixels' centres, as PyTorch's "bilinear"
    does without `align_corners`.
    """

    _inputKind = "floats"
    scale = ShapeSetting(checkSizes, 2)
    mode = ShapeSetting(_checkMode, "nearest", "linear")

    def __init__(self, scale: Sizes = 2, mode: str = "nearest", *, name: str | None = None) -> None:
        super().__init__(name)
        self.scale = scale
        self.mode = mode

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = mapsShape(self, shape)
        return *sizes[:2], *checkMapSize(self, sizes, (sizes[2] * self.scale[0], sizes[3] * self.scale[1]))

    def updateData(self, data: GPUArray) -> None:
        self.data = nn.upsample(takeInput(self, data), self.scale, self.mode)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.upsampleGrad(grad, lastInput(self), self.scale, self.mode)


@sealed
class Pad(Module):
    """Puts a border round each map of (B, C, …), which has one to three axes.

    `widths` is given as a convolution's `pad` is: one integer for all axes of a map, or for each an integer or a pair
    (before, after). "constant" fills the border with `value`, and "edge" with the nearest input. "reflect" mirrors the
    map about its end inputs, so each width must be less than its axis.
    """

    _inputKind = "floats"
    widths = ShapeSetting(_checkWidths)
    mode = ShapeSetting(_checkMode, "constant", "reflect", "edge")
    value = Setting(hooks.toNumber)

    def __init__(self, widths: Padding, mode: str = "constant", *, value: float = 0, name: str | None = None) -> None:
        super().__init__(name)
        self.widths = widths
        self.mode = mode
        self.value = value

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = oneShape(self, shape)
        if not 3 <= len(sizes) <= 5 or 0 in sizes[2:]:
            raise wrongShape(self, sizes, "(batch, maps, …), with maps of one to three axes that are not empty")
        entries = checkPad(f"{self._label} for shape {sizes}", "widths", self.widths, len(sizes) - 2)
        axes = [(inputs, *sidesOf(entry)) for inputs, entry in zip(sizes[2:], entries, strict=True)]
        if self.mode == "reflect" and any(max(sides) >= inputs for inputs, *sides in axes):
            raise wrongShape(self, sizes, f"axes that are longer than widths={self.widths}, to reflect them")
        return *sizes[:2], *checkMapSize(self, sizes, list(map(sum, axes)))

    def updateData(self, data: GPUArray) -> None:
        self.data = nn.pad(takeInput(self, data), self.widths, self.mode, self.value)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.padGrad(grad, lastInput(self), self.widths, self.mode)
