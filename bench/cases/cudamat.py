"""The kernels that only gpublas.cudamat has. They get transposed views, which are column-major."""

import math
from collections.abc import Callable, Iterator
from importlib import import_module

import numpy as np

from bench.case import Array, Case, Scale, Shape, classLabels, label, normal, normals
from bench.libraries import jnp, torch
from gpublas.cudamat import _kernels


def _into(run: Callable[..., None]) -> Callable[..., Array]:
    def side(*arrays: Array) -> Array:
        run(*(array.T for array in arrays))
        return arrays[-1]

    return side


def _correlated(library: Array, x: Array, weights: Array) -> Array:
    padded, (rows, columns) = library.pad(x, 1), x.shape
    return sum(weights[i, j] * padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3))


def matrices(shape: Shape) -> Iterator[Case]:
    size, name = 8 * math.prod(shape), label(shape)
    yield Case(
        f"cudamat lgamma {name}",
        lambda: [np.abs(normal(shape, 0)) + np.float32(0.25)],
        gpublas=_into(_kernels.lgamma),
        torch=lambda x, out: torch.lgamma(x, out=out),
        jax=lambda x: import_module("jax.lax").lgamma(x),
        reference=lambda x, _: np.vectorize(math.lgamma)(x),
        out=shape,
        bytes=size,
    )
    yield Case(
        f"cudamat gamma {name}",
        lambda: [np.abs(normal(shape, 0)) + np.float32(0.25)],
        gpublas=_into(_kernels.gamma),
        torch=lambda x, out: torch.lgamma(x, out=out).exp_(),
        reference=lambda x, _: np.vectorize(math.gamma)(x),
        out=shape,
        bytes=size,
    )
    yield Case(
        f"cudamat soft_threshold {name}",
        normals(shape),
        gpublas=_into(lambda x, out: _kernels.softThreshold(x, 0.5, out)),
        numpy=lambda x, out: np.subtract(x, np.clip(x, -0.5, 0.5), out=out),
        torch=lambda x, _: torch.nn.functional.softshrink(x, 0.5),
        jax=lambda x: x - jnp.clip(x, -0.5, 0.5),
        out=shape,
        bytes=size,
    )
    yield Case(
        f"cudamat select_columns {name}",
        lambda: [normal(shape, 0), classLabels((shape[0], 1), shape[0]).astype(np.float32)],
        gpublas=_into(lambda x, picks, out: _kernels.moveColumns("select_columns", x, picks, out, False)),
        numpy=lambda x, picks, out: np.take(x, picks[:, 0].astype(int), 0, out),
        torch=lambda x, picks, out: torch.index_select(x, 0, picks[:, 0].long(), out=out),
        jax=lambda x, picks: x[picks[:, 0].astype(int)],
        out=shape,
        bytes=size,
    )
    yield Case(
        f"cudamat correlate {name} with 3x3",
        normals(shape, (3, 3)),
        gpublas=_into(_kernels.correlate),
        numpy=lambda x, weights, _: _correlated(np, x, weights),
        torch=lambda x, weights, _: torch.nn.functional.conv2d(x[None], weights[None, None], padding=1)[0],
        jax=lambda x, weights: _correlated(jnp, x, weights),
        out=shape,
        bytes=size,
    )


def cases(scale: Scale) -> Iterator[Case]:
    for shape in scale.pick((12, 8), [(1024, 1024)]):
        yield from matrices(shape)
