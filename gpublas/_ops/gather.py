"""Picking elements by index."""

import math
from functools import partial
from typing import Any

from gpublas._core.array import GPUArray, contiguous, uploaded
from gpublas._core.device import Device
from gpublas._core.dtypes import INDICES, carrier, int64, uint8
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout, toAxis
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes, outputOf
from gpublas._ops.copying import copyInto, toHostArray
from gpublas._ops.kernels import Each, FaultSite, Fused, Rows

_ELEMENTS = Each("take", "TakeElements")
_RUNS = Rows("take", "TakeRuns")
_OWN_RUNS = Fused("take", "CopyRuns")
_INDEX = FaultSite("take: index")
_LONG_RUN = 32  # bytes


@operation
def take(x: GPUArray, indices: Any, axis: int | None = None, out: GPUArray | None = None) -> GPUArray:
    """Returns the slices of x at `indices` along `axis`. Without an axis, it picks from the flattened x.

    Indices are int32 or int64, and negative ones count from the end. Indices on the host are uploaded. One that is out
    of range gives zeros, and raises IndexError no later than the next wait for the device.
    """
    if type(indices) is not GPUArray:
        checkArrays("take", {"x": x})
        indices = toIndices(indices, x._layout.device)
    return planTake("take", _INDEX, axis, out, x, indices)(out, x, indices)


def toIndices(indices: Any, device: Device, call: str = "take") -> GPUArray:
    """An array as it is, and host data uploaded."""
    if type(indices) is GPUArray:
        return indices
    host = toHostArray(call, indices)
    if host.size and (host.dtype.kind not in "iu" or host.max() >= 1 << 63):
        raise TypeError(f"{call}: got indices of {host.dtype}, needs integers that fit in int64")
    return uploaded(host.astype(int64), device)


@planner
def planTake(call: str, site: FaultSite, axis: Any, out: Layout | None, x: Layout, indices: Layout) -> Plan:
    checkDtypes(call, INDICES, indices=indices)
    first = 0 if axis is None else toAxis(call, axis, x.shape)
    end = x.ndim if axis is None else first + 1
    before, after = x.shape[:first], x.shape[end:]
    out = outputOf(call, out, x, before + indices.shape + after)
    outer, length, inner = math.prod(before), math.prod(x.shape[first:end]), math.prod(after)
    replan = partial(planTake, call, site, axis)

    source = x.reshaped((outer, length, inner))
    if source is None or not (out.contiguous and indices.contiguous):

        def staged(target: GPUArray, array: GPUArray, picks: GPUArray) -> None:
            direct = target if out.contiguous else None
            array, picks = array if source else array.copy(), contiguous(picks)
            result = planTake(call, site, axis, direct, array, picks)(direct, array, picks)
            if direct is None:
                copyInto(call, target, result)

        return Plan(staged, out, (x, indices), replan)

    unit, own = x.dtype.itemsize, _OWN_RUNS.source in x.device.backend.fused
    if (source.strides[2] == 1 or inner == 1) and (own or inner * unit >= _LONG_RUN):
        kernel = (_OWN_RUNS if own else _RUNS).plan(x.device, uint8, outer * indices.size, inner * unit)
        strides = [stride * unit for stride in source.strides]
    else:
        kernel, strides = _ELEMENTS.plan(x.device, carrier(x.dtype), outer, indices.size * inner), list(source.strides)
    scalars = (site.number, indices.dtype == int64, indices.size, length, inner, *strides)

    def launch(target: GPUArray, array: GPUArray, picks: GPUArray) -> None:
        kernel(target, array, picks, site.record(array), *scalars)

    return Plan(launch, out, (x, indices), replan)
