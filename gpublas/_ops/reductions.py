"""Sums, norms and extrema over any axes."""

from functools import partial
from typing import Any

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import int64
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout, Shape
from gpublas._ops.axpby import scale
from gpublas._ops.checks import toNumber
from gpublas._ops.kernels import Reduce

SUM = Reduce("sums", "Sum")
MEAN = Reduce("sums", "Mean")
DOT = Reduce("sums", "Dot")
L1_NORM = Reduce("sums", "L1Norm")
L2_NORM = Reduce("sums", "L2Norm")
MAX = Reduce("extrema", "Max")
MIN = Reduce("extrema", "Min")
ARGMAX = Reduce("extrema", "ArgMax", ordered=True)
ARGMIN = Reduce("extrema", "ArgMin", ordered=True)


def shapeWithout(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def planSum(call: str, kernel: Reduce, axes: tuple[int, ...], out: Layout, *inputs: Layout) -> Plan:
    """A reduction that gives 0 for no terms. It takes `(out, *inputs, alpha, beta)`."""
    if inputs[0].size:
        return kernel.plan(call, axes, out, *inputs)
    return planNoTerms(call, out, out.fresh())


@planner
def planFold(call: str, kernel: Reduce, like: Layout, first: Layout, *others: Any) -> Plan:
    """`planSum` into a new array, over the axes along which `like` broadcasts to the first input."""
    sizes = ((1,) * first.ndim + like.shape)[like.ndim :]
    axes = tuple(axis for axis, size in enumerate(sizes) if size != first.shape[axis])
    return planSum(call, kernel, axes, like.fresh(), first, *others)


def planNoTerms(call: str, out: Layout, result: Layout) -> Plan:
    """What is left of `out = alpha·sum + beta·out` when the sum is empty."""

    def launch(target: GPUArray, *args: Any) -> None:
        toNumber(call, "alpha", args[-2])
        scale(target, target, toNumber(call, "beta", args[-1]))

    return Plan(launch, out, (), partial(planNoTerms, call), result)


def planExtreme(call: str, kernel: Reduce, axes: tuple[int, ...], x: Layout, shape: Shape) -> Plan:
    """A maximum, a minimum or the index of one, into a new array of `shape`. It takes `(None, x, 1, 0)`."""
    checkNotEmpty(call, x, axes)
    out = x.fresh(shape, int64 if kernel in (ARGMAX, ARGMIN) else x.dtype)
    return kernel.plan(call, axes, out, x, compute=kernel.narrowest(x.dtype))


def checkNotEmpty(call: str, x: Layout, axes: tuple[int, ...]) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"{call}: shape {x.shape} has no elements along axis {', '.join(map(str, axes))}")
