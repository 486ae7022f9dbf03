"""Sums, norms and extrema."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from bench.case import Array, Case, Scale, Shape, label, normals
from bench.libraries import jnp, torch
from bench.targets import streaming
from gpublas import Blas, MatVec
from gpublas._ops import reductions
from gpublas._ops.kernels import Reduce

_LONG_SUMS = 1e-3  # the tolerance for millions of float32 terms, which some peers add one by one


def _extreme(kernel: Reduce) -> Callable[[Array, int], Array]:
    def run(x: Array, axis: int) -> Array:
        shape = reductions.shapeWithout(x.shape, (axis,))
        return reductions.planExtreme(kernel.functor, kernel, (axis,), x._layout, shape)(None, x, 1, 0)

    return run


# Each goes by the name that the peers have for it, and takes a matrix and an axis.
_ALONG_AXIS: dict[str, Callable[[Array, int], Array]] = {
    "sum": lambda x, axis: Blas.sumOnMatrix(x, cols=axis == 0),
    "argmax": MatVec.argmax,
    "argmin": MatVec.argmin,
    "amax": _extreme(reductions.MAX),
    "amin": _extreme(reductions.MIN),
}


def alongAxis(name: str, shape: Shape, axis: int, large: bool) -> Case:
    ours = _ALONG_AXIS[name]
    return Case(
        f"{name} {label(shape)} axis {axis}",
        normals(shape),
        gpublas=lambda x: ours(x, axis),
        numpy=lambda x: getattr(np, name)(x, axis),
        torch=lambda x: getattr(torch, name)(x, axis),
        jax=lambda x: getattr(jnp, name)(x, axis),
        bytes=4 * math.prod(shape) + (8 if name.startswith("arg") else 4) * shape[1 - axis],
        readsOnly=16 * shape[1 - axis] < math.prod(shape),
        tolerance=_LONG_SUMS if name == "sum" else 0,
        targets=streaming(large, onCpu=name == "sum"),
    )


def norm(order: int, n: int, large: bool) -> Case:
    return Case(
        f"l{order}Norm {n}",
        normals((n,)),
        gpublas=Blas.vectorL1Norm if order == 1 else Blas.vectorL2Norm,
        numpy=lambda x, _: np.linalg.norm(x, order),
        torch=lambda x, _: x.abs().sum() if order == 1 else x.dot(x).sqrt(),  # vector_norm loses too many digits
        jax=lambda x: jnp.linalg.norm(x, order),
        out=(),
        bytes=4 * n,
        readsOnly=True,
        tolerance=_LONG_SUMS,
        targets=streaming(large),
    )


def cases(scale: Scale) -> Iterator[Case]:
    for name in _ALONG_AXIS:
        # A minimum is its maximum's loop, so it gets fewer shapes.
        shapes, axes = (scale.squares, (1,)) if name.endswith("min") else (scale.matrices, (0, 1))
        yield from (alongAxis(name, s, axis, math.prod(s) == scale.large) for s, axis in product(shapes, axes))
    for n in scale.lengths:
        yield from (norm(order, n, n == scale.large) for order in (1, 2))
        yield Case(
            f"dot {n}",
            normals((n,), (n,)),
            gpublas=Blas.dot,
            numpy=lambda x, y, _: np.dot(x, y),
            torch=lambda x, y, out: torch.dot(x, y, out=out),
            jax=lambda x, y: x @ y,
            out=(),
            bytes=8 * n,
            readsOnly=True,
            tolerance=_LONG_SUMS,
            targets=streaming(n == scale.large),
        )
