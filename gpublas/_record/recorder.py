"""`record`: picks the recording that fits each call."""

import os
import weakref
from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any

from gpublas._core import tape
from gpublas._core.array import GPUArray
from gpublas._core.tracing import follower
from gpublas._interrupts import Lock
from gpublas._record.arena import Arena
from gpublas._record.arguments import replaceArrays, signatureOf
from gpublas._record.attempts import recordAfter, rehearse
from gpublas._record.recording import Call, Recording, Rehearsal

_KEPT = 16  # recordings of one function; the one used longest ago makes way
_KEPT_OPTIMIZED = 64  # these share their memory
_PATIENCE = 4  # wasted logs since the last replay, before calls run without one
_LONGEST_PAUSE = 64  # such calls in a row
_alive: set["weakref.ref[Recorder]"] = set()  # a WeakSet's callback is Python, which could swallow a Ctrl-C


class Recorder:
    """A function under `record`."""

    def __init__(self, fn: Callable[..., Any], optimize: bool = False, strict: bool = True) -> None:
        if not callable(fn):
            raise TypeError(f"record: got {type(fn).__name__}, needs a function")
        update_wrapper(self, fn, updated=())
        self._fn, self._strict = fn, strict
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._arena = Arena() if optimize else None
        self._lock = Lock()
        _alive.add(weakref.ref(self, _alive.discard))
        self._recent: list[tuple[object, Rehearsal]] = []  # the latest first
        self._failures = self._eagerCalls = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts without recordings."""
        return Recorder, (self._fn, self._arena is not None, self._strict)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def reset(self) -> None:
        """Drops the recordings and their memory, so that the function's Python runs again."""
        with self._lock:
            self._recent.clear()
            self._failures = self._eagerCalls = 0
            self.freeArena()

    @property
    def nbytes(self) -> int:
        """The device memory that the recordings hold for their temporaries, in an arena or each for itself."""
        with self._lock:
            own = sum(found.nbytes for _, found in self._recent if isinstance(found, Recording))
            return own + (self._arena.nbytes if self._arena else 0)

    def freeArena(self) -> None:
        """Under `optimize`, gives the arena back to the pool until the next replay. The recordings stay."""
        with self._lock:
            if self._arena:
                self._arena.release()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if tape.watchers and (tape.recording() or follower()):
            return self._eagerly(args, kwargs)  # it joins the outer recording or trace

        with self._lock:
            found = self._recent[0][1] if self._recent else None
            if isinstance(found, Recording) and not kwargs and found.plainlyFits(args):
                self._failures = 0
                return found.replay(args)

            arrays: list[GPUArray] = []
            others: list[object] = []
            key = signatureOf((args, kwargs) if kwargs else args, arrays, others)
            found = self._find(key, arrays)
            bound = found.aliased(arrays) if found else []
            if type(found) is Rehearsal:
                bound += [index for index, array in enumerate(arrays) if array._layout.overlapsItself()]
            if bound:
                key = key, tuple((index, arrays[index]._ptr) for index in bound)
                found = self._find(key, arrays)
            if isinstance(found, Recording):
                self._failures = 0
                return found.replay(arrays)
            if found and found.usesHost:
                return self._eagerly(args, kwargs)

            self._dropStale()
            self.freeArena()  # the function is about to run, and can use that memory
            if self._eagerCalls:
                self._eagerCalls -= 1
                return self._eagerly(args, kwargs)

            call = Call(self._name, self._fn, args, kwargs, arrays, others, self._strict)
            attempt, result = recordAfter(found, call, bound, self._arena) if found else rehearse(call)
            self._recent = [(key, attempt), *(entry for entry in self._recent if entry[1] is not found)]
            del self._recent[_KEPT_OPTIMIZED if self._arena else _KEPT :]
            if found and type(attempt) is Rehearsal:
                self._failed()
                if self._eagerCalls:  # the arrays that it used will be out of date after them
                    del self._recent[0]
            return result

    def _eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return replaceArrays(self._fn(*args, **kwargs), GPUArray.copy)

    def _dropStale(self) -> None:
        """Drops the recordings that can never be valid again, so that the coming call can use their memory."""
        count = len(self._recent)
        self._recent = [entry for entry in self._recent if entry[1].mayHoldAgain()]
        if len(self._recent) < count:
            self._failed()

    def _failed(self) -> None:
        """Logging a call costs time, so a function whose logs keep going to waste is tried ever more rarely."""
        self._failures += 1
        self._eagerCalls = min(max(0, self._failures - _PATIENCE), _LONGEST_PAUSE)

    def _find(self, key: object, arrays: list[GPUArray]) -> Rehearsal | None:
        for index, (signature, candidate) in enumerate(self._recent):
            if signature == key and candidate.alignedFor(arrays) and candidate.holds():
                if index:
                    self._recent.insert(0, self._recent.pop(index))
                return candidate
        return None


def _afterFork() -> None:
    for reference in list(_alive):
        if recorder := reference():
            recorder._lock = Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_afterFork)


def record(fn: Callable[..., Any], optimize: bool = False, *, strict: bool = True) -> Recorder:
    """Makes `fn` a step that is replayed: as a CUDA graph on a GPU, and as one native call on the CPU.

    Each call does `fn`'s device work once, bit for bit. The first two calls with the same shapes, strides, dtypes and
    other arguments run `fn`; later ones run none of its Python. The settings of built-in layers, costs and optimizers
    are followed, but other values and arrays that `fn` closes over are frozen until `reset()`. Array arguments may be
    new each time, writes to them reach the caller, and results are fresh. A read to the host, an upload or a wait
    inside `fn` raises RecordError. With `strict=False` it is allowed, and calls with that signature are not replayed.

    With `optimize`, replays skip dead work, fuse kernels, and share one arena for their temporaries. The bits are the
    same, but only the results, the arguments, Variables and their gradients, Buffers, optimizers, costs' errors and
    arrays made outside `fn` can be read afterwards. Any other array, such as a layer's `data`, raises RecordError.
    """
    return Recorder(fn, bool(optimize), bool(strict))
