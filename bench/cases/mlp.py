"""A training step of a ReLU network, with cross-entropy and Adam. No side computes the input's gradient."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from bench.case import Array, Case, Scale, Setup, Shape, Step, classLabels, normal
from bench.cases.costs import crossEntropy, jaxCrossEntropy
from bench.cases.optimizers import adam
from bench.libraries import F, jax, jnp, torch
from bench.systems import System, carried
from bench.targets import LAUNCH_BOUND, Target, wholeStep
from layers import Activation, Adam, CrossEntropy, Linear, Sequential

_RATE = 1e-3
BATCHES = 8

Wrap = Callable[[Any], Any]
"""Makes our optimizer, or PyTorch's module, a distributed one."""


def _plain(wrapped: Any) -> Any:
    return wrapped


def _fed(step: Callable[[Array, Array], Array], data: Array, labels: Array) -> Callable[[], Array]:
    batches = cycle([(data[index], labels[index]) for index in range(BATCHES)])
    return lambda: step(*next(batches))


def _layers(parameters: Sequence[Array]) -> list[tuple[Array, Array]]:
    return list(zip(parameters[::2], parameters[1::2], strict=True))


def _ours(system: System, data: Array, labels: Array, *parameters: Array, wrap: Wrap = _plain) -> Step:
    modules: list[Linear | Activation] = []
    for W, b in _layers(parameters):
        linear = Linear(*W.shape)
        linear.W, linear.b = W, b
        modules += [linear, Activation("relu")]
    return ourStep(system, Sequential(modules[:-1]), data, labels, wrap)


def ourStep(system: System, net: Sequential, data: Array, labels: Array, wrap: Wrap = _plain) -> Step:
    return ourTraining(system, net, wrap(Adam(_RATE)).setupOn(net), data, labels)


def ourTraining(system: System, net: Any, optimizer: Any, data: Array, labels: Array) -> Step:
    cost = CrossEntropy(axis=-1)

    def step(x: Array, y: Array) -> None:
        net.backward(cost(net(x), y, queryError=False), updGrad=False)
        optimizer.update()

    return Step(_fed(system.record(step), data, labels), cost.getError)


def _torch(system: System, data: Array, labels: Array, *parameters: Array, wrap: Wrap = _plain) -> Step:
    modules = []
    for W, b in _layers(parameters):
        linear = torch.nn.Linear(*W.shape, device=system.device)
        linear.load_state_dict({"weight": W.T, "bias": b})
        modules += [linear, torch.nn.ReLU()]
    return torchStep(system, wrap(torch.nn.Sequential(*modules[:-1])), data, labels)


def torchStep(system: System, net: Any, data: Array, labels: Array) -> Step:
    if system.compiles:
        return _compiledStep(system, net, data, labels)
    optimizer = torch.optim.Adam(net.parameters(), _RATE, fused=True, capturable=system.device == "cuda")
    return torchTraining(system, lambda x, y: F.cross_entropy(net(x), y), optimizer, data, labels)


def _compiledStep(system: System, net: Any, data: Array, labels: Array) -> Step:
    """Both passes and the update as one graph, which `backward` and an optimizer's object would break in three."""
    values = {name: p.detach() for name, p in net.named_parameters()}
    slots, t = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in values.values()], data.new_zeros(())

    def errorOf(values: dict[str, Array], x: Array, y: Array) -> Array:
        return F.cross_entropy(torch.func.functional_call(net, values, x), y)

    def step(x: Array, y: Array) -> Array:
        slopes, error = torch.func.grad_and_value(errorOf)(values, x, y)
        for slot, new in zip(slots, _updated(t.add_(1), slots, list(slopes.values())), strict=True):
            torch._foreach_copy_(slot, new)
        return error

    return Step(_fed(system.compile(step), data, labels))


def torchTraining(system: System, errorOf: Callable[..., Array], optimizer: Any, data: Array, labels: Array) -> Step:
    def step(x: Array, y: Array) -> Array:
        optimizer.zero_grad()
        error = errorOf(x, y)
        error.backward()
        optimizer.step()
        return error.detach()

    return Step(_fed(system.record(step), data, labels))


def _activations(parameters: Sequence[Array], x: Array, relu: Callable[[Array], Array]) -> list[Array]:
    """The input of each layer, and then the logits."""
    found, (*hidden, (lastW, lastB)) = [x], _layers(parameters)
    for W, b in hidden:
        found.append(relu(found[-1] @ W + b))
    return [*found, found[-1] @ lastW + lastB]


