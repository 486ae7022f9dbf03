"""A restricted Boltzmann machine: a step of CD-1 with its update, the free energy and the partition function."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bench.case import Array, Case, Scale, Setup, Shape, Step, changes, label, normal
from bench.libraries import F, jax, torch
from bench.passes import Function, ourLayer
from bench.systems import System, carried
from bench.targets import LAUNCH_BOUND, Target, wholeStep
from layers import RBM, SGD

_RATE = 2**-10  # of a gradient summed over the batch. A power of two keeps the check's updates exact.


def _inputs(visible: int, hidden: int, batch: int) -> list[Array]:
    W, b, c = (normal(shape, seed) for seed, shape in enumerate([(visible, hidden), (visible,), (hidden,)]))
    return [W / math.sqrt(visible), b / 10, c / 10, (normal((batch, visible), 3) > 0).astype(np.float32)]


def _saturated(*sizes: int) -> list[Array]:
    """Every unit's input is an odd multiple of 128, so its probability is 0 or 1 and every generator draws alike."""
    W, b, c, data = _inputs(*sizes)
    return [256 * np.sign(W), 128 * np.sign(b), 128 * np.sign(c), data]


def _machine(W: Array, b: Array, c: Array) -> Any:
    return ourLayer(partial(RBM, *W.shape))(W, b, c).layer


def _ours(system: System, W: Array, b: Array, c: Array, data: Array) -> Step:
    rbm = _machine(W, b, c)
    optimizer = SGD(_RATE).setupOn(rbm)

    def step(v0: Array) -> None:
        rbm.calcCDGrad(v0)
        optimizer.update()

    return Step(partial(system.record(step), data), lambda: [rbm.W, rbm.b, rbm.c])


def _torch(system: System, W: Array, b: Array, c: Array, data: Array) -> Step:
    def sample(p: Array) -> Array:
        return (torch.rand_like(p) < p).float()  # faster than torch.bernoulli

    def step(v0: Array) -> None:
        p0 = torch.addmm(c, v0, W).sigmoid_()
        v1 = sample(torch.addmm(b, sample(p0), W.T).sigmoid_())
        p1 = torch.addmm(c, v1, W).sigmoid_()
        W.addmm_(v0.T, p0, alpha=_RATE).addmm_(v1.T, p1, alpha=-_RATE)
        b.add_((v0 - v1).sum(0), alpha=_RATE)
        c.add_((p0 - p1).sum(0), alpha=_RATE)

    return Step(partial(system.record(system.compile(step)), data), lambda: [W, b, c])


def _learn(sigmoid: Function, sample: Function, parameters: Sequence[Array], v0: Array) -> list[Array]:
    W, b, c = parameters
    p0 = sigmoid(v0 @ W + c)
    v1 = sample(sigmoid(sample(p0) @ W.T + b))
    p1 = sigmoid(v1 @ W + c)
    return [W + _RATE * (v0.T @ p0 - v1.T @ p1), b + _RATE * (v0 - v1).sum(0), c + _RATE * (p0 - p1).sum(0)]


def _jax(_: System, W: Array, b: Array, c: Array, data: Array) -> Step:
    def step(state: Array, v0: Array) -> Array:
        key, *keys = jax.random.split(state[0], 3)
        return key, _learn(jax.nn.sigmoid, lambda p: jax.random.bernoulli(keys.pop(), p).astype(p.dtype), state[1], v0)

    run = carried(step, (jax.random.key(0), [W, b, c]), data)
    return Step(lambda: run()[1])


def _reference(_: System, *inputs: Array) -> Step:
    *parameters, data = inputs

    def step() -> list[Array]:
        parameters[:] = _learn(lambda z: (1 + np.tanh(z / 2)) / 2, np.round, parameters, data)
        return changes(parameters, inputs)

    return Step(step)


def learning(sizes: Shape, targets: Sequence[Target]) -> Case:
    return Case(
        f"rbm {label(sizes[:2])} batch {sizes[2]}",
        partial(_inputs, *sizes),
        gpublas=Setup(_ours),
        torch=Setup(_torch),
        jax=Setup(_jax),
        reference=Setup(_reference),
        flops=10 * math.prod(sizes),
        group="steps",
        stateful=True,
        probe=partial(_saturated, *sizes),
        digest=changes,
        targets=targets,
    )


def _logWeight(softPlus: Function, W: Array, b: Array, c: Array, v: Array) -> Array:
    return v @ b + softPlus(v @ W + c).sum(1)


def freeEnergy(sizes: Shape) -> Case:
    return Case(
        f"RBM freeEnergy {label(sizes[:2])} batch {sizes[2]}",
        partial(_inputs, *sizes),
        gpublas=Setup(lambda _, W, b, c, v: Step(partial(_machine(W, b, c).freeEnergy, v))),
        numpy=lambda *arrays: -_logWeight(partial(np.logaddexp, 0), *arrays),
        torch=lambda *arrays: -_logWeight(F.softplus, *arrays),
        jax=lambda *arrays: -_logWeight(jax.nn.softplus, *arrays),
        flops=2 * math.prod(sizes),
    )


def logPartition(visible: int, hidden: int) -> Case:
    """The peers are handed the table of all visible states."""

    def inputs() -> list[Array]:
        states = np.arange(1 << visible)[:, None] >> np.arange(visible) & 1
        return [*_inputs(visible, hidden, 1)[:3], states.astype(np.float32)]

    return Case(
        f"RBM logPartition {visible}x{hidden}",
        inputs,
        gpublas=Setup(lambda _, W, b, c, states: Step(_machine(W, b, c).logPartition)),
        torch=lambda *arrays: _logWeight(F.softplus, *arrays).logsumexp(0),
        jax=lambda *arrays: jax.nn.logsumexp(_logWeight(jax.nn.softplus, *arrays)),
        reference=lambda *arrays: np.logaddexp.reduce(_logWeight(partial(np.logaddexp, 0), *arrays)),
        flops=(2 << visible) * visible * hidden,
    )


def cases(scale: Scale) -> Iterator[Case]:
    tiny, listed = (7, 5, 4), (784, 500, 64)
    for sizes in scale.pick(tiny, [listed, (800, 480, 60)]):
        yield learning(sizes, wholeStep(1.7, *LAUNCH_BOUND) if sizes == listed else ())
    yield from map(freeEnergy, scale.pick(tiny, [(32, 32, 16), listed, (784, 500, 2048)]))
    yield from (logPartition(*sizes) for sizes in scale.pick((4, 6), [(8, 32), (16, 128)]))
