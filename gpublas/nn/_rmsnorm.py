"""Normalisation of each row by its root mean square: cu/rmsnorm.cu. It saves one number a row, of the wide type."""

from typing import Any

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import wide
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.kernels import Reduce, Rows
from gpublas._ops.reductions import planSum
from gpublas.nn._checks import Saved, Writes, checkFactors, savedBy
from gpublas.nn._norms import alongLastAxis, planNormGrad

_RMS_NORM = Rows("rmsnorm", "RMSNorm")
_RMS_NORM_GRAD = Rows("rmsnorm", "RMSNormGrad")
_RMS_NORM_SCALE_GRAD = Reduce("rmsnorm", "RMSNormScaleGrad")


@operation
def rmsNorm(x: GPUArray, scale: GPUArray, epsilon: float = 1e-6, *, save: bool = False) -> Any:
    """Normalises the last axis of x (…, size) by its root mean square: y = scale·x/√(mean(x²) + epsilon)."""
    result, ofRoots, epsilon = _plan("rmsNorm", x, scale, epsilon)
    y, inverseRoots = allocate(result), allocate(ofRoots)
    _RMS_NORM(ofRoots.shape[0], result.shape[-1], y, inverseRoots, contiguous(x), contiguous(scale), epsilon)
    return (y, Saved("rmsNorm", x, inverseRoots)) if save else y


@operation
def rmsNormGrad(
    grad: GPUArray,
    x: GPUArray,
    scale: GPUArray,
    saved: Saved,
    *,
    withData: bool = True,
    gradScale: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray | None:
    """Returns the gradient of `rmsNorm`'s x, and writes that of the scale to `gradScale`."""
    call = "rmsNormGrad"
    (inverseRoots,) = savedBy("rmsNorm", saved, x)
    writes, result, ofScale = _planGrad(call, grad, x, scale, gradScale)
    writes.checkApart(gradScale, None, grad, x, scale)
    checkFactors(call, alpha, beta)
    grad, x, gradX = contiguous(grad), contiguous(x), None
    if withData:
        gradX = allocate(result)
        _RMS_NORM_GRAD(len(inverseRoots), scale.size, gradX, grad, x, contiguous(scale), inverseRoots)
    if ofScale:
        ofScale(gradScale, grad, x, inverseRoots, alpha, beta)
    return gradX


@planner
def _plan(call: str, x: Layout, scale: Layout, epsilon: Any) -> tuple[Layout, Layout, float]:
    return alongLastAxis(call, x, epsilon, 1, scale=scale)


@planner
def _planGrad(
    call: str, grad: Layout, x: Layout, scale: Layout, gradScale: Layout | None
) -> tuple[Writes, Layout, Plan | None]:
    writes = planNormGrad(call, grad, x, scale, gradScale, None, -1, True)
    rows = x.fresh((x.size // scale.size, scale.size))
    roots = x.fresh((rows.shape[0], 1), wide(x.dtype))
    ofScale = planSum(call, _RMS_NORM_SCALE_GRAD, (0,), gradScale, rows, rows, roots) if gradScale else None
    return writes, x.fresh(), ofScale
