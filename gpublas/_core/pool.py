"""The memory pool of one device."""

import gc
import os
from collections.abc import Callable

from gpublas._backends.base import Backend
from gpublas._core import _dispatch
from gpublas._interrupts import Lock, uninterrupted

# For sanitizers: blocks are as large as asked for and go straight back, so that overruns and stale addresses show.
EXACT = os.environ.get("GPUBLAS_EXACT_ALLOC", "") not in ("", "0")

_SMALLEST = 256
_LARGE = 1 << 20
_ADDRESSABLE = 1 << 62


def sizeClass(nbytes: int) -> int:
    """`nbytes` rounded up to one of eight sizes an octave."""
    if EXACT:
        return nbytes
    step = max(_SMALLEST, 1 << max(0, (nbytes - 1).bit_length() - 4))
    return -(-nbytes // step) * step


class Block(_dispatch.Block):
    """Memory on loan from a pool, until the last reference to it goes."""

    __slots__ = ()

    def lend(self) -> None:
        """Another library may use this memory on streams of its own, so the pool must wait before it reuses it."""
        self.home = self.pool.returned.setdefault(self.size, [])


class Pool(_dispatch.Ledger):
    """Keeps freed blocks by size. All work is on one stream, so a block can be reused as soon as it is freed."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.held: dict[int, list[int]] = {}  # size → addresses
        super().__init__(Block, self.held)
        self.returned: dict[int, list[int]] = {}  # the same, of freed blocks that other libraries may still be using
        self.reserved = self.allocations = 0
        self.exact = EXACT
        self.limit: int | None = None
        self.resetLock()

    def resetLock(self) -> None:
        """For a forked child, where the thread that held the lock is gone."""
        self.lock = Lock()

    @uninterrupted
    def _takeAnother(self, size: int, nbytes: int) -> Block:
        with self.lock:
            address, size = self._reclaim(size) or self._borrow(size) or self._allocate(size, nbytes)
            block = Block(self, [address], size)
            block.home = self.held.setdefault(size, [])
            return block

    @uninterrupted
    def freeHeld(self, smallest: int = 0, below: int = _ADDRESSABLE) -> None:
        with self.lock:
            self._settle(lambda size: smallest <= size < below)
            for size in [size for size in list(self.held) if smallest <= size < below]:
                while (address := self._pop(size)) is not None:
                    self.reserved -= size
                    self.backend.free(address)

    def setLimit(self, limit: int | None) -> None:
        with self.lock:
            self.limit = limit
            if limit is not None and self.reserved > limit:
                self.freeHeld()

    def stats(self) -> dict[str, int]:
        with self.lock:
            used = self.used
            return {
                "usedBytes": used,
                "heldBytes": self.reserved - used,
                "peakBytes": self.peak,
                "allocations": self.allocations,
            }

    def _pop(self, size: int) -> int | None:
        try:
            return self.held[size].pop()
        except IndexError:  # `take` pops without the lock, so looking first would not be enough
            return None

    def _settle(self, wanted: Callable[[int], bool]) -> None:
        """If a wanted size is among the returned blocks, waits for their borrowers, and makes them all held ones."""
        counts = {size: len(addresses) for size, addresses in list(self.returned.items()) if addresses}
        if self.backend.sharing and any(map(wanted, counts)):
            self.backend.sharing.waitForAll()
            for size, count in counts.items():  # one that came back during the wait may still be in use
                addresses = self.returned[size][:count]
                del self.returned[size][:count]
                self.held.setdefault(size, []).extend(addresses)

    def _reclaim(self, size: int) -> tuple[int, int] | None:
        self._settle(size.__eq__)
        address = self._pop(size) if size in self.held else None
        return None if address is None else (address, size)

    def _borrow(self, size: int) -> tuple[int, int] | None:
        """Stops varying sizes from each holding a large block: uses one up to twice as large, or drops smaller ones."""
        if size < _LARGE or self.limit is not None or EXACT:
            return None
        for larger in sorted(other for other in list(self.held) if size < other <= 2 * size):
            if (address := self._pop(larger)) is not None:
                return address, larger
        self.freeHeld(size // 2, size)
        return None

    def _allocate(self, size: int, nbytes: int) -> tuple[int, int]:
        if found := self._reserve(size):
            return found
        self.freeHeld()
        if found := self._reserve(size):
            return found
        gc.collect()
        self.freeHeld()
        if found := self._reserve(size) or self._reserve(nbytes):
            return found
        limit = "no limit is set" if self.limit is None else f"the limit is {self.limit:,}"
        raise MemoryError(
            f"memPool: cannot allocate {nbytes:,} bytes on {self.backend.name}: {self.used:,} are in use and {limit}"
        )

    def _reserve(self, size: int) -> tuple[int, int] | None:
        if self.reserved + size > min(_ADDRESSABLE, _ADDRESSABLE if self.limit is None else self.limit):
            return None
        try:
            address = self.backend.allocate(size)
        except MemoryError:
            return None
        self.allocations += 1
        self.reserved += size
        return address, size
