"""The way that serves any convolution: unfold a chunk of the input into a matrix, and make a product for each group."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import wide
from gpublas._ops.arithmetic import ADD
from gpublas._ops.kernels import Fused, Rows
from gpublas.nn._convolve.direct import CONVOLVE
from gpublas.nn._convolve.sizes import ConvSizes, chunksOf, multiply, storeWithBias, sumParts
from gpublas.nn._windows import overPlanes, spanOf, unchanged

_UNFOLD = Rows("convolution", "Unfold")
_FOLD = Rows("convolution", "Fold", updates="out")
_UNFOLD_RECTANGLES = Fused("unfolding", "UnfoldRectangles")
_FOLD_RECTANGLES = Fused("unfolding", "FoldRectangles", updates="out")


class _Chunk(NamedTuple):
    samples: slice
    rows: slice  # of the output
    sizes: ConvSizes  # of the convolution that gives just these


class Unfolded(ConvSizes):
    """Bands are made of rows, so maps that are a single row are taken as a single column. They lie alike in memory."""

    @classmethod
    def of(cls, sizes: ConvSizes) -> "Unfolded":
        if sizes.down == unchanged(1):
            sizes = sizes._replace(down=sizes.across, across=sizes.down, dilation=sizes.dilation[::-1])
        return cls(*sizes)

    def forward(self, out: GPUArray, x: GPUArray, W: GPUArray, b: GPUArray | None) -> None:
        for chunk in self._chunks():
            target = self._partOf(out, chunk)
            sums = allocate(target._layout.fresh())
            multiply(self._grouped(sums), self._grouped(W), self._unfolded(x, chunk))
            storeWithBias(target, sums, b, 0)

    def dataGrad(self, out: GPUArray, grad: GPUArray, W: GPUArray) -> None:
        for chunk in self._chunks():
            self._fold(out[chunk.samples], self._grouped(self._partOf(grad, chunk).copy()), W, chunk)

    def weightsGrad(self, out: GPUArray, grad: GPUArray, x: GPUArray, alpha: float, beta: float) -> None:
        # A half type is scaled before it is rounded, and its chunks are summed in float32.
        term = self._grouped(allocate(x._layout.fresh(out.shape)))
        total = allocate(term._layout.fresh(dtype=wide(x.dtype))).fill(0)
        for chunk in self._chunks():
            grads = self._grouped(self._partOf(grad, chunk).copy())
            ADD(total, total, multiply(term, grads, self._unfolded(x, chunk).transpose(0, 2, 1), alpha))
        sumParts(out, total.reshape(1, *out.shape), 1, beta)

    def _chunks(self) -> Iterator[_Chunk]:
        down, scratch = self.down, (self.groups * self.terms + self.outmaps) * self.across.outputs
        for samples, rows in chunksOf(self.batch, down.outputs, scratch):
            band = down._replace(outputs=rows.stop - rows.start, pad=down.pad - rows.start * down.stride)
            yield _Chunk(samples, rows, self._replace(batch=samples.stop - samples.start, down=band))

    def _partOf(self, y: GPUArray, chunk: _Chunk) -> GPUArray:
        """(O, samples, rows, W′)."""
        return y.reshape(self.yShape)[chunk.samples, :, chunk.rows].transpose(1, 0, 2, 3)

    def _grouped(self, array: GPUArray) -> GPUArray:
        """(O, …) as a matrix for each group."""
        return array.reshape(self.groups, self.outmaps // self.groups, -1)

    def _allocateColumns(self, like: GPUArray, part: ConvSizes) -> GPUArray:
        return allocate(like._layout.fresh((self.groups, self.terms, part.batch * part.outputs)))

    def _unfolded(self, x: GPUArray, chunk: _Chunk) -> GPUArray:
        part = chunk.sizes
        columns = self._allocateColumns(x, part)
        fields = columns, x[chunk.samples], *part.taps, part.batch, self.inmaps
        _run(_UNFOLD_RECTANGLES, _UNFOLD, columns.size // part.outputs, part.outputs, *fields)
        return columns

    def _fold(self, out: GPUArray, grads: GPUArray, W: GPUArray, chunk: _Chunk) -> None:
        part, band = chunk.sizes, chunk.sizes.down
        columns = multiply(self._allocateColumns(grads, part), self._grouped(W).transpose(0, 2, 1), grads)
        top, bottom = 0, band.inputs
        if banded := band.outputs < self.down.outputs:  # each band adds to just the rows that it reads
            top = max(top, -band.pad)
            bottom = min(bottom, (band.outputs - 1) * band.stride + spanOf(band.size, self.dilation[0]) - band.pad)
            if chunk.rows.start == 0:
                out.fill(0)
        first, count = top * self.across.inputs, max(0, bottom - top) * self.across.inputs
        fields = out, columns, *part.taps, part.batch, self.inmaps, first, count, int(banded)
        _run(_FOLD_RECTANGLES, _FOLD, part.batch * self.inmaps, count, *fields)


def _run(fused: Fused, shared: Rows, planes: int, size: int, *fields: Any) -> None:
    if CONVOLVE.servesFor(fields[0]):
        fused(planes, size, *fields)
    else:
        overPlanes(shared, planes, size, *fields)
