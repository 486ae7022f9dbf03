"""Where an optimised step's temporaries lie: in blocks that all of a function's recordings share.

Each block is as large as one temporary, so the arena can take the blocks that an eager call has given back to the pool,
and the next eager call can take the arena's. One large block would have to be allocated beside them.
"""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpublas._core.device import Device
from gpublas._core.pool import Block, sizeClass
from gpublas._record.ops import Buffer, Op

_ALIGNMENT = 256  # bytes, as of an allocation on CUDA: cuBLAS picks its kernels, and so its order of summing, by it


class Life(NamedTuple):
    """A Buffer holds its values from the op numbered `first` to the one numbered `last`."""

    device: Device
    nbytes: int
    first: int
    last: int


Slot = tuple[Device, int]
"""A block of the arena. Those of a device are numbered from the largest."""


class Plan(NamedTuple):
    places: dict[Buffer, tuple[Slot, int]]  # with the offset in the block
    sizes: dict[Slot, int]


def livesOf(ops: Sequence[Op], known: Iterable[tuple[Buffer, Life]]) -> dict[Buffer, Life]:
    """The Life of each temporary that the ops use, and of each Buffer that is `known` to be used outside them."""
    lives: dict[Buffer, Life] = {}

    def extend(buffer: Buffer, first: int, last: int) -> None:
        life = lives[buffer]
        lives[buffer] = Life(life.device, life.nbytes, min(life.first, first), max(life.last, last))

    for buffer, life in known:
        lives.setdefault(buffer, life)
        extend(buffer, life.first, life.last)
    for index, op in enumerate(ops):
        for _, buffer, _, layout, _ in op.operands:
            if buffer in lives:
                extend(buffer, index, index)
            elif buffer.nbytes is not None:
                lives[buffer] = Life(layout.device, buffer.nbytes, index, index)
    return lives


def layOut(lives: Mapping[Buffer, Life]) -> Plan:
    """Places the Buffers, largest first, each at the first place that is free for its whole life, or in a new block."""
    plan = Plan({}, {})
    for device in dict.fromkeys(life.device for life in lives.values()):
        buffers = sorted((b for b in lives if lives[b].device is device), key=lambda b: -lives[b].nbytes)
        nbytes, firsts, lasts = np.array([lives[buffer][1:] for buffer in buffers], np.int64).T
        sizes = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        starts, borders = np.zeros_like(sizes), [0]  # as if the blocks lay end to end
        for k, buffer in enumerate(buffers):
            rivals = np.flatnonzero((firsts[:k] <= lasts[k]) & (lasts[:k] >= firsts[k]))
            taken = np.append(starts[rivals], borders), np.append((starts + sizes)[rivals], borders)
            starts[k] = start = _lowestGap(*taken, sizes[k])
            number = bisect(borders, start) - 1
            if start == borders[-1]:
                borders.append(start + int(sizes[k]))
                plan.sizes[device, number] = int(sizes[k])
            plan.places[buffer] = (device, number), start - borders[number]
    return plan


def _lowestGap(starts: np.ndarray, ends: np.ndarray, wanted: int) -> int:
    """The first place with room for `wanted` bytes, beside these ranges. They may overlap each other, or be empty."""
    order = starts.argsort()
    freeFrom = np.maximum.accumulate(np.append(0, ends[order]))
    fits = np.append(starts[order] - freeFrom[:-1] >= wanted, True)
    return int(freeFrom[fits.argmax()])


class Arena:
    """The blocks that a function's recordings share. No value in them outlasts a call, so each may use them all."""

    def __init__(self) -> None:
        self.blocks: dict[Slot, Block] = {}
        self.version = 0  # it moves before an address changes

    @property
    def nbytes(self) -> int:
        return sum(block.size for block in self.blocks.values())

    def lacks(self, plan: Plan) -> list[Slot]:
        """The blocks that are missing or too small."""
        return [slot for slot, size in plan.sizes.items() if slot not in self.blocks or self.blocks[slot].size < size]

    def growFor(self, plan: Plan) -> None:
        slots = self.lacks(plan)
        self._giveBack([slot for slot in slots if slot in self.blocks])
        for slot in slots:
            self.blocks[slot] = slot[0].pool.take(sizeClass(plan.sizes[slot]), plan.sizes[slot])

    def release(self) -> None:
        self._giveBack(list(self.blocks))

    def _giveBack(self, slots: list[Slot]) -> None:
        for slot in slots:
            self.version += 1
            del self.blocks[slot]
