"""How Trainer records a piece of its step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpublas import record
from gpublas.training import turnsToHost
from layers._core.module import Module
from layers._training.drift import Drift
from layers._training.sources import Job
from layers._training.unread import preserveOwnArrays, sparingly

_SMALL = 1 << 18  # bytes


class _Watched:
    """Calls a function, and remembers whether it has ever read, uploaded or waited.

    If it has not, it will be replayed, so there is a warning where its Python must run each time.
    """

    def __init__(self, module: Module, function: Callable[..., object]) -> None:
        self._function, self._drift, self.usesHost = function, Drift(module), False

    def __call__(self, *arguments: Any) -> None:
        with self._drift.watching():
            self.usesHost |= turnsToHost(self._function, *arguments)
        if self._drift.found and not self.usesHost:
            self._drift.warn()


class Replayed:
    """Records a function. Once a call of it has read, uploaded or waited, all later calls run eagerly."""

    def __init__(self, job: Job, function: Callable[..., object], recordable: bool) -> None:
        self._eager, self._watched = partial(job.run, function), _Watched(job.module, function)
        self._plain = record(self._watched, strict=False)
        self._unkept = partial(_withoutResults, job, self._plain.reset, self._watched)
        self._optimized = record(self._unkept, optimize=True, strict=False)
        self._recordable, self._isFirst = recordable, True
        self._kept = self._isLarge = False

    def run(self, arguments: Sequence[Any], keeps: bool) -> None:
        """Calls the function once. If `keeps` is set, the layers' results can be read afterwards."""
        self._callFor(keeps)(*arguments)
        if self._recordable and self._watched.usesHost:
            self._recordable = False
            self._plain.reset()
            self._optimized.reset()

    def _callFor(self, keeps: bool) -> Callable[..., object]:
        """Chooses how to run the next call.

        Keeping the results takes all the memory of an eager call. So a large step then runs eagerly, in the memory
        that the arena of its other calls gives back.
        """
        if not self._recordable:
            return self._eager
        if self._isFirst:
            self._isFirst = False
            return self._watched if keeps else self._unkept
        if keeps is not self._kept:
            self._kept = keeps
            self.makeRoom()
        if not keeps:
            return self._optimized
        return self._eager if self._isLarge else self._plain

    def makeRoom(self) -> None:
        """Gives back the recordings' memory, unless there is too little of it to be worth the time."""
        if self._plain.nbytes + self._optimized.nbytes > _SMALL:
            self._isLarge = True
            self._plain.reset()
            self._optimized.freeArena()


def _withoutResults(job: Job, reset: Callable[[], None], function: Callable[..., object], *arguments: Any) -> None:
    """Runs a step whose results the layers need not keep. This is the function that is optimised.

    Arrays that this call stores outside the layers will expire. So the plain recording is reset, and the next step
    that keeps its results runs its Python and stores them afresh.
    """
    reset()
    sparingly(job.module, function, *arguments, onlyGrads=job.keepResults)
    preserveOwnArrays(job.cost, *job.module._walk())
