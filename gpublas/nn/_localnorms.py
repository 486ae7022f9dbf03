"""Normalisation by a window round each element of (B, C, H, W): cu/localnorms.cu and cu/crossmap.cu.

Along an axis, the window of size N at i is i − ⌊(N − 1)/2⌋ … i + ⌊N/2⌋, clipped to the input. The kernels divide a
mean by `area`, or for 0 by the number of inputs that it covers.
"""

from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import wide
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, Shape
from gpublas._core.tracing import operation
from gpublas._ops.kernels import Rows
from gpublas.nn._checks import Saved, checkFit, savedBy, toCount, toReal
from gpublas.nn._windows import Slide, around, checkMaps, overPlanes

_RESPONSE = Rows("localnorms", "LocalResponse")
_RESPONSE_GRAD = Rows("localnorms", "LocalResponseGrad")
_SUBTRACT_MEAN = Rows("localnorms", "SubtractMean")
_SUBTRACT_MEAN_GRAD = Rows("localnorms", "SubtractMeanGrad")
_CONTRAST = Rows("localnorms", "LocalContrast")
_CONTRAST_GRAD = Rows("localnorms", "LocalContrastGrad")
_WALK = Rows("crossmap", "CrossMapResponse")
_WALK_GRAD = Rows("crossmap", "CrossMapResponseGrad")

_REACH = 2  # as in cu/crossmap.cu
_LEAST_PIXELS = 16  # with fewer, a walk's vectors would be mostly empty
_LEAST_RUN = 8  # channels; a run also reads some of its neighbours'
_WALKERS = {"cpu": 2**14, "cuda": 132 * 1024}  # how many pixels must be under way at once to keep a device busy


class _Response(NamedTuple):
    """The denominator (K + weight·S)^beta."""

    K: float
    weight: float
    beta: float


class _Neighbours(NamedTuple):
    """An array as planes, with a window round each element."""

    planes: int
    down: Slide
    across: Slide


@operation
def localResponse(
    x: GPUArray,
    size: int = 5,
    alpha: float = 1e-4,
    beta: float = 0.75,
    K: float = 2,
    *,
    acrossMaps: bool = True,
    save: bool = False,
) -> Any:
    """Returns x / (K + alpha·S/n)^beta for x (B, C, H, W), where S is the sum of x² over a window of n elements.

    The window is `size` neighbouring channels, or with `acrossMaps=False` size×size pixels. It is cut off at the edges.
    """
    neighbours, _, response = _plan("localResponse", x, size, acrossMaps, alpha, beta, K)
    if _canWalk(neighbours):
        y, kept = _walk(_WALK, neighbours, [contiguous(x)], response), []
    else:
        kept = [_wideLike(x)]
        y = _run(_RESPONSE, neighbours, x, [*kept, contiguous(x)], *response)
    return (y, Saved("localResponse", x, kept, neighbours, response)) if save else y


@operation
def localResponseGrad(grad: GPUArray, x: GPUArray, saved: Saved) -> GPUArray:
    """Returns the gradient of `localResponse`'s x."""
    kept, neighbours, response = savedBy("localResponse", saved, x)
    _checkGrad("localResponseGrad", grad, x)
    if not kept:
        return _walk(_WALK_GRAD, neighbours, [contiguous(grad), contiguous(x)], response)
    return _run(_RESPONSE_GRAD, neighbours, x, [contiguous(grad), contiguous(x), *kept], *response)


@operation
def localContrast(
    x: GPUArray,
    size: int = 5,
    alpha: float = 1e-4,
    beta: float = 0.75,
    K: float = 2,
    includePad: bool = True,
    *,
    save: bool = False,
) -> Any:
    """Returns x / (K + alpha·S/size²)^beta for x (B, C, H, W) and an odd `size`.

    S is the sum of (x − m)² over the size×size window round each pixel, and m is that window's mean, as in
    `subtractMean`.
    """
    neighbours, area, response = _plan("localContrast", x, size, False, alpha, beta, K)
    if area % 2 == 0:
        raise ValueError(f"localContrast: got size={size}, needs an odd number")
    kept = [_wideLike(x) for _ in range(3)]
    y = _run(_CONTRAST, neighbours, x, [*kept, contiguous(x)], area if includePad else 0, *response)
    return (y, Saved("localContrast", x, kept, neighbours, response)) if save else y


