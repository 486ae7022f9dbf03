"""Copies, fills, vector updates, and a vector along a matrix."""

import math
from collections.abc import Iterator

import numpy as np

from bench.case import Array, Case, Scale, Setup, Shape, Step, label, normals
from bench.libraries import jnp, torch
from bench.systems import carried
from bench.targets import faster, streaming
from gpublas import Blas, MatVec, Utils, gpuarray


def _filled(out: Array) -> Array:
    out.fill(1.5)
    return out


def _copied(x: Array, out: Array) -> Array:
    out[...] = x
    return out


def axpby(n: int, large: bool) -> Case:
    """PyTorch has a factor for only one operand, so the other's is 1 on every side."""
    return Case(
        f"axpby {n}",
        normals((n,), (n,)),
        gpublas=lambda x, y, out: Blas.addVectorToVector(x, y, out, 0.5),
        numpy=lambda x, y, out: np.add(np.multiply(x, 0.5, out=out), y, out=out),
        torch=lambda x, y, out: torch.add(y, x, alpha=0.5, out=out),
        jax=lambda x, y: 0.5 * x + y,
        out=(n,),
        bytes=12 * n,
        targets=streaming(large, onCpu=True),
    )


def vectors(n: int, large: bool) -> Iterator[Case]:
    yield Case(
        f"copy {n}",
        normals((n,)),
        gpublas=lambda x, out: Utils.copy(out, x),
        numpy=_copied,
        torch=lambda x, out: out.copy_(x),
        jax=lambda x: jnp.copy(x),
        out=(n,),
        bytes=8 * n,
    )
    yield axpby(n, large)
    yield Case(
        f"axpy {n}",
        normals((n,), (n,)),
        gpublas=lambda y, x: Blas.toVectorAddVector(y, x, 0.5),
        numpy=lambda y, x: np.add(y, 0.5 * x, out=y),
        torch=lambda y, x: y.add_(x, alpha=0.5),
        jax=Setup(lambda _, y, x: Step(carried(lambda y, x: y + 0.5 * x, y, x))),
        bytes=12 * n,
        stateful=True,
        targets=streaming(large, onCpu=True),
    )
    yield Case(
        f"scale {n}",
        normals((n,)),
        gpublas=lambda x, out: Blas.addVectorToVector(x, x, out, 0.5, 0),
        numpy=lambda x, out: np.multiply(x, 0.5, out=out),
        torch=lambda x, out: torch.mul(x, 0.5, out=out),
        jax=lambda x: 0.5 * x,
        out=(n,),
        bytes=8 * n,
        targets=streaming(large),
    )
    yield Case(
        f"cast {n} to float16",
        normals((n,)),
        gpublas=lambda x: x.astype(np.float16),
        numpy=lambda x: x.astype(np.float16),
        torch=lambda x: x.half(),
        jax=lambda x: x.astype(np.float16),
        reference=lambda x: x,
        bytes=6 * n,
        tolerance=2**-11,
        targets=streaming(large),
    )
    yield Case(
        f"fill {n}",
        normals(),
        gpublas=_filled,
        numpy=_filled,
        torch=lambda out: out.fill_(1.5),
        jax=lambda: jnp.full(n, 1.5),
        out=(n,),
        bytes=4 * n,
        targets=streaming(large),
    )
    yield Case(
        f"arange {n}",
        normals((1,)),  # which tells a side its device
        gpublas=lambda _: gpuarray.arange(n, dtype=np.int32),
        numpy=lambda like: np.arange(n, dtype=np.int32, like=like),
        torch=lambda like: torch.arange(n, dtype=torch.int32, device=like.device),
        jax=lambda _: jnp.arange(n, dtype=np.int32),
        bytes=4 * n,
        targets=streaming(large),
    )


def transpose(shape: Shape) -> Case:
    return Case(
        f"transpose {label(shape)}",
        normals(shape),
        gpublas=lambda x, out: Utils.copy(out, x.T),
        numpy=lambda x, out: _copied(x.T, out),
        torch=lambda x, out: out.copy_(x.T),
        jax=lambda x: x.T,
        out=shape[::-1],
        bytes=8 * math.prod(shape),
    )


def along(name: str, operation: str, shape: Shape, axis: int, large: bool) -> Case:
    ours, spread = getattr(MatVec, name), np.s_[:] if axis else np.s_[:, None]
    return Case(
        f"{name} {label(shape)} axis {axis}",
        normals(shape, (shape[axis],)),
        gpublas=lambda mat, vec, out: ours(vec, mat, axis, out),
        numpy=lambda mat, vec, out: getattr(np, operation)(mat, vec[spread], out=out),
        torch=lambda mat, vec, out: getattr(torch, operation)(mat, vec if axis else vec[spread], out=out),
        jax=lambda mat, vec: getattr(jnp, operation)(mat, vec[spread]),
        out=shape,
        bytes=4 * (2 * math.prod(shape) + shape[axis]),
        targets=streaming(large, onCpu=name == "addVecToMat"),
    )


def cases(scale: Scale) -> Iterator[Case]:
    for n in scale.lengths:
        yield from vectors(n, n == scale.large)
    for shape in scale.matrices:
        yield from (along("addVecToMat", "add", shape, axis, math.prod(shape) == scale.large) for axis in (0, 1))
    for shape in scale.squares:
        yield from (along("mulVecOnMat", "multiply", shape, 1, math.prod(shape) == scale.large), transpose(shape))
    yield Case(
        "call with out= on 16 elements",
        normals((16,), (16,)),
        gpublas=lambda x, y, out: Blas.addVectorToVector(x, y, out=out),
        numpy=lambda x, y, out: np.add(x, y, out=out),
        torch=lambda x, y, out: torch.add(x, y, out=out),
        jax=lambda x, y: x + y,
        out=(16,),
        targets=[faster("cpu", 1, "torch")],
    )
