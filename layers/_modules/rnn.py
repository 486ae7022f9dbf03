"""Recurrent layers."""

import math
from enum import StrEnum
from functools import lru_cache
from typing import Any

from gpublas import GPUArray, hooks, nn
from layers._core.checks import Data, checkReal
from layers._core.inference import inferring
from layers._core.module import Module
from layers._core.variable import copyIn
from layers._lists import checkLengths
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import addVars, dataOf, sealed
from layers._modules.settings import checkFlag
from layers._modules.shapes import asModuleError, oneShape, wrongShape
from layers._modules.weights import InitScheme, initialWeights
from layers._settings import Setting, ShapeSetting, checkCount

_stackOf = lru_cache(nn.RecurrentStack)  # so that a pickle holds only the settings


class RNNMode(StrEnum):
    """The cell of an RNN."""

    relu = "relu"
    tanh = "tanh"
    lstm = "lstm"
    gru = "gru"


class RNNDirection(StrEnum):
    """Whether an RNN reads a sequence forwards, or in both directions."""

    uni = "uni"
    bi = "bi"


class RNNLayout(StrEnum):
    """The order of an RNN's axes: time, batch and features, or the batch first."""

    TNC = "TNC"
    NTC = "NTC"


class Views(dict[str, GPUArray]):
    """Named views into a Variable. Assigning to one copies in, as assigning to `layer.W` does."""

    def __setitem__(self, name: str, value: Any) -> None:
        copyIn(self[name], value)


@sealed
class RNN(Module):
    """A stack of `layers` recurrent layers with `hsize` units each. `mode` is "relu", "tanh", "lstm" or "gru".

    The input is (T, B, insize), or (B, T, insize) with `layout="NTC"`. By default the output is the last layer's final
    hidden state, (B, hsize); with `direction="bi"` it is a list of two, [forward, reverse]. With `getSequences`, the
    output has the input's first two axes, and hsize·directions features at every step. In train mode, `dropout` acts
    between the layers.

    `rnn(x, lengths=None, state=None)` takes each sample's number of steps (B), and an initial state, which is zeros by
    default. It leaves the final state in `rnn.state`. `rnn.backward(grad, stateGrad=None)` takes the final state's
    gradient, and leaves the initial state's in `rnn.stateGrad`. A state is (layers·directions, B, hsize), or for an
    LSTM a pair (h, c) of such arrays.

    One flat Variable, `W`, holds all the parameters, and starts as U(±1/√hsize). `params` names its parts. The
    equations are those of PyTorch, and docs/rnn.md gives them.
    """

    _inputKind = "floats"
    state: Data = hooks.Result()
    stateGrad: Data = hooks.Result()
    insize = ShapeSetting(checkCount)
    hsize = ShapeSetting(checkCount)
    layers = ShapeSetting(checkCount)
    mode = ShapeSetting(hooks.toOption, RNNMode)
    direction = ShapeSetting(hooks.toOption, RNNDirection)
    dropout = Setting(checkReal, 0, 1)
    getSequences = ShapeSetting(checkFlag)
    layout = ShapeSetting(hooks.toOption, RNNLayout)

    def __init__(
        self,
        insize: int,
        hsize: int,
        layers: int = 1,
        mode: str = "relu",
        direction: str = "uni",
        dropout: float = 0,
        getSequences: bool = False,
        layout: str = "TNC",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.insize = insize
        self.hsize = hsize
        self.layers = layers
        self.mode = mode
        self.direction = direction
        self.dropout = dropout
        self.getSequences = getSequences
        self.layout = layout

        addVars(self, W=initialWeights((self._stack.size,), 1, 1, InitScheme.uniform, 1 / math.sqrt(self.hsize)))

    @property
    def _stack(self) -> nn.RecurrentStack:
        return _stackOf(self.insize, self.hsize, self.layers, self.mode, self.direction)

    @property
    def _timeAxis(self) -> int:
        return int(self.layout is RNNLayout.NTC)

    def _rewired(self) -> None:
        super()._rewired()
        self.state = None
        self.stateGrad = None

    @property
    def params(self) -> list[dict[str, GPUArray]]:
        """A list of dicts of views into `W`, with one dict at each index layer·directions + direction.

        For each gate g, the keys are "w" + g for the input weights (hsize, inputs), "r" + g for the recurrent weights
        (hsize, hsize), and "bw" + g and "br" + g for their biases. The gates are i for relu and tanh; i, f, c and o for
        an LSTM; and r, i and h for a GRU. So "bwf" is a bias of an LSTM's forget gate.
        """
        return list(map(Views, self._stack.partsOf(dataOf(self, "W"))))

    @property
    def gradParams(self) -> list[dict[str, GPUArray]]:
        """Views into the gradient of `W`, arranged as in `params`."""
        return list(map(Views, self._stack.partsOf(self._vars["W"].grad)))

    def dataShapeFrom(self, shape: Any) -> Any:
        needed = f"({'B, T' if self._timeAxis else 'T, B'}, {self.insize})"
        shape = oneShape(self, shape, 3, needed)
        if shape[2] != self.insize:
            raise wrongShape(self, shape, needed)
        isBidirectional = self.direction is RNNDirection.bi
        if self.getSequences:
            return (*shape[:2], self.hsize * (2 if isBidirectional else 1))
        final = (shape[1 - self._timeAxis], self.hsize)
        return [final, final] if isBidirectional else final

    def updateData(self, data: GPUArray, *, lengths: GPUArray | None = None, state: Data = None) -> None:
        x, save = takeInput(self, data), not inferring.get()
        if lengths is not None:
            lengths = checkLengths(self._label, lengths, x.shape[1 - self._timeAxis], self.device)
        try:
            results = nn.recurrent(
                x,
                dataOf(self, "W"),
                self._stack,
                lengths=lengths,
                state=state,
                dropout=self.dropout if self.train else 0,
                getSequences=self.getSequences,
                layout=self.layout,
                name=self._label,
                save=save,
            )
        except (TypeError, ValueError) as error:
            raise asModuleError(error) from None
        (self.data, self.state), self.forBackward = results if save else (results, None)

    def updateAllGrads(
        self, grad: Data, updParamGrads: bool, updGrad: bool, scale: float, momentum: float, stateGrad: Data = None
    ) -> None:
        try:
            self.grad, self.stateGrad = nn.recurrentGrad(
                grad,
                lastInput(self),
                dataOf(self, "W"),
                self.forBackward,
                stateGrad=stateGrad,
                withData=updGrad,
                gradW=self.gradOf("W") if updParamGrads else None,
                alpha=scale,
                beta=momentum,
                name=self._label,
            )
        except (TypeError, ValueError) as error:
            raise asModuleError(error) from None
