"""Convolution, pooling and the other operations on feature maps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpublas import nn
from gpublas._core.dtypes import int64
from gpublas.nn._windows import around, checkPad, sidesOf, spanOf, toSizes
from gpublas.onnx._graph import Graph, Value
from gpublas.onnx._rules.table import alongMaps, plus, rule
from gpublas.onnx._sizes import Varying

Sides = Sequence[tuple[Any, Any]]
"""(before, after) for each axis of a map. A side is an int, or a Value where it depends on a free size."""

_CALL = "export"


def _perAxis(x: Value, *settings: Any) -> list[list[int]]:
    return [list(toSizes(_CALL, "a setting", setting, x.ndim - 2, 0)) for setting in settings]


def _lengths(x: Value) -> list[Any]:
    return [x.graph.value(size, int64) if isinstance(size, Varying) else size for size in x.shape[2:]]


def _extreme(kind: str, a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b) if kind == "Max" else min(a, b)
    return (a if isinstance(a, Value) else b).graph.op(kind, a, b)


def _sidesOf(x: Value, pad: Any, spans: Sequence[int], strides: Sequence[int]) -> Sides:
    """As `sidesOf`, for lengths that may be free."""
    sides: list[tuple[Any, Any]] = []
    for entry, n, span, stride in zip(
        checkPad(_CALL, "pad", pad, x.ndim - 2), _lengths(x), spans, strides, strict=True
    ):
        if isinstance(n, int) or entry != "same" or stride == 1:
            sides.append(sidesOf(entry, n if isinstance(n, int) else 1, span, stride))
        else:
            total = _extreme("Max", 0, (n - 1) // stride * stride + span - n)
            sides.append((total // 2, total - total // 2))
    return sides


def _isFixed(sides: Sides) -> bool:
    return all(isinstance(side, int) for pair in sides for side in pair)


def _flat(sides: Sides) -> list[Any]:
    return [before for before, _ in sides] + [after for _, after in sides]


def _padded(x: Value, sides: Sides, value: Any = 0, mode: str = "constant") -> Value:
    if all(side == 0 for side in _flat(sides)):
        return x
    return x.apply("Pad", _flat([(0, 0), (0, 0), *sides]), value, mode=mode)


@rule(nn.convolution)
def _convolution(x: Value, W: Value, b: Value | None, stride: Any, pad: Any, dilation: Any, groups: int) -> Value:
    strides, dilations = _perAxis(x, stride, dilation)
    sides = _sidesOf(x, pad, list(map(spanOf, W.shape[2:], dilations)), strides)
    settings = {"strides": strides, "dilations": dilations, "group": int(groups)}
    if _isFixed(sides):
        return x.apply("Conv", W, b, pads=_flat(sides), **settings)
    return _padded(x, sides).apply("Conv", W, b, **settings)


@rule(nn.deconvolution)
def _deconvolution(
    x: Value, W: Value, b: Value | None, stride: Any, pad: Any, dilation: Any, groups: int, outputPad: Any
) -> Value:
    """The pads are cut from the full result, and a negative one adds zeros."""
    strides, dilations, extras = _perAxis(x, stride, dilation, outputPad)
    cuts = []
    for axis, entry in enumerate(checkPad(_CALL, "pad", pad, x.ndim - 2)):
        span, step = spanOf(W.shape[2 + axis], dilations[axis]), strides[axis]
        before, after = sidesOf(entry, step, span, step)
        cuts.append((before, span - step - before if entry == "same" else after - extras[axis]))
    full = x.apply("ConvTranspose", W, strides=strides, dilations=dilations, group=int(groups))
    grown = _padded(full, [(0, max(0, -after)) for _, after in cuts])
    return plus(_padded(grown, [(-before, min(0, -after)) for before, after in cuts]), b and alongMaps(b, x.ndim))


def _pooling(x: Value, size: Any, stride: Any, pad: Any, ceilMode: bool) -> tuple[dict[str, Any], Sides, Sides]:
    """The window's attributes, the padding, and how far the last window reaches beyond that."""
    sizes, strides = _perAxis(x, size, stride)
    sides, beyond = _sidesOf(x, pad, sizes, strides), []
    for n, (before, after), span, step in zip(_lengths(x), sides, sizes, strides, strict=True):
        room = before + n + after
        last = _extreme("Min", (room - span + step - 1) // step, (before + n - 1) // step)
        beyond.append((0, _extreme("Max", 0, last * step + span - room) if ceilMode else 0))
    return {"kernel_shape": sizes, "strides": strides}, sides, beyond


@rule(nn.maxPool)
def _maxPool(x: Value, size: Any, stride: Any, pad: Any, ceilMode: bool) -> Value:
    window, sides, beyond = _pooling(x, size, stride, pad, ceilMode)
    sides = [(before, after + more) for (before, after), (_, more) in zip(sides, beyond, strict=True)]
    if _isFixed(sides):
        return x.apply("MaxPool", pads=_flat(sides), **window)
    return _padded(x, sides, -math.inf).apply("MaxPool", **window)


@rule(nn.avgPool)
def _avgPool(g: Graph, x: Value, size: Any, stride: Any, pad: Any, includePad: bool, ceilMode: bool) -> Value:
    window, sides, beyond = _pooling(x, size, stride, pad, ceilMode)
    if _isFixed(sides) and all(more == 0 for _, more in beyond):
        return x.apply("AveragePool", pads=_flat(sides), count_include_pad=int(includePad), **window)
    values, counted = _padded(x, sides), _padded(_ones(g, x), sides, int(includePad))
    return _padded(values, beyond).apply("AveragePool", **window) / _padded(counted, beyond).apply(
        "AveragePool", **window
    )


def _ones(g: Graph, x: Value) -> Value:
    """A single map of ones, as large as those of x."""
    return g.value(1, x.dtype).expand((1, 1, *x.shape[2:]))


@rule(nn.pad)
def _pad(x: Value, widths: Any, mode: str, value: Any) -> Value:
    ones = [1] * (x.ndim - 2)
    return _padded(x, _sidesOf(x, widths, ones, ones), value, str(mode))


@rule(nn.upsample)
def _upsample(g: Graph, x: Value, scale: Any, mode: str) -> Value:
    scales = g.constant(np.array([1, 1, *_perAxis(x, scale)[0]], np.float32))
    if mode == "linear":
        return x.apply("Resize", None, scales, mode="linear", coordinate_transformation_mode="half_pixel")
    return x.apply("Resize", None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _windowSums(x: Value, sizes: Sequence[int]) -> Value:
    """The sum over the window round each element, clipped to the map."""
    lengths = (size if isinstance(n, Varying) else n for n, size in zip(x.shape[2:], sizes, strict=True))
    slides = list(map(around, lengths, sizes))
    spans = [slide.size for slide in slides]
    padded = _padded(x, [(slide.pad, slide.size - 1 - slide.pad) for slide in slides])
    return padded.apply("AveragePool", kernel_shape=spans) * math.prod(spans)


def _windowMeans(g: Graph, x: Value, size: int, includePad: bool) -> Value:
    return _windowSums(x, [size] * 2) / (size**2 if includePad else _windowSums(_ones(g, x), [size] * 2))


def _divided(x: Value, means: Value, alpha: float, beta: float, K: float) -> Value:
    return x / (means * alpha + K) ** beta


@rule(nn.subtractMean)
def _subtractMean(g: Graph, x: Value, size: int, includePad: bool) -> Value:
    return x - _windowMeans(g, x, int(size), includePad)


@rule(nn.localResponse)
def _localResponse(x: Value, size: int, alpha: Any, beta: Any, K: Any, acrossMaps: bool) -> Value:
    squares, size = (x * x).shaped(x.shape), int(size)
    if acrossMaps:
        means = _windowSums(squares.reshape(x.shape[0], 1, *x.shape[1:]), [size, 1, 1]).reshape(*x.shape) / size
    else:
        means = _windowSums(squares, [size] * 2) / size**2
    return _divided(x, means, alpha, beta, K)


@rule(nn.localContrast)
def _localContrast(g: Graph, x: Value, size: int, alpha: Any, beta: Any, K: Any, includePad: bool) -> Value:
    """Σ(x − m)² is expanded about the map's mean, so that an offset cancels no digits."""
    window, centre = [int(size)] * 2, x.reduce("Mean", [2, 3], keepdims=True)
    d, m = (x - centre).shaped(x.shape), _windowMeans(g, x, size, includePad) - centre
    sums = _windowSums((d * d).shaped(x.shape), window) - m * 2 * _windowSums(d, window)
    spread = (sums + m * m * _windowSums(_ones(g, x), window)).apply("Max", 0)
    return _divided(x, spread / size**2, alpha, beta, K)
