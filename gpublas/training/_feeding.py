"""Bringing host data to a device piece by piece, while the device works on the piece before."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpublas._backends.base import Staging
from gpublas._core import tape
from gpublas._core.array import GPUArray, allocate, newLayout, viewOf
from gpublas._core.device import deviceOf
from gpublas._core.dtypes import HostArray, uint8
from gpublas._core.layout import Shape, dense

_ALIGNMENT = 256


class Tray:
    """A set of host arrays with matching device arrays, `arrays`, which are all filled by a single copy.

    `parts` gives each array's (shape, dtype). For each batch, call `reclaim`, write to the host arrays that it returns,
    call `send`, queue any other work, and call `join` before `arrays` are used.

    With `overlapped`, the copy may run at the same time as that other work. It then needs pinned memory, which is worth
    its cost only for a tray that is sent several times. With `aliased`, the device arrays on the CPU are the host
    arrays themselves, so a write shows before it is sent.
    """

    def __init__(
        self, device: str, parts: Sequence[tuple[Shape, Any]], overlapped: bool, aliased: bool = False
    ) -> None:
        layouts = [newLayout("Tray", shape, dtype, None, device) for shape, dtype in parts]
        opened = deviceOf(device, "Tray")
        *starts, nbytes = np.cumsum([0, *((x.nbytes // _ALIGNMENT + 1) * _ALIGNMENT for x in layouts)]).tolist()
        self._whole = allocate(dense((nbytes,), uint8, opened))
        self._options = overlapped, aliased
        self._staging: Staging
        if aliased and opened.backend.hostMemory:
            self._staging = _Aliased(self._whole)
        else:
            self._staging = opened.backend.openStaging(nbytes) if overlapped else Staging(opened.backend, nbytes)
        self.arrays = [viewOf(self._whole, layout, start) for layout, start in zip(layouts, starts, strict=True)]
        self._hosts = [
            self._staging.host[start : start + layout.nbytes].view(layout.dtype).reshape(layout.shape)
            for layout, start in zip(layouts, starts, strict=True)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """The arrays are views of one block, so a copy lays out its own, and gets their values."""
        self.join()
        parts = [(array.shape, array.dtype) for array in self.arrays]
        values = [host.copy() for host in self._hosts], [array.get() for array in self.arrays]
        return Tray, (self._whole.device, parts, *self._options), values

    def __setstate__(self, values: tuple[list[HostArray], list[HostArray]]) -> None:
        for host, array, hostValues, deviceValues in zip(self._hosts, self.arrays, *values, strict=True):
            host[...] = hostValues
            array.set(deviceValues)

    def reclaim(self) -> list[HostArray]:
        """Waits until the host arrays may be written to, and returns them."""
        self._staging.reclaim()
        return self._hosts

    def send(self) -> None:
        """Starts the copy to the device, which follows the work that has been queued so far."""
        tape.hostAccess("an upload")
        self._staging.send(self._whole._ptr, self._whole.nbytes)

    def join(self) -> None:
        """Makes later work wait for the copy. Call it before the tray is dropped too, as its memory is reused."""
        self._staging.join()


class _Aliased(Staging):
    """The memory of an array of bytes on the CPU."""

    def __init__(self, array: GPUArray) -> None:
        interface = {"version": 3, "shape": array.shape, "typestr": "|u1", "data": (array._ptr, False)}
        self.host = np.asarray(SimpleNamespace(__array_interface__=interface, keptAlive=array))

    def send(self, address: int, nbytes: int) -> None:
        """It is there already."""


def turnsToHost(function: Callable[..., object], /, *args: Any) -> bool:
    """Calls a function, and says whether it read, uploaded or waited, so that `record` would refuse it."""
    watcher = _HostWatcher()
    watcher.outer = tape.current()
    with tape.watchedBy(watcher):
        function(*args)
    return watcher.accessed


class _HostWatcher(tape.Watcher):
    accessed = False

    def hostAccess(self, what: str) -> None:
        self.accessed = True
        super().hostAccess(what)
