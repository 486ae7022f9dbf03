"""ElementwiseKernel: one that memory bounds, and one that arithmetic does. And a ReductionKernel."""

from collections.abc import Callable, Iterator

import numpy as np

from bench.case import Array, Case, Scale, normals
from bench.libraries import jax, torch
from bench.targets import streaming
from gpublas import ElementwiseKernel, ReductionKernel

BLEND = ElementwiseKernel("float *z, const float *x, const float *y, float a", "z[i] = x[i] + a * x[i] * y[i]", "blend")
MISH = ElementwiseKernel("float *y, const float *x", "y[i] = x[i] * tanhf(log1pf(expf(x[i])))", "mish")
DISTANCE = ReductionKernel(np.float32, "0", "a + b", "fabsf(x[i] - y[i])", "float *x, float *y", "distance")


def intoLast(kernel: ElementwiseKernel, *scalars: float) -> Callable[..., Array]:
    def run(*arrays: Array) -> Array:
        kernel(arrays[-1], *arrays[:-1], *scalars)
        return arrays[-1]

    return run


def cases(scale: Scale) -> Iterator[Case]:
    for n in scale.lengths:
        yield Case(
            f"ElementwiseKernel blend {n}",
            normals((n,), (n,)),
            gpublas=intoLast(BLEND, 0.5),
            numpy=lambda x, y, out: np.add(x, 0.5 * x * y, out=out),
            torch=lambda x, y, out: torch.addcmul(x, x, y, value=0.5, out=out),
            jax=lambda x, y: x + 0.5 * x * y,
            out=(n,),
            bytes=12 * n,
            targets=streaming(n == scale.large),
        )
        yield Case(
            f"ElementwiseKernel mish {n}",
            normals((n,)),
            gpublas=intoLast(MISH),
            numpy=lambda x, out: np.multiply(x, np.tanh(np.log1p(np.exp(x))), out=out),
            torch=lambda x, _: torch.nn.functional.mish(x),
            jax=lambda x: jax.nn.mish(x),
            out=(n,),
            bytes=8 * n,
            targets=streaming(n == scale.large),
        )
        yield Case(
            f"ReductionKernel distance {n}",
            normals((n,), (n,)),
            gpublas=DISTANCE,
            numpy=lambda x, y: np.abs(x - y).sum(),
            torch=lambda x, y: (x - y).abs_().sum(),  # torch.dist loses too many digits to pass the check
            jax=lambda x, y: abs(x - y).sum(),
            bytes=8 * n,
            readsOnly=True,
            targets=streaming(n == scale.large),
        )
