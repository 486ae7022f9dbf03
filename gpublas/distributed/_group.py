"""The ranks of a job, and the collectives that users call."""

from collections.abc import Callable, Sequence
from typing import Any

from gpublas._core.array import GPUArray
from gpublas._core.device import Device, preferGpu
from gpublas._core.dtypes import FLOATS, wide
from gpublas._core.launch import HostStep, checkArrays
from gpublas._core.layout import toInteger
from gpublas._core.tape import hostAccess
from gpublas._errors import brief
from gpublas._ops.checks import checkWritable
from gpublas._ops.copying import copyInto
from gpublas._ops.options import toOption
from gpublas.distributed._collectives import Collectives, Direct, ReduceOp, Staged
from gpublas.distributed._job import Job


class Group:
    """All the processes, or ranks, of a job. `init` returns it.

    `size` is their number, `rank` is this process's index among them, and `localRank` is its index on its own machine.
    Every rank must make the same collective calls in the same order. Where they differ, each gets a ValueError.
    """

    def __init__(self, job: Job, localRank: int, cudaAware: bool) -> None:
        self.rank, self.size, self.localRank = job.rank, job.size, localRank
        self.cudaAware = cudaAware
        self._job = job
        self._byDevice: dict[Device, Collectives] = {}

    def allReduce(self, x: GPUArray, op: str = "sum") -> GPUArray:
        """Replaces x by its "sum", "prod", "max" or "min" over all ranks, element by element, and returns it.

        Half types are combined in float32.
        """
        kind = toOption("allReduce", "op", op, ReduceOp)
        _checkTarget("allReduce", x)
        if x.dtype.kind == "b" and kind is ReduceOp.sum:
            raise TypeError("allReduce: cannot sum bool; use op='max' for any, op='min' for all, or astype()")
        dtype = wide(x.dtype) if x.dtype in FLOATS else x.dtype
        return self._inPlace("allReduce", f"op={kind}", x, dtype, lambda link, flat: link.allReduce(flat, kind))

    def broadcast(self, x: GPUArray, root: int = 0) -> GPUArray:
        """Overwrites x on every rank with the x of rank `root`, and returns it."""
        root = toInteger("broadcast", "root", root)
        if not 0 <= root < self.size:
            raise ValueError(f"broadcast: got root={root}, needs a rank from 0 to {self.size - 1}")
        _checkTarget("broadcast", x)
        return self._inPlace("broadcast", f"root={root}", x, x.dtype, lambda link, flat: link.broadcast(flat, root))

    def barrier(self) -> None:
        """Returns once every rank has called it. It does not wait for the device, and cannot be recorded."""
        self._meet("barrier()")

    def gatherValues(self, value: Any, *, call: str = "gatherValues()") -> list[Any]:
        """Returns a list of every rank's `value`, in the order of the ranks. A value is small, and can be pickled.

        `call` names the call. It must be the same on all ranks, and the error shows it if it is not.
        """
        self._meet(str(call))
        return list(self._job.comm.allgather(value))

    def _inPlace(
        self, name: str, option: str, x: GPUArray, dtype: Any, action: Callable[[Collectives, GPUArray], None]
    ) -> GPUArray:
        if self.size > 1:
            flat = x if x._layout.contiguous and x.dtype == dtype else x.astype(dtype)
            self._exchange(name, f"{x.dtype} {x.shape}, {option}", [flat], lambda link: action(link, flat))
            if flat is not x:
                copyInto(name, x, flat)
        return x

    def _exchange(
        self, name: str, arguments: str, written: Sequence[GPUArray], action: Callable[[Collectives], None]
    ) -> None:
        """Runs `action` once all ranks have come with the same `arguments`, now and in each replay."""
        device, call = written[0]._layout.device, f"{name}({arguments})"
        if device not in self._byDevice:
            staged = device.name != "cpu" and not self.cudaAware
            self._byDevice[device] = (Staged if staged else Direct)(self._job, device)

        def run() -> None:
            self._job.meet(call)
            action(self._byDevice[device])

        HostStep(name, device, len(written), run)(*written)

    def _meet(self, call: str) -> None:
        hostAccess("a wait for the other ranks")
        self._job.meet(call)

    def __repr__(self) -> str:
        return f"Group(rank={self.rank}, size={self.size})"


def _checkTarget(call: str, x: GPUArray) -> None:
    checkArrays(call, {"x": x})
    checkWritable(call, x._layout, "x")


_group: Group | None = None


def init(*, cudaAware: bool | None = None) -> Group:
    """Joins the MPI job, or without a launcher makes a group of one. Later calls return the same group.

    The ranks of a machine take its GPUs in turn, unless a device has been named, and share out its cores.
    From now on, a fault on one rank ends them all. With `cudaAware=True`, MPI is handed device addresses.
    """
    global _group
    if cudaAware is not None and not isinstance(cudaAware, bool):
        raise TypeError(f"distributed.init: got {brief(cudaAware)} for cudaAware, needs True or False")
    if _group is None:
        from gpublas._backends.cpu import cores, shareCores  # importing `layers` loads no backend

        job = Job()
        localRank, allowances = job.neighbours(cores.allowance())
        shareCores(allowances)
        preferGpu(localRank)
        _group = Group(job, localRank, bool(cudaAware))
    if cudaAware not in (None, _group.cudaAware):
        raise ValueError(f"distributed.init: got cudaAware={cudaAware}, but the first call chose {_group.cudaAware}")
    return _group
