"""Array maths: elementwise functions, the mean and take."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import gpublas
from bench.case import Array, Case, Inputs, Scale, Shape, classLabels, label, normal, normals
from bench.libraries import jnp, torch
from bench.targets import streaming

_BINARY = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
_UNARY = ("negative", "abs", "sign", "exp", "log", "log1p", "sqrt")

# Each takes a library and two arrays, and makes a new one. The number is the bytes that an element moves.
_EXPRESSIONS: dict[str, tuple[Callable[[Any, Array, Array], Array], int]] = {
    "x * 2": (lambda _, x, y: x * 2, 8),
    "x ** y": (lambda _, x, y: x**y, 12),
    "x < y": (lambda _, x, y: x < y, 9),
    "round": (lambda library, x, y: library.round(x), 8),
    "isfinite": (lambda library, x, y: library.isfinite(x), 5),
    "clip to numbers": (lambda library, x, y: library.clip(x, 0.5, 1.5), 8),
}


def _positive(n: int, count: int) -> Inputs:
    return lambda: [np.abs(normal((n,), seed)) + np.float32(0.25) for seed in range(count)]


def _masks(n: int, count: int) -> list[Array]:
    return [normal((n,), seed) > 0 for seed in range(count)]


def function(name: str, count: int, n: int, large: bool) -> Case:
    def into(library: Any, *arrays: Array) -> Array:
        return getattr(library, name)(*arrays[:-1], out=arrays[-1])

    return Case(
        f"{name} {n}",
        _positive(n, count),
        gpublas=partial(into, gpublas),
        numpy=partial(into, np),
        torch=partial(into, torch),
        jax=lambda *arrays: getattr(jnp, name)(*arrays),
        out=(n,),
        bytes=4 * (count + 1) * n,
        targets=streaming(large),
    )


def expression(name: str, inputs: Inputs, run: Callable[..., Array], **fields: Any) -> Case:
    for side, library in {"gpublas": gpublas, "numpy": np, "torch": torch, "jax": jnp}.items():
        fields[side] = partial(run, library)
    # The check subtracts, so masks are given to it as integers.
    return Case(name, inputs, reference=lambda *arrays: run(np, *arrays) * 1, **fields)


def take(shape: Shape, axis: int) -> Case:
    return Case(
        f"take {label(shape)} axis {axis}",
        lambda: [normal(shape, 0), classLabels((shape[axis],), shape[axis])],
        gpublas=lambda x, picks: gpublas.take(x, picks, axis),
        numpy=lambda x, picks: np.take(x, picks, axis),
        torch=lambda x, picks: torch.index_select(x, axis, picks),
        jax=lambda x, picks: jnp.take(x, picks, axis),
        bytes=8 * shape[0] * shape[1],
    )


def vectors(n: int, large: bool) -> Iterator[Case]:
    targets = streaming(large)
    yield from (function(name, 2, n, large) for name in _BINARY)
    yield from (function(name, 1, n, large) for name in _UNARY)
    for name, (run, width) in _EXPRESSIONS.items():
        yield expression(f"{name} {n}", _positive(n, 2), run, bytes=width * n, targets=targets)
    yield expression(f"mask & mask {n}", lambda: _masks(n, 2), lambda _, x, y: x & y, bytes=3 * n, targets=targets)
    yield expression(
        f"where {n}",
        lambda: [*_masks(n, 1), *normals((n,), (n,))()],
        lambda library, *arrays: library.where(*arrays),
        bytes=13 * n,
        targets=targets,
    )
    yield expression(f"mean {n}", _positive(n, 1), lambda _, x: x.mean(), bytes=4 * n, readsOnly=True, targets=targets)


def cases(scale: Scale) -> Iterator[Case]:
    for n in scale.lengths[-2:]:
        yield from vectors(n, n == scale.large)
    for shape in scale.squares[-2:]:
        yield from (take(shape, axis) for axis in (0, 1))
