"""From a trace to a graph."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpublas._core.dtypes import FLOATS
from gpublas.onnx._graph import Graph, Host, Value
from gpublas.onnx._rules import RULES
from gpublas.onnx._sizes import FIX_THE_SIZE, ExportError, Varying, joined
from gpublas.onnx._trace import Memory, Place, Step, Trace, Weight, refusal
from gpublas.onnx._views import Held, fillingOrder, overwritten, read


def translate(trace: Trace) -> Graph:
    graph = Graph()
    contents = _Contents(graph, trace.memories)
    for number, free in enumerate(trace.axes.values()):
        x = contents.held(number).value
        for axis, label in free.items():
            if isinstance(x.shape[axis], Varying):
                graph.labels[x.shape[axis]] = label
        graph.learn(x)
    for step in trace.steps:
        graph.layer = " > ".join(step.layers)
        try:
            _add(step, graph, contents)
        except ExportError as error:
            raise refusal(step.layers, f"in {step.operation.__name__}, {error}") from None
    graph.layer = ""
    for name, place in trace.outputs.items():
        try:
            graph.outputs[name] = contents.read(place)
        except ExportError as error:
            raise refusal((), f"in its {name}, {error}") from None
    return graph


def _add(step: Step, graph: Graph, contents: "_Contents") -> None:
    rule = RULES[step.operation]
    given = {"g": graph, "result": step.results[0]}
    names = inspect.signature(rule).parameters
    made = rule(*(given[name] if name in given else _withValues(step.arguments[name], contents.read) for name in names))
    for place, isWritten, value in zip(step.results, step.written, _leaves(made), strict=True):
        if isWritten:
            contents.write(place, value.astype(place.dtype))


def _withValues(argument: Any, read: Callable[[Place], Value]) -> Any:
    if isinstance(argument, Place):
        return read(argument)
    if not isinstance(argument, (list, tuple)):
        return argument
    items = [_withValues(item, read) for item in argument]
    return type(argument)(*items) if hasattr(argument, "_fields") else type(argument)(items)


def _leaves(made: Any) -> list[Value]:
    return [made] if isinstance(made, Value) else [leaf for item in made for leaf in _leaves(item)]


class _Contents:
    """What each memory holds at the present step."""

    def __init__(self, graph: Graph, memories: list[Memory]) -> None:
        self._graph, self._memories = graph, memories
        self._held: dict[int, Held] = {}

    def held(self, number: int) -> Held:
        if number not in self._held:
            self._held[number] = Held.dense(self._initial(self._memories[number]))
        return self._held[number]

    def read(self, place: Place) -> Value:
        if place.memory is None:
            return self._graph.value(0, place.dtype).expand(place.shape)
        held = self.held(place.memory)
        self._graph.learn(held.value)
        return read(held, place)

    def write(self, place: Place, value: Value) -> None:
        assert place.memory is not None
        order = fillingOrder(place, math.prod(self._memories[place.memory].shape))
        if order is None:
            self._held[place.memory] = overwritten(self.held(place.memory), place, value)
        else:
            self._held[place.memory] = Held(value.shaped(place.shape), order)

    def _initial(self, memory: Memory) -> Value:
        graph, (shape, dtype, content, isNew) = self._graph, memory
        match content:
            case str():
                return graph.input(content, dtype, shape)
            case Weight():
                return graph.constant(content.array, content.name)
            case Host():
                return graph.constant(content.array)
            case None:
                return graph.value(0, dtype).expand(shape)
        if isNew and (regular := self._progression(memory)):
            return regular
        raise ExportError(
            "it uses an array that changes with the input, or with a free size, in a way that the trace cannot see. "
            f"Compute it with operations on arrays, or slice an attribute of a layer. {FIX_THE_SIZE}"
        )

    def _progression(self, memory: Memory) -> Value | None:
        """Nodes that compute an array whose elements rise in equal steps, as from `arange`; None for any other."""
        size = math.prod(memory.shape)
        if not isinstance(size, Varying):  # then its values may have come from the input's
            return None
        contents = zip(memory.content.values, size.values, strict=True)
        rows = [np.zeros(count) if host is None else host.array.ravel() for host, count in contents]
        kind = float if memory.dtype in FLOATS else int
        starts, steps = [kind(row[0]) for row in rows], [kind(row[1]) - kind(row[0]) for row in rows]
        for row, start, step in zip(rows, starts, steps, strict=True):
            if not np.array_equal((start + step * np.arange(len(row))).astype(row.dtype), row):
                return None
        counted = self._graph.range(size).astype(np.dtype(kind))
        values: Value = counted * joined(steps) + joined(starts)
        return values.astype(memory.dtype).reshape(*memory.shape)
