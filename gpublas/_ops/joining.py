"""New arrays that are put together from others, or from parts of one."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from gpublas._core import views
from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.dtypes import boolean
from gpublas._core.launch import checkArrays, planner
from gpublas._core.layout import Layout, Shape, toAxis, toInteger, toIntegers, toShape
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import operand
from gpublas._ops.checks import checkSameShape, isNumber, overlap
from gpublas._ops.copying import assign, copyInto, counting, fill
from gpublas._ops.elementwise import where
from gpublas._ops.gather import take, toIndices
from gpublas._ops.promotion import castOutput, commonShape, promoted
from gpublas._ops.reductions import shapeWithout
from gpublas._ops.scans import cumsum, searchsorted
from gpublas._ops.shaping import broadcast_to, flatOrAxis, reshape, shapeOf

View = tuple[Layout, int]  # with the distance to its first element in bytes


def namedArrays(call: str, arrays: Sequence[Any]) -> dict[str, Any]:
    """At least one array, each under the name that errors give it."""
    named = {f"arrays[{index}]": array for index, array in enumerate(arrays)}
    if not named:
        raise ValueError(f"{call}: got no arrays, needs at least one")
    checkArrays(call, named)
    return named


@arrayOperation
def concatenate(arrays: Sequence[GPUArray], axis: int | None = 0, out: GPUArray | None = None) -> GPUArray:
    """Joins arrays whose shapes differ only along `axis`. With `axis=None` they are flattened first."""
    parts = list(arrays)
    if axis is None:
        parts, axis = [reshape(x, -1) for x in namedArrays("concatenate", parts).values()], 0
    return _join("concatenate", parts, axis, out)


def _join(call: str, parts: list[GPUArray], axis: int, out: GPUArray | None) -> GPUArray:
    layout, sections = _planJoin(call, axis, out, *parts)
    if out is None:
        out = allocate(layout)
    else:
        parts = [x.copy() if overlap(x, out) else x for x in parts]
    for section, x in zip(sections, parts, strict=True):
        copyInto(call, viewOf(out, *section), x)
    return out


@planner
def _planJoin(call: str, axis: Any, out: Layout | None, *parts: Any) -> tuple[Layout, list[View]]:
    """The result, and the view of it that each array fills."""
    named, first = namedArrays(call, parts), parts[0]
    checkArrays(call, {"arrays[0]": first, "out": out or first})
    stacks = call == "stack"
    axis = toAxis(call, axis, first.shape + (1,) * stacks)
    if stacks:
        checkSameShape(call, **named)
    for name, x in named.items():
        if x.ndim != first.ndim or shapeWithout(x.shape, (axis,)) != shapeWithout(first.shape, (axis,)):
            raise ValueError(
                f"{call}: arrays[0] has shape {first.shape} but {name} has shape {x.shape}; "
                f"they may differ only along axis {axis}"
            )
    *starts, length = accumulate((1 if stacks else x.shape[axis] for x in parts), initial=0)
    shape = (*first.shape[:axis], length, *first.shape[axis + (not stacks) :])
    result = castOutput(call, out, first, shape, promoted(*{x.dtype for x in parts}))
    strides, step = shapeWithout(result.strides, (axis,) * stacks), result.strides[axis] * result.dtype.itemsize
    return result, [(result.view(x.shape, strides), k * step) for x, k in zip(parts, starts, strict=True)]


@operation
def stack(arrays: Sequence[GPUArray], axis: int = 0, out: GPUArray | None = None) -> GPUArray:
    """Joins arrays of one shape along a new axis."""
    return _join("stack", list(arrays), axis, out)


@operation
def tile(x: GPUArray, reps: Any) -> GPUArray:
    """Repeats the whole of x `reps[k]` times along each axis k.

    If `reps` and the shape of x differ in length, the shorter is extended with ones at the front.
    """
    counts = toShape("tile", reps)
    rank = max(len(counts), len(shapeOf("tile", x)))
    tiled = x.reshape((1,) * (rank - x.ndim) + x.shape)
    for axis, count in reversed(list(enumerate(counts, rank - len(counts)))):
        tiled = tiled if count == 1 else repeated(tiled, axis, count, each=False)
    return tiled.copy() if set(counts) <= {1} else tiled


def repeated(x: GPUArray, axis: int, count: int, each: bool) -> GPUArray:
    """`count` copies of each slice along an axis, or of them all."""
    layout, copies, source = _planRepeats("repeat", x, axis, count, each)
    if source is None:
        return repeated(x.copy(), axis, count, each)
    result = allocate(layout)
    assign(viewOf(result, copies), viewOf(x, source))
    return result


@planner
def _planRepeats(call: str, x: Layout, axis: int, count: int, each: bool) -> tuple[Layout, Layout, Layout | None]:
    """The result, its view as (outer, count, inner), and x's view that broadcasts to that, if strides allow one."""
    shape = x.shape
    outer, inner = math.prod(shape[: axis + each]), math.prod(shape[axis + each :])
    result = x.fresh((*shape[:axis], count * shape[axis], *shape[axis + 1 :]))
    return result, x.fresh((outer, count, inner)), x.reshaped((outer, 1, inner))


