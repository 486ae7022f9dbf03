"""Sums and products of a list of arrays of one dtype, which broadcast against each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import wide
from gpublas._core.launch import checkArrays, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import ADD, MULTIPLY
from gpublas._ops.kernels import Map
from gpublas._ops.reductions import DOT, SUM, planFold
from gpublas.nn._checks import checkFit, wrongShape


@operation
def sumOf(arrays: Sequence[GPUArray]) -> GPUArray:
    """Returns the sum of a list of arrays that broadcast, rounded once at the end. One array is returned as it is."""
    return _fold(ADD, _resultOf("sumOf", arrays), arrays)


@operation
def sumOfGrad(grad: GPUArray, arrays: Sequence[GPUArray]) -> list[GPUArray]:
    """Returns the gradient of each array of `sumOf`: `grad`, summed over any axes along which it was broadcast."""
    call = "sumOfGrad"
    _checkGrad(call, _resultOf(call, arrays), grad)
    return [grad if x.shape == grad.shape else planFold(call, SUM, x, grad)(None, grad, 1, 0) for x in arrays]


@operation
def productOf(arrays: Sequence[GPUArray]) -> GPUArray:
    """Returns the elementwise product of a list of arrays that broadcast, rounded once at the end.

    One array is returned as it is.
    """
    return _fold(MULTIPLY, _resultOf("productOf", arrays), arrays)


@operation
def productOfGrad(grad: GPUArray, arrays: Sequence[GPUArray]) -> list[GPUArray]:
    """Returns the gradient of each array of `productOf`: `grad` times all the others, summed over broadcast axes."""
    call = "productOfGrad"
    _checkGrad(call, result := _resultOf(call, arrays), grad)
    grads = []
    for k, x in enumerate(arrays):
        factors = [grad, *arrays[:k], *arrays[k + 1 :]]
        if x.shape == grad.shape:
            grads.append(_fold(MULTIPLY, result, factors))
        else:  # the last products are summed without being stored
            pair = _fold(MULTIPLY, result.fresh(dtype=wide(x.dtype)), factors[:-1]), factors[-1]
            grads.append(planFold(call, DOT, x, *pair)(None, *pair, 1, 0))
    return grads


def _resultOf(call: str, arrays: Sequence[GPUArray]) -> Layout:
    if not isinstance(arrays, (list, tuple)):
        raise TypeError(f"{call}: got {type(arrays).__name__}, needs a list of arrays")
    if not arrays:
        raise ValueError(f"{call}: got an empty list, needs at least one array")
    result: Any = arrays[0]
    for array in arrays[1:] or arrays:
        result = _joined(call, result, array)
    return result  # type: ignore[no-any-return]


@planner
def _joined(call: str, first: Any, other: Any) -> Layout:
    checkArrays(call, {"the first array": first, "another array": other})
    checkFit(call, other.shape, first.dtype, **{"another array": other})
    try:
        return first.fresh(np.broadcast_shapes(first.shape, other.shape))  # type: ignore[no-any-return]
    except ValueError:
        raise wrongShape(call, "another array", other, f"one that broadcasts against {first.shape}") from None


@planner
def _checkGrad(call: str, arrays: Layout, grad: Layout) -> bool:
    checkFit(call, arrays.shape, arrays.dtype, grad=grad)
    return True


def _fold(kernel: Map, result: Layout, arrays: Sequence[GPUArray]) -> GPUArray:
    total = arrays[0]
    if len(arrays) == 1:
        return total
    out = running = allocate(result)
    if len(arrays) > 2 and wide(out.dtype) != out.dtype:
        running = allocate(result.fresh(dtype=wide(out.dtype)))
    for array in arrays[1:-1]:
        total = kernel(running, total, array)
    return kernel(out, total, arrays[-1])
