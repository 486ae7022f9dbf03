"""Batch normalisation, by the kernels of cu/batchnorm.cu. They see x as (B, C, rest), and its values for each channel
as (C, 1) in the wide type."""

import math
from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, allocate, contiguous, viewOf
from gpublas._core.dtypes import wide
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import MULTIPLY
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import Each, Map, Reduce
from gpublas.nn._checks import Saved, Writes, checkFactors, checkFit, savedBy, toReal, wrongShape
from gpublas.nn._norms import planNormGrad

_NEWEST = 0.1  # the share of a batch in the running statistics

_MOMENTS = Reduce("batchnorm", "BatchMoments")
_FACTORS = Each("batchnorm", "BatchNormFactors", updates="runningMean runningVariance")
_RUNNING_FACTORS = Each("batchnorm", "BatchNormFactors", reads="runningMean runningVariance")
_FORWARD = Map("batchnorm", "BatchNorm")
_SUMS = Reduce("batchnorm", "BatchNormSums")
_GRAD_FACTORS = Each("batchnorm", "BatchNormGradFactors", updates="scaleGrad biasGrad")
_BACKWARD = Map("batchnorm", "BatchNormGrad")


class _Layouts(NamedTuple):
    result: Layout
    channels: Layout  # (B, C, rest)
    perChannel: Layout


@operation
def batchNorm(
    x: GPUArray,
    scale: GPUArray,
    bias: GPUArray,
    mean: GPUArray,
    variance: GPUArray,
    epsilon: float = 1e-5,
    *,
    train: bool = True,
    save: bool = False,
) -> Any:
    """Normalises each channel of x (B, C, …): y = scale·(x − μ)/√(σ² + epsilon) + bias. The other arrays are (C).

    With `train`, μ and σ² are the batch's mean and biased variance, and the running statistics `mean` and `variance`
    are moved a tenth of the way to them, in place. Otherwise μ and σ² are the running statistics. Those must be float64
    for a float64 x, and otherwise float32.
    """
    call = "batchNorm"
    writes, layouts, epsilon = _plan(call, x, scale, bias, mean, variance, epsilon, train)
    writes.checkApart(mean, variance, x, scale, bias)
    channels, perChannel = viewOf(contiguous(x), layouts.channels), layouts.perChannel
    moments = _reduced(call, _MOMENTS, 4, channels) if train and x.size else None
    centre, residue, _, inverseDeviation, factor, offset = coefficients = [allocate(perChannel) for _ in range(6)]

    # Whatever takes memory, and so may fail, comes before the running statistics move.
    y = allocate(layouts.result)
    forward = _FORWARD.plan(call, layouts.channels, layouts.channels, perChannel, perChannel, perChannel)
    arrays = contiguous(mean), contiguous(variance), *coefficients, contiguous(scale), contiguous(bias), moments
    _eachChannel(_RUNNING_FACTORS if moments is None else _FACTORS, channels, *arrays, epsilon, _NEWEST)
    forward(y, channels, centre, factor, offset)
    ofBatch = moments is not None  # only then do μ and σ² depend on x
    return (y, Saved(call, x, layouts, centre, residue, inverseDeviation, factor, ofBatch)) if save else y


@operation
def batchNormGrad(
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
    """Returns the gradient of `batchNorm`'s x, and writes those of scale and bias to `gradScale` and `gradBias`."""
    call = "batchNormGrad"
    layouts, centre, residue, inverseDeviation, factor, ofBatch = savedBy("batchNorm", saved, x)
    planNormGrad(call, grad, x, scale, gradScale, gradBias, 1, True).checkApart(gradScale, gradBias, grad, x, scale)
    checkFactors(call, alpha, beta)
    grad, x = viewOf(contiguous(grad), layouts.channels), viewOf(contiguous(x), layouts.channels)
    slope, offset = allocate(layouts.perChannel), allocate(layouts.perChannel)
    if (withData and ofBatch) or gradScale is not None or gradBias is not None:
        sums = _reduced(call, _SUMS, 2, grad, x, centre) if x.size else _valuesOfChannels(x, 2).fill(0)
        arrays = gradScale, gradBias, slope, offset, sums, residue, inverseDeviation, factor
        _eachChannel(_GRAD_FACTORS, x, *arrays, x.shape[1] / max(1, x.size), alpha, beta)
    if not withData:
        return None
    gradX = _BACKWARD(None, grad, x, centre, factor, slope, offset) if ofBatch else MULTIPLY(None, grad, factor)
    return viewOf(gradX, layouts.result)


@planner
def _plan(
    call: str, x: Layout, scale: Layout, bias: Layout, mean: Layout, variance: Layout, epsilon: Any, train: bool
) -> tuple[Writes, _Layouts, float]:
    checkDtypes(call, x=x)
    if x.ndim < 2:
        raise wrongShape(call, "x", x, "(batch, channels, …)")
    checkFit(call, x.shape[1:2], x.dtype, scale=scale, bias=bias)
    checkFit(call, x.shape[1:2], wide(x.dtype), mean=mean, variance=variance)
    writes = Writes(call, {"mean": mean, "variance": variance} if train else {}, x=x, scale=scale, bias=bias)
    return writes, layoutsFor(x), toReal(call, "epsilon", epsilon, 0)


def layoutsFor(x: Layout) -> _Layouts:
    batch, count, *rest = x.shape
    return _Layouts(x.fresh(), x.fresh((batch, count, math.prod(rest))), x.fresh((count, 1), wide(x.dtype)))


def _valuesOfChannels(x: GPUArray, values: int) -> GPUArray:
    return allocate(x._layout.fresh((x.shape[1], values), wide(x.dtype)))


def _reduced(call: str, kernel: Reduce, values: int, *inputs: GPUArray) -> GPUArray:
    """(C, values), from a kernel that gives that many for each channel."""
    out = _valuesOfChannels(inputs[0], values)
    return kernel.plan(call, (0, 2), out[:, 0]._layout, *(x._layout for x in inputs))(out, *inputs, 1, 0)


def _eachChannel(kernel: Each, x: GPUArray, *args: Any) -> None:
    kernel.plan(x._layout.device, x.dtype, 1, x.shape[1])(*args)
