"""A leaky rectifier whose slopes are an array: `Leak` in cu/activations.cu."""

from gpublas._core.array import GPUArray
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import Map, Reduce
from gpublas._ops.reductions import planSum
from gpublas.nn._checks import Writes, checkFactors, checkFit, wrongShape

_LEAK = Map("activations", "Leak")
_SLOPE_GRAD = Reduce("activations", "LeakSlopeGrad")


@operation
def prelu(x: GPUArray, slope: GPUArray) -> GPUArray:
    """Returns x where x > 0, and slope·x elsewhere. `slope` is (C) for x of shape (B, C, …), or (1) for any x."""
    return _plan("prelu", x, x, slope)(None, x, x, slope)


@operation
def preluGrad(
    grad: GPUArray,
    x: GPUArray,
    slope: GPUArray,
    *,
    withData: bool = True,
    gradSlope: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray | None:
    """Returns the gradient of `prelu`'s x, and writes that of the slope to `gradSlope`."""
    call = "preluGrad"
    writes, ofData, ofSlope = _planGrad(call, grad, x, slope, gradSlope)
    writes.checkApart(gradSlope, grad, x, slope)
    checkFactors(call, alpha, beta)
    if ofSlope:
        ofSlope(gradSlope, grad, x, alpha, beta)
    return ofData(None, grad, x, slope) if withData else None


@planner
def _plan(call: str, x: Layout, values: Layout, slope: Layout) -> Plan:
    """`values` are what the slopes multiply: x itself, or its gradient."""
    checkDtypes(call, x=x, slope=slope)
    if slope.shape != (1,) and (x.ndim < 2 or slope.shape != x.shape[1:2]):
        raise wrongShape(call, "slope", slope, f"(1,), or one for each place along axis 1 of {x.shape}")
    shape = () if slope.size == 1 else slope.shape + (1,) * (x.ndim - 2)
    return _LEAK.plan(call, x.fresh(), values, x, slope.view(shape, slope.strides * len(shape)))


@planner
def _planGrad(
    call: str, grad: Layout, x: Layout, slope: Layout, gradSlope: Layout | None
) -> tuple[Writes, Plan, Plan | None]:
    checkFit(call, x.shape, x.dtype, grad=grad)
    ofData = _plan(call, x, grad, slope)
    checkFit(call, slope.shape, x.dtype, gradSlope=gradSlope)
    writes = Writes(call, {"gradSlope": gradSlope}, grad=grad, x=x, slope=slope)
    axes = tuple(axis for axis in range(x.ndim) if axis != 1 or slope.size == 1)
    return writes, ofData, planSum(call, _SLOPE_GRAD, axes, gradSlope, grad, x) if gradSlope else None
