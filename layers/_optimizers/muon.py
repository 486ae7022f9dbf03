"""Muon, which steps along the nearest orthogonal matrix to the momentum."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gpublas
from gpublas import Blas, GPUArray, gpuarray
from gpublas.hooks import brief
from layers._core.checks import ModuleTypeError
from layers._core.variable import Variable
from layers._modules.embedder import Embedder
from layers._modules.linear import Linear
from layers._modules.settings import checkFlag
from layers._optimizers.rules import AdamW, checkDecayRate
from layers._settings import Setting, checkCount

_QUINTIC = 3.4445, -4.7750, 2.0315  # a·s + b·s³ + c·s⁵, repeated, takes a singular value s ≤ 1 to between 0.7 and 1.2
_LEAST_NORM = 1e-7
_NEGLIGIBLE = 1e-30  # a smaller momentum becomes 0, before it decays into subnormal numbers, which slow a CPU


class Muon(AdamW):
    """Updates each hidden weight matrix along its orthogonalised momentum, and all other Variables by AdamW.

    For a matrix p with gradient g, m = momRate·m + (1 − momRate)·g. The direction is momRate·m + (1 − momRate)·g, or m
    with `nesterov=False`. It is made nearly orthogonal by `iterations` Newton-Schulz steps, and then p +=
    learnRate·k·direction. k is √max(1, outputs/inputs). With `matchAdamW` it is 0.2·√max(outputs, inputs), so that the
    learning rate and decay that suit AdamW suit Muon too.

    The hidden matrices are the weights of Linear and convolution layers, except an Embedder's table and those of the
    last layer that has Variables. To choose them yourself, give `where`, a function from a Variable's name to a bool.
    Other keywords are those of AdamW.
    """

    momRate = Setting(checkDecayRate)
    nesterov = Setting(checkFlag)
    iterations = Setting(checkCount)
    matchAdamW = Setting(checkFlag)

    def __init__(
        self,
        learnRate: float = 1e-3,
        momRate: float = 0.95,
        *,
        nesterov: bool = True,
        iterations: int = 5,
        matchAdamW: bool = False,
        where: Callable[[str], bool] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(learnRate, **options)
        if where is not None and not callable(where):
            raise ModuleTypeError(f"{self._label}: got {brief(where)} for where, needs a function of a Variable's name")
        self.momRate, self.nesterov, self.iterations, self.matchAdamW = momRate, nesterov, iterations, matchAdamW
        self._where = where
        self._inputsFirst: dict[Variable, bool] = {}  # whether a matrix's first axis counts inputs, as Linear's does

    def hasRuleFor(self, var: Variable) -> bool:
        assert self.module is not None
        named = self.module._namedLayers()
        uses = [(prefix + key, each) for prefix, each in named.items() for key, own in each._vars.items() if own is var]
        self._inputsFirst[var] = any(isinstance(layer, Linear) and not layer.transpose for _, layer in uses)
        if var.data.ndim < 2 or not var.data.size:
            return False
        if self._where is not None:
            return any(self._where(name) for name, _ in uses)
        last = [layer for layer in named.values() if layer._vars or layer._awaitsVars()][-1]
        if any(layer is last or isinstance(layer, Embedder) for _, layer in uses):
            return False
        return any(isinstance(layer, Linear) or hasattr(layer, "outmaps") for _, layer in uses)

    def makeStates(self, var: Variable, data: GPUArray) -> Sequence[GPUArray]:
        return [gpuarray.zeros_like(data)]

    def updateVar(
        self,
        var: Variable,
        data: GPUArray,
        grad: GPUArray,
        states: Sequence[GPUArray],
        learnRate: GPUArray,
        step: GPUArray,
    ) -> None:
        (mean,), rate = states, self.momRate
        Blas.addVectorToVector(mean, grad, mean, rate, 1 - rate)
        gpublas.where(abs(mean) < _NEGLIGIBLE, 0, mean, out=mean)
        direction = Blas.addVectorToVector(mean, grad, grad, rate, 1 - rate) if self.nesterov else mean

        matrix = direction.reshape(len(data), -1)
        outputs, inputs = matrix.shape[::-1] if self._inputsFirst[var] else matrix.shape
        factor = 0.2 * math.sqrt(max(outputs, inputs)) if self.matchAdamW else math.sqrt(max(1, outputs / inputs))
        change = _orthogonalised(matrix, self.iterations).reshape(data.shape)
        change *= learnRate
        Blas.toVectorAddVector(data, change, factor)


def _orthogonalised(x: GPUArray, iterations: int) -> GPUArray:
    """Nearly U·Vᵀ for x = U·S·Vᵀ, by Newton-Schulz steps on the smaller of x·xᵀ and xᵀ·x."""
    a, b, c = _QUINTIC
    isTall = x.shape[0] > x.shape[1]
    x = x / gpublas.maximum(x.norm(), _LEAST_NORM)
    for _ in range(iterations):
        gram = Blas.gemm(x, x, transpA=isTall, transpB=not isTall)
        powers = Blas.gemm(gram, gram, out=gram.copy(), alpha=c, beta=b)
        x = Blas.gemm(*((x, powers) if isTall else (powers, x)), out=x.copy(), beta=a)
    return x
