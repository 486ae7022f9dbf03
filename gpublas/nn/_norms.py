"""Normalisation of each row by its own mean and variance: cu/layernorm.cu and cu/instancenorm.cu.

Both save each row's `Moments`, which are three numbers of the wide type.
"""

import math
from typing import Any

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import wide
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import Reduce, Rows
from gpublas._ops.reductions import SUM, planSum
from gpublas.nn._checks import Saved, Writes, checkFactors, checkFit, packed, savedBy, toReal, wrongShape

_LAYER_NORM = Rows("layernorm", "LayerNorm")
_LAYER_NORM_GRAD = Rows("layernorm", "LayerNormGrad")
SCALE_GRAD = Reduce("layernorm", "LayerNormScaleGrad")
_INSTANCE_NORM = Rows("instancenorm", "InstanceNorm")
_INSTANCE_NORM_GRAD = Rows("instancenorm", "InstanceNormGrad")


@operation
def layerNorm(x: GPUArray, scale: GPUArray, bias: GPUArray, epsilon: float = 1e-5, *, save: bool = False) -> Any:
    """Normalises the last axis of x (…, size): y = scale·(x − mean)/√(variance + epsilon) + bias.

    The variance is the biased one. `scale` and `bias` are (size).
    """
    result, ofMoments, epsilon = _planLayerNorm("layerNorm", x, scale, bias, epsilon)
    y, moments = allocate(result), allocate(ofMoments)
    inputs = contiguous(x), contiguous(scale), contiguous(bias)
    _LAYER_NORM(ofMoments.shape[0], result.shape[-1], y, moments, *inputs, epsilon)
    return (y, Saved("layerNorm", x, moments)) if save else y


