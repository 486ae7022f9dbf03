"""Layers on NCHW images, forward and backward: the LRN family, pooling and instance normalisation."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from bench.case import Array, Case, Scale, Shape, label, normal
from bench.libraries import F
from bench.passes import Function, bothPasses, ourLayer, torchFunction
from bench.targets import Target, faster, streaming, wholeStep
from layers import LCN, AvgPool2D, CrossMapLRN, InstanceNorm2D, MapLRN, SubtractMean

_N = 5
_SPREAD = 100  # of the data. At 1, the default alpha would hide a wrong window from the check.


def windowMean(xp: Any, x: Array, *axes: int) -> Array:
    for axis in axes:
        padded = xp.pad(x, [(_N // 2,) * 2 if other == axis else (0, 0) for other in range(4)])
        first, *rest = (padded[(slice(None),) * axis + (slice(start, start + x.shape[axis]),)] for start in range(_N))
        x = sum(rest, first)
    return x / _N ** len(axes)


def _torchMean(x: Array) -> Array:
    return F.avg_pool2d(x, _N, 1, _N // 2)


def _response(x: Array, meanSquare: Array) -> Array:
    return x * (2 + 1e-4 * meanSquare) ** -0.75


def _contrast(x: Array, mean: Function, ones: Array) -> Array:
    """The padding counts in the mean, but not in the squares."""
    return _response(x, mean(x * x) - mean(x) ** 2 * (2 - mean(ones)))


def _instanceNorm(xp: Any, x: Array, scale: Array, bias: Array) -> Array:
    centred = x - x.mean((2, 3), keepdims=True)
    deviation = xp.sqrt((centred * centred).mean((2, 3), keepdims=True) + 1e-5)
    return centred * (scale.reshape(-1, 1, 1) / deviation) + bias.reshape(-1, 1, 1)


class Kind(NamedTuple):
    ours: Callable[[int], Any]  # takes the number of channels
    formula: Function
    torch: Function
    passes: float = 5  # over an array of the input's size, forward and backward together
    parameters: int = 0  # with a value for each channel
    stride: int = 1


_KINDS = {
    "CrossMapLRN": Kind(
        lambda _: CrossMapLRN(_N),
        lambda xp, x: _response(x, windowMean(xp, x * x, 1)),
        lambda x: F.local_response_norm(x, _N, k=2),
    ),
    "MapLRN": Kind(
        lambda _: MapLRN(_N),
        lambda xp, x: _response(x, windowMean(xp, x * x, 2, 3)),
        lambda x: _response(x, _torchMean(x * x)),
    ),
    "LCN": Kind(
        lambda _: LCN(_N),
        lambda xp, x: _contrast(x, lambda z: windowMean(xp, z, 2, 3), xp.ones_like(x[:1, :1])),
        lambda x: _contrast(x, _torchMean, x.new_ones(x[:1, :1].shape)),
    ),
    "SubtractMean": Kind(
        lambda _: SubtractMean(_N), lambda xp, x: x - windowMean(xp, x, 2, 3), lambda x: x - _torchMean(x), passes=4
    ),
    "AvgPool2D": Kind(
        lambda _: AvgPool2D(),
        lambda xp, x: x.reshape(*x.shape[:2], -1, 2, x.shape[3] // 2, 2).mean((3, 5)),
        lambda x: F.avg_pool2d(x, 2),
        passes=2.5,
        stride=2,
    ),
    "InstanceNorm2D": Kind(
        InstanceNorm2D, _instanceNorm, lambda x, scale, bias: F.instance_norm(x, None, None, scale, bias), parameters=2
    ),
}


def onImages(name: str, kind: Kind, shape: Shape, group: str, targets: Sequence[Target]) -> Case:
    return bothPasses(
        f"{name} {label(shape)}",
        lambda: [_SPREAD * normal(shape, 0), *[normal(shape[1:2], seed) for seed in range(kind.parameters)]],
        (*shape[:2], shape[2] // kind.stride, shape[3] // kind.stride),
        kind.formula,
        ourLayer(lambda: kind.ours(shape[1])),
        torchFunction(kind.torch),
        bytes=4 * kind.passes * math.prod(shape),
        group=group,
        targets=targets,
    )


def cases(scale: Scale) -> Iterator[Case]:
    tiny, listed = (2, 7, 6, 8), (32, 96, 27, 27)
    large = (scale.large >> 20, 64, 64, 64)  # the two passes' four arrays add up to `scale.large`
    shapes = scale.pick(tiny, [(2, 8, 8, 8), (4, 16, 32, 32), large])
    for (name, kind), shape in product(_KINDS.items(), shapes):
        yield onImages(name, kind, shape, "kernels", streaming(shape == large))
    for shape in scale.pick(tiny, [listed, (30, 100, 26, 29)]):
        targets = wholeStep(9, faster("cuda", 5, "torch")) if shape == listed else ()
        yield onImages("lrn", _KINDS["CrossMapLRN"], shape, "steps", targets)
