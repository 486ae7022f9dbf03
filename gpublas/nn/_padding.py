"""The padding of cu/padding.cu."""

import math
from typing import Any

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._errors import brief
from gpublas._ops.checks import toNumber
from gpublas._ops.kernels import Fused, Rows
from gpublas.nn._checks import checkFit, wrongShape
from gpublas.nn._windows import Padding, axesOfMaps, checkPad, checkResult, overPlanes, sidesOf

_PAD = Rows("padding", "Pad")
_PAD_GRAD = Rows("padding", "PadGrad")
_PAD_LINES = Fused("padding", "PadLines")
_PAD_LINES_GRAD = Fused("padding", "PadLinesGrad")
_MODES = ("constant", "reflect", "edge")  # in the order of the kernels' Mode


@operation
def pad(x: GPUArray, widths: Padding, mode: str = "constant", value: float = 0) -> GPUArray:
    """Puts a border round each map of x (B, C, …), which has one to three axes. `widths` is what `checkPad` takes.

    "constant" fills the border with `value`, and "edge" with the nearest input. "reflect" mirrors the map about its
    end inputs, so each width must be less than its axis.
    """
    result, fields = _plan("pad", x, None, widths, mode)
    return _launch(_PAD, _PAD_LINES, result, x, *fields, toNumber("pad", "value", value))


@operation
def padGrad(grad: GPUArray, x: GPUArray, widths: Padding, mode: str = "constant") -> GPUArray:
    """Returns the gradient of `pad`'s x, whose values are not read."""
    _, fields = _plan("padGrad", x, grad, widths, mode)
    return _launch(_PAD_GRAD, _PAD_LINES_GRAD, x._layout.fresh(), grad, *fields)


def _launch(kernel: Rows, own: Fused, result: Layout, source: GPUArray, *fields: float) -> GPUArray:
    out, plane = allocate(result), result.shape[-1] * (result.shape[-2] if result.ndim > 3 else 1)
    if own.servesFor(source):
        own(math.prod(result.shape[:2]), math.prod(result.shape[2:]), out, contiguous(source), *fields)
    else:
        overPlanes(kernel, result.size // plane, plane, out, contiguous(source), *fields)
    return out


@planner
def _plan(call: str, x: Layout, grad: Layout | None, widths: Any, mode: Any) -> tuple[Layout, tuple[int, ...]]:
    axes = axesOfMaps(call, x)
    if mode not in _MODES:
        raise ValueError(f"{call}: got {brief(mode)} for mode, needs one of {', '.join(map(repr, _MODES))}")
    if "same" in (entries := checkPad(call, "widths", widths, axes)):
        raise ValueError(f"{call}: got widths={brief(widths)}, needs integers: there is no window for 'same' to follow")
    borders = [(inputs, *sidesOf(entry, inputs)) for inputs, entry in zip(x.shape[2:], entries, strict=True)]
    if mode == "reflect" and any(max(sides) >= inputs for inputs, *sides in borders):
        raise wrongShape(call, "x", x, f"axes that are longer than widths={widths}, to reflect them")
    outputs = list(map(sum, borders))
    checkResult(call, x, outputs)
    result = x.fresh((*x.shape[:2], *outputs))
    checkFit(call, result.shape, x.dtype, grad=grad)
    return result, (*(1, 0, 0) * (3 - axes), *(field for border in borders for field in border), _MODES.index(mode))
