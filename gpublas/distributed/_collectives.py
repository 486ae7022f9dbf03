"""Moving arrays between ranks. Another library, such as NCCL, would be one more subclass of `Collectives`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Any

from gpublas._core.array import GPUArray
from gpublas._core.device import Device
from gpublas.distributed._job import Job

_MESSAGE_BYTES = 16 << 20  # bounds the pinned memory and MPI's own scratch, and keeps counts within 32 bits


class ReduceOp(StrEnum):
    """How a collective combines the values of the ranks."""

    sum = "sum"
    prod = "prod"
    max = "max"
    min = "min"


class Collectives(ABC):
    """One device's. They work in place on contiguous arrays that all ranks agree on, in the order of its stream."""

    @abstractmethod
    def allReduce(self, x: GPUArray, op: ReduceOp) -> None:
        """Leaves the same bits on every rank. `x` is of no half type."""

    @abstractmethod
    def broadcast(self, x: GPUArray, root: int) -> None: ...


class _OnMpi(Collectives):
    def __init__(self, job: Job, device: Device) -> None:
        self._mpi, self._comm, self._backend = job.mpi, job.comm, device.backend

    def allReduce(self, x: GPUArray, op: ReduceOp) -> None:
        mpi = self._mpi
        datatype = mpi.Datatype.fromcode("B" if x.dtype.kind == "b" else x.dtype.char)
        self._inPieces(x, lambda piece: self._comm.Allreduce(mpi.IN_PLACE, [piece, datatype], getattr(mpi, op.upper())))

    def broadcast(self, x: GPUArray, root: int) -> None:
        self._inPieces(x, lambda piece: self._comm.Bcast([piece, self._mpi.BYTE], root))

    def _inPieces(self, x: GPUArray, exchange: Callable[[Any], None]) -> None:
        for start in range(0, x.nbytes, _MESSAGE_BYTES):
            self._expose(x._ptr + start, min(_MESSAGE_BYTES, x.nbytes - start), exchange)

    @abstractmethod
    def _expose(self, address: int, nbytes: int, exchange: Callable[[Any], None]) -> None:
        """Lets `exchange` read and write this device memory, through a buffer."""


class Direct(_OnMpi):
    """MPI gets the arrays' own addresses: on the CPU, or where it is CUDA-aware."""

    def _expose(self, address: int, nbytes: int, exchange: Callable[[Any], None]) -> None:
        self._backend.handOver(partial(exchange, self._mpi.buffer.fromaddress(address, nbytes)))


class Staged(_OnMpi):
    """MPI sees only pinned host memory, which is kept until the process ends."""

    def __init__(self, job: Job, device: Device) -> None:
        super().__init__(job, device)
        self._staging = self._backend.openStaging(_MESSAGE_BYTES)

    def _expose(self, address: int, nbytes: int, exchange: Callable[[Any], None]) -> None:
        self._staging.reclaim()
        host = self._staging.host[:nbytes]
        self._backend.download(host, address)
        exchange(host)
        self._staging.send(address, nbytes)
        self._staging.join()
