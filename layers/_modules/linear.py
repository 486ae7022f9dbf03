"""The fully connected layer."""

from collections.abc import Callable
from typing import Any

from gpublas import GPUArray, gpuarray, hooks, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleError, checkReal
from layers._core.module import Module
from layers._core.variable import Variable
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import dataOf, sealed
from layers._modules.settings import FixedFlag, checkFlag, checkScheme
from layers._modules.shapes import oneShape, wrongShape
from layers._modules.weights import initialWeights
from layers._settings import Setting, ShapeSetting, checkCount


def _checkInsize(owner: str, name: str, value: Any) -> int | None:
    return None if value is None else checkCount(owner, name, value)


@sealed
class Linear(Module):
    """A fully connected layer, from (…, insize) to (…, outsize): y = x·W + b.

    `W` is (insize, outsize). With `transpose` it is (outsize, insize), as in PyTorch, and y = x·Wᵀ + b. It starts as
    U(±wscale·√(3/insize)), unless `initscheme` names an `InitScheme`. `b` is (outsize) and starts at 0, and
    `useBias=False` leaves it out.

    With `insize=None`, the size is taken from the first input, or from a `W` given by `setVar`, and the Variables are
    made then.
    """

    _inputKind = "floats"
    insize = ShapeSetting(_checkInsize)
    outsize = ShapeSetting(checkCount)
    wscale = Setting(checkReal, 0)
    useBias = FixedFlag()
    initscheme = ShapeSetting(checkScheme)
    transpose = ShapeSetting(checkFlag)

    def __init__(
        self,
        insize: int | None,
        outsize: int,
        wscale: float = 1,
        useBias: bool = True,
        initscheme: str | None = None,
        transpose: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.insize = insize
        self.outsize = outsize
        self.wscale = wscale
        self.useBias = useBias
        self.initscheme = initscheme
        self.transpose = transpose
        if self.insize is not None:
            self._makeVars(self.insize, inferred=False)

    def _shapeOfW(self, insize: Any) -> Shape:
        return (self.outsize, insize) if self.transpose else (insize, self.outsize)

    def _makeVars(self, insize: int, W: Variable | None = None, inferred: bool = True) -> None:
        """Makes those that the layer has not been given."""
        arrays = {}
        if W is None:
            shape = self._shapeOfW(insize)
            arrays["W"] = initialWeights(shape, insize, self.outsize, self.initscheme, self.wscale, self.calctype)
        if self.useBias and "b" not in self._vars:
            arrays["b"] = gpuarray.zeros(self.outsize, self.calctype)
        made = {key: Variable(array, key) for key, array in arrays.items()}
        for key, var in made.items():
            var._inferred = inferred
            if key in vars(self):  # assigned to before there was a buffer to copy it into
                var.data = vars(self)[key]

        for key in made:
            vars(self).pop(key, None)
        self.insize = insize
        for key, var in (made if W is None else {"W": W} | made).items():
            super()._addVar(key, var)

    def _checkVar(self, name: str, var: Variable) -> None:
        super()._checkVar(name, var)
        if not self._awaitsVars() or name not in ("W", "b"):
            return
        shape = var.data.shape
        insize = self.insize or (shape[self.transpose] if var.data.ndim == 2 and var.data.size else "insize")
        needed = self._shapeOfW(insize) if name == "W" else (self.outsize,)
        if shape != needed:
            raise ModuleError(f"{self._label}: got shape {shape} for {name!r}, needs {needed}")

    def _addVar(self, name: str, var: Variable) -> None:
        if name != "W" or name in self._vars:
            return super()._addVar(name, var)
        self.calctype, self._device = var.data.dtype, hooks.deviceOf(var.data.device)
        self._run("init", self._makeVars, var.data.shape[self.transpose], var)

    def _awaitsVars(self) -> bool:
        return "W" not in self._vars

    def _awaitedShapes(self, stored: Callable[[str], Shape]) -> dict[str, Shape]:
        if not self._awaitsVars():
            return {}
        shape = stored("W")
        insize = self.insize or (shape[self.transpose] if len(shape) == 2 else 1)
        return {"W": self._shapeOfW(max(1, insize))} | ({"b": (self.outsize,)} if self.useBias else {})

    def _makeAwaited(self, shapes: dict[str, Shape]) -> None:
        self._run("init", self._makeVars, shapes["W"][self.transpose])

    def _checkData(self, data: Any) -> None:
        super()._checkData(data)
        if self._awaitsVars():
            with hooks.unwatched():
                self._run("init", self._makeVars, data.shape[-1])

    def dataShapeFrom(self, shape: Any) -> Shape:
        shape = oneShape(self, shape)
        if not shape or not shape[-1] or self.insize not in (None, shape[-1]):
            raise wrongShape(self, shape, f"(…, {self.insize or 'insize'})")
        return (*shape[:-1], self.outsize)

    def updateData(self, data: GPUArray) -> None:
        self.data = nn.linear(takeInput(self, data), dataOf(self, "W"), dataOf(self, "b"), transpose=self.transpose)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = nn.linearGrad(grad, lastInput(self), dataOf(self, "W"), transpose=self.transpose)

    def accGradParams(self, grad: GPUArray, scale: float = 1, momentum: float = 0) -> None:
        x, W, gradW, gradB = lastInput(self), dataOf(self, "W"), self.gradOf("W"), self.gradOf("b")
        nn.linearGrad(
            grad, x, W, transpose=self.transpose, withData=False, gradW=gradW, gradB=gradB, alpha=scale, beta=momentum
        )
