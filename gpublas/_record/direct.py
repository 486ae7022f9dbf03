"""A replay that reads its arguments where they lie, and writes its results straight into new arrays."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpublas._backends.base import Place
from gpublas._core.array import GPUArray, allocate
from gpublas._core.launch import HostStep, Plan
from gpublas._record.ops import Buffer, Op, Operand

Copy = tuple[int, Plan, GPUArray]
"""The number of an argument, the plan that copies it, and where to."""


class Movable(NamedTuple):
    """A contiguous argument or result, at `offset` in its Buffer. The ops use no other part of that Buffer."""

    view: GPUArray
    buffer: Buffer
    offset: int


class DirectReplay:
    """Replays without copying the Movables, as for elementwise work those copies would take most of the time."""

    def __init__(
        self, graph: Callable[..., None], read: list[int], copies: list[Copy], results: list[GPUArray]
    ) -> None:
        self._graph, self._read, self._copies, self._results = graph, read, copies, results

    def __call__(self, arrays: Sequence[GPUArray]) -> Callable[[GPUArray], GPUArray]:
        """Runs the step, and returns the function that gives the caller's array for each result."""
        for index, plan, buffer in self._copies:
            plan(buffer, arrays[index])
        addresses = [arrays[index]._ptr for index in self._read]
        if not self._results:
            self._graph(*addresses)
            return GPUArray.copy
        fresh = {id(view): allocate(view._layout.fresh()) for view in self._results}
        self._graph(*addresses, *[array._ptr for array in fresh.values()])
        return lambda view: fresh[id(view)] if id(view) in fresh else view.copy()


def directReplay(ops: Sequence[Op], copies: Sequence[Copy], movables: Sequence[Movable]) -> DirectReplay | None:
    """The direct replay of a step that writes no argument.

    Returns None unless the step is one graph, and its backend can change a graph's addresses at each call.
    """
    devices = {None if type(op.launch) is HostStep else op.launch.device for op in ops}
    if len(devices) != 1 or (device := devices.pop()) is None:
        return None
    numbers = {id(view): index for index, _, view in copies}
    arguments = [each for each in movables if id(each.view) in numbers]
    results = [each for each in movables if id(each.view) not in numbers]
    moving = {each.buffer: (number, each.offset) for number, each in enumerate(arguments + results)}
    places = [
        Place(command, word, moving[x.buffer][0], x.offset - moving[x.buffer][1])
        for command, op in enumerate(ops)
        for word, x in enumerate(op.arguments)
        if type(x) is Operand and x.buffer in moving
    ]
    graph = device.backend.captureMoving([(op.launch.command, op.head()) for op in ops], places)
    read = [numbers[id(each.view)] for each in arguments]
    copied = [copy for copy in copies if copy[0] not in read]
    return graph and DirectReplay(graph, read, copied, [each.view for each in results])
