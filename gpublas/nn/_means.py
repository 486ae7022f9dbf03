"""What all costs share: their checks, and the weights and sums that make a mean of their terms.

`sampleWeights` have any dtype, and their axes are the first axes of the terms, each as long or else of length 1.
"""

import math
from typing import Any

from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.dtypes import FLOATS, DType, float64, wide
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, Shape, toShape
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import Map, Reduce
from gpublas._ops.reductions import DOT, SUM
from gpublas.nn._checks import wrongShape

WEIGHTED = Map("costs", "Weighted")
_SHARE = Map("costs", "Share")


@operation
def totalWeight(sampleWeights: GPUArray, shape: Shape) -> GPUArray:
    """Returns the sum of `sampleWeights` after they are broadcast to terms of this `shape`, as a 0-d float64.

    The axes of the weights are the first axes of the terms.
    """
    call = "totalWeight"
    shape = toShape(call, shape)
    return sumOfWeights(call, placed(call, sampleWeights, shape), shape, None)


@planner
def placing(call: str, sampleWeights: Layout, shape: Shape) -> Layout:
    """The view of the weights that broadcasts against terms of this shape."""
    more = len(shape) - sampleWeights.ndim
    view = sampleWeights.view(sampleWeights.shape + (1,) * more, sampleWeights.strides + (0,) * more)
    if more < 0 or not sampleWeights.ndim or not view.broadcastsTo(shape):
        raise wrongShape(call, "sampleWeights", sampleWeights, f"the first axes of {shape}, such as {shape[:1]}")
    return view


def placed(call: str, sampleWeights: GPUArray, shape: Shape) -> GPUArray:
    return viewOf(sampleWeights, placing(call, sampleWeights, shape))


def sumOfWeights(call: str, weights: GPUArray, shape: Shape, out: GPUArray | None) -> GPUArray:
    """Of weights that broadcast to `shape`."""
    out = newCount(weights) if out is None else out
    if not math.prod(shape):
        return out.fill(0)
    return total(call, SUM, out, math.prod(shape) // weights.size, weights, compute=float64)


def weightedCount(call: str, terms: GPUArray, sampleWeights: GPUArray | None, out: GPUArray | None = None) -> GPUArray:
    """The sum of the terms, each times its weight, in float64."""
    inputs = (terms,) if sampleWeights is None else (terms, placed(call, sampleWeights, terms.shape))
    out = newCount(terms) if out is None else out
    return total(call, SUM if sampleWeights is None else DOT, out, 1, *inputs, compute=float64)


def sharesOf(weights: GPUArray, counted: GPUArray, out: Layout) -> GPUArray:
    """Each weight over the total, broadcast to a new array."""
    return _SHARE(allocate(out), weights, counted.reshape(()))


def sharesIn(
    call: str,
    sampleWeights: GPUArray | None,
    shape: Shape,
    pred: GPUArray,
    counted: GPUArray | None,
    dense: bool = False,
) -> GPUArray:
    """Each term's share of the mean: in `shape` if `dense`, else broadcasting to it. `counted` gets the total."""
    weights = constant(pred, 1) if sampleWeights is None else placed(call, sampleWeights, shape)
    out = pred._layout.fresh(shape if dense else weights.shape, wide(pred.dtype))
    return sharesOf(weights, sumOfWeights(call, weights, shape, counted), out)


def checkCost(
    call: str,
    predName: str,
    pred: Layout,
    outName: str,
    out: Layout | None,
    counted: Layout | None,
    lossScale: Layout | None,
) -> None:
    checkDtypes(call, **{predName: pred})
    if not pred.size:
        raise wrongShape(call, predName, pred, "at least one element to take a mean of")
    _checkScalar(call, outName, out, FLOATS)
    _checkScalar(call, "counted", counted, (float64,))
    _checkScalar(call, "lossScale", lossScale, (float64,))


def _checkScalar(call: str, name: str, array: Layout | None, dtypes: tuple[DType, ...]) -> None:
    if array is not None:
        checkDtypes(call, dtypes, **{name: array})
        if array.size != 1:
            raise wrongShape(call, name, array, "one element")


def constant(like: GPUArray, value: float) -> GPUArray:
    """A number as the 0-d operand of a kernel on floats like these."""
    return newError(like).fill(value)


def newError(pred: GPUArray) -> GPUArray:
    return allocate(pred._layout.fresh((), wide(pred.dtype)))


def newCount(like: GPUArray) -> GPUArray:
    return allocate(like._layout.fresh((), float64))


def total(
    call: str,
    kernel: Reduce,
    out: GPUArray,
    factor: float,
    *inputs: GPUArray,
    scalars: tuple[Any, ...] = (),
    compute: DType | None = None,
) -> GPUArray:
    """out = factor times the reduction over all elements, of which there is at least one."""
    plan = kernel.plan(call, tuple(range(inputs[0].ndim)), out._layout, *[x._layout for x in inputs], compute=compute)
    return plan(out, *inputs, factor, 0, *scalars)
