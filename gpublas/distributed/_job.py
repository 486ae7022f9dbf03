"""This process's place in an MPI job: joining it, keeping in step with the other ranks, and ending it on a fault."""

import atexit
import os
import sys
import time
import zlib
from array import array
from contextlib import suppress
from types import TracebackType
from typing import Any, NoReturn

from gpublas import _launched

_INSTALL = "install it with `pip install 'gpublas[mpi]'`, and if this machine has no MPI, `pip install mpich`"
_USE_MPIEXEC = "use the mpiexec of the MPI that mpi4py loads, which is {}"
_USE_PLUGIN = "choose the plugin for {} from `srun --mpi=list`, or unset SLURM_STEP_NUM_TASKS if they are to work alone"
# Where each launcher says how many processes it has started. Slurm is last, since mpiexec may run inside its step.
_LAUNCHERS = {"PMI_SIZE": _USE_MPIEXEC, "OMPI_COMM_WORLD_SIZE": _USE_MPIEXEC, "SLURM_STEP_NUM_TASKS": _USE_PLUGIN}
_EXITING = "the end of its program"
_EAGER_SECONDS = 0.05  # a longer wait sleeps between its polls
_NAP_SECONDS = 0.001
_LAST_WORDS_SECONDS = 0.2  # an abort discards what the launcher has not yet passed on


def loadMpi() -> Any:
    """mpi4py's `MPI`, whose import starts the library."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second: it found no MPI library
        raise ImportError(f"distributed.init: needs mpi4py, which did not load ({error}); {_INSTALL}") from error
    return MPI


class Job:
    """`comm` is a communicator of our own, so that the user's messages cannot meet ours."""

    def __init__(self) -> None:
        self.mpi = loadMpi()
        self.comm = self.mpi.COMM_WORLD.Dup()
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        variable = next(filter(os.environ.get, _LAUNCHERS), None)
        if self.size == 1 and variable and os.environ[variable] != "1":
            raise RuntimeError(
                f"distributed.init: the launcher started {os.environ[variable]} processes, but each is alone in its "
                f"job; {_LAUNCHERS[variable].format(self.mpi.get_vendor()[0])}"
            )

        self._pid = os.getpid()
        _launched.join()
        if self.size > 1:
            self._showException, sys.excepthook = sys.excepthook, self._onException
            atexit.register(self._onExit)

    def neighbours(self, value: Any) -> tuple[int, list[Any]]:
        """This rank's number among those of its machine, and the `value` of each of them."""
        local = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED, key=self.rank)
        try:
            return local.rank, local.allgather(value)
        finally:
            local.Free()

    def meet(self, call: str) -> None:
        """Waits for all ranks, which must have come with the same `call`. MPI itself would hang, or mix up the data."""
        if (calls := self._differing(call)) is not None:
            other = next(rank for rank, theirs in enumerate(calls) if theirs != call)
            raise ValueError(
                f"{call}: rank {self.rank} is here, but rank {other} is at {calls[other]}; "
                "all ranks must make the same collective calls in the same order"
            )

    def _differing(self, call: str) -> list[str] | None:
        """What each rank has come with, unless all agree."""
        digest = zlib.crc32(call.encode(errors="replace"))
        bounds = array("q", (digest, -digest))
        request = self.comm.Iallreduce(self.mpi.IN_PLACE, [bounds, self.mpi.INT64_T], self.mpi.MAX)

        # MPI's own wait would hold on to a core that a late rank may need, and keep Python from seeing Ctrl-C.
        patience = time.monotonic() + _EAGER_SECONDS
        while not request.Test():
            if time.monotonic() < patience and hasattr(os, "sched_yield"):
                os.sched_yield()
            else:
                time.sleep(_NAP_SECONDS)
        return None if bounds[0] == -bounds[1] else list(self.comm.allgather(call))

    def _isLive(self) -> bool:
        return os.getpid() == self._pid and not self.mpi.Is_finalized()

    def _onException(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            self._showException(kind, error, trace)
        finally:
            if self._isLive():
                self._abort(f"failed with {kind.__name__}")

    def _onExit(self) -> None:
        """`sys.exit` reaches no hook, and a rank that leaves early would wait in MPI_Finalize for ever."""
        if self._isLive() and (calls := self._differing(_EXITING)) is not None:
            other = next(rank for rank, call in enumerate(calls) if call != _EXITING)
            self._abort(f"has exited while rank {other} is at {calls[other]}")

    def _abort(self, what: str) -> NoReturn:
        with suppress(Exception):  # the streams may be closed
            sys.stderr.write(f"gpublas: rank {self.rank} of {self.size} {what}; ending the job\n")
            sys.stderr.flush()
            sys.stdout.flush()
        try:
            time.sleep(_LAST_WORDS_SECONDS)
        finally:
            self.mpi.COMM_WORLD.Abort(1)
            os._exit(1)