@operation
def localContrastGrad(grad: GPUArray, x: GPUArray, saved: Saved) -> GPUArray:
    """Returns the gradient of `localContrast`'s x."""
    kept, neighbours, response = savedBy("localContrast", saved, x)
    _checkGrad("localContrastGrad", grad, x)
    return _run(_CONTRAST_GRAD, neighbours, x, [contiguous(grad), contiguous(x), *kept], *response)


@operation
def subtractMean(x: GPUArray, size: int = 5, includePad: bool = True, *, save: bool = False) -> Any:
    """Subtracts from each pixel of x (B, C, H, W) the mean of the size×size window round it.

    Near the edges, the pixels outside the map count as zeros. With `includePad=False` they are left out of the mean.
    """
    neighbours, area, _ = _plan("subtractMean", x, size, False, 0, 0, 0)
    kept = _wideLike(x, x.shape[2:])
    y = _run(_SUBTRACT_MEAN, neighbours, x, [kept, contiguous(x)], area if includePad else 0)
    return (y, Saved("subtractMean", x, kept, neighbours)) if save else y


@operation
def subtractMeanGrad(grad: GPUArray, x: GPUArray, saved: Saved) -> GPUArray:
    """Returns the gradient of `subtractMean`'s x, whose values are not read."""
    kept, neighbours = savedBy("subtractMean", saved, x)
    _checkGrad("subtractMeanGrad", grad, x)
    return _run(_SUBTRACT_MEAN_GRAD, neighbours, x, [contiguous(grad), kept])


@planner
def _plan(
    call: str, x: Layout, size: Any, acrossMaps: bool, alpha: Any, beta: Any, K: Any
) -> tuple[_Neighbours, int, _Response]:
    """The windows, the number of elements in one before it is clipped, and the denominator."""
    checkMaps(call, x, windowed=not acrossMaps)
    size = toCount(call, "size", size)
    area = size if acrossMaps else size**2
    response = _Response(toReal(call, "K", K, 0), toReal(call, "alpha", alpha, 0) / area, toReal(call, "beta", beta))
    batch, maps, height, width = x.shape
    if acrossMaps:
        return _Neighbours(batch, around(maps, size), around(height * width, 1)), area, response
    return _Neighbours(batch * maps, around(height, size), around(width, size)), area, response


@planner
def _checkGrad(call: str, grad: Layout, x: Layout) -> bool:
    checkFit(call, x.shape, x.dtype, grad=grad)
    return True


def _run(kernel: Rows, neighbours: _Neighbours, like: GPUArray, arrays: list[GPUArray], *scalars: float) -> GPUArray:
    planes, down, across = neighbours
    out = allocate(like._layout.fresh())
    overPlanes(kernel, planes, down.inputs * across.inputs, out, *arrays, *down, *across, *scalars)
    return out


def _canWalk(neighbours: _Neighbours) -> bool:
    _, down, across = neighbours
    return across.size == 1 and down.size - 1 - down.pad <= _REACH and across.inputs >= _LEAST_PIXELS


def _walk(kernel: Rows, neighbours: _Neighbours, inputs: list[GPUArray], response: _Response) -> GPUArray:
    """Channels are cut into runs only as far as the device needs more work. That changes no bit of the result."""
    samples, down, across = neighbours
    out = allocate(inputs[0]._layout.fresh())
    if out.size:
        runs = -(-_WALKERS[out.device.partition(":")[0]] // (samples * across.inputs))
        length = max(_LEAST_RUN, -(-down.inputs // runs))
        channels = (down.inputs, across.inputs, down.pad, down.size - 1 - down.pad, length)
        overPlanes(kernel, samples * -(-down.inputs // length), across.inputs, out, *inputs, *channels, *response)
    return out


def _wideLike(x: GPUArray, shape: Shape | None = None) -> GPUArray:
    return allocate(x._layout.fresh(shape, wide(x.dtype)))
