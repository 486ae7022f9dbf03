"""Each cost's error with its gradient, and the classifiers' error rates."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bench.case import Array, Case, Scale, Setup, Shape, Step, classLabels, label, normal
from bench.cases.activations import sigmoid
from bench.cases.softmax import logSoftmax
from bench.libraries import F, jax, jnp, torch
from bench.systems import System
from bench.targets import streaming
from layers import BCE, MSE, Abs, CrossEntropy, Hinge, KLDivergence, SmoothL1

Formula = Callable[..., Any]


def crossEntropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The error and its derivative."""
    logs, chosen = logSoftmax(logits, 1), (np.arange(len(labels), like=labels), labels)
    slope = np.exp(logs)
    slope[chosen] -= 1
    return -logs[chosen].mean(), slope / len(labels)


def jaxCrossEntropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def _probabilities(shape: Shape) -> Array:
    return np.exp(logSoftmax(normal(shape, 1), 1))


def _divergence(logits: Array, target: Array) -> tuple[Array, Array]:
    logs = logSoftmax(logits, 1)
    return (target * (np.log(target) - logs)).sum() / len(logs), (np.exp(logs) - target) / len(logs)


def _smoothL1(xp: Any, gap: Array) -> Array:
    return xp.where(abs(gap) < 1, gap * gap / 2, abs(gap) - 0.5)


class Kind(NamedTuple):
    target: Callable[..., Array]  # from its shape
    numpy: Formula  # gives the derivative too
    torch: Formula
    jax: Formula
    wrong: Formula | None = None  # of a classifier, in any library


_KINDS: dict[Any, Kind] = {
    MSE: Kind(
        partial(normal, seed=1),
        lambda x, t: (np.square(d := x - t).mean() / 2, d / d.size),
        lambda x, t: F.mse_loss(x, t) / 2,
        lambda x, t: jnp.square(x - t).mean() / 2,
    ),
    Abs: Kind(
        partial(normal, seed=1),
        lambda x, t: (np.abs(d := x - t).mean(), np.sign(d) / d.size),
        lambda x, t: F.l1_loss(x, t),
        lambda x, t: jnp.abs(x - t).mean(),
    ),
    BCE: Kind(
        lambda shape: (normal(shape, 1) > 0).astype(np.float32),
        lambda x, t: ((np.log1p(np.exp(x)) - x * t).mean(), (sigmoid(x) - t) / x.size),
        lambda x, t: F.binary_cross_entropy_with_logits(x, t),
        lambda x, t: (jax.nn.softplus(x) - x * t).mean(),
        lambda x, t: (x > 0) != (t > 0.5),
    ),
    SmoothL1: Kind(
        partial(normal, seed=1),
        lambda x, t: (_smoothL1(np, d := x - t).mean(), d.clip(-1, 1) / d.size),
        lambda x, t: F.smooth_l1_loss(x, t),
        lambda x, t: _smoothL1(jnp, x - t).mean(),
    ),
    Hinge: Kind(
        lambda shape: np.copysign(1, normal(shape, 1)),
        lambda x, t: (np.maximum(gap := 1 - t * x, 0).mean(), -t * (gap > 0) / x.size),
        lambda x, t: (1 - t * x).relu().mean(),
        lambda x, t: jax.nn.relu(1 - t * x).mean(),
    ),
    KLDivergence: Kind(
        _probabilities,
        _divergence,
        lambda x, t: F.kl_div(x.log_softmax(1), t, reduction="batchmean"),
        lambda x, t: (t * (jnp.log(t) - jax.nn.log_softmax(x))).sum() / len(x),
    ),
    CrossEntropy: Kind(
        lambda shape: classLabels(shape[:1], shape[1]),
        crossEntropy,
        lambda x, t: F.cross_entropy(x, t),
        jaxCrossEntropy,
        lambda x, t: x.argmax(1) != t,
    ),
}


def _withGradient(name: str, make: Any, kind: Kind, inputs: Any, moved: int, large: bool) -> Case:
    """`inputs` gives the prediction, the target, and perhaps a weight for each sample."""

    def ours(_: System, x: Array, target: Array, *weights: Array) -> Step:
        cost = make()
        call = partial(cost, x, target, queryError=False, sampleWeights=weights[0] if weights else None)
        return Step(call, lambda: (cost.getError(), -cost.grad.get()))

    def withTorch(x: Array, *others: Array) -> tuple[Array, ...]:
        error = kind.torch(x.requires_grad_(), *others)
        return error, *torch.autograd.grad(error, x)

    return Case(
        name,
        inputs,
        gpublas=Setup(ours),
        numpy=kind.numpy,
        torch=withTorch,
        jax=lambda *arrays: jax.value_and_grad(kind.jax)(*arrays),
        bytes=moved,
        targets=streaming(large),
    )


