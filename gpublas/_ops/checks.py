"""Checks that planners share. Each message names the call, what it got and what it needs."""

from typing import Any

import numpy as np

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import FLOATS, DType, listed
from gpublas._core.habits import adviceOnDtype
from gpublas._core.layout import Layout, Shape
from gpublas._errors import brief


def checkDtypes(call: str, allowed: tuple[DType, ...] = FLOATS, /, **arrays: Layout | GPUArray) -> None:
    """The arrays must have the same dtype, one of `allowed`."""
    (firstName, first), *others = arrays.items()
    if first.dtype not in allowed:
        raise TypeError(f"{call}: {firstName} is {first.dtype}, needs {listed(allowed)}; convert it with astype()")
    for name, array in others:
        if array.dtype != first.dtype:
            raise TypeError(
                f"{call}: {firstName} is {first.dtype} but {name} is {array.dtype}; convert one with astype()"
            )


def checkRank(call: str, ndim: int, /, **arrays: Layout | GPUArray) -> None:
    for name, array in arrays.items():
        if array.ndim != ndim:
            raise ValueError(f"{call}: {name} has shape {array.shape}, needs {ndim} {'axis' if ndim == 1 else 'axes'}")


def checkSameShape(call: str, /, **arrays: Layout | GPUArray) -> None:
    (firstName, first), *others = arrays.items()
    for name, array in others:
        if array.shape != first.shape:
            raise ValueError(f"{call}: {firstName} has shape {first.shape} but {name} has shape {array.shape}")


def checkWritable(call: str, out: Layout, name: str = "out") -> None:
    if out.readOnly:
        raise ValueError(f"{call}: {name} is read-only")
    if out.overlapsItself():
        raise ValueError(f"{call}: {name} overlaps itself (shape {out.shape}, strides {out.strides} in elements)")


def outputOf(call: str, out: Layout | None, like: Layout, shape: Shape, *dtypes: DType, name: str = "out") -> Layout:
    """`out` if it can take the result, or the layout of a new array. The dtype is `like`'s, or one of `dtypes`."""
    dtypes = dtypes or (like.dtype,)
    if out is None:
        return like.fresh(shape, dtypes[0])
    if out.shape != shape:
        raise ValueError(f"{call}: {name} has shape {out.shape}, needs {shape}")
    if out.dtype not in dtypes:
        raise TypeError(f"{call}: {name} is {out.dtype}, needs {listed(tuple(dict.fromkeys(dtypes)))}")
    checkWritable(call, out, name)
    return out


def checkBeta(call: str, out: object, beta: float) -> None:
    if out is None and toNumber(call, "beta", beta) != 0:
        raise ValueError(f"{call}: got beta={beta} but no out for it to scale")


def isNumber(value: Any) -> bool:
    return isinstance(value, (int, float)) or (isinstance(value, np.generic) and value.dtype.kind in "biufV")


def toNumber(call: str, name: str, value: Any) -> float:
    """Returns a real Python or NumPy scalar, or a 0-d NumPy array, as a Python number. Others raise TypeError."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if not isNumber(value):
        raise TypeError(f"{call}: got {brief(value)} for {name}, needs a real number{adviceOnDtype(type(value))}")
    return value.item() if isinstance(value, np.generic) else value  # type: ignore[no-any-return]


def overlap(a: GPUArray, b: GPUArray) -> bool:
    """Whether the spans of memory that hold the two arrays meet."""
    x, y = a._layout, b._layout
    return bool(x.size and y.size) and x.low - y.high < b._ptr - a._ptr < x.high - y.low


def shareElements(a: GPUArray, b: GPUArray) -> bool:
    """Whether two arrays have a byte in common, which interleaved views of one array may not."""
    return overlap(a, b) and np.shares_memory(np.asarray(_Addresses(a)), np.asarray(_Addresses(b)))


class _Addresses:
    """Lets NumPy reason about an array's addresses, which it must never read."""

    def __init__(self, array: GPUArray) -> None:
        self.__array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "strides": array.strides,
            "typestr": f"V{array.dtype.itemsize}",
            "data": (array._ptr, True),
        }
