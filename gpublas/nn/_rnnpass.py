"""One recurrent layer, for any cell and all its directions at once.

With T steps, B samples, D directions, G gates and H units: one product covers the input at all steps, each step is one
product and one kernel, and the weights' gradients are products over all steps. Buffers are in the step order that
cu/include/recurrence.h describes. A backend may run the loop over the steps as one command.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gpublas._core.array import GPUArray, allocate, contiguous, viewOf
from gpublas._core.dtypes import int64
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._ops.axpby import axpby
from gpublas._ops.copying import copyInto, fill
from gpublas._ops.kernels import Each, FaultSite, Fused, Rows
from gpublas._ops.products import multiply, planProduct
from gpublas._ops.reductions import SUM, planSum

_CALL = "RNN"

_CHECK_LENGTHS = Each("rnn", "CheckLengths")
_TO_STEP_ORDER = Rows("steporder", "ToStepOrder")
_TO_TIME_ORDER = Rows("steporder", "ToTimeOrder")


class Cell(NamedTuple):
    """A cell of cu/include/cells.h."""

    functor: str
    gates: str  # a letter for each
    states: int = 1
    buffers: int = 1  # of T + 1 steps: the states, and what else it saves
    sharesDiffer: bool = False


CELLS = {
    "relu": Cell("Relu", "i"),
    "tanh": Cell("Tanh", "i"),
    "lstm": Cell("Lstm", "ifco", states=2, buffers=2),
    "gru": Cell("Gru", "rih", buffers=2, sharesDiffer=True),
}


class _Kernels(NamedTuple):
    """Those of one pass. All but the first do every step with its product, and take the recurrent weights first."""

    oneStep: Each
    allSteps: Fused
    bySample: Fused  # CUDA's, for small layers


def _kernelsOf(step: str, carried: str, **roles: str) -> _Kernels:
    updates = " ".join(f"functor.{name}" for name in carried.split())
    fused = (Fused(source, f"{step}Steps", updates=updates) for source in ("rnn", "fused/rnn"))
    return _Kernels(Each("rnn", step, **roles), *fused)


_FORWARD = {
    cell: _kernelsOf(
        f"{cell.functor}Forward", "gates hidden memory", reads="recurrent", updates="gates hidden memory output"
    )
    for cell in CELLS.values()
}
_BACKWARD = {
    cell: _kernelsOf(
        f"{cell.functor}Backward", "hiddenGrad memoryGrad", updates="gateGrads recurrentGrads hiddenGrad memoryGrad"
    )
    for cell in CELLS.values()
}

# At each step, `bySample` reads a direction's recurrent weights once for each sample. These limit one read, and all.
_CACHED_BYTES, _REREAD_BYTES = 128 << 10, 8 << 20


class Weights(NamedTuple):
    """One layer's parameters, or their gradients, in the order in which they are stored."""

    w: GPUArray  # (D, G·H, inputs)
    r: GPUArray  # (D, G·H, H)
    bw: GPUArray  # (D, G·H)
    br: GPUArray  # (D, G·H)


class Stack(NamedTuple):
    """The sizes of a stack of layers, whose parameters lie end to end in one flat array."""

    cell: Cell
    insize: int
    hsize: int
    layers: int
    directions: int

    def countBefore(self, layer: int) -> int:
        """The number of parameters in the layers below this one."""
        inputs = self.insize + (layer - 1) * self.directions * self.hsize if layer else 0
        return self.directions * len(self.cell.gates) * self.hsize * (inputs + layer * (self.hsize + 2))

    def weightsIn(self, flat: GPUArray, layer: int) -> Weights:
        return Weights(*[viewOf(flat, *part) for part in _planWeights(_CALL, flat, self, layer)])


@planner
def _planWeights(call: str, flat: Layout, stack: Stack, layer: int) -> list[tuple[Layout, int]]:
    rows = (stack.directions, len(stack.cell.gates) * stack.hsize)
    inputs = stack.directions * stack.hsize if layer else stack.insize
    parts, offset = [], stack.countBefore(layer) * flat.dtype.itemsize
    for layout in map(flat.fresh, ((*rows, inputs), (*rows, stack.hsize), rows, rows)):
        parts.append((flat.view(layout.shape, layout.strides), offset))
        offset += layout.nbytes
    return parts


