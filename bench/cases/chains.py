"""A chain of elementwise operations, which `record(optimize=True)` runs in one pass over memory."""

from collections.abc import Iterator

import numpy as np

import gpublas
from bench.case import Array, Case, Scale, Setup, Step, normals
from bench.libraries import jnp, torch
from bench.systems import System


def _ours(_: System, a: Array, b: Array, c: Array) -> Step:
    out = gpublas.gpuarray.empty_like(a)

    def gate() -> None:
        gpublas.multiply(gpublas.tanh(a * b + c), a, out=out)

    step = gpublas.record(gate, optimize=True)
    step(), step()
    out.fill(np.nan)  # so that the check sees a replay
    return Step(step, lambda: out)


def cases(scale: Scale) -> Iterator[Case]:
    for n in scale.lengths:
        yield Case(
            f"recorded chain {n}",
            normals((n,), (n,), (n,)),
            gpublas=Setup(_ours),
            numpy=lambda a, b, c, out: np.multiply(np.tanh(a * b + c), a, out=out),
            torch=lambda a, b, c, out: torch.addcmul(c, a, b, out=out).tanh_().mul_(a),
            jax=lambda a, b, c: jnp.tanh(a * b + c) * a,
            out=(n,),
            bytes=16 * n,
        )
