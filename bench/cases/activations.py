"""Each activation's forward and backward kernel."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bench.case import Array, Case, Scale, Setup, Step, normals
from bench.libraries import jax, jnp, torch
from bench.systems import System
from bench.targets import streaming
from layers import Activation

Formula = Callable[[Array], Array]


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _normalCdf(x: Array) -> Array:
    return np.fromiter(map(math.erfc, memoryview(x / -math.sqrt(2))), float, x.size) / 2


def _geluTanh(x: Array) -> Array:
    return np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


def _sigmoidInto(x: Array, out: Array) -> Array:
    np.exp(np.negative(x, out=out), out=out)
    return np.reciprocal(np.add(out, 1, out=out), out=out)


class Kind(NamedTuple):
    value: Callable[[Array, Array], Array]  # in NumPy, which may work in the second array
    slope: Formula
    torch: str  # ATen's name
    jax: Formula
    options: Mapping[str, Any] = {}  # for both of PyTorch's passes
    backward: Mapping[str, Any] = {}  # and for the backward one alone


_KINDS = {
    "sigmoid": Kind(_sigmoidInto, lambda x: 0.25 / np.cosh(x / 2) ** 2, "sigmoid", lambda x: jax.nn.sigmoid(x)),
    "tanh": Kind(np.tanh, lambda x: 1 - np.tanh(x) ** 2, "tanh", lambda x: jnp.tanh(x)),
    "relu": Kind(
        lambda x, out: np.maximum(x, 0, out=out),
        lambda x: x > 0,
        "threshold",  # relu.out computes in a new tensor, and copies that
        lambda x: jax.nn.relu(x),
        {"threshold": 0},
    ),
    "leakyRelu": Kind(
        lambda x, out: np.maximum(x, np.multiply(x, 0.01, out=out), out=out),
        lambda x: np.where(x > 0, 1, 0.01),
        "leaky_relu",
        lambda x: jnp.where(x > 0, x, 0.01 * x),  # jax.nn's has another slope at 0
        {"negative_slope": 0.01},
        {"self_is_result": False},
    ),
    "elu": Kind(
        lambda x, out: np.maximum(x, np.expm1(np.minimum(x, 0, out=out), out=out), out=out),
        lambda x: np.exp(np.minimum(x, 0)),
        "elu",
        lambda x: jax.nn.elu(x),
        {"alpha": 1, "scale": 1, "input_scale": 1},
        {"is_result": False},
    ),
    "softPlus": Kind(
        lambda x, out: np.log1p(np.exp(x, out=out), out=out),
        sigmoid,
        "softplus",
        lambda x: jax.nn.softplus(x),
        {"beta": 1, "threshold": 20},
    ),
    "gelu": Kind(
        lambda x, _: x * _normalCdf(x),
        lambda x: _normalCdf(x) + x * np.exp(x * x / -2) / math.sqrt(2 * math.pi),
        "gelu",
        lambda x: jax.nn.gelu(x, approximate=False),
    ),
    "geluTanh": Kind(
        lambda x, out: np.multiply(x, (1 + _geluTanh(x)) / 2, out=out),
        lambda x: (1 + _geluTanh(x) + (1 - _geluTanh(x) ** 2) * math.sqrt(2 / math.pi) * (x + 0.134145 * x**3)) / 2,
        "gelu",
        lambda x: jax.nn.gelu(x),
        {"approximate": "tanh"},
    ),
    "silu": Kind(
        lambda x, out: np.multiply(x, _sigmoidInto(x, out), out=out),
        lambda x: sigmoid(x) + x * 0.25 / np.cosh(x / 2) ** 2,
        "silu",
        lambda x: jax.nn.silu(x),
    ),
    "clip": Kind(
        lambda x, out: np.clip(x, 0, 6, out=out),
        lambda x: (x > 0) & (x < 6),
        "hardtanh",
        lambda x: jax.nn.relu6(x),
        {"min_val": 0, "max_val": 6},
    ),
}


def activation(name: str, n: int, large: bool) -> Iterator[Case]:
    """A layer's result comes from our pool, which hands it the same memory again. So the peers get an `out`."""
    kind, targets = _KINDS[name], streaming(large, onCpu=True)

    def torchForward(_: System, x: Array) -> Step:
        options = {**kind.options, **({"value": 0} if name == "relu" else {})}
        return Step(partial(getattr(torch.ops.aten, kind.torch).out, x, **options, out=torch.empty_like(x)))

    def ourBackward(_: System, x: Array, grad: Array) -> Step:
        layer = Activation(name)
        layer(x)
        return Step(partial(layer.backward, grad))

    def torchBackward(system: System, x: Array, grad: Array) -> Step:
        saved = torchForward(system, x).run() if name in ("sigmoid", "tanh") else x
        backward, out = getattr(torch.ops.aten, f"{kind.torch}_backward").grad_input, torch.empty_like(x)
        source = {"self_or_result" if name == "elu" else "self" if saved is x else "output": saved}
        return Step(partial(backward, grad, **source, **kind.options, **kind.backward, grad_input=out))

    yield Case(
        f"{name} {n}",
        normals((n,)),
        gpublas=Setup(lambda _, x: Step(partial(Activation(name), x))),
        numpy=None if name == "gelu" else kind.value,  # NumPy has no erf
        torch=Setup(torchForward),
        jax=kind.jax,
        reference=kind.value,
        out=(n,),
        bytes=8 * n,
        targets=targets,
    )
    yield Case(
        f"{name}Grad {n}",
        normals((n,), (n,)),
        gpublas=Setup(ourBackward),
        torch=Setup(torchBackward),
        jax=lambda x, grad: jax.vjp(kind.jax, x)[1](grad),
        reference=lambda x, grad: grad * kind.slope(x),
        bytes=12 * n,
        targets=targets,
    )


def cases(scale: Scale) -> Iterator[Case]:
    for name, n in product(_KINDS, scale.lengths):
        yield from activation(name, n, n == scale.large)
