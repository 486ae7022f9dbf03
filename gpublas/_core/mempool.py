"""The public face of the devices' pools."""

from gpublas._core.device import deviceOf
from gpublas._core.layout import toInteger
from gpublas._errors import brief


class MemPool:
    """The class of `gpublas.memPool`. Each device has a pool, which keeps the memory of freed arrays for reuse.

    Each method works on the pool of `device`, or of the default device.
    """

    def getStats(self, *, device: str | None = None) -> dict[str, int]:
        """Returns a dict of figures on the pool.

        `usedBytes` is the memory of live arrays, and `peakBytes` is its peak. `heldBytes` is the memory that is kept
        for reuse. `allocations` is the number of times that the pool has asked the driver or the OS for memory.
        """
        return deviceOf(device, "memPool.getStats").pool.stats()

    def freeHeld(self, *, device: str | None = None) -> None:
        """Gives the held memory back to the driver or the OS."""
        deviceOf(device, "memPool.freeHeld").pool.freeHeld()

    def setLimit(self, nbytes: int | None, *, device: str | None = None) -> None:
        """Limits the used and the held memory together to `nbytes`, or for None removes the limit.

        Arrays that exist already are not affected.
        """
        call = "memPool.setLimit"
        if isinstance(nbytes, float) and nbytes.is_integer():
            nbytes = int(nbytes)
        limit = None if nbytes is None else toInteger(call, "nbytes", nbytes)
        if limit is not None and limit < 0:
            raise ValueError(f"{call}: got {limit} bytes, needs at least 0, or None")
        deviceOf(device, call).pool.setLimit(limit)


memPool = MemPool()


def checkAllocator(call: str, allocator: object) -> None:
    if allocator is not memPool and allocator is not None:
        raise TypeError(f"{call}: got {brief(allocator)} as the allocator, needs gpublas.memPool")
