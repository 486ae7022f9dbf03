"""Rotary position embedding."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpublas._core import tape
from gpublas._core.array import GPUArray, uploaded
from gpublas._core.device import Device
from gpublas._core.dtypes import INDICES, int64
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes, checkRank
from gpublas._ops.kernels import Rows
from gpublas.nn._checks import packed, toReal, wrongShape
from gpublas.nn._sight import fieldsOf, newHeads, withRows

_ROTATE = Rows("rotary", "Rotate")

Frequencies = float | Sequence[float]


@operation
def rotary(x: GPUArray, frequencies: Frequencies = 10000, positions: GPUArray | None = None) -> GPUArray:
    """Applies rotary position embedding to x (B, heads, T, size).

    Along the last axis, each pair (x[i], x[i + size/2]) is rotated by the angle position·frequencies[i]. `frequencies`
    is size/2 numbers, or one number, the base, which stands for base^(−2i/size). `positions` is (T), (1, T) or (B, T)
    integers, by default 0 … T − 1. The result has the shape of x, but in memory T comes before the heads.
    """
    return _rotate("rotary", x, frequencies, positions, 1)


@operation
def rotaryGrad(grad: GPUArray, frequencies: Frequencies = 10000, positions: GPUArray | None = None) -> GPUArray:
    """Returns the gradient of `rotary`'s x, which is `grad` rotated back by the same angles."""
    return _rotate("rotaryGrad", grad, frequencies, positions, -1)


def _rotate(call: str, x: GPUArray, frequencies: Any, positions: GPUArray | None, direction: int) -> GPUArray:
    if isinstance(frequencies, list) or (isinstance(frequencies, np.ndarray) and frequencies.ndim):
        frequencies = tuple(frequencies)
    steps, wide, stride = _plan(call, x, positions, frequencies)
    (batch, heads, tokens, size), y = x.shape, newHeads(x, x.shape)
    arrays = y, *fieldsOf(withRows(x)), steps, packed(positions)
    _ROTATE(batch * tokens * heads, size // 2, *arrays, wide, stride, heads, tokens, direction)
    return y


@planner
def _plan(call: str, x: Layout, positions: Layout | None, frequencies: Any) -> tuple[GPUArray, bool, int]:
    """The kernel's `steps`, `wide` and `positionStride`."""
    checkDtypes(call, x=x)
    checkRank(call, 4, x=x)
    batch, _, tokens, size = x.shape
    if size % 2:
        raise wrongShape(call, "x", x, "(B, heads, T, an even size)")
    if isinstance(frequencies, tuple):
        if len(frequencies) != size // 2:
            raise ValueError(f"{call}: got {len(frequencies)} frequencies, needs {size // 2} for heads of size {size}")
        values = tuple(toReal(call, "a frequency", value) for value in frequencies)
    else:
        base = toReal(call, "the base", frequencies, 1)
        values = tuple(base ** (-index / size) for index in range(0, size, 2))
    if positions is None:
        return _stepsOn(x.device, values), False, 0
    checkDtypes(call, INDICES, positions=positions)
    if positions.shape not in ((tokens,), (1, tokens), (batch, tokens)):
        raise wrongShape(call, "positions", positions, f"({tokens},) or ({batch}, {tokens})")
    return _stepsOn(x.device, values), positions.dtype == int64, tokens if positions.size > tokens else 0


@lru_cache(maxsize=32)
def _stepsOn(device: Device, frequencies: tuple[float, ...]) -> GPUArray:
    """In units of 2⁻⁶⁴ turns."""
    steps = [round(math.remainder(frequency / math.tau, 1) * 2**64) % 2**64 for frequency in frequencies]
    with tape.unwatched():
        return uploaded(np.array(steps, np.uint64).view(np.int64), device)
