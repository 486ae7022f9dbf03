"""The benchmark of a layer's forward and backward pass, with the gradients of its input and its parameters.

The reference needs only the forward formula: each gradient is checked along a random direction, by a finite difference.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench.case import Array, Case, Inputs, Setup, Shape, Step, normal
from bench.libraries import jax, jnp, torch
from bench.systems import System

Function = Callable[..., Any]

_NUDGE = 1e-10  # of an array's spread: so small that it is unlikely to carry a ReLU across 0


class Ours(NamedTuple):
    layer: Any
    forward: Function
    parameterGrads: Callable[[], list[Array]]


class Theirs(NamedTuple):
    """PyTorch's side."""

    forward: Function
    parameters: Sequence[Array]


def ourLayer(make: Callable[[], Any]) -> Callable[..., Ours]:
    """For a layer whose Variables are the parameters, in order."""

    def build(*parameters: Array) -> Ours:
        layer = make()
        for name, values in zip(layer.vars, parameters, strict=True):
            setattr(layer, name, values)
        return Ours(layer, layer, lambda: [var.grad for var in layer.vars.values()])

    return build


def torchFunction(function: Function) -> Callable[..., Theirs]:
    """For `function(x, *parameters)`."""
    return lambda *parameters: Theirs(lambda x: function(x, *parameters), [p.requires_grad_() for p in parameters])


def _direction(like: Array, index: int) -> Array:
    return normal(like.shape, 100 + index)


def _projected(results: list[Array], _: Sequence[Array]) -> list[Array]:
    output, *grads = results
    return [output, *[np.sum(grad * _direction(grad, index), dtype=float) for index, grad in enumerate(grads)]]


def _reference(formula: Function, grad: Array, *arrays: Array) -> list[Array]:
    output, slopes = formula(np, *arrays), []
    for index, array in enumerate(arrays):
        nudge = _NUDGE * array.std()
        nudged = [*arrays[:index], array + nudge * _direction(array, index), *arrays[index + 1 :]]
        slopes.append(np.vdot(formula(np, *nudged) - output, grad) / nudge)
    return [output, *slopes]


def _ours(build: Callable[..., Ours], system: System, grad: Array, x: Array, *parameters: Array) -> Step:
    layer, forward, parameterGrads = build(*parameters)

    def step() -> None:
        forward(x)
        layer.backward(grad)

    return Step(system.recordAll(step), lambda: [layer.data, layer.grad, *parameterGrads()])


def _torch(build: Callable[..., Theirs], system: System, grad: Array, x: Array, *parameters: Array) -> Step:
    forward, leaves = build(*parameters)
    forward, leaves = system.compile(forward), [x.requires_grad_(), *leaves]

    def step() -> list[Array]:
        output = forward(x)
        return [output.detach(), *torch.autograd.grad(output, leaves, grad)]

    return Step(system.record(step))


def _jax(formula: Function, grad: Array, *arrays: Array) -> list[Array]:
    output, pullBack = jax.vjp(partial(formula, jnp), *arrays)
    return [output, *pullBack(grad)]


def bothPasses(
    name: str,
    inputs: Inputs,
    output: Shape,
    formula: Function,
    ours: Callable[..., Ours],
    theirs: Callable[..., Theirs] | None,
    withJax: bool = True,
    **fields: Any,
) -> Case:
    """`inputs` gives x and the parameters. `formula(module, x, *parameters)` works with NumPy and with jax.numpy."""
    return Case(
        name,
        lambda: [normal(output, 99), *inputs()],
        gpublas=Setup(partial(_ours, ours)),
        torch=Setup(partial(_torch, theirs)) if theirs else None,
        jax=partial(_jax, formula) if withJax else None,
        reference=partial(_reference, formula),
        digest=_projected,
        tolerance=1e-3,
        **fields,
    )
