"""Time and counts by kernel and by layer."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from time import perf_counter
from typing import Any, NamedTuple

from gpublas._core import tape
from gpublas._core.array import GPUArray
from gpublas._core.device import Device
from gpublas._core.launch import Launch
from gpublas._files import writeAtomically
from gpublas._interrupts import uninterrupted

_PENDING = 2048  # launches whose marks are held before the device is waited for


class _Event(NamedTuple):
    kernel: str
    device: str
    scopes: tuple[tape.Scope, ...]
    start: float  # seconds since the profile began, on the host's clock
    seconds: float


class _Timer(tape.Scoped):
    def __init__(self, events: list[_Event]) -> None:
        self.outer = tape.current()
        self._events = events
        self._began = perf_counter()
        self._pending: list[tuple[Launch, tuple[tape.Scope, ...], Any, Any]] = []

    def launch(self, launch: Launch, head: bytes, arrays: Sequence[GPUArray | None]) -> None:
        mark = launch.device.backend.mark
        before = mark()
        super().launch(launch, head, arrays)
        self._pending.append((launch, self.scopes, before, mark()))
        if len(self._pending) == _PENDING:
            self.settle()

    @uninterrupted
    def settle(self) -> None:
        ends = {device: self._finish(device) for device in {launch.device for launch, *_ in self._pending}}
        for launch, scopes, before, after in self._pending:
            device, between = launch.device, launch.device.backend.secondsBetween
            mark, moment = ends[device]
            start = moment - between(before, mark)
            self._events.append(_Event(launch.name, device.name, scopes, start, between(before, after)))
        self._pending.clear()

    def _finish(self, device: Device) -> tuple[Any, float]:
        """Waits for a device. Returns the end of its work as its own mark and as the host's time, to align the two."""
        mark = device.backend.mark()
        device.backend.synchronize()
        return mark, perf_counter() - self._began


class Profile:
    """What `profile` measured, once its block has ended. Times are those of launches on the device's own clock."""

    def __init__(self) -> None:
        self._events: list[_Event] = []

    def byKernel(self) -> dict[str, tuple[int, float]]:
        """Returns a dict from each kernel's name to its (launches, seconds), with the slowest first."""
        return self._totals(lambda event: event.kernel)

    def byLayer(self) -> dict[str, tuple[int, float]]:
        """Returns a dict of (launches, seconds) for each pass of each layer, cost and optimizer, slowest first.

        The keys are paths, such as "Sequential/Linear forward".
        """
        return self._totals(lambda event: _path(event.scopes))

    def _totals(self, group: Callable[[_Event], str]) -> dict[str, tuple[int, float]]:
        times = defaultdict(list)
        for event in self._events:
            times[group(event)].append(event.seconds)
        return {name: (len(each), sum(each)) for name, each in sorted(times.items(), key=lambda row: -sum(row[1]))}

    def table(self) -> str:
        """Returns `byKernel` and `byLayer` as text, in two tables."""
        whole = sum(event.seconds for event in self._events) or 1
        sections = {"kernel": self.byKernel(), "layer": self.byLayer()}
        width = max(len(name) for title, rows in sections.items() for name in (title, *rows))
        return "\n\n".join(
            "\n".join(
                [f"{title:<{width}}  {'launches':>9}  {'total ms':>10}  {'each µs':>9}  {'share':>6}"]
                + [
                    f"{name:<{width}}  {n:>9}  {time * 1e3:>10.3f}  {time / n * 1e6:>9.1f}  {time / whole:>6.1%}"
                    for name, (n, time) in rows.items()
                ]
            )
            for title, rows in sections.items()
        )

    def saveTrace(self, path: str | os.PathLike[str]) -> None:
        """Writes the launches, nested in their layers, in the Trace Event format that Perfetto opens."""
        # Whole nanoseconds, in order, so that rounding cannot make neighbours overlap.
        spans: dict[tuple[str, object], tuple[str, str, int, int]] = {}
        clocks: dict[str, int] = {}
        for number, event in enumerate(self._events):
            start = max(round(event.start * 1e9), clocks.get(event.device, 0))
            end = clocks[event.device] = start + max(1, round(event.seconds * 1e9))
            for scope in event.scopes:
                first = spans.get((event.device, scope), ("", "", start))[2]
                spans[event.device, scope] = (scope.name, "layer", first, end)
            spans[event.device, number] = (event.kernel, "kernel", start, end)

        tracks = {device: number for number, device in enumerate(clocks, 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": device}}
            for device, track in tracks.items()
        ]
        for (device, _), (name, kind, start, end) in spans.items():
            place = {"pid": 1, "tid": tracks[device], "ts": start / 1e3, "dur": (end - start) / 1e3}
            events.append({"ph": "X", "name": name, "cat": kind} | place)
        writeAtomically(path, json.dumps({"traceEvents": events}).encode())


def _path(scopes: tuple[tape.Scope, ...]) -> str:
    if not scopes:
        return "(outside layers)"
    outer = (scope.name.removesuffix(" forward").removesuffix(" backward") for scope in scopes[:-1])
    return "/".join([*outer, scopes[-1].name])


class _Profiling:
    @uninterrupted
    def __enter__(self) -> Profile:
        result = Profile()
        self._timer = _Timer(result._events)
        self._watching = tape.watchedBy(self._timer)
        self._watching.__enter__()
        return result

    @uninterrupted
    def __exit__(self, *error: object) -> None:
        self._watching.__exit__()
        self._timer.settle()


def profile() -> AbstractContextManager[Profile]:
    """Returns a context manager that times each kernel that this thread launches inside it.

    `with profile() as p:` gives a `Profile`, which can be read once the block has ended. Inside the block, a recorded
    step is replayed one launch at a time.
    """
    return _Profiling()
