"""Reading, writing and adding to the elements that index arrays select. indexing.py has the public forms."""

import math
from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.dtypes import INDICES, DType, carrier, float32, float64, int32, int64, wide
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout, Shape
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import ADD
from gpublas._ops.checks import checkWritable, overlap
from gpublas._ops.copying import copyInto
from gpublas._ops.gather import planTake
from gpublas._ops.kernels import Each, FaultSite, Fused, Map
from gpublas._ops.promotion import commonShape
from gpublas._ops.sortrows import Ordering, orderRows

_LOCATE_FIRST = Map("indexing", "Locate", generated="iota")
_LOCATE_NEXT = Map("indexing", "Locate")
_GATHER = Each("indexing", "Gather")
_SCATTER = Each("indexing", "Scatter", updates="x")
_SUM_REPEATS = Each("indexing", "SumRepeats", updates="values")
_PUT_IN_ORDER = Fused("scatter", "PutInOrder", updates="job.x")
_ADD_IN_ORDER = Fused("scatter", "AddInOrder", updates="job.x")

_FAN = 32  # the most rows that a thread sums at one level


class Selection(NamedTuple):
    """Integer arrays that broadcast together, for the axes from `axis` on. Their shape replaces those axes."""

    call: str
    site: FaultSite | None  # None where bad indices have been reported before
    indices: tuple[GPUArray, ...]
    axis: int
    along: bool = False  # whether the one array has an axis for each of x's, as in `take_along_axis`
    distinct: bool = False  # whether it is known that no element is selected twice


class _Geometry(NamedTuple):
    """The selection is `runs` runs of `run` elements. The last three fields are those of cu/include/places.h."""

    result: Layout
    steps: list[tuple[Plan, int, int, int]]  # for each index array, `Locate` and its last three fields
    planes: Layout | None  # the axes before the index as one, if it is alone, dense and int64, and picks whole runs
    runs: int
    run: int
    origin: int
    bound: int
    stride: int


@planner
def _plan(call: str, axis: int, along: bool, x: Layout, *indices: Any) -> _Geometry:
    checkArrays(call, {"x": x} | {f"index {k}": index for k, index in enumerate(indices)})
    end, own = axis + len(indices), x.stridesIn(x.shape)
    if along:
        shape = _together(call, [(*x.shape[:axis], 1, *x.shape[end:]), indices[0].shape])
        strides, after = (*own[:axis], 0, *own[end:]), 0
    else:
        picked = _together(call, [index.shape for index in indices])
        shape, after = x.shape[:axis] + picked + x.shape[end:], x.ndim - end
        strides = own[:axis] + (0,) * len(picked) + own[end:]
    result = x.fresh(shape)

    # A run is as many of the last axes as one stride can walk.
    for cut in range(len(shape) - after, len(shape) + 1):
        if run := x.view(shape[cut:], strides[cut:]).reshaped((math.prod(shape[cut:]),)):
            break
    assert run
    places, origin = x.fresh(shape[:cut], int64), x.low // x.dtype.itemsize
    steps = []
    for k, index in enumerate(indices):
        spare = cut - (len(shape) - after)
        seen = index.view(index.shape + (1,) * spare, index.strides + (0,) * spare)
        if k:
            plan = _LOCATE_NEXT.plan(call, places, seen, places)
        else:
            plan = _LOCATE_FIRST.plan(call, places, seen, numbering=strides[:cut])
        steps.append((plan, 0 if k else -origin, x.shape[axis + k], own[axis + k]))
    index, before = indices[0], x.shape[:axis]
    direct = not along and end == axis + 1 and index.dtype == int64 and index.contiguous and cut == len(shape) - after
    planes = x.view(before, own[:axis]).reshaped((math.prod(before),)) if direct and result.size else None
    bound = x.high // x.dtype.itemsize - origin
    return _Geometry(result, steps, planes, places.size, run.size, origin, bound, run.strides[0])


def _together(call: str, shapes: list[Shape]) -> Shape:
    try:
        return commonShape(call, shapes, "the indices' shapes")
    except ValueError as error:
        raise IndexError(str(error)) from None


def _geometry(x: GPUArray, selection: Selection) -> _Geometry:
    return _plan(selection.call, selection.axis, selection.along, x, *selection.indices)


def _places(x: GPUArray, selection: Selection, geometry: _Geometry) -> GPUArray:
    site, places = selection.site, None
    fault = (site.record(x), site.number) if site else (None, 0)
    for index, (plan, *fields) in zip(selection.indices, geometry.steps, strict=True):
        places = plan(places, index, places, *fault, *fields)
    assert places is not None
    return places


@operation
def pick(x: GPUArray, selection: Selection) -> GPUArray:
    """A new array of the selected elements, with zeros for bad indices."""
    call, site, (index, *others), axis, along, _ = selection
    if site and not (along or others) and index.dtype in INDICES and x._layout.contiguous:
        return planTake(call, site, axis, None, x, index)(None, x, index)
    geometry = _geometry(x, selection)
    return _gathered(x, _places(x, selection, geometry), geometry)


