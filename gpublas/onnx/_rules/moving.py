"""Operations that copy, join, pick or order elements."""

import math
from dataclasses import replace
from typing import Any

from gpublas import Utils, nn
from gpublas._core.dtypes import int32, int64
from gpublas._ops import copying, gather, joining, sorting
from gpublas._ops.selection import Selection, addTo, pick, put
from gpublas.onnx._graph import Graph, Host, Value
from gpublas.onnx._rules.table import define, rule, working


@rule(copying.assign, copying.fill, copying.setFromHost)
def _assign(g: Graph, result: Any, value: Any) -> Value:
    return g.value(value, result.dtype).expand(result.shape)


def flatOrAxis(x: Value, axis: int | None) -> tuple[Value, int]:
    return (x.reshape(math.prod(x.shape)), 0) if axis is None else (x, axis % x.ndim)


@rule(Utils.concatenate, joining.concatenate)
def _concatenate(g: Graph, result: Any, arrays: list[Value], axis: int | None) -> Value:
    parts = [flatOrAxis(x, axis)[0].astype(result.dtype) for x in arrays]
    return g.op("Concat", *parts, axis=axis or 0)


@rule(joining.stack)
def _stack(g: Graph, result: Any, arrays: list[Value], axis: int) -> Value:
    return g.op("Concat", *(x.astype(result.dtype).unsqueeze(axis) for x in arrays), axis=axis)


@rule(gather.take)
def _take(g: Graph, x: Value, indices: Any, axis: int | None) -> Value:
    x, axis = flatOrAxis(x, axis)
    return x.apply("Gather", g.value(indices, int64), axis=axis)


@rule(joining.roll)
def _roll(g: Graph, x: Value, shift: Any, axis: Any) -> Value:
    """Tracing through it would miss that a shift wraps round once it is longer than the axis."""
    rolled, axes = (flatOrAxis(x, None)[0], [0]) if axis is None else (x, _listed(axis))
    shape, shifts = rolled.shape, _listed(shift)
    for turn in range(max(len(shifts), len(axes))):
        along = axes[turn % len(axes)]
        sources = (g.range(shape[along]) - shifts[turn % len(shifts)]).apply("Mod", shape[along])
        rolled = rolled.apply("Gather", sources, axis=along)
    return rolled.shaped(shape).reshape(*x.shape)


def _listed(numbers: Any) -> list[Any]:
    if isinstance(numbers, Host):
        return list(numbers.array.tolist())
    return list(numbers) if isinstance(numbers, (list, tuple)) else [numbers]


@rule(Utils.tile)
def _tile(ary: Value, times: Any, axis: int) -> Value:
    return ary.apply("Tile", [times if other == axis % ary.ndim else 1 for other in range(ary.ndim)])


define(copying.cast, lambda source: source)
define(Utils.copy, lambda source: source)
define(nn.embedding, lambda ids, W: W.apply("Gather", ids))
define(nn.checkLengths, lambda lengths: lengths)


@rule(pick)
def _pick(g: Graph, x: Value, selection: Selection) -> Value:
    given: Any = selection.indices
    indices, axis = [index.astype(int64) for index in given], selection.axis
    if selection.along:
        shape = [own if other == 1 else other for own, other in zip(x.shape, indices[0].shape, strict=True)]
        spread = x.expand([*shape[:axis], x.shape[axis], *shape[axis + 1 :]])
        shape[axis] = indices[0].shape[axis]
        return spread.apply("GatherElements", indices[0].expand(shape), axis=axis)
    if len(indices) == 1:
        return x.apply("Gather", indices[0], axis=axis)
    sizes, flat = x.shape[axis : axis + len(indices)], g.value(0, int64)
    for index, size in zip(indices, sizes, strict=True):
        flat = flat * size + g.where(index < 0, index + size, index)
    merged = x.reshape(*x.shape[:axis], math.prod(sizes), *x.shape[axis + len(indices) :])
    return merged.apply("Gather", flat, axis=axis)


def _scatter(g: Graph, x: Value, selection: Selection, values: Value, **attributes: str) -> Value:
    positions = _pick(g, g.range(math.prod(x.shape)).reshape(*x.shape), selection)
    dtype = working(x.dtype)
    spread = values.astype(x.dtype).astype(dtype).apply("Expand", positions.apply("Shape"))
    return x.astype(dtype).scatter(positions, spread, **attributes)


define(put, lambda g, x, selection, values: _scatter(g, x, selection, values))
define(addTo, lambda g, x, selection, values: _scatter(g, x, selection, values, reduction="add"))


@rule(sorting.topk)
def _topk(g: Graph, x: Value, k: Any, axis: int | None, largest: bool) -> list[Value]:
    """Among equal elements ONNX takes the first, as gpublas does."""
    x, axis = flatOrAxis(x, axis)
    count = [x.shape[axis] if k is None else k]
    values, indices = g.ops("TopK", 2, x.astype(working(x.dtype)), count, axis=axis, largest=int(largest))
    return [values, replace(indices, dtype=int64)]


@rule(sorting.topkMask)
def _topkMask(g: Graph, x: Value, k: Any, axis: int | None, largest: bool) -> Value:
    rows, along = flatOrAxis(x, axis)
    indices = _topk(g, x, k, axis, largest)[1]
    ones = g.value(1, int32).apply("Expand", indices.apply("Shape"))
    return g.value(0, int32).expand(rows.shape).apply("ScatterElements", indices, ones, axis=along).reshape(*x.shape)


define(sorting.sort, lambda g, x, axis, descending: _topk(g, x, None, axis, descending)[0])
define(sorting.argsort, lambda g, x, axis, descending: _topk(g, x, None, axis, descending)[1])
