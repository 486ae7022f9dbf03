"""Turns a kernel and its geometry into CUDA source and a grid. The loops themselves are in cu/skeletons."""

import math
import re
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpublas._backends import sources
from gpublas._backends.base import Extent, Geometry, Kernel, Reduction, Space

THREADS = 256
WARP = 32
_BYTES = {"f64": 8, "i64": 8, "f32": 4, "i32": 4, "f16": 2, "bf16": 2, "i16": 2, "u16": 2}

# For each multiprocessor. They were tuned on an H200.
_MOST_THREADS = 256 * THREADS  # beyond that, threads stride; with fewer, the last blocks leave the chip half idle
_FULL_THREADS = 2048  # as many as run at once
_BUSY_THREADS = 512  # with fewer, rows get larger teams
_SPLIT_BLOCKS = 16  # of a reduction

_ROW_TEAM = 32
_PACKS = 4  # what a member of a team is dealt where there is work enough: the loads that it has in flight
_KEPT_ELEMENTS = 32  # the most of one row that a member holds in registers

# The functors that call `team.keep`, and how many packs of each row a member should hold.
_KEEPING = dict.fromkeys(("SoftMax", "LogSoftMax", "SpanPeaksAndSums", "CrossEntropy", "SoftCrossEntropy"), 8)
_KEEPING["AttentionWeights"] = 8
_KEEPING |= dict.fromkeys(("LayerNorm", "RMSNorm", "GroupNorm", "InstanceNorm"), 8)
_KEEPING |= dict.fromkeys(("SoftMaxGrad", "LayerNormGrad", "RMSNormGrad", "GroupNormGrad", "InstanceNormGrad"), 4)

# These keep so much for each element that a pack of 8 or 16 needs over 128 registers.
_HEAVY = {"CrossMapResponseGrad", "ArgMax", "ArgMin"}
# These hold a long row or two, and more in passing, which in float64 needs over 128 registers.
_CROWDED = {"LayerNormGrad", "RMSNormGrad", "SoftCrossEntropy"}
# These need so little that four blocks fit, with 64 registers a thread.
_LIGHT = {"Sum", "Mean", "L1Norm", "Max", "Min"}

# Each block of a split reduction has a ticket, and at most WARP partial results of 256 bytes.
_MOST_SPLIT_BLOCKS = 2048
_TICKET_BYTES = 4 * _MOST_SPLIT_BLOCKS
SCRATCH_BYTES = _TICKET_BYTES + _MOST_SPLIT_BLOCKS * WARP * 256

# Any file may hold Rows functors beside the one that is wanted, and those need Team.
_SOURCE = """\
#define KEPT_PACKS {kept}
namespace gb {{
#include "skeletons/rows.cuh"
#include "skeletons/{skeleton}.cuh"
{functors}
{launch}
static_assert(sizeof(Launch) == {size}, "Python packs other fields than {name} declares");
}}
extern "C" __global__ void __launch_bounds__({threads}, {fit}) {entry}(const __grid_constant__ gb::Launch launch) {{
    launch.run();
}}
"""


class Schedule(NamedTuple):
    """A launch of `entry`, whose one argument is the call's head followed by `tail`."""

    source: str
    entry: str
    blocks: int
    threads: int
    tail: bytes
    loop: str = ""  # the argument's type, if it gives the same bits on any grid and leaves the shared scratch alone


def schedule(kernel: Kernel, geometry: Geometry, multiprocessors: int, scratchAddress: int) -> Schedule:
    """`scratchAddress` holds SCRATCH_BYTES, zeroed once, which the launches of one stream share."""
    arguments = [f"{kernel.functor}<{kernel.type}>", *kernel.operands]
    entry = "_".join([kernel.functor, kernel.type, *kernel.operands])
    tail = geometry.pack()
    threads, kept, anyGrid = THREADS, 0, kernel.skeleton == "Each"

    if isinstance(geometry, Space):
        blocks = mapBlocks(geometry, packWidth(kernel.operands))
    elif isinstance(geometry, Reduction):
        columns, team, groups, splits = _shareReduction(geometry, packWidth(kernel.operands[1:]), multiprocessors)
        arguments.insert(1, str(columns).lower())
        entry += "_columns" if columns else "_rows"
        blocks, anyGrid = groups * splits, splits == 1
        tail += struct.pack("qqPP", team, splits, scratchAddress, scratchAddress + _TICKET_BYTES)
    elif kernel.skeleton == "Rows":
        team, kept = _shareRows(kernel, geometry, multiprocessors)
        threads = team if team > WARP else THREADS  # a team of several warps meets at its block's barriers
        blocks = _divideUp(geometry.rows * team, threads)
        tail += struct.pack("q", team)
    elif kernel.skeleton == "Fused":
        blocks = geometry.rows * geometry.columns
    else:
        blocks = _divideUp(geometry.rows * geometry.columns, THREADS)

    loop = f"{kernel.skeleton}Kernel<{', '.join(arguments)}>"
    source = sourceOf(
        entry,
        kernel.skeleton.lower(),
        kernel.text or f'#include "{kernel.source}.cu"',
        f"using Launch = {loop};",
        name=kernel.functor,
        size=kernel.headBytes + len(tail),
        fit=residentBlocks(kernel.functor, kernel.operands or (kernel.type,)),
        kept=kept,
    )
    return Schedule(source, entry, bounded(blocks, multiprocessors, threads), threads, tail, loop if anyGrid else "")