class Sequences(NamedTuple):
    """The struct of that name in cu/include/recurrence.h."""

    lengths: GPUArray | None
    steps: int
    batch: int
    directions: int
    timeStride: int
    batchStride: int

    @property
    def inStepOrder(self) -> bool:
        """Whether the caller's arrays are in step order already."""
        return self.lengths is None and self.directions == 1 and self.timeStride == self.batch and self.batchStride == 1


def sequencesOf(owner: str, x: GPUArray, timeAxis: int, directions: int, lengths: GPUArray | None) -> Sequences:
    """A length that is out of range is raised at the next wait, in `owner`'s name."""
    steps, batch = x.shape[timeAxis], x.shape[1 - timeAxis]
    checked = None if lengths is None else checkedLengths(owner, lengths, steps)
    return Sequences(checked, steps, batch, directions, *((1, steps) if timeAxis else (batch, 1)))


def checkedLengths(owner: str, lengths: GPUArray, steps: int) -> GPUArray:
    checked, site = allocate(lengths._layout.fresh(dtype=int64)), _lengthSite(owner)
    _CHECK_LENGTHS(1, lengths.size, checked, lengths, site.record(lengths), lengths.dtype == int64, steps, site.number)
    return checked


@cache
def _lengthSite(owner: str) -> FaultSite:
    return FaultSite(f"{owner}: length")


