"""The activations of cu/activations.cu, and the gradients of softmax and of a penalty on activations."""

from enum import StrEnum
from typing import Any, NamedTuple

from gpublas._core.array import GPUArray
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops import softmax
from gpublas._ops.axpby import axpby
from gpublas._ops.checks import checkDtypes, checkSameShape, toNumber
from gpublas._ops.kernels import Map
from gpublas._ops.options import toOption
from gpublas.nn._checks import toReal


class _Row(NamedTuple):
    forward: Map  # (out, x, a, b)
    backward: Map  # (out, grad, kept, a, b)
    keepsInput: bool  # else the output
    settings: tuple[str, ...]  # the arguments of `activation` that are a and b


def _row(functor: str, keepsInput: bool, *settings: str) -> _Row:
    return _Row(Map("activations", functor), Map("activations", f"{functor}Grad"), keepsInput, settings)


KERNELS = {
    "sigmoid": _row("Sigmoid", False),
    "tanh": _row("Tanh", False),
    "relu": _row("Relu", False),
    "leakyRelu": _row("LeakyRelu", True, "slope"),
    "elu": _row("Elu", True, "alpha"),
    "softPlus": _row("SoftPlus", True),
    "gelu": _row("Gelu", True),
    "silu": _row("Silu", True),
    "clip": _row("Clamp", True, "low", "high"),
    "geluTanh": _row("GeluTanh", True),
}

ACTIVATIONS = tuple(KERNELS)
"""The kinds that `activation` takes."""

_Kind = StrEnum("_Kind", {kind: kind for kind in ACTIVATIONS})  # type: ignore[misc]

_L1_PENALTY_GRAD = Map("penalty", "L1PenaltyGrad")


class _PenaltyMode(StrEnum):
    l1 = "l1"
    l2 = "l2"


@operation
def activation(
    x: GPUArray, kind: str, *, slope: float = 0.01, alpha: float = 1, low: float = 0, high: float = 6
) -> GPUArray:
    """Applies an activation function to each element of x. `kind` names the function:

    sigmoid    1/(1 + e⁻ˣ)                  tanh      tanh x
    relu       max(x, 0)                    softPlus  log(1 + eˣ)
    leakyRelu  x if x > 0, else slope·x     gelu      x·Φ(x), with the exact normal distribution function
    elu        x if x > 0, else α(eˣ − 1)   clip      x held between `low` and `high`
    silu       x/(1 + e⁻ˣ)                  geluTanh  x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))/2
    """
    plan, a, b = _plan("activation", x, kind, slope, alpha, low, high)
    return plan(None, x, a, b)


@operation
def activationGrad(
    grad: GPUArray,
    x: GPUArray,
    y: GPUArray,
    kind: str,
    *,
    slope: float = 0.01,
    alpha: float = 1,
    low: float = 0,
    high: float = 6,
) -> GPUArray:
    """Returns the gradient of x, where y = activation(x, kind, …). Each kind reads only one of x and y."""
    plan, readsInput, a, b = _planGrad("activationGrad", grad, x, y, kind, slope, alpha, low, high)
    return plan(None, grad, x if readsInput else y, a, b)


@planner
def _plan(call: str, x: Layout, kind: str, *settings: Any) -> tuple[Plan, float, float]:
    checkDtypes(call, x=x)
    row, a, b = _chosen(call, kind, *settings)
    return row.forward.plan(call, x.fresh(), x), a, b


@planner
def _planGrad(
    call: str, grad: Layout, x: Layout, y: Layout, kind: str, *settings: Any
) -> tuple[Plan, bool, float, float]:
    checkDtypes(call, x=x, y=y, grad=grad)
    checkSameShape(call, x=x, y=y, grad=grad)
    row, a, b = _chosen(call, kind, *settings)
    return row.backward.plan(call, x.fresh(), grad, x if row.keepsInput else y), row.keepsInput, a, b


def _chosen(call: str, kind: str, slope: Any, alpha: Any, low: Any, high: Any) -> tuple[_Row, float, float]:
    """The kind's row of the table, and the two parameters of its kernels."""
    row = KERNELS[toOption(call, "kind", kind, _Kind)]
    settings = {"slope": toReal(call, "slope", slope), "alpha": toReal(call, "alpha", alpha)}
    settings |= {"low": toNumber(call, "low", low), "high": toNumber(call, "high", high)}
    if not settings["low"] <= settings["high"]:
        raise ValueError(f"{call}: got low={low} and high={high}, needs low ≤ high")
    a, b, *_ = *map(settings.__getitem__, row.settings), 0, 0
    return row, a, b


@operation
def softmaxGrad(grad: GPUArray, y: GPUArray, axis: int = -1) -> GPUArray:
    """Returns the gradient of x, where y = gpublas.softmax(x, axis)."""
    return softmax.softmaxGrad("softmaxGrad", grad, y, axis)


@operation
def penaltyGrad(grad: GPUArray, x: GPUArray, mode: str, weight: float) -> GPUArray:
    """Returns `grad`, the descent direction of x, with the gradient of a penalty on x added.

    The mode "l1" penalises weight·Σ|x|, and gives grad − weight·sign(x), with sign(0) = 0. "l2" penalises weight·Σx²/2,
    and gives grad − weight·x.
    """
    call = "penaltyGrad"
    plan, weight = _planPenalty(call, grad, x, mode), toReal(call, "weight", weight)
    return plan(None, grad, x, weight) if plan else axpby(call, grad, x, None, 1, -weight)


@planner
def _planPenalty(call: str, grad: Layout, x: Layout, mode: str) -> Plan | None:
    """None for "l2", which needs no kernel of its own."""
    checkDtypes(call, x=x, grad=grad)
    checkSameShape(call, x=x, grad=grad)
    squared = toOption(call, "mode", mode, _PenaltyMode) is _PenaltyMode.l2
    return None if squared else _L1_PENALTY_GRAD.plan(call, x.fresh(), grad, x)
