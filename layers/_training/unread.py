"""What the built-in layers' backward passes do not read, and so Trainer need not hold under `keepResults=False`."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from gpublas import hooks
from layers._containers.composite import Composite
from layers._containers.container import Container
from layers._core.module import OF_CALLS, Module
from layers._modules.activation import Activation, PRelu
from layers._modules.arithmetic import Add, MatMul, Mul
from layers._modules.batchnorm import BatchNorm
from layers._modules.convolution import Conv
from layers._modules.dropout import Dropout
from layers._modules.embedder import Embedder
from layers._modules.grouplinear import GroupLinear
from layers._modules.groupnorm import GroupNorm
from layers._modules.instancenorm import InstanceNorm2D
from layers._modules.joining import Concat, Replicate, Split, Tile
from layers._modules.layernorm import LayerNorm, RMSNorm
from layers._modules.linear import Linear
from layers._modules.localnorms import LCN, LocalResponse, SubtractMean
from layers._modules.lora import LoRALinear
from layers._modules.pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from layers._modules.resampling import Pad, Upsample2D
from layers._modules.rnn import RNN
from layers._modules.shaping import Flatten, Identity, Reshape, Transpose
from layers._modules.softmax import SoftMax
from layers._tape.sparing import Sparing, sparing
from layers._training.route import overrides

Result = TypeVar("Result")

_OUTPUTS = "data", "grad"
_INPUT_TOO = *_OUTPUTS, "inData"
_SAVED_TOO = *_OUTPUTS, "forBackward"
_ALL = *_INPUT_TOO, "forBackward"

_UNREAD: dict[type, Collection[str]] = {
    **dict.fromkeys([Linear, LoRALinear, Conv, Embedder, RNN, PRelu, Mul, GlobalMaxPool], _OUTPUTS),
    **dict.fromkeys([BatchNorm, GroupNorm, InstanceNorm2D, LayerNorm, RMSNorm, LocalResponse, LCN], _OUTPUTS),
    **dict.fromkeys([Composite, Dropout, MaxPool, SoftMax, SubtractMean], _INPUT_TOO),
    **dict.fromkeys([Activation, GroupLinear, MatMul], _SAVED_TOO),
    **dict.fromkeys([Container, Add, AvgPool, GlobalAvgPool, Pad, Upsample2D], _ALL),
    **dict.fromkeys([Concat, Replicate, Split, Tile, Flatten, Identity, Reshape, Transpose], _ALL),
}
_PASSES = "__call__", "backward", "updateData", "updateGrad", "accGradParams", "updateAllGrads"


def _unreadBy(layer: Module) -> Collection[str]:
    """The results that the layer's backward pass does not read. Empty for a layer whose passes the user wrote."""
    kind = next((base for base in type(layer).__mro__ if base in _UNREAD), None)
    if kind is None or overrides(type(layer), kind, *_PASSES):
        return ()
    if isinstance(layer, Activation) and layer.kind in ("relu", "sigmoid", "tanh"):  # their slopes follow from y
        return _INPUT_TOO
    if kind in (Linear, Conv) and not any(var.isTrained for var in layer.vars.values()):
        return _INPUT_TOO
    return _UNREAD[kind]


def dropGrads(module: Module) -> None:
    """Frees the last pass's gradients of the layers' inputs, unless there is a layer that might read them."""
    step = Sparing(module, _unreadBy, onlyGrads=True)
    for layer in module._walk():
        step.spare(layer, "grad")


def preserveOwnArrays(*owners: object) -> None:
    """Under `optimize`, keeps the arrays that layers or costs have stored for later calls, such as a cached mask."""
    for owner in owners if hooks.recording() else ():
        results = {name for name in vars(owner) if isinstance(getattr(type(owner), name, None), hooks.Result)}
        hooks.preserve([value for name, value in vars(owner).items() if name not in OF_CALLS and name not in results])


def sparingly(module: Module, function: Callable[..., Result], /, *args: Any, onlyGrads: bool = False) -> Result:
    """Calls a function that makes a step with the module, whose inner layers then hold only what that needs."""
    outside = sparing.get()
    try:
        sparing.set(Sparing(module, _unreadBy, onlyGrads))
        return function(*args)
    finally:
        sparing.set(outside)
