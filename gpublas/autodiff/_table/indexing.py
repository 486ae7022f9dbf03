"""Selections by index arrays, and the functions that are made of those, of views and of copies."""

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import int64
from gpublas._core.layout import Layout
from gpublas._ops import contraction, einsum, indexing, joining, scans, sets, shaping
from gpublas._ops.copying import counting, fill
from gpublas._ops.elementwise import where
from gpublas._ops.selection import Selection, addTo, pick, put
from gpublas.autodiff._rules import composed, constant, differentiable
from gpublas.autodiff._shares import fitted


def _quiet(selection: Selection) -> Selection:
    """The forward pass has reported any bad index."""
    return selection._replace(site=None)


def _ofPicked(grad: GPUArray, xLike: Layout, selection: Selection) -> GPUArray:
    share = fill(allocate(xLike.fresh()), 0)
    (put if selection.distinct else addTo)(share, _quiet(selection), grad)
    return share


def _ofOverwritten(grad: GPUArray, selection: Selection) -> GPUArray:
    share = grad.copy()
    put(share, _quiet(selection), fill(allocate(grad._layout.fresh(())), 0))
    return share


def _ofWritten(grad: GPUArray, selection: Selection) -> GPUArray:
    """Of the values for one element, only the last gets its gradient. Writing their numbers shows which that is."""
    selection = _quiet(selection)
    share = pick(grad, selection)
    if selection.distinct:
        return share
    numbers, last = counting(share._layout.fresh(dtype=int64)), fill(allocate(grad._layout.fresh(dtype=int64)), 0)
    put(last, selection, numbers)
    return where(pick(last, selection) == numbers, share, 0)


def _ofFactor(grad: GPUArray, other: GPUArray, like: Layout, axis: int) -> GPUArray:
    """Of one operand of `vecdot`."""
    order = [*(k for k in range(like.ndim) if k != axis % like.ndim), axis % like.ndim]
    share = fitted(grad[..., None] * shaping.moveaxis(other, axis, -1), like.transposed(*order))
    return shaping.moveaxis(share, -1, axis)


differentiable(pick, "", "indexing", x=_ofPicked)
differentiable(put, "x", "assignment", x=_ofOverwritten, values=_ofWritten)
differentiable(
    addTo, "x", "scatterAdd", x=lambda grad: grad, values=lambda grad, selection: pick(grad, _quiet(selection))
)
differentiable(shaping.broadcast_to, x=lambda grad: grad)
differentiable(joining.stack, arrays=lambda grad, index, axis: shaping.along(grad, axis % grad.ndim, index))
differentiable(
    contraction.vecdot,
    x=lambda grad, y, xLike, axis: _ofFactor(grad, y, xLike, axis),
    y=lambda grad, x, yLike, axis: _ofFactor(grad, x, yLike, axis),
)

composed(indexing.getByArrays, indexing.setByArrays)
composed(indexing.take_along_axis, indexing.put_along_axis, indexing.scatterAdd)
composed(shaping.reshape, shaping.transpose, shaping.swapaxes, shaping.moveaxis, shaping.squeeze, shaping.expand_dims)
composed(shaping.flip, shaping.unstack, shaping.diagonal, shaping.broadcast_arrays, shaping.meshgrid)
composed(joining.tile, joining.repeat, joining.roll, joining.diff, joining.tril, joining.triu)
composed(sets.unique_values, sets.unique_counts, sets.unique_inverse, sets.unique_all)
composed(einsum.einsum, einsum.tensordot)

constant(scans.nonzero, scans.searchsorted, sets.isin)