@operation
def repeat(x: GPUArray, repeats: Any, axis: int | None = None) -> GPUArray:
    """Repeats each slice along `axis` `repeats` times. Without an axis, it repeats each element of the flattened x.

    `repeats` may also be an array with a count for each slice. The call then waits for the device.
    """
    x, axis = flatOrAxis("repeat", x, axis)
    if isNumber(repeats):
        return repeated(x, axis, toShape("repeat", repeats)[0], each=True)
    counts = toIndices(repeats, x._layout.device, "repeat")
    if counts.shape not in ((), (1,), (x.shape[axis],)) or counts.dtype.kind not in "iu":
        raise ValueError(f"repeat: got counts of {counts._layout}, needs one integer or {x.shape[axis]}")
    if counts.size and int(counts.min()) < 0:
        raise ValueError("repeat: got a negative count")
    ends = cumsum(broadcast_to(counts, x.shape[axis]))
    places = counting(ends._layout.fresh((int(ends[-1]) if ends.size else 0,)))
    return take(x, searchsorted(ends, places, side="right"), axis)


@operation
def roll(x: GPUArray, shift: Any, axis: Any = None) -> GPUArray:
    """Shifts the elements by `shift` places along `axis`. Those that pass the end come round to the front.

    Both may be tuples. Without an axis, the flattened array is shifted, and then given its shape back.
    """
    shape = shapeOf("roll", x)
    if axis is None:
        return roll(x, shift, 0) if len(shape) == 1 else roll(reshape(x, -1), shift, 0).reshape(shape)
    steps = _planRoll("roll", x, toIntegers("roll", "shift", shift), toIntegers("roll", "axis", axis))
    for index, back, front in steps:
        x = concatenate([viewOf(x, *back), viewOf(x, *front)], index)
    return x if steps else x.copy()


@planner
def _planRoll(call: str, x: Layout, shifts: Shape, axes: Shape) -> list[tuple[int, View, View]]:
    """For each shift, its axis and the two parts that change places."""
    (count,) = commonShape(call, [(len(shifts),), (len(axes),)], "the numbers of shifts and axes")
    steps = []
    for k in range(count):
        index = toAxis(call, axes[k % len(axes)], x.shape)
        cut = -shifts[k % len(shifts)] % max(x.shape[index], 1)
        steps.append((index, _section(x, index, cut, None), _section(x, index, None, cut)))
        x = x.fresh()
    return steps


@lru_cache(maxsize=1024)
def _section(x: Layout, axis: int, start: int | None, stop: int | None) -> View:
    return views.indexed(x, (*[slice(None)] * axis, slice(start, stop)))


@operation
def diff(x: GPUArray, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> GPUArray:
    """Returns the differences x[i + 1] − x[i] along `axis`, taken n times over.

    `prepend` and `append` are numbers or arrays that are joined on to x first.
    """
    axis = toAxis("diff", axis, shapeOf("diff", x))
    if toInteger("diff", "n", n) < 0:
        raise ValueError(f"diff: got n={n}, needs at least 0")
    if n and (prepend is not None or append is not None):
        x = concatenate([_asEdge(part, x, axis) for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        later, earlier = viewOf(x, *_section(x._layout, axis, 1, None)), viewOf(x, *_section(x._layout, axis, None, -1))
        x = later != earlier if x.dtype == boolean else later - earlier
    return x


def _asEdge(part: Any, x: GPUArray, axis: int) -> GPUArray:
    if isNumber(part):
        part = fill(allocate(x._layout.fresh((), promoted(x.dtype, type(operand("diff", "the edge", part))))), part)
    return part if shapeOf("diff", part) else broadcast_to(part, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))


@operation
def tril(x: GPUArray, k: int = 0) -> GPUArray:
    """Returns the lower triangle of each matrix: a copy with zeros above diagonal k.

    Diagonal 0 is the main one, and those with a positive k lie above it.
    """
    return where(_above("tril", x, toInteger("tril", "k", k)), False, x)


@operation
def triu(x: GPUArray, k: int = 0) -> GPUArray:
    """Returns the upper triangle of each matrix: a copy with zeros below diagonal k, which is numbered as in `tril`."""
    return where(_above("triu", x, toInteger("triu", "k", k) - 1), x, False)


def _above(call: str, x: GPUArray, k: int) -> GPUArray:
    """True above diagonal k. Each row of the mask is a view of one vector, a step further back."""
    if not shapeOf(call, x):
        raise ValueError(f"{call}: got shape (), needs at least one axis")
    rows, columns = (x.shape * 2)[-2:]
    diagonals = fill(allocate(x._layout.fresh((rows + columns,), boolean)), True)
    fill(diagonals[: max(rows + k + 1, 0)], False)
    return viewOf(diagonals, diagonals._layout.view((rows, columns), (-1, 1)), rows)
