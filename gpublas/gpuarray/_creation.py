"""New arrays. All are C-contiguous, on the default device unless `device=` names another."""

import math
import sys
from typing import Any

from gpublas._core.array import GPUArray, allocate, newLayout, uploaded
from gpublas._core.device import deviceOf
from gpublas._core.dtypes import FLOATS, boolean, float32, float64, int64
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout, toInteger
from gpublas._core.mempool import MemPool, checkAllocator, memPool
from gpublas._core.tracing import operation
from gpublas._ops.checks import toNumber
from gpublas._ops.copying import RANGE, denseAs, fill, toScalar
from gpublas._ops.functions import floor
from gpublas._ops.hostdata import toHostArray
from gpublas._ops.shaping import diagonal

_LARGEST = sys.float_info.max


@operation
def to_gpu(a: Any, allocator: MemPool | None = memPool, *, device: str | None = None) -> GPUArray:
    """Copies anything array-like to a new C-contiguous array on the device. The dtype stays the same."""
    checkAllocator("to_gpu", allocator)
    target = deviceOf(device, "to_gpu")
    if isinstance(a, GPUArray):
        return a.copy() if a.device == target.name else a.to(target.name)
    return uploaded(toHostArray("to_gpu", a), target)


def empty(
    shape: Any, dtype: Any = float32, allocator: MemPool | None = memPool, *, device: str | None = None
) -> GPUArray:
    """Returns a new array whose values are not initialised."""
    return allocate(newLayout("empty", shape, dtype, allocator, device))


def zeros(
    shape: Any, dtype: Any = float32, allocator: MemPool | None = memPool, *, device: str | None = None
) -> GPUArray:
    """Returns a new array of zeros."""
    return fill(allocate(newLayout("zeros", shape, dtype, allocator, device)), 0)


def ones(
    shape: Any, dtype: Any = float32, allocator: MemPool | None = memPool, *, device: str | None = None
) -> GPUArray:
    """Returns a new array of ones."""
    return fill(allocate(newLayout("ones", shape, dtype, allocator, device)), 1)


def full(
    shape: Any, fill_value: Any, dtype: Any = float32, allocator: MemPool | None = memPool, *, device: str | None = None
) -> GPUArray:
    """Returns a new array with `fill_value` in every element."""
    return fill(allocate(newLayout("full", shape, dtype, allocator, device)), fill_value, "full")


def _like(call: str, a: GPUArray, dtype: Any, allocator: MemPool | None, device: str | None) -> GPUArray:
    checkArrays(call, {"a": a})
    dtype = a.dtype if dtype is None else dtype
    return allocate(newLayout(call, a.shape, dtype, allocator, a.device if device is None else device))


@operation
def empty_like(
    a: GPUArray, dtype: Any = None, allocator: MemPool | None = memPool, *, device: str | None = None
) -> GPUArray:
    """Returns an uninitialised array with the shape of `a`, and by default with its dtype and device."""
    return _like("empty_like", a, dtype, allocator, device)


@operation
def zeros_like(
    a: GPUArray, dtype: Any = None, allocator: MemPool | None = memPool, *, device: str | None = None
) -> GPUArray:
    """Returns an array of zeros with the shape of `a`, and by default with its dtype and device."""
    return fill(_like("zeros_like", a, dtype, allocator, device), 0)


@operation
def ones_like(
    a: GPUArray, dtype: Any = None, allocator: MemPool | None = memPool, *, device: str | None = None
) -> GPUArray:
    """Returns an array of ones with the shape of `a`, and by default with its dtype and device."""
    return fill(_like("ones_like", a, dtype, allocator, device), 1)


@operation
def full_like(
    a: GPUArray, fill_value: Any, dtype: Any = None, allocator: MemPool | None = memPool, *, device: str | None = None
) -> GPUArray:
    """Returns an array of `fill_value` with the shape of `a`, and by default with its dtype and device."""
    return fill(_like("full_like", a, dtype, allocator, device), fill_value, "full_like")


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    allocator: MemPool | None = memPool,
    *,
    device: str | None = None,
) -> GPUArray:
    """Returns the vector start, start + step, …, which ends before `stop`. `arange(n)` gives 0 … n − 1.

    The dtype is by default int64 where all three are integers, and float32 otherwise.
    """
    if stop is None:
        start, stop = 0, start
    start, stop = toNumber("arange", "start", start), toNumber("arange", "stop", stop)
    step = toNumber("arange", "step", step)
    finite = abs(start) <= _LARGEST and abs(stop) <= _LARGEST and abs(step) <= _LARGEST
    if not (step and finite and math.isfinite((float(stop) - start) / step)):
        raise ValueError(f"arange: got start={start}, stop={stop}, step={step}, needs a step not 0 and a finite count")

    whole = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
    count = max(0, int(-((start - stop) // step)) if whole else math.ceil((stop - start) / step))
    layout = newLayout("arange", count, (int64 if whole else float32) if dtype is None else dtype, allocator, device)
    plan = _planRange("arange", layout, whole, start, start + (count - 1) * step)
    return plan(None, None, start, 0 if count == 1 else step)


@planner
def _planRange(call: str, out: Layout, whole: bool, first: float, last: float) -> Plan:
    for value in (first, last) if out.size else ():
        toScalar(call, value, out.dtype)
    if not whole or out.dtype in FLOATS or not out.size:
        return RANGE.plan(call, out, compute=float64)
    # Any number fits a bool, so only the integer dtypes are known to hold every value.
    return RANGE.plan(call, out, compute=int64 if out.dtype == boolean else RANGE.narrowest(out.dtype))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float32, *, device: str | None = None) -> GPUArray:
    """Returns an N×M matrix, by default square, with ones on diagonal k and zeros elsewhere.

    Diagonal 0 is the main one, and those with a positive k lie above it.
    """
    matrix = fill(allocate(newLayout("eye", (N, N if M is None else M), dtype, None, device)), 0)
    fill(diagonal(matrix, toInteger("eye", "k", k)), 1)
    return matrix


def linspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, *, dtype: Any = float32, device: str | None = None
) -> GPUArray:
    """Returns `num` evenly spaced numbers from `start` to `stop`. With `endpoint=False` they end one step before it.

    For an integer dtype, they are rounded down.
    """
    start, stop = float(toNumber("linspace", "start", start)), float(toNumber("linspace", "stop", stop))
    layout = newLayout("linspace", toInteger("linspace", "num", num), dtype, None, device)
    step = (stop - start) / max(num - bool(endpoint), 1)
    if not math.isfinite(step):
        raise ValueError(f"linspace: got start={start}, stop={stop}, needs a finite distance between them")
    if layout.dtype in FLOATS:
        points = RANGE.plan("linspace", layout, compute=float64)(None, None, start, step)
    else:  # the product is rounded before the sum, as in NumPy, since a last digit can decide the floor
        for end in (start, stop - step * (not endpoint)):
            toScalar("linspace", math.floor(end), layout.dtype)
        points = floor(RANGE.plan("linspace", layout.fresh(dtype=float64))(None, None, 0, step) + start)
        stop = math.floor(stop)
    if endpoint and num > 1:
        fill(points[-1], stop)
    return denseAs(points, layout.dtype)
