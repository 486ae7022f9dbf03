"""Sorting and the k largest, in one long row and in many shorter ones."""

import math
from collections.abc import Iterator

import numpy as np

from bench.case import Array, Case, Scale, Shape, label, normals
from bench.libraries import jax, jnp, torch
from bench.targets import faster
from gpublas import argsort, sort, topk, topkMask

_TARGETS = [faster("cpu", 1, "torch")]
_UNSTABLE = ["numpy"]  # its sort is, and carries no indices


def sorts(shape: Shape) -> Iterator[Case]:
    size = math.prod(shape)
    yield Case(
        f"sort {label(shape)}",
        normals(shape),
        gpublas=sort,
        numpy=np.sort,
        torch=lambda x: x.sort().values,
        jax=lambda x: jnp.sort(x),
        unlike=_UNSTABLE,
        bytes=8 * size,
        tolerance=0,
        targets=_TARGETS,
    )
    yield Case(
        f"argsort {label(shape)}",
        normals(shape),
        gpublas=argsort,
        numpy=lambda x: np.argsort(x, kind="stable"),
        torch=lambda x: x.argsort(stable=True),
        jax=lambda x: jnp.argsort(x),
        bytes=12 * size,
        targets=_TARGETS,
    )


def tops(shape: Shape, k: int) -> Iterator[Case]:
    """The peers break ties as they like, so only values are compared, and the masks' inputs have no ties."""
    size = math.prod(shape)

    def distinct() -> list[Array]:
        bits = np.random.default_rng(size).permutation(size).astype(np.int32) + 0x30000000
        return [bits.view(np.float32).reshape(shape)]

    yield Case(
        f"topk {label(shape)} k {k}",
        normals(shape),
        gpublas=lambda x: topk(x, k)[0],
        numpy=lambda x: np.sort(np.partition(x, -k)[:, -k:])[:, ::-1],
        torch=lambda x: x.topk(k).values,
        jax=lambda x: jax.lax.top_k(x, k)[0],
        unlike=_UNSTABLE,
        bytes=4 * size + 12 * k * shape[0],
        tolerance=0,
        targets=_TARGETS,
    )
    yield Case(
        f"topkMask {label(shape)} k {k}",
        distinct,
        gpublas=lambda x: topkMask(x, k),
        numpy=lambda x: x >= np.partition(x, -k)[:, -k, None],
        torch=lambda x: torch.zeros_like(x, dtype=torch.bool).scatter_(1, x.topk(k, sorted=False).indices, True),
        jax=lambda x: x >= jax.lax.top_k(x, k)[0][:, -1:],
        bytes=5 * size,
        digest=lambda results, _: [mask.astype(np.int8) for mask in results],
        reference=lambda x: (x >= np.partition(x, -k)[:, -k, None]).astype(np.int8),
        targets=_TARGETS,
    )


def cases(scale: Scale) -> Iterator[Case]:
    size = scale.large // 4
    for shape in scale.pick((2, 2100), [(1, size), (size // 4096, 1024), (size // 128, 32)]):
        yield from sorts(shape)
        for k in (5, shape[1] // 4):
            yield from tops(shape, k)
