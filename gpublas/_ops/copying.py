"""Copies, casts, fills and uploads into existing arrays."""

from typing import Any

import numpy as np

from gpublas._core.array import GPUArray, uploaded
from gpublas._core.dtypes import FLOATS, NARROW, DType, HostArray, boolean, carrier, int32
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout, layoutOf
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import follower
from gpublas._ops.checks import checkWritable, isNumber, toNumber
from gpublas._ops.hostdata import toHostArray as toHostArray
from gpublas._ops.kernels import Map

_COPY = Map("copy", "Copy")
_FILL = Map("copy", "Fill")
RANGE = Map("copy", "Arange", generated="iota")

_ALWAYS_FINITE = 65504  # float16's largest


@planner
def planCopy(call: str, dest: Layout, source: Layout) -> Plan:
    """Broadcasts and casts."""
    checkWritable(call, dest, "the destination")
    if not source.broadcastsTo(dest.shape):
        raise ValueError(f"{call}: shape {source.shape} does not broadcast to the destination's shape {dest.shape}")
    if dest.dtype not in NARROW:
        return _COPY.plan(call, dest, source, compute=dest.dtype)
    if source.dtype != dest.dtype:
        return _COPY.plan(call, dest, source, compute=int32)
    return _COPY.plan(call, _asBits(dest), _asBits(source), compute=carrier(dest.dtype), result=dest.fresh())


def _asBits(x: Layout) -> Layout:
    return layoutOf(x.shape, x.strides, carrier(x.dtype), x.device, x.readOnly)


@planner
def _planCast(call: str, source: Layout, dtype: DType) -> Plan:
    return planCopy(call, source.fresh(dtype=dtype), source)


@arrayOperation
def cast(source: GPUArray, dtype: DType) -> GPUArray:
    return _planCast("copy", source, dtype)(None, source)


def denseAs(x: GPUArray, dtype: DType) -> GPUArray:
    """x itself if it is C-contiguous and of that dtype, else such a copy."""
    return x if x.dtype == dtype and x._layout.contiguous else cast(x, dtype)


def counting(layout: Layout) -> GPUArray:
    """A new array of integers that holds 0, 1, 2, … in C order."""
    return RANGE.plan("arange", layout)(None, None, 0, 1)


def copyInto(call: str, dest: GPUArray, source: GPUArray) -> GPUArray:
    return planCopy(call, dest, source)(dest, source)


@planner
def _planFill(call: str, dest: Layout) -> Plan:
    checkWritable(call, dest, "the array")
    return _FILL.plan(call, _asBits(dest), compute=carrier(dest.dtype))


@arrayOperation
def fill(dest: GPUArray, value: Any, call: str = "fill") -> GPUArray:
    isZero = type(value) is int and not value
    bits = 0 if isZero else int.from_bytes(toScalar(call, value, dest.dtype).tobytes(), "little")
    return _planFill(call, dest)(dest, bits)


def toScalar(call: str, value: Any, dtype: DType) -> HostArray:
    """A number as a 0-d host array. One that is too large becomes inf for a float dtype, and is refused otherwise."""
    number = toNumber(call, "the value", value)
    if -_ALWAYS_FINITE < number < _ALWAYS_FINITE and dtype in FLOATS:  # which saves the slow `errstate`
        return np.array(float(number), dtype)
    try:
        with np.errstate(over="ignore"):
            return np.array(float(number) if dtype in FLOATS else number, dtype)
    except (OverflowError, ValueError):
        raise ValueError(f"{call}: {number} does not fit in {dtype}") from None


@arrayOperation
def setFromHost(dest: GPUArray, value: Any, call: str = "set") -> None:
    host = toHostArray(call, value)
    if host.shape != dest.shape:
        raise ValueError(f"{call}: got shape {host.shape}, needs {dest.shape}")
    if dest.dtype not in FLOATS and host.dtype != dest.dtype and host.size:
        smallest, largest = (0, 1) if dest.dtype == boolean else (np.iinfo(dest.dtype).min, np.iinfo(dest.dtype).max)
        if host.dtype.kind not in "biu":
            raise TypeError(f"{call}: got {host.dtype} for an array of {dest.dtype}; convert it with astype()")
        if host.min() < smallest or host.max() > largest:
            raise ValueError(f"{call}: got values from {host.min()} to {host.max()}, which do not fit in {dest.dtype}")
    _upload(call, dest, host)


@arrayOperation
def assign(dest: GPUArray, value: Any) -> None:
    """`dest[...] = value`, with NumPy's broadcasting and casts."""
    if isinstance(value, GPUArray):
        copyInto("assignment", dest, value)
    elif isNumber(value):
        fill(dest, value, "assignment")
    else:
        _upload("assignment", dest, toHostArray("assignment", value))


def _upload(call: str, dest: GPUArray, host: HostArray) -> None:
    layout = dest._layout
    checkWritable(call, layout, "the array")
    host = np.asarray(host, layout.dtype, order="C")
    if layout.contiguous and host.shape == layout.shape and not follower():  # a tracer sees only launches write
        layout.device.upload(dest._ptr, host)
    else:
        copyInto(call, dest, uploaded(host, layout.device))
