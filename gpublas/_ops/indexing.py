"""Indexing by integer arrays and masks, with NumPy's rules. Basic indexing is in _core/views.py."""

from typing import Any, NamedTuple

import numpy as np

from gpublas._core import views
from gpublas._core.array import GPUArray, allocate, uploaded
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, toAxis
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import operand
from gpublas._ops.checks import checkWritable, isNumber
from gpublas._ops.copying import fill, toScalar
from gpublas._ops.elementwise import where
from gpublas._ops.gather import toIndices
from gpublas._ops.hostdata import toHostArray
from gpublas._ops.kernels import FaultSite
from gpublas._ops.promotion import checkHolds, promoted
from gpublas._ops.scans import nonzero, whereTrue
from gpublas._ops.selection import Selection, addTo, pick, put
from gpublas._ops.shaping import flatOrAxis, shapeOf

_SITES = {call: FaultSite(f"{call}: index") for call in ("GPUArray", "take_along_axis", "put_along_axis", "scatterAdd")}


class _Key(NamedTuple):
    """What is left of a key once its basic part has been applied."""

    view: GPUArray
    arrays: dict[int, GPUArray]  # by the first axis of the view that each indexes
    adjacent: bool  # if not, NumPy puts the selected axes first


def _parse(x: GPUArray, key: Any) -> _Key:
    if type(key) is GPUArray and key.ndim and x.ndim:
        return _Key(x, {0: _onDevice("GPUArray", key, x, 0)}, True)
    items = [item if views.isBasic(item) else _asArray(item) for item in (key if isinstance(key, tuple) else (key,))]
    widths = [0 if item is None or item is Ellipsis else item.ndim if _isMask(item) else 1 for item in items]
    if sum(widths) > x.ndim:
        raise IndexError(f"GPUArray: the index is for {sum(widths)} axes, too many for shape {x.shape}")

    basic: list[Any] = []
    given, axis = {}, 0
    for item, width in zip(items, widths, strict=True):
        if views.isBasic(item):
            basic.append(item)
            axis += x.ndim - sum(widths) if item is Ellipsis else item is None or isinstance(item, slice)
        else:  # a 0-d mask is one over a new axis
            basic += [slice(None)] * width or [None]
            given[axis] = item if width else item[None]
            axis += width or 1
    view = x[tuple(basic)]
    advanced = [k for k, item in enumerate(items) if not (item is None or item is Ellipsis or isinstance(item, slice))]
    arrays = {axis: _onDevice("GPUArray", item, view, axis) for axis, item in given.items()}
    return _Key(view, arrays, advanced[-1] - advanced[0] < len(advanced))


def _asArray(item: Any) -> Any:
    if type(item) is GPUArray:
        return item
    if isinstance(item, (str, float)) or not (isinstance(item, (bool, np.bool_)) or hasattr(item, "__len__")):
        raise TypeError(
            f"GPUArray: got an index of type {type(item).__name__}, needs integers, slices, ..., None, "
            "or arrays of integers or bools"
        )
    return toHostArray("GPUArray", item)


def _isMask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "b"


def _onDevice(call: str, index: Any, x: GPUArray, axis: int) -> GPUArray:
    """A mask or integers for x's axis, checked as far as the host can see them."""
    if _isMask(index):
        if index.shape != x.shape[axis : axis + index.ndim]:
            raise IndexError(f"{call}: got a mask of shape {index.shape} for axes of {x.shape[axis:][: index.ndim]}")
        return index if type(index) is GPUArray else uploaded(index, x._layout.device)
    return _integers(call, index, x, axis)


def _integers(call: str, index: Any, x: GPUArray, axis: int) -> GPUArray:
    if type(index) is not GPUArray:
        index, length = toHostArray(call, index), x.shape[axis]
        for end in (index.min(), index.max()) if index.size and index.dtype.kind in "iu" else ():
            if not -length <= end < length:
                raise IndexError(f"{call}: index {end} is out of range for an axis of length {length}")
    elif index.dtype.kind not in "iu":
        raise TypeError(f"{call}: got indices of {index.dtype}, needs integers; convert them with astype()")
    return toIndices(index, x._layout.device, call)


def _select(key: _Key) -> tuple[GPUArray, Selection]:
    """A view whose indexed axes are side by side, and what is selected of it. For masks, this waits."""
    view, indices, axes = key.view, list[GPUArray](), list[int]()
    (first, array), *others = key.arrays.items()
    distinct = not others and _isMask(array)
    if distinct:  # its axes are taken as one where strides allow
        shape = (*view.shape[:first], array.size, *view.shape[first + array.ndim :])
        if view._layout.contiguous or view._layout.reshaped(shape):
            view, indices, axes = view if array.ndim == 1 else view.reshape(shape), [whereTrue(array)], [first]
    for axis, array in key.arrays.items() if not indices else ():
        found = nonzero(array) if _isMask(array) else (array,)
        indices += found
        axes += range(axis, axis + len(found))
    if not key.adjacent:
        view, first = view.transpose([*axes, *(axis for axis in range(view.ndim) if axis not in axes)]), 0
    return view, Selection("GPUArray", _SITES["GPUArray"], tuple(indices), first, distinct=distinct)


