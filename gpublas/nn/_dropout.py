"""Inverted dropout, with a mask of one byte for each element, or for each map."""

from typing import Any

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import boolean, float32
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import Map
from gpublas._ops.sampling import BERNOULLI, defaultStream
from gpublas.nn._checks import Saved, checkFit, savedBy, toReal, wrongShape

_MASKED = Map("dropout", "Masked")


@operation
def dropout(x: GPUArray, p: float = 0.5, *, wholeMaps: bool = False, save: bool = False) -> Any:
    """Sets each element to 0 with probability p, and divides the others by 1 − p. With p = 0 it returns x itself.

    With `wholeMaps`, x is (B, C, …), and each map of each sample is dropped or kept as one.
    The mask comes from the stream that `random.seed` governs, and does not depend on the dtype.
    """
    draw, p = _plan("dropout", x, None, wholeMaps), toReal("dropout", "p", p, 0, 1)
    mask = defaultStream.draw(draw, None, (), 1 - p, 1) if p else None
    y = _masked(x, mask, p)
    return (y, Saved("dropout", x, mask, p)) if save else y


@operation
def dropoutGrad(grad: GPUArray, x: GPUArray, saved: Saved) -> GPUArray:
    """Returns the gradient of `dropout`'s x, by applying the saved mask to `grad`. The values of x are not read."""
    _plan("dropoutGrad", x, grad, False)
    return _masked(grad, *savedBy("dropout", saved, x))


@planner
def _plan(call: str, x: Layout, grad: Layout | None, wholeMaps: bool) -> Plan:
    checkDtypes(call, x=x)
    checkFit(call, x.shape, x.dtype, grad=grad)
    if wholeMaps and x.ndim < 3:
        raise wrongShape(call, "x", x, "(batch, maps, …) with at least one axis for a map")
    shape = x.shape[:2] + (1,) * (x.ndim - 2) if wholeMaps else x.shape
    return BERNOULLI.plan(call, x.fresh(shape, boolean), compute=float32)


def _masked(x: GPUArray, mask: GPUArray | None, p: float) -> GPUArray:
    return x if mask is None else _MASKED(None, x, mask, 1 / (1 - p) if p < 1 else 0)