class Pass:
    """A layer's pass over a batch of sequences: `forward`, then any number of times `backward`."""

    def __init__(self, cell: Cell, sequences: Sequences, x: GPUArray, hsize: int) -> None:
        self._cell, self._sequences, self._x, self._hsize = cell, sequences, x, hsize
        self._rows = sequences.steps * sequences.batch
        self._width = len(cell.gates) * hsize

        # (D, T·B, inputs)
        if sequences.inStepOrder:
            self._inputs = x.reshape(1, self._rows, x.shape[2])
        else:
            self._inputs = self._new(self._rows, x.shape[2])
            _TO_STEP_ORDER(sequences.directions * self._rows, x.shape[2], self._inputs, x, *sequences)
        self._gates = self._new(self._rows, self._width)  # (D, T·B, G·H)
        self._states = [self._new(self._rows + sequences.batch, hsize) for _ in range(cell.buffers)]  # (D, (T+1)·B, H)

    def forward(self, weights: Weights, initial: Sequence[GPUArray | None], final: Sequence[GPUArray]) -> GPUArray:
        """Returns the outputs, laid out as the input, and writes `final`. Each state is (D, B, H); None means zeros."""
        sequences, H = self._sequences, self._hsize
        for index, states in enumerate(self._states[: self._cell.states]):
            if (start := initial[index]) is None:
                fill(self._atStep(states, 0), 0)
            else:
                copyInto(_CALL, self._atStep(states, 0), start)
        _multiply(self._gates, self._inputs, _flipped(weights.w))

        output = allocate(self._x._layout.fresh((*self._x.shape[:2], sequences.directions * H)))
        recurrent = self._new(sequences.batch, self._width)
        fields = (self._gates, recurrent, *_pair(self._states), output, weights.bw, weights.br, *sequences, H)
        oneStep, allSteps, bySample = _FORWARD[self._cell]
        if allSteps.servesFor(output):
            allSteps(sequences.directions * self._rows, self._width, weights.r, *fields, 0)
        elif bySample.servesFor(output) and self._isSmall(weights.r):
            bySample(sequences.directions, sequences.batch, contiguous(_flipped(weights.r)), *fields, 0)
        else:
            r = _flipped(weights.r)
            for step in range(sequences.steps):
                _multiply(recurrent, self._atStep(self._states[0], step), r)
                oneStep(sequences.directions * sequences.batch, H, *fields, step)

        for out, states in zip(final, self._states, strict=False):
            copyInto(_CALL, out, self._atStep(states, sequences.steps))
        return output

    def backward(self, weights: Weights, grad: GPUArray | None, carried: Sequence[GPUArray]) -> list[GPUArray]:
        """From the outputs' gradient, or None for zeros, to those of the gates' input and recurrent shares.

        `carried` holds the final state's gradient, and is left with the initial state's.
        """
        sequences, H = self._sequences, self._hsize
        if grad is None:  # one row of zeros serves for every time and sample
            grad, sequences = fill(self._new(1, H), 0), sequences._replace(timeStride=0, batchStride=0)
        ofInput = self._new(self._rows, self._width)
        ofState = self._new(self._rows, self._width) if self._cell.sharesDiffer else ofInput

        fields = (ofInput, ofState, *_pair(carried), self._gates, *_pair(self._states), grad, *sequences, H)
        oneStep, allSteps, bySample = _BACKWARD[self._cell]
        if allSteps.servesFor(grad):
            allSteps(sequences.directions * self._rows, self._width, weights.r, *fields, 0)
        elif bySample.servesFor(grad) and self._isSmall(weights.r):
            bySample(sequences.directions, sequences.batch, weights.r, *fields, 0)
        else:
            for step in reversed(range(sequences.steps)):
                oneStep(sequences.directions * sequences.batch, H, *fields, step)
                _multiply(carried[0], self._atStep(ofState, step), weights.r, beta=1)
        return [ofInput, ofState]

    def inputGrad(self, weights: Weights, gateGrads: Sequence[GPUArray]) -> GPUArray:
        stepwise = _multiply(allocate(self._inputs._layout.fresh()), gateGrads[0], weights.w)
        if self._sequences.inStepOrder:
            return stepwise.reshape(self._x.shape)
        grad = allocate(self._x._layout.fresh())
        _TO_TIME_ORDER(self._rows, grad.shape[2], grad, stepwise, *self._sequences)
        return grad

    def accWeightGrads(self, out: Weights, gateGrads: Sequence[GPUArray], scale: float, momentum: float) -> None:
        ofInput, ofState = gateGrads
        _multiply(out.w, _flipped(ofInput), self._inputs, scale, momentum)
        _multiply(out.r, _flipped(ofState), self._states[0][:, : self._rows], scale, momentum)

        sums = _sumRows(ofInput, scale)
        axpby(_CALL, sums, out.bw, out.bw, 1, momentum)
        axpby(_CALL, sums if ofState is ofInput else _sumRows(ofState, scale), out.br, out.br, 1, momentum)

    def _isSmall(self, r: GPUArray) -> bool:
        return r.nbytes <= len(r) * _CACHED_BYTES and r.nbytes * self._sequences.batch <= _REREAD_BYTES

    def _new(self, rows: int, columns: int) -> GPUArray:
        return allocate(self._x._layout.fresh((self._sequences.directions, rows, columns)))

    def _atStep(self, buffer: GPUArray, step: int) -> GPUArray:
        """(D, B, columns): a slice, made without the cost of parsing one."""
        layout, batch = buffer._layout, self._sequences.batch
        directions, _, columns = layout.shape
        offset = step * batch * columns * layout.dtype.itemsize
        return viewOf(buffer, layout.view((directions, batch, columns), layout.strides), offset)


def _pair(arrays: Sequence[GPUArray]) -> tuple[GPUArray, GPUArray | None]:
    return arrays[0], arrays[1] if len(arrays) > 1 else None


def _flipped(x: GPUArray) -> GPUArray:
    return x.transpose(0, 2, 1)


def _multiply(out: GPUArray, a: GPUArray, b: GPUArray, alpha: float = 1, beta: float = 0) -> GPUArray:
    """One product for each direction."""
    return multiply(_CALL, planProduct(_CALL, out, out, a, b), out, a, b, alpha, beta)


def _sumRows(x: GPUArray, scale: float) -> GPUArray:
    directions, _, columns = x.shape
    return planSum(_CALL, SUM, (1,), x._layout.fresh((directions, columns)), x._layout)(None, x, scale, 0)
