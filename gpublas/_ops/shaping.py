"""Functions that give a view of an array under another shape or order of axes."""

from typing import Any

from gpublas._core import views
from gpublas._core.array import GPUArray, viewOf
from gpublas._core.launch import checkArrays, planner
from gpublas._core.layout import Layout, Shape, layoutOf, toAxes, toAxis, toInteger, toIntegers, toShape
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import operation
from gpublas._errors import brief
from gpublas._ops.promotion import commonShape


def shapeOf(call: str, x: GPUArray) -> Shape:
    """Checks that x is an array."""
    if type(x) is not GPUArray:
        checkArrays(call, {"x": x})
    return x.shape


def along(x: GPUArray, axis: int, key: Any) -> GPUArray:
    """x indexed along one axis, which is counted from the front."""
    return x[(*[slice(None)] * axis, key)]


def flatOrAxis(call: str, x: GPUArray, axis: int | None) -> tuple[GPUArray, int]:
    """x with its axis counted from the front; for None, x as a vector."""
    shape = shapeOf(call, x)
    if axis is None:
        return x if len(shape) == 1 else reshape(x, -1), 0
    return x, toAxis(call, axis, shape)


@operation
def reshape(x: GPUArray, shape: Any, *, copy: bool | None = None) -> GPUArray:
    """Returns x with another shape: a view if the strides allow one, and otherwise a copy.

    One size may be -1 to take what is left. `copy=True` always copies, and `copy=False` raises ValueError instead of
    copying.
    """
    shapeOf("reshape", x)
    if copy is None and not x._layout.contiguous:
        fitted = views.reshaped(x._layout.fresh(), toIntegers("reshape", "the shape", shape))
        copy = x._layout.reshaped(fitted.shape) is None
    return (x.copy() if copy else x).reshape(shape)


@operation
def transpose(x: GPUArray, axes: Any = None) -> GPUArray:
    """Returns a view of x with the axes in the given order, or by default reversed."""
    shapeOf("transpose", x)
    return x.transpose(axes)


@arrayOperation
def swapaxes(x: GPUArray, axis1: int, axis2: int) -> GPUArray:
    """Returns a view of x with two axes exchanged."""
    first, second = (toAxis("swapaxes", axis, shapeOf("swapaxes", x)) for axis in (axis1, axis2))
    return x.transpose([{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@operation
def moveaxis(x: GPUArray, source: Any, destination: Any) -> GPUArray:
    """Returns a view of x with the axis or axes `source` moved to `destination`. The others keep their order."""
    call = "moveaxis"
    old, new = (toAxes(call, toIntegers(call, "axis", axes), shapeOf(call, x), False) for axes in (source, destination))
    if len(old) != len(new):
        raise ValueError(f"{call}: got source {source} and destination {destination}, needs as many axes in each")
    moved, others = dict(zip(new, old, strict=True)), (axis for axis in range(x.ndim) if axis not in old)
    return x.transpose([moved[place] if place in moved else next(others) for place in range(x.ndim)])


@arrayOperation
def squeeze(x: GPUArray, axis: Any = None) -> GPUArray:
    """Returns a view of x without the given axes of length 1, or by default without all such axes."""
    shape = shapeOf("squeeze", x)
    axes = [k for k, size in enumerate(shape) if size == 1] if axis is None else toAxes("squeeze", axis, shape)
    if any(shape[k] != 1 for k in axes):
        raise ValueError(f"squeeze: got axis {axis} of shape {shape}, needs axes of length 1")
    return x.reshape([size for k, size in enumerate(shape) if k not in axes])


@operation
def expand_dims(x: GPUArray, axis: Any = 0) -> GPUArray:
    """Returns a view of x with a new axis of length 1 at `axis`, which is one position in the result or several."""
    given = toIntegers("expand_dims", "axis", axis)
    padded = shapeOf("expand_dims", x) + (1,) * len(given)
    axes, sizes = toAxes("expand_dims", given, padded), iter(x.shape)
    return x.reshape([1 if k in axes else next(sizes) for k in range(len(padded))])


@operation
def flip(x: GPUArray, axis: Any = None) -> GPUArray:
    """Returns a view of x that is reversed along the given axes, or by default along all."""
    axes = toAxes("flip", axis, shapeOf("flip", x))
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


@operation
def unstack(x: GPUArray, *, axis: int = 0) -> tuple[GPUArray, ...]:
    """Returns the slices of x along `axis`, as a tuple of views that lack that axis."""
    axis = toAxis("unstack", axis, shapeOf("unstack", x))
    return tuple(along(x, axis, k) for k in range(x.shape[axis]))


@operation
def diagonal(x: GPUArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> GPUArray:
    """Returns a view of the elements [i, i + offset] of two axes, which become one last axis. It can be written to."""
    call = "diagonal"
    axes = toIntegers(call, "axis", (axis1, axis2))
    return viewOf(x, *diagonalView(call, x, toInteger(call, "offset", offset), axes))


@planner
def diagonalView(call: str, x: Layout, offset: int, axes: Shape) -> tuple[Layout, int]:
    """The layout of a diagonal, and the distance to its first element in bytes."""
    axes = toAxes(call, axes, x.shape, False)
    matrices = x.transposed(*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    corner, distance = views.indexed(matrices, (..., slice(max(-offset, 0), None), slice(max(offset, 0), None)))
    *strides, down, across = corner.strides
    return corner.view((*corner.shape[:-2], min(corner.shape[-2:])), (*strides, down + across)), distance


@operation
def broadcast_to(x: GPUArray, shape: Any) -> GPUArray:
    """Returns a read-only view of x that is broadcast to `shape`."""
    own, sizes = shapeOf("broadcast_to", x), toShape("broadcast_to", shape)
    layout = x._layout
    if len(own) > len(sizes) or not layout.broadcastsTo(sizes):
        raise ValueError(f"broadcast_to: shape {own} does not broadcast to {sizes}")
    return viewOf(x, layoutOf(sizes, layout.stridesIn(sizes), x.dtype, layout.device, True))


@operation
def broadcast_arrays(*arrays: GPUArray) -> tuple[GPUArray, ...]:
    """Returns a tuple of the arrays, each broadcast to their common shape without a copy."""
    shape = commonShape("broadcast_arrays", [shapeOf("broadcast_arrays", x) for x in arrays])
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@operation
def meshgrid(*vectors: GPUArray, indexing: str = "xy") -> tuple[GPUArray, ...]:
    """Returns the coordinates of the grid that the vectors span, as one new array for each vector.

    With `indexing="ij"`, vector k runs along axis k. With "xy", the first two axes are exchanged.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: got {brief(indexing)} for indexing, needs 'xy' or 'ij'")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [reshape(x, (-1, *[1] * (len(axes) - 1 - axis))) for x, axis in zip(vectors, axes, strict=True)]
    return tuple(x.copy() for x in broadcast_arrays(*lines))
