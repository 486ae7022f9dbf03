"""Opening devices, and choosing the default one."""

import os
import re
import threading
import warnings
from contextvars import ContextVar
from operator import index

import numpy as np

from gpublas._backends.base import Backend
from gpublas._core import tape
from gpublas._core.dtypes import HostArray
from gpublas._core.pool import Block, Pool
from gpublas._errors import DeviceError, brief
from gpublas._interrupts import Lock

faultSites: list[str] = []
"""What each kernel that checks indices calls them. A fault's site is a position in this list, plus one."""


class Device:
    """A backend with its pool. Every wait goes through here, so that a kernel's fault is raised at the next one."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.name = backend.name
        self.pool = Pool(backend)
        self._fault: Block | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """A copy of a layer is on the same device."""
        return pickledDevice, (self.name,)

    def upload(self, address: int, host: HostArray) -> None:
        tape.hostAccess("an upload")
        if host.size:
            self.backend.upload(index(address), _bytesOf(host))

    def download(self, host: HostArray, address: int) -> None:
        tape.hostAccess("a read to the host")
        if host.size:
            self.backend.download(_bytesOf(host), address)
        self._raiseFault()

    def synchronize(self) -> None:
        tape.hostAccess("a wait")
        self.backend.synchronize()
        self._raiseFault()

    def faultRecord(self) -> Block:
        """The `Fault` of cu/include/formulas.h."""
        if self._fault is not None:
            return self._fault
        with _opening:
            if self._fault is None:
                clear = np.zeros(3, np.int64)
                block = self.pool.take(clear.nbytes, clear.nbytes)
                self.backend.upload(block.address, clear)
                self._fault = block
        return self._fault

    def _raiseFault(self) -> None:
        if self._fault is None:
            return
        record = np.empty(3, np.int64)
        self.backend.download(record, self._fault.address)
        if record[0]:
            self.backend.upload(self._fault.address, np.zeros_like(record))
            site, value, bound = record.tolist()
            raise IndexError(f"{faultSites[site - 1]} {value} is out of range: it must be at least 0 and below {bound}")


def _bytesOf(host: HostArray) -> HostArray:
    """The buffer protocol does not know bfloat16."""
    return host.reshape(-1).view(np.uint8)


_opening = Lock()
_devices: dict[str, Device] = {}  # by every name that has been asked for
_default: Device | None = None
_localRank = 0  # among the processes of a job on this machine

scopedDevice: ContextVar[Device | None] = ContextVar("scopedDevice", default=None)
"""Overrides the default inside a Module's methods."""


def deviceOf(name: str | None, call: str | None = None) -> Device:
    """The device of that name, opened on first use, or for None the default.

    Give `call` with any name that may not open. Pickles of the first release give none, and get `pickledDevice`.
    """
    if name is None:
        return scopedDevice.get() or _default or _openDefault()
    if call is None:
        return pickledDevice(name)
    if not isinstance(name, str):
        raise TypeError(f"{call}: got {brief(name)} as a device, needs a name such as 'cpu' or 'cuda:0'")
    if name not in _devices:
        with _opening:
            if name not in _devices:
                _devices[name] = _open(name, call)
    return _devices[name]


def pickledDevice(name: str) -> Device:
    """The device that a pickle was made on or, where that cannot be opened, the default one."""
    try:
        return deviceOf(name, "device")
    except DeviceError as error:
        device = deviceOf(None)
        message = f"gpublas is loading a pickle made on {name} onto {device.name}: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return device


def _open(name: str, call: str) -> Device:
    if name == "cpu":
        from gpublas._backends.cpu import CpuBackend

        return Device(CpuBackend())
    if name == "auto":
        return _bestDevice()
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        raise ValueError(f"{call}: got device {brief(name)}, needs 'auto', 'cpu', 'cuda' or 'cuda:N'")
    index = int(match[1]) if match[1] else _ownGpu()
    if name != f"cuda:{index}":
        return deviceOf(f"cuda:{index}", call)

    from gpublas._backends.cuda import CudaBackend

    return Device(CudaBackend(index))


def _bestDevice() -> Device:
    from gpublas._backends.cuda import gpuPresent

    if gpuPresent():
        try:
            return deviceOf("cuda", "device")
        except DeviceError as error:
            warnings.warn(f"gpublas is using the CPU, although there is a GPU: {error}", RuntimeWarning, stacklevel=2)
    return deviceOf("cpu")


def _ownGpu() -> int:
    from gpublas._backends.cuda import gpuCount

    return _localRank % (gpuCount() or 1) if _localRank else 0


def preferGpu(localRank: int) -> None:
    """Makes "auto" and "cuda" mean the GPU whose turn it is, so that the processes of a machine spread over them."""
    global _default, _localRank
    with _opening:
        _localRank = localRank
        before = _devices.get("cuda")
        if before and before.name != (own := f"cuda:{_ownGpu()}"):
            message = f"distributed.init: this rank's GPU is {own}, but what it has made so far is on {before.name}"
            warnings.warn(f"{message}; call init() first", RuntimeWarning, stacklevel=3)
            del _devices["cuda"]
            _devices.pop("auto", None)
            if _default is before:
                _default = deviceOf(own, "distributed.init")


def _openDefault() -> Device:
    global _default
    _default = deviceOf(os.environ.get("GPUBLAS_DEVICE", "").strip() or "auto", "GPUBLAS_DEVICE")
    return _default


def setDevice(name: str) -> None:
    """Sets the default device, on which new arrays and layers are made. Existing ones stay where they are.

    `name` is "cpu", "cuda", "cuda:N", or "auto", which takes a GPU if there is a usable one and otherwise the CPU.
    """
    global _default
    _default = deviceOf(name, "setDevice")


def getDevice() -> str:
    """Returns the name of the default device: "cpu" or "cuda:N"."""
    return deviceOf(None).name


def deviceNames() -> list[str]:
    """The CPU, and each GPU that the driver shows."""
    from gpublas._backends.cuda import gpuCount

    return ["cpu", *(f"cuda:{index}" for index in range(gpuCount()))]


def synchronize(*, device: str | None = None) -> None:
    """Waits for the work queued on a device, and raises IndexError if one of its kernels met a bad index."""
    deviceOf(device, "synchronize").synchronize()


def _afterFork() -> None:
    """The child has only the thread that forked, so what the others held would never be released."""
    global _opening
    _opening = Lock()
    for device in _devices.values():
        device.pool.resetLock()
    for thread in tape.watchers.keys() - {threading.get_ident()}:  # a new thread may get a lost one's number
        del tape.watchers[thread]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_afterFork)
