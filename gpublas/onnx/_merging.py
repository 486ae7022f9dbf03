"""Comparing the traces of a function, and merging them into one whose sizes vary."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile, zip_longest
from typing import Any

from gpublas.onnx._formulas import outlineOf
from gpublas.onnx._graph import Host
from gpublas.onnx._sizes import FIX_THE_SIZE, ExportError, Varying, joined
from gpublas.onnx._trace import Memory, Place, Step, Trace, refusal


def checkOperations(example: Trace, other: Trace) -> None:
    def outline(step: Step | None) -> object:
        return step and (step.operation, step.layers, [len(place.shape) for place in step.results])

    for pair in zip_longest(example.work, other.work):
        if outline(pair[0]) != outline(pair[1]):
            raise _differing([step.layers for step in pair if step], example, other)
    if [len(x.shape) for x in example.outputs.values()] != [len(x.shape) for x in other.outputs.values()]:
        raise _differing([()], example, other)


def checkNumbers(traces: list[Trace], count: int) -> None:
    """Refuses a number, such as max(n − 1, 1), whose formula from the first `count` traces fails in the others."""
    columns = zip(*([size for shape in trace.inputShapes for size in shape] for trace in traces), strict=True)
    sizes = [column for column in dict.fromkeys(columns) if len(set(column[:count])) > 1]
    for alike in zip(*(trace.work for trace in traces), strict=True):
        for numbers in _alikeIn([list(step.arguments.values()) for step in alike]):
            if all(type(number) in (int, float) for number in numbers):
                found, whole = (outlineOf(numbers[:n], [size[:n] for size in sizes]) for n in (count, len(traces)))
                if found is not None and found != whole:
                    problem = f"it uses a number whose formula changes at the smallest sizes. {FIX_THE_SIZE}"
                    raise refusal(alike[0].layers, f"in {alike[0].operation.__name__}, {problem}")


def _alikeIn(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Given one argument from each trace, yields its entries in the same way, however deep they lie in lists."""
    if all(type(value) in (list, tuple) and len(value) == len(values[0]) for value in values):
        for column in zip(*values, strict=True):
            yield from _alikeIn(column)
    else:
        yield values


def _differing(layers: list[tuple[str, ...]], *traces: Trace) -> ExportError:
    ones, others = (" and ".join(map(str, trace.inputShapes)) for trace in traces)
    problem = f"it runs other operations on {ones} than on {others}. {FIX_THE_SIZE}"
    if ones == others:
        problem = "it runs other operations from one call to the next"
    common = takewhile(lambda names: len(set(names)) == 1, zip(*layers, strict=False))
    return refusal([names[0] for names in common], problem)


class _Unlike(Exception):
    """Traces differ in more than their numbers."""


def merged(traces: list[Trace]) -> Trace:
    steps = []
    for alike in zip_longest(*(trace.steps for trace in traces)):
        try:
            steps.append(_merge(list(alike)))
        except _Unlike:
            other = next(trace for trace, step in zip(traces, alike, strict=True) if not _isAlike(alike[0], step))
            raise _differing([step.layers for step in alike if step], traces[0], other) from None
    try:
        memories, outputs = _merge([(trace.memories, trace.outputs) for trace in traces])
    except _Unlike:
        raise refusal((), f"its arrays' ranks or dtypes change with a free size. {FIX_THE_SIZE}") from None
    return Trace(memories, steps, outputs, traces[0].axes)


def _isAlike(*values: Any) -> bool:
    try:
        _merge(list(values))
    except _Unlike:
        return False
    return True


def _merge(values: list[Any]) -> Any:
    """Merges values of one structure into one, with a Varying for each number or host array in which they differ."""
    head = values[0]
    if isinstance(head, Memory):
        shape, dtype, isNew = _columns([(memory.shape, memory.dtype, memory.isNew) for memory in values])
        return Memory(shape, dtype, joined([memory.content for memory in values]), isNew)
    if any(type(value) is not type(head) for value in values):
        raise _Unlike
    if isinstance(head, dict):
        return dict(_columns([value.items() for value in values]))
    if isinstance(head, (list, tuple)):
        items = _columns(values)
        if isinstance(head, Place) and isinstance(items[0], Varying):
            raise _Unlike
        return type(head)(*items) if hasattr(head, "_fields") else type(head)(items)
    merged = joined(values)
    if isinstance(merged, Varying) and type(head) not in (int, float, Host):
        raise _Unlike
    return merged


def _columns(rows: list[Iterable[Any]]) -> list[Any]:
    lists = list(map(list, rows))
    if any(len(row) != len(lists[0]) for row in lists):
        raise _Unlike
    return [_merge(list(column)) for column in zip(*lists, strict=True)]
