"""Reductions over any axes, and softmax. `axis` is an integer, a tuple of them, or None for all."""

import builtins
import math
from functools import partial
from typing import Any

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import FLOATS, NUMBERS, DType, boolean, int32, int64, toDtype, uint8, wide
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout, Shape, toAxes
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import operation
from gpublas._ops import softmax as softmaxes
from gpublas._ops.arithmetic import floatOrDouble
from gpublas._ops.checks import toNumber
from gpublas._ops.copying import fill
from gpublas._ops.kernels import Reduce
from gpublas._ops.promotion import castOutput
from gpublas._ops.reductions import ARGMAX, ARGMIN, L2_NORM, MAX, MEAN, MIN, SUM, checkNotEmpty, shapeWithout

_PRODUCT = Reduce("statistics", "Product")
_VARIANCE = Reduce("statistics", "Variance")
_COUNT_TRUE = Reduce("statistics", "CountTrue")
_ANY_TRUE = Reduce("statistics", "AnyTrue")

Axes = int | tuple[int, ...] | None


@planner
def _plan(
    call: str, kernel: Reduce, axis: Any, keepdims: bool, dtype: Any, out: Layout | None, x: Layout
) -> tuple[Plan, tuple[int, ...]]:
    """The plan, and the scalars that follow `(out, x)` in its call."""
    result = (
        _resultType(kernel, x.dtype) if dtype is None else toDtype(call, dtype, FLOATS if kernel is MEAN else NUMBERS)
    )
    axes, count, out = _folding(call, axis, keepdims, result, out, x)
    if kernel in (MAX, MIN, ARGMAX, ARGMIN):
        checkNotEmpty(call, x, axes)
        return kernel.plan(call, axes, out, x, compute=kernel.narrowest(x.dtype)), (1, 0)
    if not x.size:
        return _planConstant(math.nan if kernel is MEAN else kernel is _PRODUCT, out), ()
    if kernel is SUM and x.dtype == boolean and result == int64:
        return _planCount(call, axis, keepdims, out, x), (1, 0)
    return kernel.plan(call, axes, out, x, compute=wide(result)), (1, 0, count) if kernel is MEAN else (1, 0)


def _folding(
    call: str, axis: Any, keepdims: bool, dtype: DType, out: Layout | None, x: Layout
) -> tuple[Shape, int, Layout]:
    """The axes, the number of terms in each result, and the output."""
    axes = toAxes(call, axis, x.shape)
    kept = tuple(1 if index in axes else size for index, size in enumerate(x.shape))
    out = castOutput(call, out, x, kept if keepdims else shapeWithout(x.shape, axes), dtype)
    return axes, math.prod(x.shape[index] for index in axes), out


def _planConstant(value: float, out: Layout) -> Plan:
    def launch(target: GPUArray, *_: Any) -> None:
        fill(target, value)

    return Plan(launch, out, (), partial(_planConstant, value))


def _resultType(kernel: Reduce, dtype: DType) -> DType:
    if kernel in (ARGMAX, ARGMIN) or (kernel in (SUM, _PRODUCT) and dtype not in FLOATS):
        return int64
    return floatOrDouble(dtype) if kernel in (MEAN, L2_NORM) else dtype


def _reduce(
    call: str, kernel: Reduce, x: GPUArray, axis: Axes, keepdims: bool, out: GPUArray | None, dtype: Any = None
) -> GPUArray:
    plan, scalars = _plan(call, kernel, axis, keepdims, dtype, out, x)
    return plan(out, x, *scalars)


@arrayOperation
def sum(
    x: GPUArray, axis: Axes = None, *, keepdims: bool = False, dtype: Any = None, out: GPUArray | None = None
) -> GPUArray:
    """Returns the sum along `axis`. Integers and bools give int64, and half types are added up in float32."""
    return _reduce("sum", SUM, x, axis, keepdims, out, dtype)


@arrayOperation
def mean(
    x: GPUArray, axis: Axes = None, *, keepdims: bool = False, dtype: Any = None, out: GPUArray | None = None
) -> GPUArray:
    """Returns the mean along `axis`. Integers give float64, and the mean of no elements is NaN."""
    return _reduce("mean", MEAN, x, axis, keepdims, out, dtype)


