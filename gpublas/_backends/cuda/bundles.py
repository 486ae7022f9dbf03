"""Lays out the launch of a `Bundle`, for cu/skeletons/bundle.cuh."""

import struct
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

from gpublas._backends.base import Bundle, Loop
from gpublas._backends.cuda.schedule import THREADS, Schedule, residentBlocks, schedule, sourceOf, unitsOf

_PARAMETER_BYTES = 4096  # the most that every driver takes
_MOST_KINDS = 4  # each may have 8 KB of shared memory, and adds to the time of compiling


class _Member(NamedTuple):
    kind: str  # the type of its struct
    alone: Schedule
    nbytes: int


def fits(bundle: Bundle, multiprocessors: int) -> bool:
    """Whether all are sums or bookkeeping of ours that leave most of the chip idle, and one launch holds them."""
    if any(kernel.text or kernel.skeleton not in ("Reduce", "Each") for kernel, _ in bundle.loops):
        return False
    members = [_member(loop, multiprocessors) for loop in bundle.loops]
    small = all(member.alone.loop and member.alone.blocks <= multiprocessors for member in members)
    return small and len({member.kind for member in members}) <= _MOST_KINDS and len(members) <= _slots(members)[0]


def scheduleBundle(bundle: Bundle, multiprocessors: int) -> tuple[Schedule, int, Callable[[bytes], bytes]]:
    """A layer of the grid, the size of the kernel's struct, and the function that makes that from the bundle's head."""
    members, kernels = [_member(loop, multiprocessors) for loop in bundle.loops], [loop.kernel for loop in bundle.loops]
    kinds = sorted({member.kind for member in members})
    slots, slotBytes = _slots(members)
    size, heads = slots * (8 + slotBytes), list(pairwise(accumulate((k.headBytes for k in kernels), initial=0)))

    def arrange(head: bytes) -> bytes:
        filled = (
            struct.pack(f"q{slotBytes}s", kinds.index(member.kind), head[start:end] + member.alone.tail)
            for member, (start, end) in zip(members, heads, strict=True)
        )
        return b"".join(filled).ljust(size, b"\0")

    entry = "_".join(["bundle", *sorted({kernel.functor for kernel in kernels})])
    launch = f"using Launch = BundleKernel<{slots}, {slotBytes}, {', '.join(kinds)}>;"
    fit = min(2, *(residentBlocks(kernel.functor, kernel.operands or (kernel.type,)) for kernel in kernels))
    source = sourceOf(entry, "bundle", unitsOf(kernels), launch, name=entry, size=size, fit=fit)
    return Schedule(source, entry, max(member.alone.blocks for member in members), THREADS, b""), size, arrange


def _member(loop: Loop, multiprocessors: int) -> _Member:
    alone = schedule(*loop, multiprocessors, 0)
    return _Member(
        alone.loop.replace("<", f"<{loop.kernel.source}Unit::", 1), alone, loop.kernel.headBytes + len(alone.tail)
    )


def _slots(members: list[_Member]) -> tuple[int, int]:
    """How many there are, and the room in each."""
    slotBytes = max(member.nbytes for member in members)
    return _PARAMETER_BYTES // (8 + slotBytes), slotBytes
