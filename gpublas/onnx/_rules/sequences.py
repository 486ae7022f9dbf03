"""Attention, rotary embedding and the recurrent layers."""

import math
from functools import reduce
from typing import Any

import numpy as np

from gpublas import nn
from gpublas._core.dtypes import boolean, float64, int32, int64
from gpublas.nn._rnnpass import Stack
from gpublas.onnx._graph import Graph, Host, Value
from gpublas.onnx._rules.primitives import checkNoDropout
from gpublas.onnx._rules.table import rule

# For each cell, ONNX's operator, its order of our gates, and the attributes that give our equations.
_CELLS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "Relu": ("RNN", "i", {}),
    "Tanh": ("RNN", "i", {}),
    "Lstm": ("LSTM", "iofc", {}),
    "Gru": ("GRU", "irh", {"linear_before_reset": 1}),
}


@rule(nn.attention)
def _attention(
    g: Graph,
    q: Value,
    k: Value,
    v: Value,
    causal: bool,
    lengths: Value | None,
    queryLengths: Value | None,
    mask: Value | None,
    scale: Any,
    dropout: Any,
) -> Value:
    checkNoDropout(dropout)
    (_, heads, queries, size), (_, kvHeads, keys, _) = q.shape, k.shape
    if heads != kvHeads:
        shared = g.constant(np.arange(heads) // (heads // kvHeads))
        k, v = (x.apply("Gather", shared, axis=1) for x in (k, v))
    scale = g.value(size, q.dtype) ** -0.5 if scale is None else scale
    scores: Value = (q * scale) @ k.transpose(0, 1, 3, 2)

    rows, columns, seen = g.range(queries).unsqueeze(1), g.range(keys), []
    if causal:
        seen.append(columns <= rows + (g.value(keys, int64) - queries))
    if lengths:
        ends = lengths.astype(int64).unsqueeze(1, 2, 3)
        seen.append(columns < ends)
        v = g.where(columns.unsqueeze(1) < ends, v, 0)  # padding may hold NaN
    if queryLengths:
        seen.append(rows < queryLengths.astype(int64).unsqueeze(1, 2, 3))
    if mask and mask.dtype == boolean:
        seen.append(mask)
    elif mask:
        scores += mask.astype(q.dtype)
    if seen:
        scores = g.where(reduce(Value.__and__, seen), scores, -math.inf)

    weights = scores.apply("Softmax", axis=-1)
    if lengths or queryLengths or mask or (causal and queries != keys):  # a query may see nothing
        weights = g.where(scores.reduce("Max", [3], keepdims=True).apply("Equal", -math.inf), 0, weights)
    return weights @ v


@rule(nn.rotary)
def _rotary(g: Graph, x: Value, frequencies: Any, positions: Value | None) -> Value:
    """The angles are taken into one turn in float64, as a far position leaves float32 few digits."""
    half = x.shape[3] // 2
    if not isinstance(frequencies, (list, tuple, Host)):
        frequencies = float(frequencies) ** (-np.arange(half) / half)
    places = positions.reshape(positions.shape[0], 1, x.shape[2]) if positions and positions.ndim > 1 else positions
    angles = (places or g.range(x.shape[2])).astype(float64).unsqueeze(-1) * g.value(frequencies, float64)
    angles = angles.apply("Mod", math.tau, fmod=1).astype(x.dtype)
    cos, sin, real, imaginary = (
        angles.apply("Cos"),
        angles.apply("Sin"),
        x.slice(3, 0, half),
        x.slice(3, half, 2 * half),
    )
    return g.op("Concat", real * cos - imaginary * sin, real * sin + imaginary * cos, axis=3)


def _weightsOf(W: Value, stack: Stack, layer: int) -> list[Value]:
    """ONNX's W, R and B."""
    gates, order, H = stack.cell.gates, _CELLS[stack.cell.functor][1], stack.hsize
    parts, start = [], stack.countBefore(layer)
    for columns in ([stack.directions * H if layer else stack.insize], [H], [], []):
        shape = (stack.directions, len(gates), H, *columns)
        part = W.slice(0, start, start := start + math.prod(shape)).reshape(*shape)
        ordered = part.apply("Gather", list(map(gates.index, order)), axis=1)
        parts.append(ordered.reshape(stack.directions, len(gates) * H, *columns))
    return [*parts[:2], W.graph.op("Concat", *parts[2:], axis=1)]


@rule(nn.recurrent)
def _recurrent(
    g: Graph,
    x: Value,
    W: Value,
    stack: Stack,
    lengths: Value | None,
    state: Any,
    dropout: Any,
    getSequences: bool,
    layout: str,
) -> list[Any]:
    checkNoDropout(dropout if stack.layers > 1 else 0)
    kind, _, attributes = _CELLS[stack.cell.functor]
    count = stack.directions
    attributes = attributes | {"hidden_size": stack.hsize, "direction": "bidirectional" if count == 2 else "forward"}
    if kind == "RNN":
        attributes["activations"] = [stack.cell.functor] * count
    initial = list(state) if isinstance(state, (list, tuple)) else [state] * stack.cell.states
    order = (0, 1, 2) if layout == "TNC" else (1, 0, 2)
    y, finals = x.transpose(*order), []
    steps, batch, _ = y.shape
    for layer in range(stack.layers):
        starts = [start and start.slice(0, layer * count, (layer + 1) * count) for start in initial]
        inputs = y, *_weightsOf(W, stack, layer), lengths and lengths.astype(int32), *starts
        y, *ends = g.ops(kind, 1 + len(starts), *inputs, **attributes)
        y = y.transpose(0, 2, 1, 3).reshape(steps, batch, count * stack.hsize)
        if lengths:  # an empty sequence keeps its first state, where ONNX gives zeros
            isEmpty = lengths.apply("Equal", 0).unsqueeze(1)
            ends = [g.where(isEmpty, start or 0, end) for start, end in zip(starts, ends, strict=True)]
        finals.append(ends)
    last = [finals[-1][0].apply("Gather", g.value(direction, int64)) for direction in range(count)]
    return [
        y.transpose(*order) if getSequences else last,
        [g.op("Concat", *ends, axis=0) for ends in zip(*finals, strict=True)],
    ]
