"""Runs elementwise kernels that share an array as one `Chain`, and on the CPU inside the product that feeds them."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, combinations, pairwise, zip_longest
from operator import mul
from typing import NamedTuple

from gpublas._backends.base import (
    FROM_PRODUCT,
    MAX_CHAIN_HEAD_BYTES,
    MAX_LINKS,
    MAX_RANK,
    Chain,
    Gemm,
    Link,
    Loop,
    Role,
    Space,
)
from gpublas._record.grouping import conflict, grouped, joined, overlap
from gpublas._record.ops import Buffer, Op, Operand, Step

_MOST_OPERANDS = 24  # of all the links, which bounds a CUDA kernel's registers and parameters
_SMALL = 4096  # elements, up to which a launch costs more than any way of walking them
_LEAST_AREA = 128  # elements in the two inner axes of a larger space, which the CPU takes at once


class Walk(NamedTuple):
    """How an op goes through one operand, in the chain's space."""

    operand: Operand | None  # None for an iota
    type: str
    strides: tuple[int, ...]

    def sameAs(self, other: "Walk") -> bool:
        """Whether they meet the same elements at the same moments."""
        a, b = self.operand, other.operand
        return bool(a and b and a.address == b.address and overlap(a, b)) and self[1:] == other[1:]


def fuseChains(step: Step) -> Step:
    """Joins neighbouring Maps into Chains. A result that is only handed on within its chain never reaches memory."""
    ops: list[Op] = []
    readLater: set[Buffer] = set()
    for group in reversed(grouped(step.ops, _isMap, _belong)):
        ops.append(group[0] if len(group) == 1 else _chained(group, lambda x: x in readLater or step.isObservable(x)))
        readLater.update(operand.buffer for operand in ops[-1].operands if operand.role is not Role.WRITE)
    return step._replace(ops=ops[::-1])


def _isProduct(op: Op) -> bool:
    return type(op.launch.descriptor) is Gemm and "epilogue" in op.launch.device.backend.fused


def _isMap(op: Op) -> bool:
    """Whether it is one of our Maps, and reaches no memory but through its loop.

    A large one that gathers its elements is left to its own loop, which works through a transpose in squares.
    """
    loop = op.launch.descriptor
    if type(loop) is not Loop or type(loop.geometry) is not Space or loop.kernel.text:
        return False
    gathers = any(abs(strides[0]) > 1 for strides in loop.geometry.strides)
    ownFields = op.launch.parameters[len(loop.kernel.operands) :]
    return not any(field.role for field in ownFields) and not (gathers and math.prod(loop.geometry.sizes) > _SMALL)


def _belong(earlier: list[Op], later: list[Op]) -> bool:
    """Whether the two groups share an array, and can run together element by element."""
    first, ops = earlier[0], earlier + later
    if not (_isProduct(first) or _isMap(first)) or first.launch.device is not later[0].launch.device:
        return False
    factors = first.operands[1:] if _isProduct(first) else []  # a product reads these until its last block
    used = [operand for op in earlier for operand in op.operands if operand not in factors]
    shares = any(overlap(a, b) for a in used for op in later for b in op.operands)
    if not (shares and _withinLimits(ops) and (sizes := _commonSizes(ops))):
        return False

    walks = [(walk, walk.operand) for op in ops for walk in _walks(op, sizes) if walk.operand]
    outOfStep = (conflict(a, b) and not walk.sameAs(other) for (walk, a), (other, b) in combinations(walks, 2))
    return not any(outOfStep) and not any(conflict(a, factor) for _, a in walks for factor in factors)


def _withinLimits(ops: Sequence[Op]) -> bool:
    maps = [op for op in ops if not _isProduct(op)]
    operands, headBytes = sum(len(_spaceOf(op).strides) for op in maps), sum(8 * len(op.launch.fields) for op in ops)
    return len(maps) <= MAX_LINKS and operands <= _MOST_OPERANDS and headBytes <= MAX_CHAIN_HEAD_BYTES


