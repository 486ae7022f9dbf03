"""A product with a bias, over the last axis."""

import math

from gpublas._core.array import GPUArray, contiguous
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout, Shape
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import ADD
from gpublas._ops.checks import checkDtypes, checkRank
from gpublas._ops.products import flipped, multiply, planProduct
from gpublas._ops.reductions import SUM, planSum
from gpublas.nn._checks import Writes, checkFactors, checkFit, packed, wrongShape


@operation
def linear(x: GPUArray, W: GPUArray, b: GPUArray | None = None, *, transpose: bool = False) -> GPUArray:
    """Returns x·W + b, from (…, insize) to (…, outsize).

    W is (insize, outsize). With `transpose` it is (outsize, insize), and its transpose is used.
    """
    product, fusesBias, packs = _plan("linear", x, W, b, transpose)
    if packs:
        x, b = _addressable(x), packed(b)
    y = product(None, x, W, b if fusesBias else None, 1, 0)
    return y if fusesBias or b is None else ADD(y, y, b)


@operation
def linearGrad(
    grad: GPUArray,
    x: GPUArray,
    W: GPUArray,
    *,
    transpose: bool = False,
    withData: bool = True,
    gradW: GPUArray | None = None,
    gradB: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray | None:
    """Returns the gradient of `linear`'s x, and writes those of W and b to `gradW` and `gradB`."""
    call = "linearGrad"
    writes, ofData, ofW, ofB, packs = _planGrad(call, grad, x, W, gradW, gradB, transpose, withData)
    if ofW or ofB:
        writes.checkApart(gradW, gradB, grad, x, W)
        checkFactors(call, alpha, beta)
    if packs:
        grad, x = _addressable(grad), _addressable(x) if ofW else x
    gradX = ofData(None, grad, W, None, 1, 0) if ofData else None
    if ofW:
        left, right = (grad, x) if transpose else (x, grad)
        multiply(call, ofW, gradW, left, right, alpha, beta)
    if ofB:
        ofB(gradB, grad, alpha, beta)
    return gradX


@planner
def _plan(call: str, x: Layout, W: Layout, b: Layout | None, transpose: bool) -> tuple[Plan, bool, bool]:
    y = x.fresh(outputShape(call, x, W, transpose))
    checkFit(call, y.shape[-1:], x.dtype, b=b)
    product = planProduct(call, y, _rows(y), _rows(x), flipped(W.expanded(0), transpose))
    return product, bool(x.size) and "bias" in x.device.backend.fused, not (x.contiguous and (b or x).contiguous)


@planner
def _planGrad(
    call: str,
    grad: Layout,
    x: Layout,
    W: Layout,
    gradW: Layout | None,
    gradB: Layout | None,
    transpose: bool,
    withData: bool,
) -> tuple[Writes, Plan | None, Plan | None, Plan | None, bool]:
    """The plans for x, W and b, and whether an input may need a contiguous copy."""
    checkFit(call, outputShape(call, x, W, transpose), x.dtype, grad=grad)
    checkFit(call, W.shape, x.dtype, gradW=gradW)
    checkFit(call, grad.shape[-1:], x.dtype, gradB=gradB)
    g, gradX = _rows(grad), x.fresh()
    left, right = (g, _rows(x)) if transpose else (_rows(x), g)
    return (
        Writes(call, {"gradW": gradW, "gradB": gradB}, grad=grad, x=x, W=W),
        planProduct(call, gradX, _rows(gradX), g, flipped(W.expanded(0), not transpose)) if withData else None,
        planProduct(call, gradW, gradW.expanded(0), flipped(left, True), right) if gradW else None,
        planSum(call, SUM, (0, 1), gradB, g) if gradB else None,
        not (grad.contiguous and x.contiguous),
    )


def outputShape(call: str, x: Layout, W: Layout, transpose: bool = False) -> Shape:
    """Checks x against W, and gives the shape of their product."""
    checkDtypes(call, x=x, W=W)
    checkRank(call, 2, W=W)
    insize, outsize = W.shape[::-1] if transpose else W.shape
    if x.shape[-1:] != (insize,):
        raise wrongShape(call, "x", x, f"(…, {insize}) for W of shape {W.shape}")
    return (*x.shape[:-1], outsize)


def _addressable(x: GPUArray) -> GPUArray:
    """A product takes any matrix as it lies, but leading axes can count as rows only where they are dense."""
    return x if x._layout.ndim == 2 else contiguous(x)


def _rows(x: Layout) -> Layout:
    """`_addressable(x)` as a stack of one matrix."""
    return x.expanded(0) if x.ndim == 2 else x.fresh((1, math.prod(x.shape[:-1]), x.shape[-1]))
