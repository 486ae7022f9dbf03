"""Reductions, running sums and differences, and products of arrays."""

from collections.abc import Callable
from typing import Any

from gpublas import gpuarray
from gpublas._core.array import GPUArray
from gpublas._core.layout import toAxis
from gpublas._ops import contraction, einsum, joining, scans, statistics
from gpublas._ops.shaping import shapeOf
from gpublas._ops.statistics import Axes


def all(x: GPUArray, /, *, axis: Axes = None, keepdims: bool = False) -> GPUArray:
    return statistics.all(x, axis, keepdims=keepdims)


def any(x: GPUArray, /, *, axis: Axes = None, keepdims: bool = False) -> GPUArray:
    return statistics.any(x, axis, keepdims=keepdims)


def argmax(x: GPUArray, /, *, axis: int | None = None, keepdims: bool = False) -> GPUArray:
    return statistics.argmax(x, axis, keepdims=keepdims)


def argmin(x: GPUArray, /, *, axis: int | None = None, keepdims: bool = False) -> GPUArray:
    return statistics.argmin(x, axis, keepdims=keepdims)


def count_nonzero(x: GPUArray, /, *, axis: Axes = None, keepdims: bool = False) -> GPUArray:
    return statistics.count_nonzero(x, axis, keepdims=keepdims)


def max(x: GPUArray, /, *, axis: Axes = None, keepdims: bool = False) -> GPUArray:
    return statistics.max(x, axis, keepdims=keepdims)


def mean(x: GPUArray, /, *, axis: Axes = None, keepdims: bool = False) -> GPUArray:
    return statistics.mean(x, axis, keepdims=keepdims)


def min(x: GPUArray, /, *, axis: Axes = None, keepdims: bool = False) -> GPUArray:
    return statistics.min(x, axis, keepdims=keepdims)


def prod(x: GPUArray, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> GPUArray:
    return statistics.prod(x, axis, keepdims=keepdims, dtype=dtype)


def std(x: GPUArray, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> GPUArray:
    return statistics.std(x, axis, ddof=correction, keepdims=keepdims)


def sum(x: GPUArray, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> GPUArray:
    return statistics.sum(x, axis, keepdims=keepdims, dtype=dtype)


def var(x: GPUArray, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> GPUArray:
    return statistics.var(x, axis, ddof=correction, keepdims=keepdims)


def cumulative_sum(
    x: GPUArray, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> GPUArray:
    """The running sums, which with `include_initial` start from 0. Only a vector needs no axis."""
    return _running("cumulative_sum", scans.cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: GPUArray, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> GPUArray:
    """The running products, which with `include_initial` start from 1. Only a vector needs no axis."""
    return _running("cumulative_prod", scans.cumprod, x, axis, dtype, 1 if include_initial else None)


def _running(
    call: str, scan: Callable[..., GPUArray], x: GPUArray, axis: int | None, dtype: Any, initial: int | None
) -> GPUArray:
    if len(shapeOf(call, x)) > 1 and axis is None:
        raise ValueError(f"{call}: got shape {x.shape}, so it needs an axis")
    result = scan(x, axis, dtype)
    if initial is None:
        return result
    axis = toAxis(call, 0 if axis is None else axis, result.shape)
    first = gpuarray.full((*result.shape[:axis], 1, *result.shape[axis + 1 :]), initial, result.dtype, device=x.device)
    return joining.concatenate([first, result], axis)


def diff(
    x: GPUArray, /, *, axis: int = -1, n: int = 1, prepend: GPUArray | None = None, append: GPUArray | None = None
) -> GPUArray:
    return joining.diff(x, n, axis, prepend, append)


def matmul(x1: GPUArray, x2: GPUArray, /) -> GPUArray:
    return contraction.matmul(x1, x2)


def tensordot(x1: GPUArray, x2: GPUArray, /, *, axes: Any = 2) -> GPUArray:
    return einsum.tensordot(x1, x2, axes)


def vecdot(x1: GPUArray, x2: GPUArray, /, *, axis: int = -1) -> GPUArray:
    return contraction.vecdot(x1, x2, axis=axis)
