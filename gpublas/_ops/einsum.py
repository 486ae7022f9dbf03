"""Sums of products over named axes: reading the names. factors.py plans the work."""

import re
from collections import Counter
from typing import Any

from gpublas._core.array import GPUArray
from gpublas._core.launch import checkArrays, planner
from gpublas._core.layout import Layout, Shape, toAxes, toInteger, toIntegers
from gpublas._core.tracing import operation
from gpublas._ops.copying import copyInto
from gpublas._ops.factors import Contraction, Label
from gpublas._ops.promotion import castOutput

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@operation
def einsum(subscripts: str, *operands: GPUArray, out: GPUArray | None = None, optimize: Any = True) -> GPUArray:
    """Returns a sum of products that is written in Einstein's notation, such as "bij,bjk->bik".

    Operands are multiplied in pairs, and the pair with the smallest result goes first. `optimize` is ignored.
    """
    call = "einsum"
    if not isinstance(subscripts, str):
        raise TypeError(f"{call}: got {type(subscripts).__name__} for the subscripts, needs a string such as 'ij,j->i'")
    result = _plan(call, subscripts, out, *operands)(*operands)
    if out is None:
        return result
    castOutput(call, out._layout, result._layout, result.shape, result.dtype)
    return copyInto(call, out, result)


@planner
def _plan(call: str, subscripts: str, out: Layout | None, *operands: Any) -> Contraction:
    checkArrays(call, {f"operand {k}": x for k, x in enumerate(operands)} | ({} if out is None else {"out": out}))
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if len(texts := left.split(",")) != len(operands):
        raise ValueError(f"{call}: {subscripts!r} is for {len(texts)} operands, but got {len(operands)}")
    labels = [_labels(text, x.ndim, True) for x, text in zip(operands, texts, strict=True)]

    uses = Counter(label for own in labels for label in own)
    unnamed = sum(isinstance(label, int) for label in uses)
    if not arrow:
        right = "..." + "".join(sorted(label for label in uses if isinstance(label, str) and uses[label] == 1))
    wanted = _labels(right, len(right.replace("...", "")) + unnamed, False)
    if len(set(wanted)) < len(wanted) or not uses.keys() >= set(wanted):
        raise ValueError(f"{call}: the result of {subscripts!r} needs distinct letters, each from an operand")
    return Contraction(call, operands, labels, wanted)


def _labels(text: str, ndim: int, isOperand: bool) -> list[Label]:
    if not (found := _TERM.fullmatch(text)):
        raise ValueError(f"einsum: got the subscripts {text!r}, needs letters and at most one '...'")
    spare = ndim - len(found[1] + found[3])
    if spare < 0 or (spare and not found[2]):
        what = "an operand" if isOperand else "a result"
        raise ValueError(f"einsum: got the subscripts {text!r} for {what} of {ndim} axes; '...' stands for any number")
    return [*found[1], *range(-spare, 0), *found[3]]


@operation
def tensordot(x: GPUArray, y: GPUArray, axes: Any = 2) -> GPUArray:
    """Multiplies x and y, and sums over the last `axes` axes of x and the first `axes` axes of y.

    `axes` may also be a pair of lists, with the axes of x and the axes of y to sum over.
    """
    call = "tensordot"
    if not isinstance(axes, (tuple, list)):
        if (count := toInteger(call, "axes", axes)) < 0:
            raise ValueError(f"{call}: got axes={count}, needs at least 0")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ValueError(f"{call}: got {len(axes)} lists of axes, needs one for x and one for y")
    return _planPairs(call, x, y, toIntegers(call, "axes", axes[0]), toIntegers(call, "axes", axes[1]))(x, y)


@planner
def _planPairs(call: str, x: Layout, y: Layout, ofX: Shape, ofY: Shape) -> Contraction:
    ofX, ofY = toAxes(call, ofX, x.shape, False), toAxes(call, ofY, y.shape, False)
    if [x.shape[axis] for axis in ofX] != [y.shape[axis] for axis in ofY]:
        raise ValueError(f"{call}: axes {ofX} of shape {x.shape} do not match axes {ofY} of shape {y.shape}")
    left: list[Label] = [*range(x.ndim)]
    right: list[Label] = [ofX[ofY.index(axis)] if axis in ofY else x.ndim + axis for axis in range(y.ndim)]
    return Contraction(call, [x, y], [left, right], [label for label in left + right if label not in ofX])