def _chained(ops: Sequence[Op], isNeeded: Callable[[Buffer], bool]) -> Op:
    """One op that runs `ops` as a Chain.

    It stores the last result, and any other whose buffer `isNeeded` afterwards, unless a later link overwrites that.
    """
    sizes, product = _commonSizes(ops), ops[0].launch.descriptor
    numbered = dict(enumerate(ops, FROM_PRODUCT if type(product) is Gemm else 0))
    walks = {number: _walks(op, sizes) for number, op in numbered.items()}

    links: list[Link] = []
    parts: list[Op] = []  # each without the operands that are handed on
    for number, op in numbered.items():
        if type(loop := op.launch.descriptor) is Loop:
            result, *inputs = walks[number]
            earlier = [k for k in reversed(walks) if k < number]
            sources = tuple(next((k for k in earlier if walks[k][0].sameAs(walk)), None) for walk in inputs)
            replaced = any(walks[k][0].sameAs(result) for k in walks if k > number)
            stored = not replaced and (op is ops[-1] or isNeeded(op.operands[0].buffer))
            links.append(Link(loop.kernel, tuple(walk.strides for walk in walks[number]), sources, stored))

            handedOn = [not stored, *(source is not None for source in sources)]
            arguments = (None if gone else x for x, gone in zip_longest(op.arguments, handedOn))
            parts.append(op._replace(arguments=tuple(arguments)))

    if type(product) is Gemm:
        parts.insert(0, _productBefore(parts, ops[0], links, walks, isNeeded))
    chain = Chain(sizes, tuple(links), product if type(product) is Gemm else None)
    return joined(parts, chain, ops[0].launch.device.backend.prepareChain(chain))


def _productBefore(
    parts: Sequence[Op],
    product: Op,
    links: Sequence[Link],
    walks: dict[int, list[Walk]],
    isNeeded: Callable[[Buffer], bool],
) -> Op:
    """The product that begins a chain.

    If only the chain reads its result, it writes that into the memory of a later result with the same layout, where
    there is one, and so needs no memory of its own.
    """
    own = product.operands[0]
    if own.role is not Role.WRITE or isNeeded(own.buffer):
        return product
    loaded = [operand for op in (product, *parts) for operand in op.operands if operand.role is Role.READ]
    for number, link in reversed(list(enumerate(links))):
        if link.stored and walks[number][0][1:] == walks[FROM_PRODUCT][0][1:]:
            result = parts[number].operands[0]
            if not any(overlap(result, operand) for operand in loaded):
                return product._replace(arguments=(result, *product.arguments[1:]))
        if FROM_PRODUCT in link.sources:  # an earlier link would overwrite what this one reads
            break
    return product


def _spaceOf(op: Op) -> Space:
    """The loops of a Map, or for a product those that walk its result."""
    work = op.launch.descriptor
    if type(work) is Gemm:
        return Space((work.n, work.m, work.batch), ((1, work.ldc, work.strideC),))
    assert type(work) is Loop
    assert type(work.geometry) is Space
    return work.geometry


def _commonSizes(ops: Sequence[Op]) -> tuple[int, ...]:
    """The loops that the ops' own loops can all be cut into. Empty if there are none that are worth running."""
    spaces = [_spaceOf(op) for op in ops]
    ends = sorted({1, *(end for space in spaces for end in accumulate(space.sizes, mul))})
    if any(math.prod(space.sizes) != ends[-1] for space in spaces) or any(b % a for a, b in pairwise(ends)):
        return ()
    sizes = tuple(b // a for a, b in pairwise(ends)) or (1,)
    if type(product := ops[0].launch.descriptor) is Gemm:
        sizes = (1, *sizes) if product.n == 1 else sizes
        if sizes[0] != product.n:
            return ()
    crumbs = ends[-1] > _SMALL and math.prod(sizes[:2]) < _LEAST_AREA
    return () if crumbs or len(sizes) > MAX_RANK else sizes


def _walks(op: Op, sizes: tuple[int, ...]) -> list[Walk]:
    """How the op walks its result, and then each input that it takes element by element, in loops of these sizes."""
    space, work = _spaceOf(op), op.launch.descriptor
    starts = list(accumulate(space.sizes[:-1], mul, initial=1))
    places = []  # for each of the common axes: the op's own axis, and how many steps along it one step is
    for start in accumulate(sizes[:-1], mul, initial=1):
        axis = max(axis for axis, own in enumerate(starts) if own <= start)
        places.append((axis, start // starts[axis]))

    types = work.kernel.operands if type(work) is Loop else (work.type,) if type(work) is Gemm else ()
    return [
        Walk(x if type(x) is Operand else None, name, tuple(strides[axis] * steps for axis, steps in places))
        for x, name, strides in zip(op.arguments, types, space.strides, strict=False)
    ]
