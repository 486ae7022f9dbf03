"""The CPU's way to serve windows of 3×3, with 4/9 of the multiplications. It rounds differently from the others."""

from contextvars import ContextVar

from gpublas._core.array import GPUArray
from gpublas._ops.kernels import Fused
from gpublas.nn._convolve.tiled import Tiled

isAllowed = ContextVar("isAllowed", default=False)
"""True within `foldingNorms`, whose callers accept another rounding."""

CONVOLVE = Fused("winograd", "WinogradConvolve")
PACK = Fused("winograd", "PackWinograd")
POINTS = 16  # what the nine taps become

_FEWEST_MAPS = 32  # of a group's input, which repay the transforms
_FEWEST_TILES = 24  # of 2×2 outputs, which repay reading the larger weights


class Winograd(Tiled):
    def suits(self, result: str) -> bool:
        slides = self.down, self.across
        tiles = self.batch * -(-self.down.outputs // 2) * -(-self.across.outputs // 2)
        return (
            result == "y"
            and all((slide.size, slide.stride) == (3, 1) and slide.outputs > 3 for slide in slides)
            and self.dilation == (1, 1)
            and self.inmaps >= _FEWEST_MAPS * self.groups
            and tiles >= _FEWEST_TILES
            and super().suits(result)
        )

    def forward(self, out: GPUArray, x: GPUArray, W: GPUArray, b: GPUArray | None) -> None:
        self._convolve(CONVOLVE, out, x, W, b, transposed=False)