@planner
def _isVectorFor(call: str, x: Layout, key: Layout) -> bool:
    """Whether the key is the commonest kind, which needs no parsing: integers or a mask for the first axis."""
    return x.ndim > 0 and key.ndim == 1 and (key.shape == x.shape[:1] if _isMask(key) else key.dtype.kind in "iu")


def _ofVector(key: GPUArray) -> Selection:
    distinct = _isMask(key)
    return Selection("GPUArray", _SITES["GPUArray"], (whereTrue(key) if distinct else key,), 0, False, distinct)


@arrayOperation
def getByArrays(x: GPUArray, key: Any) -> GPUArray:
    """`x[key]`, where the key holds arrays."""
    if type(key) is GPUArray and _isVectorFor("GPUArray", x, key):
        return pick(x, _ofVector(key))
    return pick(*_select(_parse(x, key)))


@arrayOperation
def setByArrays(x: GPUArray, key: Any, value: Any) -> None:
    """`x[key] = value`, where the key holds arrays. One value for one mask does not wait."""
    if type(key) is type(value) is GPUArray and not _isMask(key) and _isVectorFor("GPUArray", x, key):
        put(x, _ofVector(key), value)
        return
    parsed = _parse(x, key)
    view, ((axis, array), *others) = parsed.view, parsed.arrays.items()
    checkWritable("assignment", view._layout, "the array")
    if others or not _isMask(array) or not (isNumber(value) or getattr(value, "size", 0) == 1):
        put(*_select(parsed), _values("assignment", value, x))
    elif isNumber(value):
        where(_spread(array, view, axis), toScalar("assignment", value, x.dtype).item(), view, view)
    else:
        where(_spread(array, view, axis), _values("assignment", value, x).astype(x.dtype).reshape(()), view, view)


def _spread(mask: GPUArray, x: GPUArray, axis: int) -> GPUArray:
    spare = x.ndim - axis - mask.ndim
    return mask[(..., *[None] * spare)] if spare else mask


def _values(call: str, value: Any, x: GPUArray) -> GPUArray:
    """An array as it is, and anything else in x's dtype, on its device."""
    if type(value) is GPUArray:
        return value
    if isNumber(value):
        return fill(allocate(x._layout.fresh(())), value, call)
    return uploaded(np.asarray(toHostArray(call, value), x.dtype), x._layout.device)


def _alongAxis(call: str, x: GPUArray, indices: Any, axis: int) -> Selection:
    indices = _integers(call, indices, x, axis)
    if indices.ndim != x.ndim:
        raise ValueError(f"{call}: got indices of shape {indices.shape}, needs as many axes as shape {x.shape} has")
    return Selection(call, _SITES[call], (indices,), axis, along=True)


@operation
def take_along_axis(x: GPUArray, indices: Any, axis: int | None = -1) -> GPUArray:
    """Picks elements of x along `axis`, with separate indices for each line, such as those from `argsort`.

    `indices` has as many axes as x, and the other axes broadcast. For a matrix and axis 1, y[i, j] = x[i, indices[i,
    j]].
    """
    x, axis = flatOrAxis("take_along_axis", x, axis)
    return pick(x, _alongAxis("take_along_axis", x, indices, axis))


@operation
def put_along_axis(x: GPUArray, indices: Any, values: Any, axis: int | None) -> None:
    """Writes `values` to the elements that `take_along_axis` would read."""
    call = "put_along_axis"
    shape = shapeOf(call, x)
    x, axis = (x.ravel(), 0) if axis is None else (x, toAxis(call, axis, shape))
    put(x, _alongAxis(call, x, indices, axis), _values(call, values, x))


@operation
def scatterAdd(x: GPUArray, indices: Any, values: Any, axis: int = 0) -> GPUArray:
    """Adds `values` in place to the slices that `take(x, indices, axis)` would read, and returns x.

    An index that is repeated is added to each time. The sums have a fixed order, so they repeat bit for bit.
    """
    call = "scatterAdd"
    axis = toAxis(call, axis, shapeOf(call, x))
    given = values if type(values) is GPUArray else None if isNumber(values) else toHostArray(call, values)
    if given is None:
        checkHolds(call, x.dtype, promoted(x.dtype, type(operand(call, "values", values))))
    else:
        checkHolds(call, x.dtype, given.dtype)
    addTo(x, Selection(call, _SITES[call], (_integers(call, indices, x, axis),), axis), _values(call, values, x))
    return x
