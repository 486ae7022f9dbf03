"""Where an optimised step's temporaries lie: in one block on each device, which a function's recordings share."""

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


class Plan(NamedTuple):
    offsets: dict[Buffer, tuple[Device, int]]
    sizes: dict[Device, int]


def livesOf(ops: Sequence[Op], known: Iterable[tuple[Buffer, Life]]) -> dict[Buffer, Life]:
    """Of the temporaries that the ops use, and of the Buffers that are `known` to be used before or after them."""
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
    """The largest first, each at the lowest offset that is free throughout its life."""
    plan = Plan({}, {})
    for device in dict.fromkeys(life.device for life in lives.values()):
        buffers = sorted((b for b in lives if lives[b].device is device), key=lambda b: -lives[b].nbytes)
        nbytes, firsts, lasts = np.array([lives[buffer][1:] for buffer in buffers], np.int64).T
        sizes = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        offsets = np.zeros_like(sizes)
        for k, buffer in enumerate(buffers):
            rivals = np.flatnonzero((firsts[:k] <= lasts[k]) & (lasts[:k] >= firsts[k]))
            offsets[k] = offset = _lowestGap(offsets[rivals], sizes[rivals], sizes[k])
            plan.offsets[buffer] = device, offset
        plan.sizes[device] = int((offsets + sizes).max())
    return plan


def _lowestGap(offsets: np.ndarray, sizes: np.ndarray, wanted: int) -> int:
    """The first place with room for `wanted` bytes, beside these ranges, which may overlap each other."""
    order = offsets.argsort()
    freeFrom = np.maximum.accumulate(np.append(0, (offsets + sizes)[order]))
    fits = np.append(offsets[order] - freeFrom[:-1] >= wanted, True)
    return int(freeFrom[fits.argmax()])


class Arena:
    """It holds nothing between calls, so each recording may use all of it. It grows to the largest need."""

    def __init__(self) -> None:
        self.blocks: dict[Device, Block] = {}
        self.version = 0  # it moves before an address changes

    @property
    def nbytes(self) -> int:
        return sum(block.size for block in self.blocks.values())

    def serves(self, plan: Plan) -> bool:
        return not any(self._lacks(device, size) for device, size in plan.sizes.items())

    def growFor(self, plan: Plan) -> None:
        """The pool first gives back the old block and all else that it holds, so that the peak is not their sum."""
        for device, size in plan.sizes.items():
            if self._lacks(device, size):
                self._free(device)
                self.blocks[device] = device.pool.take(sizeClass(size), size)

    def release(self) -> None:
        for device in list(self.blocks):
            self._free(device)

    def _free(self, device: Device) -> None:
        self.version += 1
        self.blocks.pop(device, None)
        device.pool.freeHeld()

    def _lacks(self, device: Device, size: int) -> bool:
        return device not in self.blocks or self.blocks[device].size < size
