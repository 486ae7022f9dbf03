"""How Trainer records a piece of its step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpublas import RecordError, hooks, record
from gpublas.training import turnsToHost
from layers._core.module import OF_CALLS
from layers._training.sources import Job
from layers._training.unread import sparingly

_SMALL = 1 << 18  # bytes


class Replayed:
    """Records a function, unless its first call turns to the host.

    If a later call does, it runs eagerly from then on: at once if it is `repeatable`, and else after a RecordError.
    """

    def __init__(self, job: Job, function: Callable[..., object], recordable: bool, repeatable: bool = True) -> None:
        self._function = partial(job.run, function)
        self._plain = record(function)
        between = partial(_betweenKeptCalls, job, self._plain.reset, function)
        self._unkept = between if job.keepResults and recordable else self._function
        self._optimized = record(self._unkept, optimize=True)
        self._recordable, self._repeatable, self._isFirst = recordable, repeatable, True
        self._kept = self._isLarge = False

    def run(self, arguments: Sequence[Any], keeps: bool) -> None:
        """If it `keeps`, the layers' results can be read afterwards.

        That takes all the memory of an eager call. So where a large step's other calls have an arena, it is an eager
        call, and the two take turns with the same memory.
        """
        if self._isFirst:
            self._isFirst = False
            self._recordable &= not turnsToHost(self._function if keeps else self._unkept, *arguments)
            return
        if self._recordable and keeps is not self._kept:
            self._kept = keeps
            self.makeRoom()
        if self._recordable and not (keeps and self._isLarge):
            try:
                (self._plain if keeps else self._optimized)(*arguments)
                return
            except RecordError:
                self._recordable = False
                self._plain.reset()
                self._optimized.reset()
                if not self._repeatable:
                    raise
        self._function(*arguments)

    def makeRoom(self) -> None:
        """Gives back the recordings' memory, unless there is too little of it to be worth the time."""
        if self._plain.nbytes + self._optimized.nbytes > _SMALL:
            self._isLarge = True
            self._plain.reset()
            self._optimized.freeArena()


def _betweenKeptCalls(job: Job, reset: Callable[[], None], function: Callable[..., object], *arguments: Any) -> None:
    """Under `optimize`, in such a way that the calls which keep their results find all as an eager call leaves it.

    A user's layer may use an array of its own again, such as a mask that it has cached. And what this call stores
    anywhere else will expire, so the next call that keeps its results must store it afresh, and not be a replay.
    """
    reset()
    sparingly(job.module, function, *arguments, onlyGrads=True)
    for owner in (job.cost, *job.module._walk()):
        hooks.preserve([value for name, value in vars(owner).items() if name not in OF_CALLS and name != "grad"])
