"""Normalisation of groups of maps: cu/groupnorm.cu. It saves each group's `Moments`, as the other norms do."""

import math
from typing import Any

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import wide
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import Rows
from gpublas._ops.reductions import SUM, planSum
from gpublas.nn._checks import Saved, Writes, checkFactors, checkFit, savedBy, toCount, toReal, wrongShape
from gpublas.nn._norms import SCALE_GRAD, planNormGrad

_GROUP_NORM = Rows("groupnorm", "GroupNorm")
_GROUP_NORM_GRAD = Rows("groupnorm", "GroupNormGrad")

Maps = tuple[int, int, int]
"""`Maps` of cu/groupnorm.cu: the groups of a sample, the maps of a group and the elements of a map."""


@operation
def groupNorm(
    x: GPUArray, groups: int, scale: GPUArray, bias: GPUArray, epsilon: float = 1e-5, *, save: bool = False
) -> Any:
    """Normalises groups of channels of x (B, C, …): y = scale·(x − mean)/√(variance + epsilon) + bias.

    Each sample's channels are cut into `groups` equal groups, each with its own mean and biased variance. `scale` and
    `bias` are (C).
    """
    result, ofMoments, maps, epsilon = _plan("groupNorm", x, groups, scale, bias, epsilon)
    y, moments = allocate(result), allocate(ofMoments)
    inputs = contiguous(x), contiguous(scale), contiguous(bias)
    _GROUP_NORM(ofMoments.shape[0], maps[1] * maps[2], y, moments, *inputs, *maps, epsilon)
    return (y, Saved("groupNorm", x, moments, maps)) if save else y


@operation
def groupNormGrad(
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
    """Returns the gradient of `groupNorm`'s x, and writes those of scale and bias to `gradScale` and `gradBias`."""
    call = "groupNormGrad"
    moments, maps = savedBy("groupNorm", saved, x)
    writes, result, ofScale, ofBias = _planGrad(call, grad, x, scale, gradScale, gradBias, *maps)
    writes.checkApart(gradScale, gradBias, grad, x, scale)
    checkFactors(call, alpha, beta)
    grad, x, gradX = contiguous(grad), contiguous(x), None
    if withData:
        gradX = allocate(result)
        _GROUP_NORM_GRAD(len(moments), maps[1] * maps[2], gradX, grad, x, contiguous(scale), moments, *maps)
    if ofScale:
        ofScale(gradScale, grad, x, moments[:, 0:1], moments[:, 1:2], moments[:, 2:3], alpha, beta)
    if ofBias:
        ofBias(gradBias, grad, alpha, beta)
    return gradX


@planner
def _plan(
    call: str, x: Layout, groups: Any, scale: Layout, bias: Layout, epsilon: Any
) -> tuple[Layout, Layout, Maps, float]:
    checkDtypes(call, x=x)
    groups = toCount(call, "groups", groups)
    if x.ndim < 2 or 0 in x.shape[1:] or x.shape[1] % groups:
        raise wrongShape(call, "x", x, f"(batch, maps, …) with a multiple of {groups} maps that are not empty")
    checkFit(call, x.shape[1:2], x.dtype, scale=scale, bias=bias)
    moments, maps = x.fresh((x.shape[0] * groups, 3), wide(x.dtype)), x.shape[1] // groups
    return x.fresh(), moments, (groups, maps, math.prod(x.shape[2:])), toReal(call, "epsilon", epsilon, 0)


@planner
def _planGrad(
    call: str,
    grad: Layout,
    x: Layout,
    scale: Layout,
    gradScale: Layout | None,
    gradBias: Layout | None,
    groups: int,
    maps: int,
    size: int,
) -> tuple[Writes, Layout, Plan | None, Plan | None]:
    writes = planNormGrad(call, grad, x, scale, gradScale, gradBias, 1, True)
    terms, out = x.fresh((x.shape[0], groups, maps, size)), x.fresh((groups, maps))
    moment = x.fresh(dtype=wide(x.dtype)).view((x.shape[0], groups, 1, 1), (3 * groups, 3, 0, 0))
    ofScale = planSum(call, SCALE_GRAD, (0, 3), out, terms, terms, *[moment] * 3) if gradScale else None
    return writes, x.fresh(), ofScale, planSum(call, SUM, (0, 3), out, terms) if gradBias else None