_TERMS: dict[Any, Formula] = {
    MSE: lambda xp, x, t: (x - t) ** 2 / 2,
    Abs: lambda xp, x, t: abs(x - t),
    SmoothL1: lambda xp, x, t: _smoothL1(xp, x - t),
    BCE: lambda xp, x, t: xp.log1p(xp.exp(x)) - x * t,
    Hinge: lambda xp, x, t: (1 - t * x).clip(0, None),
}


def weighted(costType: Any, shape: Shape) -> Case:
    plain = _KINDS[costType]

    def error(xp: Any, x: Array, t: Array, w: Array) -> Array:
        return (_TERMS[costType](xp, x, t).mean(1) * w).sum() / w.sum()

    def withNumpy(x: Array, t: Array, w: Array) -> tuple[Array, Array]:
        return error(np, x, t, w), plain.numpy(x, t)[1] * (w / w.mean())[:, None]

    def inputs() -> list[Array]:
        return [normal(shape, 0), plain.target(shape), abs(normal(shape[:1], 2))]

    kind = Kind(plain.target, withNumpy, partial(error, torch), partial(error, jnp))
    name = f"{costType.__name__} sampleWeights {label(shape)}"
    return _withGradient(name, costType, kind, inputs, 12 * math.prod(shape), False)


def language(shape: Shape, smoothing: float) -> Case:
    """Logits (B, T, V), as a language model gives them."""

    def withNumpy(x: Array, labels: Array) -> tuple[Array, Array]:
        error, slope = crossEntropy(rows := x.reshape(-1, shape[2]), labels.ravel())
        if smoothing:
            logs = logSoftmax(rows, 1)
            error += smoothing * (-logs.mean() - error)
            slope += smoothing * ((np.exp(logs) - 1 / shape[2]) / len(logs) - slope)
        return error, slope.reshape(shape)

    def withJax(x: Array, labels: Array) -> Array:
        error = jaxCrossEntropy(x.reshape(-1, shape[2]), labels.ravel())
        return (1 - smoothing) * error - smoothing * jax.nn.log_softmax(x).mean() if smoothing else error

    def inputs() -> list[Array]:
        return [normal(shape, 0), classLabels(shape[:2], shape[2])]

    kind = Kind(
        normal, withNumpy, lambda x, t: F.cross_entropy(x.flatten(0, 1), t.ravel(), label_smoothing=smoothing), withJax
    )
    name = f"CrossEntropy smoothing {smoothing} {label(shape)}"
    make = partial(CrossEntropy, ignoreLabel=-100, axis=-1, smoothing=smoothing)
    return _withGradient(name, make, kind, inputs, 8 * math.prod(shape), False)


def cost(costType: Any, shape: Shape, large: bool) -> Iterator[Case]:
    kind, size = _KINDS[costType], math.prod(shape)
    read = 4 * size + (8 * shape[0] if costType is CrossEntropy else 4 * size)

    def inputs() -> list[Array]:
        return [normal(shape, 0), kind.target(shape)]

    yield _withGradient(f"{costType.__name__} {label(shape)}", costType, kind, inputs, read + 4 * size, large)
    if wrong := kind.wrong:
        yield Case(
            f"{costType.__name__} validate {label(shape)}",
            inputs,
            gpublas=Setup(lambda _, x, target: Step(partial(costType().validate, x, target))),
            numpy=lambda x, target: wrong(x, target).mean(),
            torch=lambda x, target: wrong(x, target).float().mean(),
            jax=lambda x, target: wrong(x, target).mean(),
            bytes=read,
        )


def cases(scale: Scale) -> Iterator[Case]:
    for costType, shape in product(_KINDS, scale.matrices):
        if shape in scale.squares or costType is CrossEntropy:
            yield from cost(costType, shape, math.prod(shape) == scale.large)
    yield from (weighted(costType, scale.squares[0]) for costType in _TERMS)
    yield from (language(*pair) for pair in product(scale.pick((2, 3, 11), [(4, 64, 50_257)]), (0, 0.1)))
