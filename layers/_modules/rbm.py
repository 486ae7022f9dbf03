"""The restricted Boltzmann machine."""

from collections.abc import Callable
from typing import Any

from gpublas import Blas, GPUArray, Utils, gpuarray, hooks, nn
from gpublas.hooks import Shape
from layers._core.checks import checkReal, mapArrays, shapeOf
from layers._core.module import Module
from layers._core.variable import GradReq
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import addVars, dataOf, sealed
from layers._modules.settings import FixedFlag
from layers._modules.shapes import asModuleError, oneShape, wrongShape
from layers._modules.weights import initialWeights
from layers._settings import Setting, ShapeSetting, checkCount


@sealed
class RBM(Module):
    """A restricted Boltzmann machine, with `vsize` binary visible units v and `hsize` binary hidden units h.

    It models p(v, h) = exp(v·W·h + b·v + c·h) / Z. `W` is (vsize, hsize), and starts as U(±wscale·√(3/vsize)). The
    biases `b` (vsize) and `c` (hsize) start at 0. The methods take batches, (B, vsize) or (B, hsize). Called as a
    layer, it returns `hiddenProbs`.

    To train it without labels, call `calcCDGrad` or `calcPCDGrad` and then update the parameters. Those two, like
    `posPhaseGrad` followed by `negPhaseGrad`, estimate the gradient of the log-likelihood, summed over the batch.
    """

    _inputKind = "floats"
    vsize = ShapeSetting(checkCount)
    hsize = ShapeSetting(checkCount)
    wscale = Setting(checkReal, 0)
    useBias = FixedFlag()

    def __init__(
        self, vsize: int, hsize: int, wscale: float = 1, useBias: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.vsize = vsize
        self.hsize = hsize
        self.wscale = wscale
        self.useBias = useBias
        self.particles: GPUArray | None = None  # (chains, hsize): the hidden states of `calcPCDGrad`'s chains

        shape = (self.vsize, self.hsize)
        addVars(self, W=initialWeights(shape, *shape, None, self.wscale))
        if self.useBias:
            addVars(self, b=gpuarray.zeros(self.vsize), c=gpuarray.zeros(self.hsize))

    @property
    def _machine(self) -> tuple[GPUArray, GPUArray | None, GPUArray | None]:
        return dataOf(self, "W"), dataOf(self, "b"), dataOf(self, "c")

    def _stateShapes(self) -> dict[str, tuple[int | None, ...]]:
        return {"particles": (None, self.hsize)}

    def _batchShape(self, shape: Any, units: int) -> Shape:
        sizes = oneShape(self, shape, 2, f"(batch, {units})")
        if sizes[1] != units:
            raise wrongShape(self, sizes, f"(batch, {units})")
        return sizes

    def _checked(self, batch: GPUArray, units: int) -> GPUArray:
        mapArrays(self._label, batch, self._checkArray)
        self._batchShape(shapeOf(batch), units)
        return batch

    def _given(self, method: str, primitive: Callable[..., GPUArray], batch: GPUArray, ofHidden: bool) -> GPUArray:
        """The units of one side, given a batch of the other's."""
        W, b, c = self._machine
        W, bias = (W, c) if ofHidden else (W.T, b)
        units: GPUArray = self._run(method, primitive, self._checked(batch, len(W)), W, bias)
        return units

    def hiddenProbs(self, visible: GPUArray) -> GPUArray:
        """Returns the probability that each hidden unit is 1, given the visible units v: sigmoid(v·W + c)."""
        return self._given("hiddenProbs", nn.rbmProbs, visible, ofHidden=True)

    def visibleProbs(self, hidden: GPUArray) -> GPUArray:
        """Returns the probability that each visible unit is 1, given the hidden units h: sigmoid(h·Wᵀ + b)."""
        return self._given("visibleProbs", nn.rbmProbs, hidden, ofHidden=False)

    def hiddenFromVisible(self, visible: GPUArray) -> GPUArray:
        """Returns a sample of the hidden units: zeros and ones, drawn with the probabilities `hiddenProbs`."""
        return self._given("hiddenFromVisible", nn.rbmSample, visible, ofHidden=True)

    def visibleFromHidden(self, hidden: GPUArray) -> GPUArray:
        """Returns a sample of the visible units: zeros and ones, drawn with the probabilities `visibleProbs`."""
        return self._given("visibleFromHidden", nn.rbmSample, hidden, ofHidden=False)

    def posPhaseGrad(self, data: GPUArray) -> GPUArray:
        """Draws h₀ given the data v₀, writes v₀ᵀh₀, Σv₀ and Σh₀ to the gradients, and returns h₀."""
        hidden = self.hiddenFromVisible(data)
        self._run("posPhaseGrad", self._addStatistics, data, hidden, 1)
        return hidden

    def negPhaseGrad(self, hidden: GPUArray) -> GPUArray:
        """Draws v₁ given `hidden` and h₁ given v₁, subtracts v₁ᵀh₁, Σv₁ and Σh₁ from the gradients, and returns h₁."""
        visible = self.visibleFromHidden(hidden)
        hidden = self.hiddenFromVisible(visible)
        self._run("negPhaseGrad", self._addStatistics, visible, hidden, -1)
        return hidden

    def _addStatistics(self, visible: GPUArray, hidden: GPUArray, sign: int) -> None:
        """Positive statistics replace a gradient unless it always accumulates. Negative ones come off it."""
        for name in ("W", "b", "c"):
            if (out := self.gradOf(name)) is None:
                continue
            momentum = int(sign < 0 or self._vars[name].gradReq is GradReq.add)
            if name == "W":
                Blas.gemm(visible, hidden, out, transpA=True, alpha=sign, beta=momentum)
            else:
                Blas.sumOnMatrix(visible if name == "b" else hidden, out, alpha=sign, beta=momentum)

    def calcCDGrad(self, data: GPUArray, k: int = 1) -> None:
        """Computes the Variables' gradients by contrastive divergence, with k Gibbs steps that start from the data.

        It uses the hidden units' probabilities in the gradients, as they are less noisy than samples.
        """
        self._run("calcCDGrad", self._contrast, self._checked(data, self.vsize), checkCount(self._label, "k", k), None)

    def calcPCDGrad(self, data: GPUArray, k: int = 1) -> None:
        """Computes the Variables' gradients by persistent contrastive divergence.

        It works as `calcCDGrad` does, but the k Gibbs steps continue chains that are kept in `particles`, one for each
        row of the data. When a batch has more rows than any before, the new chains start from its data. Set `particles`
        to None to drop all the chains.
        """
        data, k = self._checked(data, self.vsize), checkCount(self._label, "k", k)
        self._run("calcPCDGrad", self._contrast, data, k, self._chainsFor(data))

    def _chainsFor(self, data: GPUArray) -> GPUArray:
        with hooks.unwatched():
            if self.particles is None:
                chains = self.hiddenFromVisible(data)
            else:
                self._batchShape(mapArrays(f"{self._label}.particles", self.particles, shapeOf), self.hsize)
                chains = hooks.contiguous(self.particles.to(self.device))
                if chains.dtype != self.calctype:
                    chains = chains.astype(self.calctype)
                if len(chains) < len(data):
                    chains = Utils.concatenate([chains, self.hiddenFromVisible(data[len(chains) :])], 0)
            self.particles = chains
        hooks.assume(self, "particles")
        return chains[: len(data)]

    def _contrast(self, data: GPUArray, k: int, chains: GPUArray | None) -> None:
        gradW, gradB, gradC, beta = self.gradOf("W"), self.gradOf("b"), self.gradOf("c"), 0
        if (survey := self._surveyed()).decaysFirst:  # one beta serves all, so those that do not accumulate start at 0
            beta = 1
            for name in ("W", "b", "c"):
                if self._vars.get(name) in survey.written:
                    self._vars[name]._scaleGrad(0)
        nn.rbmContrast(data, *self._machine, k, particles=chains, gradW=gradW, gradB=gradB, gradC=gradC, beta=beta)

    def freeEnergy(self, v: GPUArray) -> GPUArray:
        """Returns the free energy of each row of v: F(v) = −b·v − Σ softPlus(v·W + c).

        The log-probability of a row is −F(v) − `logPartition()`. Half types give float32.
        """
        energy: GPUArray = self._run("freeEnergy", nn.rbmFreeEnergy, self._checked(v, self.vsize), *self._machine)
        return energy

    def logPartition(self, *, exact: bool | None = None, chains: int = 100, steps: int = 10_000) -> float:
        """Returns log Z, the logarithm of the partition function, as a float.

        It is exact if there are at most 20 visible or 20 hidden units. Otherwise it is estimated by annealed importance
        sampling, which takes `chains` chains through `steps` temperatures. `exact=True` or `False` chooses the method.
        """
        options = {"exact": exact, "chains": chains, "steps": steps}
        try:
            return float(self._run("logPartition", nn.rbmLogPartition, *self._machine, **options))
        except (TypeError, ValueError) as error:
            raise asModuleError(error, f"{self._label}: ") from None

    def dataShapeFrom(self, shape: Any) -> Shape:
        return (self._batchShape(shape, self.vsize)[0], self.hsize)

    def updateData(self, data: GPUArray) -> None:
        self.data = self.forBackward = nn.rbmProbs(takeInput(self, data), dataOf(self, "W"), dataOf(self, "c"))

    def updateAllGrads(self, grad: GPUArray, updParamGrads: bool, updGrad: bool, scale: float, momentum: float) -> None:
        x, y, W = lastInput(self), self.forBackward, dataOf(self, "W")
        gradW, gradC = (self.gradOf("W"), self.gradOf("c")) if updParamGrads else (None, None)
        logitGrad = nn.activationGrad(grad, y, y, "sigmoid")  # it reads only the output
        gradX = nn.linearGrad(logitGrad, x, W, withData=updGrad, gradW=gradW, gradB=gradC, alpha=scale, beta=momentum)
        if updGrad:
            self.grad = gradX
        if updParamGrads and self.gradOf("b") is not None:
            self._vars["b"]._scaleGrad(momentum)  # the output does not depend on b
