"""The pooling of cu/pooling.cu."""

import math
from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import int32
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, Shape
from gpublas._core.tracing import operation
from gpublas._ops.kernels import Fused, Rows
from gpublas.nn._checks import Saved, checkFit, savedBy
from gpublas.nn._resampling import globalAvgPool, globalAvgPoolGrad
from gpublas.nn._windows import (
    Padding,
    Sizes,
    Slide,
    axesOfMaps,
    checkPad,
    checkResult,
    overPlanes,
    sidesOf,
    strided,
    toSizes,
    unchanged,
)

_AVERAGE = Rows("pooling", "AvgPool")
_AVERAGE_GRAD = Rows("pooling", "AvgPoolGrad")
_MAXIMUM = Rows("pooling", "MaxPool")
_MAXIMUM_GRAD = Rows("pooling", "MaxPoolGrad")
_MAX_ALONG_ROWS = Fused("pooling", "MaxAlongRows")
_AVERAGE_LINES = Fused("averages", "AvgAlongLines")
_AVERAGE_LINES_GRAD = Fused("averages", "AvgAlongLinesGrad")
_SCATTER = Fused("pooling", "ScatterToWinners")


class _Pooling(NamedTuple):
    """The kernels see three axes, of which the first ones have length 1 if the maps have fewer."""

    x: Layout
    y: Layout
    maps: int  # in the whole batch
    slides: tuple[Slide, ...]
    padded: tuple[int, ...]  # for each axis, where the padded inputs start and end
    bare: tuple[int, ...]  # the same without the padding
    alongRows: bool  # the windows are flat, and near enough for vectors to read a row's together
    alongLines: bool  # they are as near, on any axes, and no wider than a line
    overlapping: bool

    @property
    def isGlobal(self) -> bool:
        """Whether the one window is the whole map."""
        return self.padded == self.bare and all(slide.size == slide.inputs for slide in self.slides)

    def run(
        self, kernel: Rows | Fused, result: Layout, source: GPUArray, *arrays: GPUArray, counted: tuple[int, ...] = ()
    ) -> GPUArray:
        """Either pass: `result` is y or x."""
        (depth, down, across), out = self.slides, allocate(result)
        fields = out, contiguous(source), *arrays, *depth, *down, *across, *counted
        slices, height, width = (1, 1, *result.shape[2:])[-3:]
        if isinstance(kernel, Fused):
            kernel(self.maps, slices * height * width, *fields)
        else:
            overPlanes(kernel, self.maps * slices, height * width, *fields)
        return out


@operation
def avgPool(
    x: GPUArray,
    size: Sizes = 2,
    stride: Sizes = 2,
    pad: Padding = 0,
    includePad: bool = True,
    *,
    ceilMode: bool = False,
) -> GPUArray:
    """Returns the mean of each window in the maps of x (B, C, …), which have one to three axes.

    `countWindows` gives the size of the result along each axis. The padding is at most half of `size` at each end. It
    is zeros, which count in the mean only with `includePad`. With `ceilMode` the last window may reach beyond the
    padding, and that part never counts.
    """
    plan = _plan("avgPool", x, None, size, stride, pad, ceilMode)
    if plan.isGlobal:
        return globalAvgPool(x).reshape(plan.y.shape)
    kernel = _AVERAGE_LINES if plan.alongLines and _AVERAGE_LINES.servesFor(x) else _AVERAGE
    return plan.run(kernel, plan.y, x, counted=plan.padded if includePad else plan.bare)


@operation
def avgPoolGrad(
    grad: GPUArray,
    x: GPUArray,
    size: Sizes = 2,
    stride: Sizes = 2,
    pad: Padding = 0,
    includePad: bool = True,
    *,
    ceilMode: bool = False,
) -> GPUArray:
    """Returns the gradient of `avgPool`'s x, whose values are not read."""
    plan = _plan("avgPoolGrad", x, grad, size, stride, pad, ceilMode)
    if plan.isGlobal:
        return globalAvgPoolGrad(contiguous(grad).reshape(x.shape[:2]), x)
    kernel = _AVERAGE_LINES_GRAD if plan.alongLines and _AVERAGE_LINES_GRAD.servesFor(x) else _AVERAGE_GRAD
    return plan.run(kernel, plan.x, grad, counted=plan.padded if includePad else plan.bare)


