"""The lookup table."""

from typing import Any

from gpublas import GPUArray, nn, where
from gpublas.hooks import Shape
from layers._core.checks import ModuleError
from layers._core.module import Module
from layers._core.variable import Variable
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import addVars, dataOf, sealed
from layers._modules.settings import checkFlag
from layers._modules.shapes import oneShape
from layers._modules.weights import InitScheme, initialWeights
from layers._settings import AddedSetting, ShapeSetting, checkCount, checkOptionalInteger, takeAdded


@sealed
class Embedder(Module):
    """A lookup table that turns int32 or int64 ids of shape (…) into vectors (…, embsize): y = W[ids].

    `W` is (vocabsize, embsize), and starts as N(0, 1). The row `padIndex`, if one is given, starts as zeros and gets no
    gradient. An id outside 0 … vocabsize − 1 gives zeros and no gradient, and raises IndexError at the next wait for
    the device.

    With `sparse`, the backward pass and optimizers touch only the rows in use: the others keep their values and their
    optimizer states, without decay or momentum. Only Embedders can share a sparse `W`.
    """

    _inputKind = "ids"
    _tracksRows = True
    vocabsize = ShapeSetting(checkCount)
    embsize = ShapeSetting(checkCount)
    sparse = ShapeSetting(checkFlag)
    _padIndex: int | None = None
    _heldPadding: tuple[int, GPUArray] | None = None  # its id and its row
    padIndex = AddedSetting(checkOptionalInteger)

    def __init__(
        self,
        vocabsize: int,
        embsize: int,
        sparse: bool = False,
        *,
        padIndex: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.vocabsize = vocabsize
        self.embsize = embsize
        self.sparse = sparse
        takeAdded(self, padIndex=padIndex)
        W = initialWeights((self.vocabsize, self.embsize), 1, 1, InitScheme.gaussian, 1)
        if self._padIndex is not None:
            W[self._padIndex].fill(0)
        addVars(self, W=W)

    def _checkSettings(self) -> None:
        if (row := self._padIndex) is not None and not -self.vocabsize <= row < self.vocabsize:
            raise ModuleError(f"{self._label}: got padIndex={row}, needs one of its {self.vocabsize} rows")

    def _relax(self) -> None:
        """Makes the padding the constant that the backward pass takes it for. `gradCheck` does this to its copy."""
        if (row := self._padIndex) is not None:
            self._heldPadding = row % self.vocabsize, dataOf(self, "W")[row].copy()

    def _addVar(self, name: str, var: Variable) -> None:
        if self.sparse and name == "W":
            var._makeSparse()
        super()._addVar(name, var)

    def dataShapeFrom(self, shape: Any) -> Shape:
        return (*oneShape(self, shape), self.embsize)

    def updateData(self, data: GPUArray) -> None:
        self.data = nn.embedding(takeInput(self, data), dataOf(self, "W"))
        if held := self._heldPadding:
            self.data = where((data == held[0])[..., None], held[1], self.data)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = None  # ids have none

    def accGradParams(self, grad: GPUArray, scale: float = 1, momentum: float = 0) -> None:
        ids, usedRows = lastInput(self), self._vars["W"]._usedRows
        if (gradW := self.gradOf("W")) is not None:
            padding = self._padIndex
            nn.embeddingGrad(grad, ids, gradW=gradW, usedRows=usedRows, padIndex=padding, alpha=scale, beta=momentum)