def _gathered(x: GPUArray, places: GPUArray, geometry: _Geometry) -> GPUArray:
    out, single = allocate(geometry.result), geometry.run == 1
    extent = (1, geometry.runs) if single else (geometry.runs, geometry.run)
    _GATHER.plan(x._layout.device, carrier(x.dtype), *extent)(out, x, places, *geometry[-3:], single)
    return out


@operation
def put(x: GPUArray, selection: Selection, values: GPUArray) -> None:
    """Writes `values`, broadcast and cast, to the selected elements. Of repeats, the last one in C order stays."""
    geometry = _checked(x, selection, values)
    if _PUT_IN_ORDER.servesFor(x):
        _inOrder(_PUT_IN_ORDER, carrier(x.dtype), x, selection, values, geometry)
        return
    places, rows = _places(x, selection, geometry), _asRows(values, x, geometry, (geometry.runs, geometry.run))
    if selection.distinct or values.size == 1:
        _scatter(x, rows, None, places, geometry)
    elif rows.size:
        _scatter(x, rows, *_sorted(places, geometry), geometry)


@operation
def addTo(x: GPUArray, selection: Selection, values: GPUArray) -> None:
    """Adds `values`, broadcast, to the selected elements. Repeats are summed in an order that the indices fix."""
    geometry = _checked(x, selection, values)
    if _ADD_IN_ORDER.servesFor(x) and x.dtype in (float32, float64, int32, int64):
        _inOrder(_ADD_IN_ORDER, x.dtype, x, selection, values, geometry)
    elif geometry.result.size:
        places, count = _places(x, selection, geometry), geometry.runs
        sums = copyInto(selection.call, allocate(geometry.result.fresh(dtype=wide(x.dtype))), values)
        origins, ordered = _sorted(places, geometry)
        step = 1
        while step < count:
            _SUM_REPEATS(count, geometry.run, sums, ordered, origins, count, step, step * _FAN)
            step *= _FAN
        totals = _gathered(x, places, geometry)
        ADD.plan(selection.call, totals._layout, totals._layout, sums._layout)(totals, totals, sums)
        _scatter(x, totals.reshape(count, geometry.run), origins, ordered, geometry)


def _inOrder(
    kernel: Fused, dtype: DType, x: GPUArray, selection: Selection, values: GPUArray, geometry: _Geometry
) -> None:
    """The CPU's own form, which can check a lone index array as it goes."""
    site, index, axis, planes = selection.site, selection.indices[0], selection.axis, geometry.planes
    if site and planes and not overlap(index, x):
        fault, places, count = site.record(x), (index, 0, x.shape[axis], geometry.stride), planes.size
        walk = site.number, x._layout.strides[axis], count, planes.strides[0]
    else:
        fault, places, count, walk = None, (_places(x, selection, geometry), *geometry[-3:]), 1, (0, 1, 1, 0)
    rows = _asRows(values, x, geometry, (count, geometry.runs // count, geometry.run))
    ofPlane, ofRow, ofColumn = rows._layout.strides
    launch = kernel.plan(x._layout.device, dtype, *rows.shape[1:])
    launch(fault, x, rows, None, *places, ofRow, ofColumn, *walk, ofPlane)


def _checked(x: GPUArray, selection: Selection, values: GPUArray) -> _Geometry:
    geometry = _geometry(x, selection)
    _checkValues(selection.call, x, values, geometry.result.shape)
    return geometry


@planner
def _checkValues(call: str, x: Layout, values: Layout, shape: Shape) -> bool:
    checkWritable(call, x, "the array")
    if not values.broadcastsTo(shape):
        raise ValueError(f"{call}: values of shape {values.shape} do not broadcast to the selection's shape {shape}")
    return True


def _asRows(values: GPUArray, x: GPUArray, geometry: _Geometry, extent: Shape) -> GPUArray:
    """With a row for each run, in x's dtype and apart from its memory."""
    if values.dtype != x.dtype or overlap(values, x):
        values = values.astype(x.dtype)
    if rows := _rowsOf("assignment", values, geometry.result.shape, extent):
        return viewOf(values, rows)
    return copyInto("assignment", allocate(geometry.result), values).reshape(extent)


@planner
def _rowsOf(call: str, values: Layout, shape: Shape, extent: Shape) -> Layout | None:
    return values.view(shape, values.stridesIn(shape)).reshaped(extent)


def _sorted(places: GPUArray, geometry: _Geometry) -> tuple[GPUArray, GPUArray]:
    """The origins of a stable sort, and the places after it."""
    origins, ordered = allocate(places._layout), allocate(places._layout)
    orderRows(Ordering(ordered, origins, None, places, 1, places.size, places.size, False), geometry.bound)
    return origins, ordered


def _scatter(x: GPUArray, rows: GPUArray, origins: GPUArray | None, places: GPUArray, geometry: _Geometry) -> None:
    launch = _SCATTER.plan(x._layout.device, carrier(x.dtype), *rows.shape)
    launch(x, rows, origins, places, *geometry[-3:], *rows._layout.strides, geometry.runs)
