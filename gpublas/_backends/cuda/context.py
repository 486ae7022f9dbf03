"""One device's primary context and compute stream, and the rules that make pycuda safe to use on them.

pycuda aborts the process when a thread ends with a context on its stack, and its destructors fail in other threads, at
exit and after a fork. So its stack holds our context only while one of its objects is made or freed, and none of its
objects is ever left to the garbage collector.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import pycuda.driver as pycuda
from cuda.bindings import driver

from ..._errors import DeviceError
from ..._interrupts import Lock, uninterrupted
from .backlog import Backlog
from .probe import process
from .releases import Releases, besideCaptures

T = TypeVar("T")

# The CUresults after which, as cuda.h has it, the process must be terminated and relaunched.
FATAL_ERRORS = frozenset((226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911))
_OUT_OF_MEMORY = 2
_STREAM_NON_BLOCKING = 1  # no implicit waits for the legacy stream, which other libraries use


def call(name: str, *arguments: object) -> Any:
    """The result, if any, of a driver function that pycuda lacks."""
    status, *results = getattr(driver, name)(*arguments)
    if status:
        raise (MemoryError if status == _OUT_OF_MEMORY else DeviceError)(f"{name} failed: {status.name}")
    return results[0] if results else None


class Context:
    """Every use of the device goes through `run` or `queue`. The context and streams last as long as the process.

    All work is ordered on `computeStream`, which other libraries are told of. Inside `run`, `stream` is the one to
    queue on: the compute stream, or during a capture `captureStream`, which no other library knows. So a command reads
    `stream` each time that it runs.
    """

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self.stream: Any = None
        self.computeStream: Any = None
        self._lock = Lock()
        self._backlog = Backlog()
        self._exposed = False
        self._isDefault = index == 0

        # A reference that is never dropped keeps these from being destroyed, even as the interpreter shuts down.
        self._kept: list[object] = []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._kept))

        try:
            self.device = pycuda.Device(index)
            self._primary = self.keep(self.device.retain_primary_context())
        except pycuda.Error as error:
            raise DeviceError(
                f"{self.name} cannot be opened ({error}); see with nvidia-smi whether other processes hold its memory, "
                "or hold it in exclusive mode"
            ) from None
        self.address = self._primary.handle
        self._handle = driver.CUcontext(self.address)
        self.stream = self.computeStream = self._newStream()
        self.uploadStream, self.captureStream = self._newStream(), self._newStream()
        releases = self.keep(Releases(self.computeStream.handle, self._lock, self._runNow, self._isBusy))
        self.release, self.hold, self.collect = releases.release, releases.hold, releases.collect

    @property
    def capturing(self) -> bool:
        return self.stream is not self.computeStream

    def _isBusy(self) -> bool:
        return self.capturing or bool(self._backlog.steps)

    def _newStream(self) -> Any:
        return self.keep(self.own("creating a stream", pycuda.Stream, _STREAM_NON_BLOCKING))

    def keep(self, thing: T) -> T:
        """Never destroy `thing`."""
        self._kept.append(thing)
        return thing

    def run(self, what: str, function: Callable[..., T], *arguments: object) -> T:
        """Call `function` under the device's lock, with the context current. `what` names the work in an error."""
        if self._backlog.steps:
            self.catchUp()
        return self._runNow(what, function, arguments)

    def queue(self, what: str, function: Callable[..., object], *arguments: object) -> None:
        """Like `run`, for work that may be held back while kernels compile. `function` must not call `run`."""
        if not (self._backlog.steps and self._holdBack(partial(self._runNow, what, function, arguments))):
            self._runNow(what, function, arguments)

    @uninterrupted
    def compileAside(self, build: Callable[[], bytes], load: Callable[[bytes], None]) -> bool:
        """Have another thread `build`, and hold work back until `load` has its result. False if that cannot be done."""
        process.refuseFork()
        with self._lock:
            return not self._exposed and self._backlog.start(build, load)

    def expose(self) -> None:
        """Hold no work back from now on: another library shares memory, and may wait for the device itself."""
        if not self._exposed or self._backlog.steps:
            self.run("sharing memory", setattr, self, "_exposed", True)

    @uninterrupted
    def _holdBack(self, step: Callable[[], object]) -> bool:
        process.refuseFork()
        with self._lock:
            if self._backlog.isWaiting() and not self.capturing:
                self._backlog.steps.append(step)
                return True
        self.catchUp()
        return False

    @uninterrupted
    def catchUp(self) -> bool:
        """Wait for the kernels that are compiling, and queue the work that was held back. False if there was none."""
        process.refuseFork()
        with self._lock:
            if self.capturing or not self._backlog.steps:  # another thread's work must stay out of the graph
                return False
            self._backlog.catchUp()
        self.collect()
        return True

    def _runNow(self, what: str, function: Callable[..., T], arguments: tuple[object, ...] = ()) -> T:
        if process.forked:  # before the lock, which another of the parent's threads may have held
            process.refuseFork()
        with self._lock:
            if int(driver.cuCtxGetCurrent()[1] or 0) != self.address:
                return self.asCurrent(partial(self._runNow, what, function, arguments))
            try:
                return function(*arguments)
            except (pycuda.Error, DeviceError, MemoryError) as error:
                raise self._explain(what, error) from None

    def asCurrent(self, function: Callable[[], T]) -> T:
        """Call `function` with the context current. This takes no lock, so `function` may be another library's."""
        process.refuseFork()
        previous = driver.cuCtxGetCurrent()[1]
        try:
            if status := driver.cuCtxSetCurrent(self._handle)[0]:
                raise DeviceError(f"{self.name}: cuCtxSetCurrent failed: {status.name}")
            return function()
        finally:
            # The current context is also PyTorch's and CuPy's current device, so it is put back. A thread that had
            # none would get device 0 from them anyway, and keeping that one saves two calls on each launch.
            if previous is not None and (int(previous) or not self._isDefault):
                driver.cuCtxSetCurrent(previous)

    @uninterrupted
    def own(self, what: str, function: Callable[..., T], *arguments: object) -> T:
        """Like `run`, for a function that makes or frees one of pycuda's objects. It passes held-back work."""

        def pushed() -> T:
            self._primary.push()
            try:
                return function(*arguments)
            finally:
                pycuda.Context.pop()
                driver.cuCtxSetCurrent(self._handle)  # the pop brings back the user's own pycuda context, if any

        return self._runNow(what, pushed)

    def _explain(self, what: str, error: Exception) -> Exception:
        if str(error).startswith(self.name):  # from a nested `run`
            return error
        message = f"{self.name}: {what}: {error}"
        if isinstance(error, MemoryError | pycuda.MemoryError):
            return MemoryError(message)
        # Neither pycuda nor cuBLAS gives the driver's code, but a fatal error is returned again by every later call.
        if self.stream is not None and not self.capturing:
            with besideCaptures():
                (status,) = driver.cuStreamQuery(self.stream.handle)
            if status in FATAL_ERRORS:
                message += (
                    f". This or earlier work on the device failed with {status.name}, which CUDA cannot recover from: "
                    "restart the process"
                )
        return DeviceError(message)


class Release:
    """Has `context` release something at its own end. Unlike `weakref.finalize`, it cannot swallow a Ctrl-C."""

    @uninterrupted
    def __init__(self, context: Context, action: Callable[[], None]) -> None:
        self._context, self._action = context, action

    @uninterrupted
    def __del__(self) -> None:
        self._context.release(self._action)
