"""The CPU's way for groups with many maps, whose vectors run along the maps. It works in float32."""

from functools import cached_property

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import float32
from gpublas._ops.copying import copyInto
from gpublas._ops.kernels import Fused
from gpublas.nn._convolve.direct import Direct
from gpublas.nn._convolve.pointwise import Pointwise
from gpublas.nn._convolve.sizes import CALL, ConvSizes, sumParts

CONVOLVE = Fused("tiledconv", "TiledConvolve")
PACK = Fused("tiledconv", "PackTiled")
_WEIGHTS_GRAD = Fused("tiledgrad", "TiledWeightsGrad")
_ADD_WEIGHTS_GRAD = Fused("tiledgrad", "TiledWeightsGrad", updates="out")

LANES = 16  # in the widest vector
_MOST_TAPS, _MOST_TAPS_ALONG = 128, 64
_PLACES = 512  # that the weights' gradient sums at a time
_TASKS, _TASK_WEIGHTS = 8, 64 * 864  # the weights' gradient is cut into parts until it has about this many tasks


class Tiled(ConvSizes):
    def suits(self, result: str) -> bool:
        """Whether it is the quickest way to "y", or to the gradient of "x" or "w"."""
        sources, maps = self.inmaps // self.groups, self.outmaps // self.groups
        if result == "x":
            sources, maps = maps, sources
        terms, isFull = sources * self.down.size * self.across.size, maps >= 0.8 * inLanes(maps)
        if self._isPointwise:
            return maps > LANES and isFull and terms >= 128 and self.outputs >= LANES and self._fits()
        if Direct(*self).suits():
            return maps > LANES and isFull and terms >= 64 and self._fits()
        return maps >= 12 and self._fits()

    def suitsHalves(self, isServed: bool) -> bool:
        """Whether it repays float32 copies of the arrays. The weights that a Predictor serves are copied only once."""
        return not self._isPointwise and (isServed or self.batch * self.outputs > _PLACES)

    @cached_property
    def _isPointwise(self) -> bool:
        return Pointwise(*self).suits()

    def _fits(self) -> bool:
        """Whether the kernels' tables can describe it. They hold distances in 32 bits."""
        samples = min(self.batch, _PLACES // self.outputs + 2)
        return (
            self.down.size * self.across.size <= _MOST_TAPS
            and max(self.down.size, self.across.size) <= _MOST_TAPS_ALONG
            and max(samples * self.inmaps * self.inputs, self.outmaps * self.outputs) < 1 << 31
        )

    def forward(self, out: GPUArray, x: GPUArray, W: GPUArray, b: GPUArray | None) -> None:
        self._convolve(CONVOLVE, out, x, W, b, transposed=False)

    def dataGrad(self, out: GPUArray, grad: GPUArray, W: GPUArray) -> None:
        self._convolve(CONVOLVE, out, grad, W, None, transposed=True)

    def weightsGrad(self, out: GPUArray, grad: GPUArray, x: GPUArray, alpha: float, beta: float) -> None:
        parts = max(1, min(_TASKS * _TASK_WEIGHTS // out.size, _TASKS, self.batch * self.outputs // _PLACES))
        arguments = _widened(grad), _widened(x), *self.fields, parts
        if parts == 1 and out.dtype == float32:
            (_ADD_WEIGHTS_GRAD if beta else _WEIGHTS_GRAD)(grad.size, self.terms, out, *arguments, alpha, beta)
        else:
            terms = allocate(out._layout.fresh((parts, *out.shape), float32))
            _WEIGHTS_GRAD(grad.size, self.terms, terms, *arguments, 1, 0)
            sumParts(out, terms, alpha, beta)

    def _convolve(
        self, kernel: Fused, out: GPUArray, source: GPUArray, W: GPUArray, b: GPUArray | None, transposed: bool
    ) -> None:
        """Only a recording's passes add an array to the result, rectify it, or bring weights that are packed."""
        sums = out if out.dtype == float32 else allocate(out._layout.fresh(dtype=float32))
        arrays = sums, _widened(source), _widened(W), None if b is None else _widened(b), None
        kernel(out.size, self.terms, *arrays, *self.fields, int(transposed), 0, 0)
        if sums is not out:
            copyInto(CALL, out, sums)

    @cached_property
    def fields(self) -> tuple[int, ...]:
        """Those of a ConvShape in the CPU's fused/channeltiles.h."""
        return *self.taps, self.batch, self.groups, self.inmaps // self.groups, self.outmaps // self.groups


def inLanes(maps: int) -> int:
    """The room that this many maps take in whole vectors."""
    return -(-maps // LANES) * LANES


def _widened(array: GPUArray) -> GPUArray:
    return array if array.dtype == float32 else array.astype(float32)
