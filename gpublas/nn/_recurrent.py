"""A stack of recurrent layers. `_rnnpass` runs each one, and docs/rnn.md has the equations."""

from enum import StrEnum
from typing import Any

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import INDICES
from gpublas._core.launch import checkArrays, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.axpby import axpby
from gpublas._ops.checks import checkDtypes, checkRank
from gpublas._ops.copying import fill
from gpublas._ops.options import toOption
from gpublas.nn import _dropout
from gpublas.nn._checks import Saved, Writes, checkFactors, checkFit, packed, savedBy, toCount, toReal, wrongShape
from gpublas.nn._rnnpass import CELLS, Pass, Stack, checkedLengths, sequencesOf

_Mode = StrEnum("_Mode", list(CELLS))  # type: ignore[misc]


class _Direction(StrEnum):
    uni = "uni"
    bi = "bi"


class _Layout(StrEnum):
    TNC = "TNC"
    NTC = "NTC"


class RecurrentStack:
    """The sizes and the cell of a stack of recurrent layers, whose parameters lie end to end in one flat array.

    `mode` is "relu", "tanh", "lstm" or "gru", and `direction` "uni" or "bi".
    """

    def __init__(self, insize: int, hsize: int, layers: int = 1, mode: str = "relu", direction: str = "uni") -> None:
        call = "RecurrentStack"
        sizes = toCount(call, "insize", insize), toCount(call, "hsize", hsize), toCount(call, "layers", layers)
        directions = 2 if toOption(call, "direction", direction, _Direction) is _Direction.bi else 1
        self._sizes = Stack(CELLS[toOption(call, "mode", mode, _Mode)], *sizes, directions)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self._sizes.countBefore(self._sizes.layers)

    def partsOf(self, W: GPUArray) -> list[dict[str, GPUArray]]:
        """Returns views into the flat parameters or their gradient, in a dict at each layer·directions + direction.

        For each gate g there are "w" + g (hsize, inputs), "r" + g (hsize, hsize), and the biases "bw" + g and "br" + g.
        The gates are i for relu and tanh; i, f, c and o for an LSTM; r, i and h for a GRU.
        """
        call, sizes, H = "RecurrentStack.partsOf", self._sizes, self._sizes.hsize
        checkArrays(call, {"W": W})
        checkFit(call, (self.size,), W.dtype, W=W._layout)
        if not W._layout.contiguous:
            raise ValueError(f"{call}: W is not contiguous; pass a copy()")
        return [
            {
                kind + gate: array[direction, index * H : (index + 1) * H]
                for kind, array in sizes.weightsIn(W, layer)._asdict().items()
                for index, gate in enumerate(sizes.cell.gates)
            }
            for layer in range(sizes.layers)
            for direction in range(sizes.directions)
        ]


@operation
def recurrent(
    x: GPUArray,
    W: GPUArray,
    stack: RecurrentStack,
    *,
    lengths: GPUArray | None = None,
    state: Any = None,
    dropout: float = 0,
    getSequences: bool = True,
    layout: str = "TNC",
    name: str = "recurrent",
    save: bool = False,
) -> Any:
    """Runs the recurrent layers that `stack` describes over x, and returns (y, the final state).

    x is (T, B, insize), or (B, T, insize) with `layout="NTC"`, and W (stack.size) holds all the parameters. y has
    hsize·directions features at each step. With `getSequences=False` it is the last layer's final h, (B, hsize), or for
    two directions the list [forward, reverse].

    A state is (layers·directions, B, hsize), or for an LSTM a pair (h, c), and None stands for zeros. `lengths` (B)
    counts each sample's steps, `dropout` acts between the layers, and error messages begin with `name`.
    """
    if not isinstance(stack, RecurrentStack):
        raise TypeError(f"{name}: got {type(stack).__name__} for stack, needs a RecurrentStack")
    sizes, dropout = stack._sizes, toReal(name, "dropout", dropout, 0, 1)
    timeAxis, ofState = _plan(name, x, W, lengths, sizes, layout)
    initial = _arraysIn(name, "state", state, sizes.cell.states, ofState)
    sequences = sequencesOf(name, x, timeAxis, sizes.directions, packed(lengths))
    final = [allocate(ofState) for _ in initial]

    y, W, passes = contiguous(x), contiguous(W), []
    for layer in range(sizes.layers):
        y, mask = _dropout.dropout(y, dropout, save=True) if layer and dropout else (y, None)
        current = Pass(sizes.cell, sequences, y, sizes.hsize)
        y = current.forward(sizes.weightsIn(W, layer), _ofLayer(initial, sizes, layer), _ofLayer(final, sizes, layer))
        if save:
            passes.append((current, mask))
        del current  # unless they are saved, its buffers serve the next layer

    outputs = [y] if getSequences else [final[0][index] for index in range(-sizes.directions, 0)]
    result = outputs if len(outputs) > 1 else outputs[0], _asState(final)
    if not save:
        return result
    return result, Saved("recurrent", x, sizes, passes, getSequences, outputs[0]._layout, ofState)


