"""Upsampling and global pooling, with the kernels of cu/resampling.cu."""

import math
from typing import Any

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._errors import brief
from gpublas._ops import statistics
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import Rows
from gpublas.nn._checks import checkFit, wrongShape
from gpublas.nn._windows import LARGEST_MAP, Sizes, checkMaps, overPlanes, toSizes

_UPSAMPLE = Rows("resampling", "Upsample")
_UPSAMPLE_GRAD = Rows("resampling", "UpsampleGrad")
_GLOBAL_GRAD = Rows("resampling", "GlobalPoolGrad")


@operation
def upsample(x: GPUArray, scale: Sizes = 2, mode: str = "nearest") -> GPUArray:
    """Enlarges x from (B, C, H, W) to (B, C, scale·H, scale·W). `scale` is an integer or (height, width).

    The mode "nearest" repeats each pixel. "linear" interpolates between the pixels' centres, and is constant outside
    the outermost ones.
    """
    result, fields = _planUpsample("upsample", x, None, scale, mode)
    return _stretch(_UPSAMPLE, allocate(result), x, fields)


@operation
def upsampleGrad(grad: GPUArray, x: GPUArray, scale: Sizes = 2, mode: str = "nearest") -> GPUArray:
    """Returns the gradient of `upsample`'s x, whose values are not read."""
    _, fields = _planUpsample("upsampleGrad", x, grad, scale, mode)
    return _stretch(_UPSAMPLE_GRAD, allocate(x._layout.fresh()), grad, fields)


def _stretch(kernel: Rows, out: GPUArray, source: GPUArray, fields: tuple[int, ...]) -> GPUArray:
    batch, maps, height, width = out.shape
    overPlanes(kernel, batch * maps, height * width, out, contiguous(source), *fields)
    return out


@planner
def _planUpsample(call: str, x: Layout, grad: Layout | None, scale: Any, mode: Any) -> tuple[Layout, tuple[int, ...]]:
    checkMaps(call, x)
    if mode not in ("nearest", "linear"):
        raise ValueError(f"{call}: got {brief(mode)} for mode, needs one of 'nearest', 'linear'")
    (batch, maps, height, width), (down, across) = x.shape, toSizes(call, "scale", scale, 2)
    if height * down * width * across > LARGEST_MAP:
        raise wrongShape(call, "x", x, f"one that gives maps of at most {LARGEST_MAP} elements")
    result = x.fresh((batch, maps, height * down, width * across))
    checkFit(call, result.shape, x.dtype, grad=grad)
    return result, (height, down, width, across, int(mode == "linear"))


@operation
def globalAvgPool(x: GPUArray) -> GPUArray:
    """Returns the mean of each whole map, from (B, C, …) to (B, C)."""
    return statistics.mean(x, _planGlobal("globalAvgPool", x, None))


@operation
def globalAvgPoolGrad(grad: GPUArray, x: GPUArray) -> GPUArray:
    """Returns the gradient of `globalAvgPool`'s x, whose values are not read."""
    _planGlobal("globalAvgPoolGrad", x, grad)
    return _spread(grad, x, None)


@operation
def globalMaxPool(x: GPUArray) -> GPUArray:
    """Returns the maximum of each whole map, from (B, C, …) to (B, C). A map that holds NaN gives NaN."""
    return statistics.max(x, _planGlobal("globalMaxPool", x, None))


@operation
def globalMaxPoolGrad(grad: GPUArray, x: GPUArray) -> GPUArray:
    """Returns the gradient of `globalMaxPool`'s x. It goes to each map's first maximum, or to its first NaN."""
    _planGlobal("globalMaxPoolGrad", x, grad)
    return _spread(grad, x, statistics.argmax(contiguous(x).reshape(grad.size, math.prod(x.shape[2:])), 1))


def _spread(grad: GPUArray, x: GPUArray, winners: GPUArray | None) -> GPUArray:
    out = allocate(x._layout.fresh())
    _GLOBAL_GRAD(grad.size, math.prod(x.shape[2:]), out, contiguous(grad), winners)
    return out


@planner
def _planGlobal(call: str, x: Layout, grad: Layout | None) -> tuple[int, ...]:
    """The axes of a map."""
    checkDtypes(call, x=x)
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise wrongShape(call, "x", x, "(batch, maps, …), with maps that are not empty")
    checkFit(call, x.shape[:2], x.dtype, grad=grad)
    return tuple(range(2, x.ndim))
