"""A moving average of a module's weights."""

import copy
from typing import Self

from gpublas import hooks, training
from layers._core.checks import ModuleError, checkReal
from layers._core.module import Module
from layers._core.variable import Variable
from layers._optimizers.optimizer import Optimizer
from layers._settings import Setting, checkKind


class WeightAverage:
    """Keeps an exponential moving average of a module's weights, in a copy of that module.

    The attribute `module` is the copy, which is in eval mode, and `source` is the original. Each `update` sets
    average = decay·average + (1 − decay)·current, and copies Buffers as they are. A half-precision source is averaged
    in float32, so that small steps are not rounded away.
    """

    _label = "WeightAverage"
    _versionToken: object = None  # recordings hold only while this stays
    decay = Setting(checkReal, 0, 1)

    def __init__(self, module: Module, decay: float = 0.999) -> None:
        self.source, self.decay = checkKind(self._label, "module", module, Module), decay
        if any(layer._awaitsVars() and not layer._childLayers() for layer in module._walk() if layer._inputKind):
            raise ModuleError(f"{self._label}: {module._label} makes some Variables at its first call; call it first")
        noGradients = {id(var._grad): None for var in module._distinctVars() if var._grad is not None}
        self.module = copy.deepcopy(module, noGradients).evalMode()
        if any(var._learns and var.data.dtype != hooks.wide(var.data.dtype) for var in module._distinctVars()):
            self.module.calcMode("float32")

    def follow(self, optimizer: Optimizer) -> Self:
        """Makes the optimizer call `update` after each of its steps, under a Trainer too. Returns this average."""
        checkKind(f"{self._label}.follow", "optimizer", optimizer, Optimizer)
        if self not in optimizer._followers:
            optimizer._followers, optimizer._versionToken = (*optimizer._followers, self), object()
        return self

    def update(self) -> None:
        """Moves the average one step towards the source's present weights. It can be recorded."""
        hooks.assume(self, "_versionToken")
        with hooks.scope(self._label):
            for average, current in self._pairs():
                if average._learns:
                    training.moveAverage(average.data, current.data, 1 - self.decay)
                else:
                    average.data = current.data

    def _pairs(self) -> list[tuple[Variable, Variable]]:
        averages, currents = self.module._assumedVars(), self.source._assumedVars()
        got, needed = ([(var.data.shape, var.data.device) for var in side] for side in (currents, averages))
        pairs = list(zip(averages, currents, strict=False))
        if got != needed or any(a._learns and a.data.dtype != hooks.wide(b.data.dtype) for a, b in pairs):
            raise ModuleError(
                f"{self._label}: the Variables of {self.source._label}, or of its average, have changed in number, "
                "shape, dtype or device; make a new WeightAverage"
            )
        return pairs