@operation
def maxPool(
    x: GPUArray, size: Sizes = 2, stride: Sizes = 2, pad: Padding = 0, *, ceilMode: bool = False, save: bool = False
) -> Any:
    """Returns the maximum of each window in the maps of x (B, C, …), with the windows of `avgPool`.

    The padding is never chosen, and a window that holds NaN gives NaN.
    """
    plan = _plan("maxPool", x, None, size, stride, pad, ceilMode)
    winners = allocate(plan.y.fresh(dtype=int32))  # places in their maps
    if plan.alongRows and _MAX_ALONG_ROWS.servesFor(x):
        (_, down, across), y = plan.slides, allocate(plan.y)
        _MAX_ALONG_ROWS(plan.maps, down.outputs * across.outputs, y, contiguous(x), winners, *down, *across)
    else:
        y = plan.run(_MAXIMUM, plan.y, x, winners)
    return (y, Saved("maxPool", x, winners, plan)) if save else y


@operation
def maxPoolGrad(grad: GPUArray, x: GPUArray, saved: Saved) -> GPUArray:
    """Returns the gradient of `maxPool`'s x, whose values are not read.

    The gradient of a window goes to its first maximum, or to its last NaN.
    """
    winners, plan = savedBy("maxPool", saved, x)
    _checkGrad("maxPoolGrad", grad, x, plan.y.shape)
    if not _SCATTER.servesFor(grad):
        return plan.run(_MAXIMUM_GRAD, plan.x, grad, winners)  # type: ignore[no-any-return]
    out, inputs, outputs = allocate(plan.x), math.prod(x.shape[2:]), math.prod(grad.shape[2:])
    _SCATTER(plan.maps, outputs, out, contiguous(grad), winners, inputs, int(plan.overlapping))
    return out


@planner
def _checkGrad(call: str, grad: Layout, x: Layout, shape: Shape) -> None:
    checkFit(call, shape, x.dtype, grad=grad)


@planner
def _plan(call: str, x: Layout, grad: Layout | None, size: Any, stride: Any, pad: Any, ceilMode: Any) -> _Pooling:
    axes = axesOfMaps(call, x)
    settings = (
        toSizes(call, "size", size, axes),
        toSizes(call, "stride", stride, axes),
        checkPad(call, "pad", pad, axes),
    )
    slides, padded = [unchanged(1)] * (3 - axes), [0, 1] * (3 - axes)
    for inputs, length, step, entry in zip(x.shape[2:], *settings, strict=True):
        before, after = sidesOf(entry, inputs, length, step)
        if 2 * max(before, after) > length:
            raise ValueError(f"{call}: got pad={pad} and size={size}, needs a pad of at most half the size")
        slides.append(strided(inputs, length, step, entry, ceilMode=bool(ceilMode)))
        padded += -before, inputs + after
    outputs = [slide.outputs for slide in slides[-axes:]]
    checkResult(call, x, outputs)
    y = x.fresh((*x.shape[:2], *outputs))
    checkFit(call, y.shape, x.dtype, grad=grad)
    bare = tuple(end for slide in slides for end in (0, slide.inputs))
    across = slides[2]
    alongRows = across.stride <= 2 and axes < 3
    alongLines = across.stride <= 2 and across.size <= across.inputs
    overlapping = any(slide.size > slide.stride for slide in slides)
    maps = x.shape[0] * x.shape[1]
    return _Pooling(x.fresh(), y, maps, tuple(slides), tuple(padded), bare, alongRows, alongLines, overlapping)