@operation
def layerNormGrad(
    grad: GPUArray,
    x: GPUArray,
    scale: GPUArray,
    saved: Saved,
    *,
    withData: bool = True,
    gradScale: GPUArray | None = None,
    gradBias: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray | None:
    """Returns the gradient of `layerNorm`'s x, and writes those of scale and bias to `gradScale` and `gradBias`."""
    call = "layerNormGrad"
    (moments,) = savedBy("layerNorm", saved, x)
    writes, result, ofScale, ofBias = _planLayerNormGrad(call, grad, x, scale, gradScale, gradBias)
    writes.checkApart(gradScale, gradBias, grad, x, scale)
    checkFactors(call, alpha, beta)
    grad, x, size, gradX = contiguous(grad), contiguous(x), scale.size, None
    if withData:
        gradX = allocate(result)
        _LAYER_NORM_GRAD(len(moments), size, gradX, grad, x, contiguous(scale), moments)
    if ofScale:
        ofScale(gradScale, grad, x, moments[:, 0:1], moments[:, 1:2], moments[:, 2:3], alpha, beta)
    if ofBias:
        ofBias(gradBias, grad, alpha, beta)
    return gradX


@planner
def _planLayerNormGrad(
    call: str, grad: Layout, x: Layout, scale: Layout, gradScale: Layout | None, gradBias: Layout | None
) -> tuple[Writes, Layout, Plan | None, Plan | None]:
    writes = planNormGrad(call, grad, x, scale, gradScale, gradBias, -1, True)
    rows = x.fresh((x.size // scale.size, scale.size))
    moments = x.fresh((rows.shape[0], 3), wide(x.dtype))
    moment = moments.view((rows.shape[0], 1), moments.strides)
    ofScale = planSum(call, SCALE_GRAD, (0,), gradScale, rows, rows, *[moment] * 3) if gradScale else None
    return writes, x.fresh(), ofScale, planSum(call, SUM, (0,), gradBias, rows) if gradBias else None


@planner
def _planLayerNorm(call: str, x: Layout, scale: Layout, bias: Layout, epsilon: Any) -> tuple[Layout, Layout, float]:
    return alongLastAxis(call, x, epsilon, 3, scale=scale, bias=bias)


def alongLastAxis(call: str, x: Layout, epsilon: Any, saved: int, **weights: Layout) -> tuple[Layout, Layout, float]:
    """The result, the array that holds `saved` numbers for each row, and epsilon."""
    checkDtypes(call, x=x)
    if not x.ndim or not x.shape[-1]:
        raise wrongShape(call, "x", x, "(…, size) with a size of at least 1")
    checkFit(call, x.shape[-1:], x.dtype, **weights)
    return x.fresh(), x.fresh((math.prod(x.shape[:-1]), saved), wide(x.dtype)), toReal(call, "epsilon", epsilon, 0)


@operation
def instanceNorm(
    x: GPUArray,
    scale: GPUArray | None = None,
    bias: GPUArray | None = None,
    epsilon: float = 1e-5,
    *,
    save: bool = False,
) -> Any:
    """Normalises each map of each sample of x (B, C, …): y = scale·(x − mean)/√(variance + epsilon) + bias.

    The variance is the biased one. `scale` and `bias` are each (C) or None.
    """
    result, ofMoments, size, epsilon = _planInstanceNorm("instanceNorm", x, scale, bias, epsilon)
    y, moments, (batch, maps, _) = allocate(result), allocate(ofMoments), ofMoments.shape
    _INSTANCE_NORM(batch * maps, size, y, moments, contiguous(x), packed(scale), packed(bias), maps, epsilon)
    return (y, Saved("instanceNorm", x, moments, size, scale is not None)) if save else y


@operation
def instanceNormGrad(
    grad: GPUArray,
    x: GPUArray,
    scale: GPUArray | None,
    saved: Saved,
    *,
    withData: bool = True,
    gradScale: GPUArray | None = None,
    gradBias: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray | None:
    """Returns the gradient of `instanceNorm`'s x, and writes those of scale and bias to `gradScale` and `gradBias`."""
    call = "instanceNormGrad"
    moments, size, scaled = savedBy("instanceNorm", saved, x)
    planNormGrad(call, grad, x, scale, gradScale, gradBias, 1, scaled).checkApart(gradScale, gradBias, grad, x, scale)
    checkFactors(call, alpha, beta)
    if not withData and gradScale is None and gradBias is None:
        return None
    batch, maps, _ = moments.shape
    gradX = allocate(x._layout.fresh()) if withData else None
    ofTerms = moments._layout.fresh((batch, maps))
    terms = allocate(ofTerms), allocate(ofTerms)
    _INSTANCE_NORM_GRAD(
        batch * maps, size, contiguous(grad), contiguous(x), packed(scale), moments, gradX, *terms, maps
    )
    for out, parts in zip((gradScale, gradBias), terms, strict=True):
        if out is not None:
            planSum(call, SUM, (0,), out._layout, ofTerms)(out, parts, alpha, beta)
    return gradX


@planner
def _planInstanceNorm(
    call: str, x: Layout, scale: Layout | None, bias: Layout | None, epsilon: Any
) -> tuple[Layout, Layout, int, float]:
    checkDtypes(call, x=x)
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise wrongShape(call, "x", x, "(batch, maps, …) with maps that are not empty")
    checkFit(call, x.shape[1:2], x.dtype, scale=scale, bias=bias)
    moments = x.fresh((*x.shape[:2], 3), wide(x.dtype))
    return x.fresh(), moments, math.prod(x.shape[2:]), toReal(call, "epsilon", epsilon, 0)


@planner
def planNormGrad(
    call: str,
    grad: Layout,
    x: Layout,
    scale: Layout | None,
    gradScale: Layout | None,
    gradBias: Layout | None,
    axis: int,
    scaled: bool,
) -> Writes:
    """For an x that the forward pass has accepted, and weights that have a value for each place along `axis`."""
    if scaled and scale is None:
        raise TypeError(f"{call}: got None for scale, needs the array that the forward pass had")
    if not scaled and scale is not None:
        raise ValueError(f"{call}: got a scale, but the forward pass had none")
    checkFit(call, x.shape, x.dtype, grad=grad)
    checkFit(call, (x.shape[axis],), x.dtype, scale=scale, gradScale=gradScale, gradBias=gradBias)
    return Writes(call, {"gradScale": gradScale, "gradBias": gradBias}, grad=grad, x=x, scale=scale)
