"""Letting go of things from destructors, which may run in any thread, at any moment, and can raise nothing."""

import contextlib
import ctypes
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver

from ..._errors import DeviceError
from ..._interrupts import Lock, uninterrupted
from .probe import DRIVER_LIBRARY, process

EVENT_WITHOUT_TIMING = 2
MOST_HELD = 16  # beyond this the host waits, or a loop that runs far ahead of the device would hold all its batches

_NOT_READY = 600  # any other status means that the work is over, or that the context is dead
_RELAXED = 2


class Releases:
    """One device's. They are put off while another thread has its `lock`, and while it `isBusy`."""

    def __init__(self, stream: int, lock: Lock, run: Callable[..., object], isBusy: Callable[[], bool]) -> None:
        self._stream, self._lock, self._run, self._isBusy = stream, lock, run, isBusy
        self._actions: deque[Callable[[], None]] = deque()
        self._held: deque[tuple[Any, object]] = deque()  # each with the event that it waits for, oldest first
        self._collecting = False
        self._isFinalizing = sys.is_finalizing  # module globals may be gone by the time a destructor needs this

    def release(self, action: Callable[[], None]) -> None:
        """Run `action`, which frees something, now or at the next `collect`.

        It never waits for the lock: a collection in a thread that holds another lock could deadlock on it.
        """
        if not self._isFinalizing():
            self._actions.append(action)
            self.collect()

    def hold(self, thing: object) -> None:
        """Keep `thing` until a `collect` finds that the work now queued is done."""
        self.release(lambda: self._hold(thing))

    def collect(self) -> None:
        """Run the releases that were put off, and end the holds that are over."""
        if (self._actions or self._held) and not process.forked:
            self._collect()

    @uninterrupted
    def _collect(self) -> None:
        if not self._lock.acquire(blocking=False):
            return
        try:
            if not (self._isBusy() or self._collecting):
                self._runAll()
        finally:
            self._lock.release()

    def _runAll(self) -> None:
        self._collecting = True  # what is let go may have releases of its own, which join the line
        try:
            with besideCaptures():
                self._attempt(self._dropFinished)
                while self._actions:
                    self._attempt(self._actions.popleft())
        finally:
            self._collecting = False

    def _attempt(self, action: Callable[[], None]) -> None:
        with contextlib.suppress(DeviceError):  # only a dead context fails, and the next call that can raise says so
            self._run("releasing", action)

    def _hold(self, thing: object) -> None:
        if driver.cuStreamQuery(self._stream)[0] != _NOT_READY:
            return
        status, event = driver.cuEventCreate(EVENT_WITHOUT_TIMING)
        if status or driver.cuEventRecord(event, self._stream)[0]:
            driver.cuStreamSynchronize(self._stream)
            return
        self._held.append((event, thing))
        if len(self._held) > MOST_HELD:
            driver.cuEventSynchronize(self._held[0][0])
            self._dropOldest()

    def _dropFinished(self) -> None:
        while self._held and driver.cuEventQuery(self._held[0][0])[0] != _NOT_READY:
            self._dropOldest()

    def _dropOldest(self) -> None:
        driver.cuEventDestroy(self._held.popleft()[0])


@contextlib.contextmanager
def besideCaptures() -> Iterator[None]:
    """Lets this thread query and wait while another library captures a graph, which that would otherwise spoil."""
    mode = ctypes.byref(ctypes.c_int(_RELAXED))
    _exchangeMode()(mode)
    try:
        yield
    finally:
        _exchangeMode()(mode)


@functools.cache
def _exchangeMode() -> Any:
    # Older releases of cuda-bindings wrap it without its argument.
    return ctypes.CDLL(DRIVER_LIBRARY).cuThreadExchangeStreamCaptureMode
