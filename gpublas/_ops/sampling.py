"""Counter-based random streams, whose state lives on the device so that a replay draws fresh numbers."""

import os
import weakref
from typing import Any, Self, SupportsIndex

import numpy as np

from gpublas._core import tape
from gpublas._core.array import GPUArray, uploaded
from gpublas._core.device import Device
from gpublas._core.dtypes import HostArray, int64
from gpublas._core.launch import Plan
from gpublas._core.layout import Layout, toInteger
from gpublas._interrupts import Lock
from gpublas._ops.kernels import Each, Map

BERNOULLI = Map("random", "Bernoulli", generated="philox")
WHOLE_NUMBERS = Map("random", "Integers", generated="philox")
_NEXT_DRAW = Each("random", "NextDraw", updates="state")
_drawing = Lock()  # a draw is two launches, and another thread's between them would repeat its numbers
_alive: set["weakref.ref[Stream]"] = set()  # a WeakSet's callback is Python, which could swallow a Ctrl-C


class Stream:
    """A key, and on each device the number of draws made there: `philox` in cu/include/types.h.

    Element i of draw n is a function of (key, n, i) alone, so it is the same on every backend and for any strides.
    """

    _seeded = True  # whether the key was chosen, and did not come from the OS

    def __new__(cls, *_: Any) -> Self:
        stream = super().__new__(cls)  # a copy comes this way too
        _alive.add(weakref.ref(stream, _alive.discard))
        return stream

    def __init__(self, seed: int | None = None, call: str = "seed") -> None:
        self._states: dict[Device, GPUArray] = {}
        self.seed(seed, call)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A copy of a layer that holds `random.normal` or the like still draws from the default stream."""
        return "defaultStream" if self is defaultStream else super().__reduce_ex__(protocol)

    def seed(self, seed: int | None, call: str = "seed") -> None:
        key = int.from_bytes(os.urandom(8)) if seed is None else toInteger(call, "the seed", seed)
        if not 0 <= key < 1 << 64:
            raise ValueError(f"{call}: got seed {key}, needs an integer from 0 to 2**64 - 1")
        tape.hostAccess("seeding")
        self.seek(key, {})
        self._seeded = seed is not None

    def position(self) -> tuple[int, dict[str, int]]:
        """The key, and the number of draws on each device that has made any. It waits for those devices."""
        draws = self._startDraws | {device.name: int(state.get()[1]) for device, state in self._states.items()}
        return self._key, {name: count for name, count in draws.items() if count}

    def seek(self, key: int, draws: dict[str, int]) -> None:
        """Goes to a `position`, without opening any device."""
        self._key, self._startDraws, self._seeded = key, draws, True
        for device, state in self._states.items():
            state.set(self._startOn(device))  # in place, because recordings hold the address

    def leaveParent(self) -> None:
        """In a forked child, takes a key of its own unless one was chosen. A GPU's state is out of a child's reach."""
        if not self._seeded:
            self._states = {device: state for device, state in self._states.items() if device.name == "cpu"}
            with tape.unwatched():
                self.seed(None)

    def _startOn(self, device: Device) -> HostArray:
        return np.array([self._key, self._startDraws.get(device.name, 0)], np.uint64).view(np.int64)

    def state(self, device: Device) -> GPUArray:
        if device not in self._states:
            with tape.unwatched():
                self._states.setdefault(device, uploaded(self._startOn(device), device))
        return self._states[device]

    def draw(self, plan: Plan, out: GPUArray | None, inputs: tuple[GPUArray, ...], *scalars: Any) -> GPUArray:
        """Runs the plan of a Map with a "philox" operand on the next draw."""
        state = self.state(plan.output.device)
        with _drawing:
            out = plan(out, *inputs, state, *scalars)
            _NEXT_DRAW(1, 1, state)
        return out


defaultStream = Stream()


def drawBits(call: str, like: Layout) -> GPUArray:
    """64 bits from the default stream for each element, as int64."""
    return defaultStream.draw(WHOLE_NUMBERS.plan(call, like.fresh(dtype=int64)), None, (), 0, 2**64 - 1)


def _afterFork() -> None:
    global _drawing
    _drawing = Lock()
    for reference in list(_alive):
        if stream := reference():
            stream.leaveParent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_afterFork)