@operation
def recurrentGrad(
    grad: Any,
    x: GPUArray,
    W: GPUArray,
    saved: Saved,
    *,
    stateGrad: Any = None,
    withData: bool = True,
    gradW: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
    name: str = "recurrentGrad",
) -> tuple[GPUArray | None, Any]:
    """Returns the gradients of `recurrent`'s x and initial state, and writes that of W to `gradW`.

    `grad` is the gradient of y, and `stateGrad` that of the final state. None stands for zeros in either.
    """
    sizes, passes, getSequences, ofOutput, ofState = savedBy("recurrent", saved, x)
    grads = _arraysIn(name, "grad", grad, 1 if getSequences else sizes.directions, ofOutput)
    given = _arraysIn(name, "stateGrad", stateGrad, sizes.cell.states, ofState)
    _planGrad(name, x, W, gradW, sizes, *grads, *given).checkApart(gradW, x, W, *grads, *given)
    checkFactors(name, alpha, beta)

    carried = [fill(allocate(ofState), 0) if array is None else array.copy() for array in given]
    grad, W = packed(grads[0]) if getSequences else None, contiguous(W)
    for index, part in enumerate([] if getSequences else grads, -sizes.directions):
        if part is not None:
            last = carried[0][index]
            axpby(name, part, last, last, 1, 1)
    for layer, (current, mask) in reversed(list(enumerate(passes))):
        weights = sizes.weightsIn(W, layer)
        gateGrads = current.backward(weights, grad, _ofLayer(carried, sizes, layer))
        if gradW is not None:
            current.accWeightGrads(sizes.weightsIn(gradW, layer), gateGrads, alpha, beta)
        grad = current.inputGrad(weights, gateGrads) if layer or withData else None
        if mask:
            grad = _dropout.dropoutGrad(grad, grad, mask)
    return grad, _asState(carried)


@operation
def checkLengths(lengths: GPUArray, steps: int, name: str = "checkLengths") -> GPUArray:
    """Checks that the int32 or int64 `lengths` (B) are from 0 to `steps`, and returns them as a new int64 array.

    One outside that range becomes 0, and raises an IndexError that begins with `name` at the next wait for the device.
    """
    checkArrays(name, {"lengths": lengths})
    checkDtypes(name, INDICES, lengths=lengths)
    checkRank(name, 1, lengths=lengths)
    return checkedLengths(name, contiguous(lengths), toCount(name, "steps", steps, 0))


@planner
def _plan(call: str, x: Layout, W: Layout, lengths: Layout | None, sizes: Stack, layout: str) -> tuple[int, Layout]:
    """The axis of time, and the layout of each array of a state."""
    checkDtypes(call, x=x)
    timeAxis = toOption(call, "layout", layout, _Layout).index("T")
    if x.shape[2:] != (sizes.insize,):
        raise wrongShape(call, "x", x, f"({'B, T' if timeAxis else 'T, B'}, {sizes.insize})")
    checkFit(call, (sizes.countBefore(sizes.layers),), x.dtype, W=W)
    batch = x.shape[1 - timeAxis]
    if lengths is not None:
        checkDtypes(call, INDICES, lengths=lengths)
        checkFit(call, (batch,), lengths.dtype, lengths=lengths)
    return timeAxis, x.fresh((sizes.layers * sizes.directions, batch, sizes.hsize))


@planner
def _planGrad(call: str, x: Layout, W: Layout, gradW: Layout | None, sizes: Stack, *grads: Any) -> Writes:
    checkFit(call, (sizes.countBefore(sizes.layers),), x.dtype, W=W, gradW=gradW)
    return Writes(call, {"gradW": gradW}, x=x, W=W, **{f"gradient {k}": array for k, array in enumerate(grads)})


def _arraysIn(call: str, name: str, value: Any, count: int, like: Layout) -> list[Any]:
    """One array or a pair, as a list of `count` entries that are each None or an array like `like`."""
    if value is None:
        return [None] * count
    arrays = list(value) if isinstance(value, (list, tuple)) else [value]
    for array in arrays:
        if array is not None:
            _checkLike(call, name, array, like)
    if len(arrays) != count or (count == 1 and arrays[0] is not value):
        got = "one array" if isinstance(value, GPUArray) else f"a list of {len(arrays)}"
        needed = "one array" if count == 1 else "a pair, each"
        raise ValueError(f"{call}: got {got} for {name}, needs {needed} of shape {like.shape}")
    return arrays


@planner
def _checkLike(call: str, name: str, array: Any, like: Any) -> bool:
    checkArrays(call, {name: array, "x": like})
    checkFit(call, like.shape, like.dtype, **{name: array})
    return True


def _ofLayer(states: list[Any], sizes: Stack, layer: int) -> list[Any]:
    rows = slice(layer * sizes.directions, (layer + 1) * sizes.directions)
    return [None if array is None else array[rows] for array in states]


def _asState(arrays: list[GPUArray]) -> Any:
    return tuple(arrays) if len(arrays) > 1 else arrays[0]