@arrayOperation
def max(x: GPUArray, axis: Axes = None, *, keepdims: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns the largest element along `axis`, or NaN if any element is NaN."""
    return _reduce("max", MAX, x, axis, keepdims, out)


@arrayOperation
def min(x: GPUArray, axis: Axes = None, *, keepdims: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns the smallest element along `axis`, or NaN if any element is NaN."""
    return _reduce("min", MIN, x, axis, keepdims, out)


@arrayOperation
def argmax(x: GPUArray, axis: Axes = None, *, keepdims: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns the int64 index of the largest element along `axis`.

    On a tie it is the first, and NaN counts as the largest. Over several axes, it is the index into those axes when
    they are flattened.
    """
    return _reduce("argmax", ARGMAX, x, axis, keepdims, out)


@arrayOperation
def argmin(x: GPUArray, axis: Axes = None, *, keepdims: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns the int64 index of the smallest element along `axis`.

    On a tie it is the first, and NaN counts as the smallest. Several axes are flattened, as in `argmax`.
    """
    return _reduce("argmin", ARGMIN, x, axis, keepdims, out)


@arrayOperation
def norm(x: GPUArray, axis: Axes = None, *, keepdims: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns the Euclidean norm √Σ x² along `axis`. The squares neither overflow nor underflow."""
    return _reduce("norm", L2_NORM, x, axis, keepdims, out)


@arrayOperation
def prod(
    x: GPUArray, axis: Axes = None, *, keepdims: bool = False, dtype: Any = None, out: GPUArray | None = None
) -> GPUArray:
    """Returns the product along `axis`. Integers and bools give int64.

    For floats, the partial products neither overflow nor underflow.
    """
    return _reduce("prod", _PRODUCT, x, axis, keepdims, out, dtype)


@planner
def _planSpread(call: str, axis: Any, keepdims: bool, out: Layout | None, x: Layout) -> tuple[Plan, int, DType]:
    dtype = floatOrDouble(x.dtype)
    axes, count, out = _folding(call, axis, keepdims, dtype, out, x)
    if not x.size:
        return _planConstant(math.nan, out), count, wide(dtype)
    means = _folding(call, axis, True, wide(dtype), None, x)[2]
    return _VARIANCE.plan(call, axes, out, x, means, compute=wide(dtype)), count, wide(dtype)


def _spread(call: str, x: GPUArray, axis: Axes, ddof: float, keepdims: bool, out: GPUArray | None) -> GPUArray:
    plan, count, dtype = _planSpread(call, axis, keepdims, out, x)
    divisor = builtins.max(count - toNumber(call, "ddof", ddof), 0)
    return plan(out, x, mean(x, axis, keepdims=True, dtype=dtype), 1, 0, divisor, call == "std")


@arrayOperation
def var(
    x: GPUArray, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False, out: GPUArray | None = None
) -> GPUArray:
    """Returns the variance Σ (x − mean)² / (n − ddof) of the n elements along `axis`. Integers give float64."""
    return _spread("var", x, axis, ddof, keepdims, out)


@arrayOperation
def std(
    x: GPUArray, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False, out: GPUArray | None = None
) -> GPUArray:
    """Returns the standard deviation along `axis`, which is the square root of `var`."""
    return _spread("std", x, axis, ddof, keepdims, out)


@planner
def _planCount(call: str, axis: Any, keepdims: bool, out: Layout | None, x: Layout) -> Plan:
    axes, count, out = _folding(call, axis, keepdims, int64, out, x)
    if not x.size:
        return _planConstant(0, out)
    return _COUNT_TRUE.plan(call, axes, out, x, compute=int32 if count < 1 << 31 else int64)


@planner
def _planTruth(call: str, axis: Any, keepdims: bool, out: Layout | None, x: Layout) -> Plan:
    axes, _, out = _folding(call, axis, keepdims, boolean, out, x)
    return _ANY_TRUE.plan(call, axes, out, x, compute=uint8) if x.size else _planConstant(call == "all", out)


@operation
def count_nonzero(x: GPUArray, axis: Axes = None, *, keepdims: bool = False) -> GPUArray:
    """Returns the number of non-zero elements along `axis`, as int64."""
    return _planCount("count_nonzero", axis, keepdims, None, x)(None, x, 1, 0)


@arrayOperation
def any(x: GPUArray, axis: Axes = None, *, keepdims: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that says whether any element along `axis` is non-zero."""
    return _planTruth("any", axis, keepdims, out, x)(out, x, 1, 0, False)


@arrayOperation
def all(x: GPUArray, axis: Axes = None, *, keepdims: bool = False, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that says whether all elements along `axis` are non-zero."""
    return _planTruth("all", axis, keepdims, out, x)(out, x, 1, 0, True)


@operation
def softmax(x: GPUArray, axis: int = -1, out: GPUArray | None = None) -> GPUArray:
    """Returns eˣ / Σeˣ along one axis of a float array, which turns logits into probabilities."""
    return softmaxes.softmax("softmax", x, axis, out)


@operation
def logSoftmax(x: GPUArray, axis: int = -1, out: GPUArray | None = None) -> GPUArray:
    """Returns the logarithm of `softmax`, x − log Σeˣ, along one axis of a float array."""
    return softmaxes.softmax("logSoftmax", x, axis, out, log=True)
