"""The rarer array maths, indexing by arrays, scans, searches and einsum, beside NumPy's."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import gpublas
from bench.case import Array, Case, Inputs, Scale, Shape, classLabels, label, normal, normals
from bench.libraries import torch

_ANY_NUMBER = [
    "sin",
    "cos",
    "tan",
    "arctan",
    "sinh",
    "cosh",
    "arcsinh",
    "expm1",
    "floor",
    "ceil",
    "trunc",
    "isnan",
    "isinf",
    "signbit",
]
_BELOW_ONE = ["arcsin", "arccos", "arctanh", "log2", "log10"]
_PAIRS = ["arctan2", "hypot", "logaddexp", "copysign", "nextafter", "floor_divide", "remainder", "logical_and"]


def beside(name: str, inputs: Inputs, run: Callable[..., Array], **fields: Any) -> Case:
    """`run` takes gpublas or NumPy, then the arrays. The check subtracts, so masks are given to it as integers."""
    fields.setdefault("reference", lambda *arrays: run(np, *arrays) * 1)
    return Case(name, inputs, gpublas=partial(run, gpublas), numpy=partial(run, np), **fields)


def named(name: str, size: object, inputs: Inputs, *arguments: Any, **fields: Any) -> Case:
    def run(library: Any, *arrays: Array) -> Array:
        return getattr(library, name)(*arrays, *arguments)

    return beside(f"{name} {size}", inputs, run, **fields)


def elementwise(n: int) -> Iterator[Case]:
    def fractions() -> list[Array]:
        return [np.float32(0.5) + np.tanh(normal((n,), 0)) / 4]

    def quarters() -> list[Array]:  # whose quotients no rounding can carry over a whole number
        return [np.round(normal((n,), seed) * 40) / 4 + np.float32(0.125) for seed in (0, 1)]

    def integers() -> list[Array]:
        return [classLabels((n,), 10**6), classLabels((n,), 9) + 1]

    yield from (named(name, n, fractions if name == "tan" else normals((n,))) for name in _ANY_NUMBER)
    yield from (named(name, n, fractions) for name in _BELOW_ONE)
    yield from (named(name, n, quarters) for name in _PAIRS)
    yield from (named(name, f"int64 {n}", integers) for name in ("floor_divide", "left_shift"))
    yield named("arccosh", n, lambda: [fractions()[0] + 1])
    yield Case(
        f"erf {n}",
        normals((n,)),
        gpublas=gpublas.erf,
        torch=lambda x: torch.erf(x),
        reference=np.vectorize(math.erf),
    )


def _assigned(library: Any, x: Array, key: Array, values: Array) -> Array:
    x[key] = values
    return x


def _added(library: Any, x: Array, ids: Array, values: Array) -> Array:
    x.fill(0)
    (gpublas.scatterAdd if library is gpublas else np.add.at)(x, ids, values)
    return x


def _scores(library: Any, queries: Array, keys: Array) -> Array:
    return library.einsum("bhqd,bhkd->bhqk", queries, keys, optimize=True)


def selections(shape: Shape) -> Iterator[Case]:
    size = label(shape)

    def withIds() -> list[Array]:
        return [normal(shape, 0).copy(), classLabels(shape[:1], shape[0]), normal(shape, 1)]

    def withMask() -> list[Array]:
        return [normal(shape, 0).copy(), normal(shape, 1) > 0]

    yield beside(f"x[ids] {size}", withIds, lambda _, x, ids, values: x[ids])
    yield beside(f"x[ids] = values {size}", withIds, _assigned)
    yield beside(f"scatterAdd {size}", withIds, _added)
    yield beside(f"x[mask] {size}", withMask, lambda _, x, mask: x[mask])
    yield beside(f"x[mask] = 0 {size}", withMask, lambda library, x, mask: _assigned(library, x, mask, 0))
    yield beside(f"nonzero {size}", withMask, lambda library, x, mask: library.nonzero(mask)[0])
    yield named("any", size, lambda: [normal(shape, 0) > 9])


def matrices(shape: Shape) -> Iterator[Case]:
    size, one = label(shape), normals(shape)

    def withIds() -> list[Array]:
        return [normal(shape, 0), classLabels(shape, min(shape))]

    for axis in (0, 1):
        yield from (named(name, f"{size} axis {axis}", one, axis) for name in ("cumsum", "var"))
        for name in ("cumprod", "prod"):
            yield named(name, f"{size} axis {axis}", lambda: [1 + normal(shape, 0) / 1000], axis)
    yield named("take_along_axis", size, withIds, 1)
    yield named("tril", size, one)
    yield named("roll", size, one, 3, 1)
    yield beside(f"x[rows, columns] {size}", withIds, lambda _, x, ids: x[ids, ids[::-1]])
    yield beside(f"stack {size}", normals(shape, shape), lambda library, *arrays: library.stack(arrays, 1))
    yield named("vecdot", size, normals(shape, shape))


def searches(n: int) -> Iterator[Case]:
    yield named("cumsum", n, normals((n,)))
    yield named("searchsorted", n, lambda: [np.sort(normal((n,), 0)), normal((n,), 1)])
    yield beside(f"unique_counts {n}", lambda: [classLabels((n,), n // 4)], lambda xp, x: xp.unique_counts(x).counts)


def draws(n: int) -> Iterator[Case]:
    """The check sees only what no seed changes."""
    generator = np.random.default_rng(0)
    yield Case(
        f"integers {n}",
        list,
        gpublas=lambda: gpublas.random.integers(5, size=n),
        numpy=lambda: generator.integers(5, size=n),
        reference=lambda: np.arange(5),
        digest=lambda results, _: [np.unique(results[0])],
    )
    yield Case(
        f"permutation {n}",
        list,
        gpublas=lambda: gpublas.random.permutation(n),
        numpy=lambda: generator.permutation(n),
        reference=lambda: np.arange(n),
        digest=lambda results, _: [np.sort(results[0])],
    )


def shortRows(rows: int, columns: int) -> Iterator[Case]:
    shape = rows, columns
    yield beside(
        f"x[ids] {label(shape)}", lambda: [normal(shape, 0), classLabels((rows,), rows)], lambda _, x, ids: x[ids]
    )
    yield named("vecdot", label(shape), normals(shape, shape))
    yield named("repeat", label(shape), normals(shape), 2, 0)
    yield beside(
        f"x[:, ids] = values {label(shape)}",
        lambda: [normal(shape, 0).copy(), np.arange(columns)[::-1].copy(), normal(shape, 1)],
        lambda library, x, ids, values: _assigned(library, x, (slice(None), ids), values),
    )


def contractions(shape: Shape) -> Iterator[Case]:
    """NumPy's own loops serve these better than its `optimize` does."""

    def case(subscripts: str) -> Case:
        inputs = normals(*[shape] * (subscripts.count(",") + 1))
        return beside(f"einsum {subscripts} {label(shape)}", inputs, lambda xp, *arrays: xp.einsum(subscripts, *arrays))

    return map(case, ("ij,ij->i", "ij->j"))


def lengthsOf(scale: Scale) -> Sequence[int]:
    """What the level 2 cache holds, and what it does not."""
    return scale.pick(196, [1 << 16, scale.large // 4])


def cases(scale: Scale) -> Iterator[Case]:
    for n in lengthsOf(scale):
        square = (math.isqrt(n),) * 2
        for group in (elementwise, searches, draws):
            yield from group(n)
        yield from selections((n,))
        yield from selections(square)
        yield from matrices(square)
        yield from contractions(square)
        yield from shortRows(n // 4, 4)
    for shape in scale.pick((2, 3, 4, 5), [(8, 4, 64, 32)]):
        yield beside(f"einsum {label(shape)}", normals(shape, shape), _scores)
