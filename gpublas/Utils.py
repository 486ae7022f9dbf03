"""Copying, joining, cutting and repeating arrays of any dtype."""

from collections.abc import Sequence
from itertools import accumulate

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import STORAGE
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout, toAxis, toInteger, toIntegers
from gpublas._core.tracing import operation
from gpublas._ops import joining
from gpublas._ops.checks import checkDtypes, outputOf
from gpublas._ops.copying import planCopy

__all__ = ["concatenate", "copy", "split", "tile"]


@planner
def _planCopy(call: str, dest: Layout | None, source: Layout) -> Plan:
    return planCopy(call, outputOf(call, dest, source, source.shape, name="dest"), source)


@operation
def copy(dest: GPUArray | None, source: GPUArray) -> GPUArray:
    """Copies `source` into `dest`, of the same shape and dtype, and returns `dest`. For None it makes a new array."""
    return _planCopy("copy", dest, source)(dest, source)


def _sections(ary: GPUArray, sizes: Sequence[int], axis: int) -> list[GPUArray]:
    before = (slice(None),) * axis
    return [ary[(*before, slice(end - size, end))] for size, end in zip(sizes, accumulate(sizes), strict=True)]


@operation
def concatenate(arrays: Sequence[GPUArray], axis: int, out: GPUArray | None = None) -> GPUArray:
    """Joins arrays of one dtype whose shapes differ only along `axis`."""
    call = "concatenate"
    named = joining.namedArrays(call, arrays)
    checkDtypes(call, tuple(STORAGE), **named, **({"out": out} if type(out) is GPUArray else {}))
    return joining.concatenate(list(named.values()), toInteger(call, "axis", axis), out)


@operation
def split(ary: GPUArray, sections: Sequence[int], axis: int) -> list[GPUArray]:
    """Cuts `ary` along `axis` into contiguous copies whose sizes are `sections`."""
    checkArrays("split", {"ary": ary})
    axis, sizes = toAxis("split", axis, ary.shape), toIntegers("split", "sections", sections)
    if sum(sizes) != ary.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(
            f"split: got sections {sizes}, needs sizes that add up to {ary.shape[axis]}, "
            f"the length of axis {axis} of shape {ary.shape}"
        )
    return [section.copy() for section in _sections(ary, sizes, axis)]


@operation
def tile(ary: GPUArray, times: int, axis: int) -> GPUArray:
    """Joins `times` copies of `ary` end to end along `axis`."""
    checkArrays("tile", {"ary": ary})
    axis, times = toAxis("tile", axis, ary.shape), toInteger("tile", "times", times)
    if times < 0:
        raise ValueError(f"tile: got times={times}, needs at least 0")
    return joining.repeated(ary, axis, times, each=False)
