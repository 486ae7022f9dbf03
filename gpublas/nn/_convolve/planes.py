"""Convolution of (B, C, H, W) with weights (O, C/groups, kh, kw), by the way that suits its sizes and its backend."""

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import float32, wide
from gpublas.nn._convolve.depthwise import Depthwise
from gpublas.nn._convolve.direct import CONVOLVE, Direct
from gpublas.nn._convolve.library import FramedPlan, LibraryPlan, aligned, planLibrary
from gpublas.nn._convolve.pointwise import Pointwise
from gpublas.nn._convolve.sizes import ConvSizes, storeWithBias, sumParts
from gpublas.nn._convolve.tiled import Tiled
from gpublas.nn._convolve.unfolded import Unfolded
from gpublas.nn._convolve.winograd import Winograd, isAllowed

Way = Tiled | Pointwise | Direct | Depthwise | Unfolded


class Planes:
    """A backend's library does the work where there is one that takes it. The arrays are contiguous."""

    def __init__(self, sizes: ConvSizes, useLibrary: bool = True) -> None:
        self.sizes, self._useLibrary = sizes, useLibrary
        self._xShape, self._yShape = sizes.xShape, sizes.yShape
        ways = [way for kind in (Pointwise, Direct, Depthwise) if sizes.batch and (way := kind(*sizes)).suits()]
        self._ways: list[Way] = [*ways, Unfolded.of(sizes)]  # the best first
        tiled = Tiled(*sizes)
        self._tiled = {result: tiled for result in "yxw" if sizes.batch and tiled.suits(result)}
        self._winograd = winograd if sizes.batch and (winograd := Winograd(*sizes)).suits("y") else None

    def forward(self, x: GPUArray, W: GPUArray, b: GPUArray | None) -> GPUArray:
        out = allocate(x._layout.fresh(self._yShape))
        if library := self._library("y", x):
            library(out, x, W)
            storeWithBias(out, out, b, 1)
        else:
            self._way("y", x).forward(out, x, W, b)
        return out

    def dataGrad(self, grad: GPUArray, W: GPUArray) -> GPUArray:
        out = allocate(grad._layout.fresh(self._xShape))
        if library := self._library("x", grad):
            library(out, W, grad)
        else:
            self._way("x", grad).dataGrad(out, grad, W)
        return out

    def weightsGrad(self, out: GPUArray, grad: GPUArray, x: GPUArray, alpha: float, beta: float) -> None:
        """out = alpha·(the gradient of W) + beta·out."""
        # A half type is scaled before it is rounded, so a library has to give the unscaled sums in float32.
        library = self._library("w", x, widened := alpha != 1 and x.dtype != wide(x.dtype))
        if library is None:
            self._way("w", x).weightsGrad(out, grad, x, alpha, beta)
        elif alpha == 1 and beta == 0 and out.dtype == x.dtype and aligned(out):
            library(out, x, grad)
        else:
            if widened:
                x, grad = x.astype(wide(x.dtype)), grad.astype(wide(x.dtype))
            library(sums := allocate(x._layout.fresh((1, *out.shape))), x, grad)
            sumParts(out, sums, alpha, beta)

    def _library(self, result: str, like: GPUArray, widened: bool = False) -> LibraryPlan | FramedPlan | None:
        dtype = wide(like.dtype) if widened else like.dtype
        return planLibrary(result, self.sizes, like._layout.device, dtype, widened) if self._useLibrary else None

    def _way(self, result: str, like: GPUArray) -> Way:
        if not CONVOLVE.servesFor(like):
            return self._ways[type(self._ways[0]) is Direct]
        tiled, isServed = self._tiled.get(result), isAllowed.get()
        if not tiled or wide(like.dtype) != float32 or (like.dtype != float32 and not tiled.suitsHalves(isServed)):
            return self._ways[0]
        return self._winograd if self._winograd and result == "y" and isServed else tiled
