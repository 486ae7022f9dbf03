"""`matmul` and `vecdot`: NumPy's rules for vectors, batch axes and dtypes, over the products of products.py."""

import math
from functools import partial
from itertools import product
from typing import Any

from gpublas._core.array import GPUArray, viewOf
from gpublas._core.dtypes import FLOATS, DType, wide
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout, mergeAxes, toAxis
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import operation
from gpublas._ops.copying import copyInto
from gpublas._ops.products import multiply, planProduct
from gpublas._ops.promotion import castOutput, commonShape, promoted
from gpublas._ops.reductions import DOT, planNoTerms


@arrayOperation
def matmul(x: GPUArray, y: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the matrix product x @ y. The last two axes are the matrices, and the others broadcast.

    As in NumPy, a vector x is taken as a row, and a vector y as a column.
    """
    return _plan("matmul", out, x, y)(out, x, y, None, 1, 0)


def scaledProduct(x: GPUArray, y: GPUArray, alpha: float, out: GPUArray | None = None) -> GPUArray:
    """alpha·x @ y by the rules of BLAS. Unless alpha is 1, the two must have one float dtype."""
    return multiply("matmul", _plan("matmul", out, x, y), out, x, y, alpha, 0)


@planner
def _plan(call: str, out: Layout | None, x: Layout, y: Layout) -> Plan:
    """Like every plan here, it takes the arguments of `planProduct`'s."""
    if not (x.ndim and y.ndim):
        raise ValueError(f"{call}: got shapes {x.shape} and {y.shape}, needs at least one axis in each; use * to scale")
    a, b = x.expanded(0) if x.ndim == 1 else x, y.expanded(1) if y.ndim == 1 else y
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"{call}: x of shape {x.shape} has {a.shape[-1]} columns, but y of shape {y.shape} has {b.shape[-2]} rows"
        )
    batch = commonShape(call, [a.shape[:-2], b.shape[:-2]], "the batch shapes")
    dtype = promoted(x.dtype, y.dtype)
    out = castOutput(call, out, x, batch + x.shape[-2:-1] + (y.shape[-1:] if y.ndim > 1 else ()), dtype)
    replan = partial(_plan, call)
    if not (out.size and x.size):
        return planNoTerms(call, out, out.fresh())
    if out.dtype != dtype or (dtype in FLOATS and x.dtype != y.dtype):
        return Plan(partial(_throughCasts, dtype), out, (x, y), replan)

    c = out.expanded(len(batch)) if x.ndim == 1 else out
    c = c.expanded(c.ndim) if y.ndim == 1 else c
    if dtype not in FLOATS:
        return Plan(_integerProduct(call, c, a, b), out, (x, y), replan)

    loops, matrices = _batched(c, a, b)
    if not loops:
        return planProduct(call, out, *matrices)
    return Plan(partial(_looped, planProduct(call, matrices[0], *matrices), loops, matrices), out, (x, y), replan)


def _throughCasts(dtype: DType, out: GPUArray, x: GPUArray, y: GPUArray, *_: Any) -> None:
    x, y = (array if array.dtype == dtype else array.astype(dtype) for array in (x, y))
    if out.dtype == dtype:
        matmul(x, y, out)
    else:
        copyInto("matmul", out, matmul(x, y))


def _integerProduct(call: str, c: Layout, a: Layout, b: Layout) -> Any:
    """BLAS has no integers, so this is a reduction over the k of (..., m, k, n)."""
    shape, a = (*c.shape[:-1], a.shape[-1], c.shape[-1]), a.expanded(a.ndim)
    plan = DOT.plan(call, (len(shape) - 2,), c, a.view(shape, a.stridesIn(shape)), b.expanded(b.ndim - 2))
    return lambda out, x, y, *_: plan(out, x, y, 1, 0)


def _batched(c: Layout, a: Layout, b: Layout) -> tuple[list[tuple[int, tuple[int, ...]]], list[Layout]]:
    """The loops that one strided-batched product leaves over, and its three (groups, rows, columns) operands."""
    batch = c.shape[:-2]
    strides = [x.stridesIn(batch + x.shape[-2:])[:-2][::-1] for x in (c, a, b)]
    loops = mergeAxes(batch[::-1], strides)
    shapes = [x.shape[-2:] for x in (c, a, b)]

    # Matrices that follow each other, times the same right side, are one taller matrix.
    rows = c.shape[-2]
    if loops and loops[0][1] == (rows * c.strides[-2], rows * a.strides[-2], 0):
        rows *= loops.pop(0)[0]
        shapes[:2] = (rows, c.shape[-1]), (rows, a.shape[-1])

    loops.sort()
    groups, steps = loops.pop() if loops else (1, (0, 0, 0))
    return loops, [
        x.view((groups if step else 1, *shape), (step, *x.strides[-2:]))
        for x, shape, step in zip((c, a, b), shapes, steps, strict=True)
    ]


def _looped(plan: Plan, loops: list[tuple[int, tuple[int, ...]]], matrices: list[Layout], *args: Any) -> None:
    for place in product(*(range(size) for size, _ in loops)):
        offsets = [sum(i * steps[k] for i, (_, steps) in zip(place, loops, strict=True)) for k in range(3)]
        views = [viewOf(args[k], x, offsets[k] * x.dtype.itemsize) for k, x in enumerate(matrices)]
        plan(*views, *args[3:])


@operation
def vecdot(x: GPUArray, y: GPUArray, *, axis: int = -1) -> GPUArray:
    """Returns the inner products of x and y along `axis`. The other axes broadcast."""
    return _planDots("vecdot", axis, x, y)(None, x, y, 1, 0)


@planner
def _planDots(call: str, axis: Any, x: Layout, y: Layout) -> Plan:
    axes = [toAxis(call, axis, z.shape) for z in (x, y)]
    a, b = (z.transposed(*(k for k in range(z.ndim) if k != own), own) for z, own in zip((x, y), axes, strict=True))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"{call}: shapes {x.shape} and {y.shape} differ along axis {axis}")
    shape = commonShape(call, [a.shape, b.shape])
    out = x.fresh(shape[:-1], promoted(x.dtype, y.dtype))
    if not math.prod(shape):
        return planNoTerms(call, out, out)
    return DOT.plan(call, (len(shape) - 1,), out, a.view(shape, a.stridesIn(shape)), b, compute=wide(out.dtype))