def _updated(
    t: Array, slots: Sequence[Array], slopes: Sequence[Array], rate: float = _RATE, decay: float = 0
) -> list[Array]:
    """Each slot is a parameter and Adam's two moments."""
    pairs = zip(slots, slopes, strict=True)
    return [adam(rate, t, p * (1 - rate * decay) if decay else p, -slope, m, v) for (p, m, v), slope in pairs]


def _jax(_: System, data: Array, labels: Array, *parameters: Array) -> Step:
    def errorOf(values: Sequence[Array], x: Array, y: Array) -> Array:
        return jaxCrossEntropy(_activations(values, x, jax.nn.relu)[-1], y)

    return jaxTraining(errorOf, parameters, data, labels)


def jaxTraining(
    errorOf: Callable[..., Array], parameters: Sequence[Array], data: Array, labels: Array, *settings: float
) -> Step:
    """`settings` are AdamW's rate and decay."""

    def step(state: Array, x: Array, y: Array) -> Array:
        _, t, slots = state
        error, slopes = jax.value_and_grad(errorOf)([slot[0] for slot in slots], x, y)
        return error, t + 1, _updated(t, slots, slopes, *settings)

    slots = [(p, jnp.zeros_like(p), jnp.zeros_like(p)) for p in parameters]
    run = _fed(carried(step, (jnp.float32(0), jnp.float32(1), slots)), data, labels)
    return Step(lambda: run()[0])


def _slopes(values: Sequence[Array], x: Array, y: Array) -> tuple[Array, list[Array]]:
    *inputs, logits = _activations(values, x, lambda z: np.maximum(z, 0))
    error, slope = crossEntropy(logits, y)
    slopes: list[Array] = []
    for h, W in zip(reversed(inputs), values[-2::-2], strict=True):
        slopes[:0] = h.T @ slope, slope.sum(0)
        slope = slope @ W.T * (h > 0)
    return error, slopes


def referenceStep(slopesOf: Callable[..., Any], _: System, data: Array, labels: Array, *parameters: Array) -> Step:
    """`slopesOf(parameters, x, y)` gives the error, and its slope along each parameter."""
    t, slots = 0, [(p, 0, 0) for p in parameters]

    def step(x: Array, y: Array) -> Array:
        nonlocal t, slots
        error, slopes = slopesOf([slot[0] for slot in slots], x, y)
        t += 1
        slots = _updated(t, slots, slopes)
        return error

    return Step(_fed(step, data, labels))


def mlp(name: str, sizes: Shape, batch: int, targets: Sequence[Target] = ()) -> Case:
    """The check is of the error in a later step, which all the earlier gradients and updates have shaped."""

    def inputs() -> list[Array]:
        parameters = [
            normal(shape, seed) / math.sqrt(pair[0])
            for seed, pair in enumerate(pairwise(sizes))
            for shape in (pair, pair[1:])
        ]
        return [normal((BATCHES, batch, sizes[0]), 9), classLabels((BATCHES, batch), sizes[-1]), *parameters]

    weights = [rows * columns for rows, columns in pairwise(sizes)]
    return Case(
        f"{name} {'-'.join(map(str, sizes))} batch {batch}",
        inputs,
        gpublas=Setup(_ours),
        torch=Setup(_torch),
        jax=Setup(_jax),
        reference=Setup(partial(referenceStep, _slopes)),
        flops=2 * batch * (3 * sum(weights) - weights[0]),
        group="steps",
        stateful=True,
        targets=targets,
    )


def cases(scale: Scale) -> Iterator[Case]:
    if scale.tiny:
        yield mlp("mlp", (6, 8, 5, 3), 4, wholeStep(1))
        return
    yield mlp("mlp-small", (64, 128, 10), 32, wholeStep(5, *LAUNCH_BOUND))
    yield mlp("mlp-small", (60, 140, 12), 30)
    yield mlp("mlp", (784, 256, 256, 10), 64, wholeStep(2.4, *LAUNCH_BOUND))
    yield mlp("mlp", (800, 250, 270, 12), 60)
    yield mlp("mlp-wide", (1024, 1024, 1024, 10), 256, wholeStep(1.35))
    yield mlp("mlp-wide", (1000, 1050, 1000, 12), 250)
