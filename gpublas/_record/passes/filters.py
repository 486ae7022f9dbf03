"""Packs a convolution's constant weights once, instead of in every replay."""

from collections.abc import Sequence
from functools import partial

from gpublas._backends.base import Role
from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import float32
from gpublas._ops.kernels import Fused
from gpublas._record.constants import derivedOperand, isConstant
from gpublas._record.ops import Op, Operand, Step
from gpublas.nn._convolve import tiled, winograd

_PACKERS = {("tiledconv", "TiledConvolve"): tiled.PACK, ("winograd", "WinogradConvolve"): winograd.PACK}


def packFilters(step: Step) -> Step:
    ops = step.ops
    for kernel, packer in _PACKERS.items():
        ops = [_packed(op, packer, step) if op.runs(kernel) else op for op in ops]
    return step._replace(ops=ops)


def _origin(weights: Operand, step: Step) -> Operand:
    """If the weights are only a copy, such as a half type widened to float32, their source. Else the weights."""
    if not weights.buffer.isTemporary:
        return weights
    writers = [op for op in step.ops for x in op.operands if x.buffer is weights.buffer and x.role is not Role.READ]
    if len(writers) != 1 or not writers[0].runs(("copy", "Copy")):
        return weights
    copy, source = writers[0].operands
    isPlain = source.layout.contiguous and source.layout.shape == copy.layout.shape
    return source if isPlain and (copy.offset, copy.layout) == (weights.offset, weights.layout) else weights


def _packed(op: Op, packer: Fused, step: Step) -> Op:
    weights, scalars = _origin(op.operands[2], step), op.scalars
    if not isConstant(weights):
        return op
    shape = [int(value) for name, value in scalars.items() if name.startswith("shape.")]
    transposed = int(scalars["transposed"])
    purpose = packer.functor, *shape[-3:], transposed  # the groups and their maps; the batch does not matter
    return op.given(weights=derivedOperand(purpose, [weights], partial(pack, packer, shape, transposed)), isPacked=1)


def pack(packer: Fused, shape: Sequence[int], transposed: int, W: GPUArray) -> GPUArray:
    """The weights W in the order that the convolution reads them. `shape` holds the fields of a ConvShape."""
    groups, inmaps, outmaps = shape[-3:]
    sources, results = (outmaps, inmaps) if transposed else (inmaps, outmaps)
    taps = winograd.POINTS if packer is winograd.PACK else W.size // (groups * inmaps * outmaps)
    packed = allocate(W._layout.fresh((groups, tiled.inLanes(results) * sources * taps), float32))
    packer(1, 1, packed, W.astype(float32, copy=False), *shape, transposed)
    return packed
