"""Convolution and its transpose, with their gradients, checked. `_convolve` does the work."""

from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, contiguous
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, Shape
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes
from gpublas._ops.reductions import SUM, planSum
from gpublas.nn._checks import Writes, checkFactors, checkFit, packed, toCount, wrongShape
from gpublas.nn._convolve.sizes import storeWithBias
from gpublas.nn._convolve.volumes import Convolver, convolverFor
from gpublas.nn._windows import (
    LARGEST_MAP,
    Padding,
    Sizes,
    Slide,
    axesOfMaps,
    checkPad,
    checkResult,
    sidesOf,
    spanOf,
    strided,
    toSizes,
)


@operation
def convolution(
    x: GPUArray,
    W: GPUArray,
    b: GPUArray | None = None,
    *,
    stride: Sizes = 1,
    pad: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> GPUArray:
    """Convolves x (B, C, …) with the filters W (O, C/groups, …), over one to three axes, and adds b (O).

    The filters are not flipped, and the result is (B, O, …). An axis of n inputs gives
    ⌊(before + n + after − dilation·(size − 1) − 1)/stride⌋ + 1 outputs, where `before` and `after` count the zeros of
    its padding. `checkPad` describes the forms of `pad`.
    """
    convolver, _ = _plan("convolution", x, W, b, stride, pad, dilation, groups, False, 0)
    return convolver.forward(contiguous(x), contiguous(W), packed(b))


@operation
def convolutionGrad(
    grad: GPUArray,
    x: GPUArray,
    W: GPUArray,
    *,
    stride: Sizes = 1,
    pad: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    withData: bool = True,
    gradW: GPUArray | None = None,
    gradB: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray | None:
    """Returns the gradient of `convolution`'s x, and writes those of W and b to `gradW` and `gradB`."""
    plan = _planGrad("convolutionGrad", grad, x, W, gradW, gradB, stride, pad, dilation, groups, False, 0)
    return _gradients("convolutionGrad", *plan, grad, x, W, withData, gradW, gradB, alpha, beta)


@operation
def deconvolution(
    x: GPUArray,
    W: GPUArray,
    b: GPUArray | None = None,
    *,
    stride: Sizes = 1,
    pad: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    outputPad: Sizes = 0,
) -> GPUArray:
    """Computes the transposed convolution of x (B, C, …) with W (C, O/groups, …), plus b (O), as (B, O, …).

    An axis of n inputs gets (n − 1)·stride + dilation·(size − 1) + 1 − before − after + outputPad outputs, or n·stride
    with the pad "same". `outputPad` is less than the stride or the dilation, and 0 with "same".
    """
    convolver, _ = _plan("deconvolution", x, W, b, stride, pad, dilation, groups, True, outputPad)
    return convolver.forward(contiguous(x), contiguous(W), packed(b))


@operation
def deconvolutionGrad(
    grad: GPUArray,
    x: GPUArray,
    W: GPUArray,
    *,
    stride: Sizes = 1,
    pad: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    outputPad: Sizes = 0,
    withData: bool = True,
    gradW: GPUArray | None = None,
    gradB: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray | None:
    """Returns the gradient of `deconvolution`'s x, and writes those of W and b to `gradW` and `gradB`."""
    plan = _planGrad("deconvolutionGrad", grad, x, W, gradW, gradB, stride, pad, dilation, groups, True, outputPad)
    return _gradients("deconvolutionGrad", *plan, grad, x, W, withData, gradW, gradB, alpha, beta)


class _Transposed(NamedTuple):
    """A convolution with x and y in each other's places."""

    convolver: Convolver

    def forward(self, x: GPUArray, W: GPUArray, b: GPUArray | None) -> GPUArray:
        out = self.convolver.dataGrad(x, W)
        storeWithBias(out, out, b, 1)
        return out

    def dataGrad(self, grad: GPUArray, W: GPUArray) -> GPUArray:
        return self.convolver.forward(grad, W, None)

    def weightsGrad(self, out: GPUArray, grad: GPUArray, x: GPUArray, alpha: float, beta: float) -> None:
        self.convolver.weightsGrad(out, x, grad, alpha, beta)


def _gradients(
    call: str,
    convolver: Convolver | _Transposed,
    writes: Writes,
    grad: GPUArray,
    x: GPUArray,
    W: GPUArray,
    withData: bool,
    gradW: GPUArray | None,
    gradB: GPUArray | None,
    alpha: float,
    beta: float,
) -> GPUArray | None:
    writes.checkApart(gradW, gradB, grad, x, W)
    checkFactors(call, alpha, beta)
    grad = contiguous(grad)
    gradX = convolver.dataGrad(grad, contiguous(W)) if withData else None
    if gradW is not None:
        convolver.weightsGrad(gradW, grad, contiguous(x), alpha, beta)
    if gradB is not None:
        planSum(call, SUM, (0, *range(2, grad.ndim)), gradB._layout, grad._layout)(gradB, grad, alpha, beta)
    return gradX


@planner
def _plan(
    call: str,
    x: Layout,
    W: Layout,
    b: Layout | None,
    stride: Any,
    pad: Any,
    dilation: Any,
    groups: Any,
    transposed: bool,
    outputPad: Any,
) -> tuple[Convolver | _Transposed, Shape]:
    """What does the work, and the shape of y."""
    axes, groups = axesOfMaps(call, x), toCount(call, "groups", groups)
    checkDtypes(call, x=x, W=W)
    if W.ndim != x.ndim or not W.size or W.shape[0] % groups:
        maps = "inmaps, outmaps/groups" if transposed else "outmaps, inmaps/groups"
        raise wrongShape(call, "W", W, f"({maps}, …) with {x.ndim} axes, not empty, and the first in {groups} groups")
    counts = W.shape[1] * groups, W.shape[0]  # the maps of the convolution that is not transposed
    inmaps, outmaps = counts[::-1] if transposed else counts
    if x.shape[1] != inmaps:
        raise wrongShape(call, "x", x, f"{inmaps} maps, for W of shape {W.shape} and groups={groups}")
    checkFit(call, (outmaps,), x.dtype, b=b)

    sizes, strides = toSizes(call, "size", W.shape[2:], axes), toSizes(call, "stride", stride, axes)
    pads, dilations = checkPad(call, "pad", pad, axes), toSizes(call, "dilation", dilation, axes)
    if any(pad == "same" and spanOf(*taps) > LARGEST_MAP for pad, *taps in zip(pads, sizes, dilations, strict=True)):
        raise ValueError(f"{call}: with pad='same', a window must span at most {LARGEST_MAP} elements")
    if transposed:
        extras = toSizes(call, "outputPad", outputPad, axes, 0)
        slides = [
            _spreading(call, *axis) for axis in zip(x.shape[2:], sizes, strides, pads, dilations, extras, strict=True)
        ]
    else:
        slides = list(map(strided, x.shape[2:], sizes, strides, pads, dilations))
    outputs = [slide.inputs if transposed else slide.outputs for slide in slides]
    checkResult(call, x, outputs)
    convolver = convolverFor((x.shape[0], *counts, groups), slides, dilations)
    return _Transposed(convolver) if transposed else convolver, (x.shape[0], outmaps, *outputs)


def _spreading(call: str, count: int, size: int, stride: int, pad: Any, dilation: int, outputPad: int) -> Slide:
    """The slide that has `count` windows, whose inputs are the outputs of a deconvolution."""
    if outputPad >= (1 if pad == "same" else max(stride, dilation)):
        raise ValueError(
            f"{call}: got outputPad={outputPad}, needs less than the stride or the dilation, and 0 with pad='same'"
        )
    if pad == "same":
        return strided(count * stride, size, stride, pad, dilation)
    before, after = sidesOf(pad, count)
    return Slide(
        (count - 1) * stride + spanOf(size, dilation) - before - after + outputPad, count, size, stride, before
    )


@planner
def _planGrad(
    call: str, grad: Layout, x: Layout, W: Layout, gradW: Layout | None, gradB: Layout | None, *settings: Any
) -> tuple[Convolver | _Transposed, Writes]:
    convolver, shape = _plan(call, x, W, None, *settings)
    checkFit(call, shape, x.dtype, grad=grad)
    checkFit(call, W.shape, x.dtype, gradW=gradW)
    checkFit(call, shape[1:2], x.dtype, gradB=gradB)
    return convolver, Writes(call, {"gradW": gradW, "gradB": gradB}, grad=grad, x=x, W=W)
