"""What the normalisations with a `scale` and a `bias` share."""

from collections.abc import Callable
from typing import ClassVar

from gpublas import GPUArray
from layers._core.checks import checkReal
from layers._core.module import Module
from layers._modules.direct import lastInput
from layers._modules.owning import addVars, dataOf
from layers._modules.weights import constantWeights
from layers._settings import Setting


def addScaleAndBias(layer: Module, size: int) -> None:
    addVars(layer, scale=constantWeights(1, size), bias=constantWeights(0, size))


class ScaledLayer(Module):
    """Its gradients come from one call of `_primitiveGrad`, because they share their sums."""

    _inputKind = "floats"
    _primitiveGrad: ClassVar[Callable[..., GPUArray | None]]
    epsilon = Setting(checkReal, 0)

    def updateAllGrads(self, grad: GPUArray, updParamGrads: bool, updGrad: bool, scale: float, momentum: float) -> None:
        gradX = type(self)._primitiveGrad(
            grad,
            lastInput(self),
            dataOf(self, "scale"),
            self.forBackward,
            withData=updGrad,
            gradScale=self.gradOf("scale") if updParamGrads else None,
            gradBias=self.gradOf("bias") if updParamGrads else None,
            alpha=scale,
            beta=momentum,
        )
        if updGrad:
            self.grad = gradX
