"""Initial weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from typing import Any

import numpy as np

from gpublas import GPUArray, gpuarray, hooks, random
from layers._core.checks import ModuleError

_blankDtype: ContextVar[hooks.DType | None] = ContextVar("blankDtype", default=None)
_mostWeights: ContextVar[float] = ContextVar("mostWeights", default=math.inf)


class InitScheme(StrEnum):
    """The ways to draw a layer's initial weights, for a layer with n inputs and m outputs:

      None        uniform between ±√(3/n), the default
      xavier      uniform between ±√(6/(n + m))
      he          normal with variance 2/n
      gaussian    normal with variance 1
      uniform     uniform between ±1
      orthogonal  a random matrix whose rows or columns are orthonormal

    The weights are then multiplied by the layer's `wscale`.
    """

    xavier = "xavier"  # U(±√(6/(n + m)))
    he = "he"  # N(0, 2/n)
    gaussian = "gaussian"  # N(0, 1)
    uniform = "uniform"  # U(±1)
    orthogonal = "orthogonal"  # each matrix of the last two axes has orthonormal rows or columns


@contextmanager
def blankWeights(dtype: hooks.DType, most: float = math.inf) -> Iterator[None]:
    """Layers that are made in this block draw no weights, but allocate them in `dtype`, for a file to fill.

    An array of more than `most` elements, which the file could not fill, is refused before it takes any memory.
    """
    before = _blankDtype.get(), _mostWeights.get()
    try:
        _blankDtype.set(dtype)
        _mostWeights.set(most)
        yield
    finally:
        _blankDtype.set(before[0])
        _mostWeights.set(before[1])


def _checkSize(shape: hooks.Shape) -> None:
    if math.prod(shape) > _mostWeights.get():
        raise ModuleError(f"its settings need weights of shape {shape}, which the file does not have")


def constantWeights(value: float, *shape: int) -> GPUArray:
    """A float32 array on the default device, for a bias or a scale to start from."""
    _checkSize(shape)
    return gpuarray.full(shape, float(value), np.float32)


def initialWeights(
    shape: hooks.Shape, fanIn: int, fanOut: int, scheme: InitScheme | None, wscale: float, dtype: Any = np.float32
) -> GPUArray:
    """An array on the default device, drawn in float32 from the stream that `random.seed` governs."""
    _checkSize(shape)
    if (blank := _blankDtype.get()) is not None:
        return gpuarray.empty(shape, blank)
    drawn = _drawn(shape, fanIn, fanOut, scheme, wscale)
    return drawn if drawn.dtype == dtype else drawn.astype(dtype)


def _drawn(shape: hooks.Shape, fanIn: int, fanOut: int, scheme: InitScheme | None, wscale: float) -> GPUArray:
    if scheme is InitScheme.orthogonal:
        return gpuarray.to_gpu((wscale * _orthogonal(shape)).astype(np.float32))
    if scheme in (InitScheme.he, InitScheme.gaussian):
        return random.normal(0, wscale * (math.sqrt(2 / fanIn) if scheme is InitScheme.he else 1), shape)
    bounds = {None: math.sqrt(3 / fanIn), InitScheme.xavier: math.sqrt(6 / (fanIn + fanOut)), InitScheme.uniform: 1}
    return random.uniform(-wscale * bounds[scheme], wscale * bounds[scheme], shape)


def _orthogonal(shape: hooks.Shape) -> np.ndarray:
    """The QR factorisation is done on the host, once."""
    *groups, rows, columns = shape
    q, r = np.linalg.qr(random.normal(0, 1, (*groups, max(rows, columns), min(rows, columns)), dtype=np.float64).get())
    q = q * np.copysign(1, np.diagonal(r, axis1=-2, axis2=-1))[..., None, :]  # makes the draw uniform
    return np.asarray(q if rows >= columns else q.swapaxes(-1, -2))