def sourceOf(
    entry: str, skeleton: str, functors: str, launch: str, *, name: str, size: int, fit: int, kept: int = 0
) -> str:
    """The kernel `entry`, which runs the struct of `size` bytes that `launch` declares. `fit` is `residentBlocks`."""
    texts = {"entry": entry, "skeleton": skeleton, "functors": functors, "launch": launch, "name": name}
    return _SOURCE.format(**texts, size=size, threads=THREADS, fit=fit, kept=kept)


def unitsOf(kernels: Iterable[Kernel]) -> str:
    """The files of several kernels, each in a namespace `<file>Unit`, after the headers that they share.

    A functor that a header defines is found in that namespace too.
    """
    headers, units = [], []
    for name in sorted({kernel.source for kernel in kernels}):
        headers += re.findall(r'^#include ".+"', (sources.FOLDER / f"{name}.cu").read_text("utf-8"), re.MULTILINE)
        units.append(f'namespace {name}Unit {{\nusing namespace gb;\n#include "{name}.cu"\n}}')
    return "\n".join(headers + units)


def mapBlocks(space: Space, width: int) -> int:
    """The blocks that give each thread one pack of `width` elements."""
    return _divideUp(_packs(space, width), THREADS)


def bounded(blocks: int, multiprocessors: int, threads: int = THREADS) -> int:
    return min(blocks, _MOST_THREADS * multiprocessors // threads)


def residentBlocks(functor: str, stored: Sequence[str]) -> int:
    """How many blocks must fit a multiprocessor. Left to itself, ptxas spills registers to fit in one more."""
    if functor in _LIGHT and set(stored) == {"f32"}:
        return 4
    if (functor in _CROWDED and "f64" in stored) or functor == "GroupNormGrad":  # that holds each element's scale too
        return 1
    narrow = min(_BYTES.get(name, 1) for name in stored) < 4
    return 1 if narrow and functor in _HEAVY else 2


def _shareReduction(reduction: Reduction, width: int, multiprocessors: int) -> tuple[bool, int, int, int]:
    """Whether packs run across results, the threads of a team, the groups of slots and the blocks of a group."""
    kept, folded = reduction
    columns = kept.sizes[0] > 1 and (folded.sizes[0] == 1 or abs(kept.strides[1][0]) < abs(folded.strides[0][0]))
    slots, terms = _packs(kept, width if columns else 1), _packs(folded, 1 if columns else width)

    # Folding a team costs time, so it is no larger than fills the chip, or than reads whole lines along a row.
    filling = _divideUp(_FULL_THREADS * multiprocessors, slots)
    team = min(THREADS, _powerOfTwo(min(_divideUp(terms, _PACKS), filling if columns else max(filling, _ROW_TEAM))))
    if columns:  # a warp reads neighbouring columns, so the team gets only what is left of the block
        team = min(team, THREADS // min(WARP, _powerOfTwo(slots)))
    groups = _divideUp(slots * team, THREADS)

    wanted = min(_MOST_SPLIT_BLOCKS, _SPLIT_BLOCKS * multiprocessors)
    splits = min(wanted // groups, terms // (2 * _PACKS * team)) if THREADS // team <= WARP else 1
    return columns, team, groups, max(1, splits)


def _shareRows(kernel: Kernel, extent: Extent, multiprocessors: int) -> tuple[int, int]:
    """The threads of a team, and KEPT_PACKS of cu/skeletons/rows.cuh. Two members read a whole 32-byte sector."""
    width = packWidth([kernel.type])
    packs, mostKept = _divideUp(extent.columns, width), min(8, _KEPT_ELEMENTS // width)
    dealt = min(_KEEPING[kernel.functor], mostKept) if kernel.functor in _KEEPING else _PACKS
    wanted = max(2, _divideUp(packs, dealt), _divideUp(_BUSY_THREADS * multiprocessors, extent.rows))
    team = min(THREADS, _powerOfTwo(min(packs, wanted)))
    share = _divideUp(packs, team)
    if kernel.functor not in _KEEPING or share > mostKept:
        return team, 0
    return team, max(_PACKS, _powerOfTwo(share))


def packWidth(types: Sequence[str]) -> int:
    """As in cu/skeletons/common.cuh."""
    return 16 // max(_BYTES.get(name, 1) for name in types)


def _packs(space: Space, width: int) -> int:
    return _divideUp(space.sizes[0], width) * math.prod(space.sizes[1:])


def _divideUp(a: int, b: int) -> int:
    return -(-a // b)


def _powerOfTwo(n: int) -> int:
    return 1 << (n - 1).bit_length()
