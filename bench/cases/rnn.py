"""Recurrent layers: a whole sequence forward, and back to the gradients of the data and the weights."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench.case import Array, Case, Scale, Shape, normal
from bench.libraries import jax, torch
from bench.passes import Function, Ours, Theirs, bothPasses
from bench.targets import Target, faster, wholeStep
from gpublas import gpuarray
from layers import RNN

_GATES = {"relu": "i", "tanh": "i", "lstm": "ifco", "gru": "rih"}
_KINDS = ("w", "r", "bw", "br")  # of parameters, in PyTorch's order
_NO_LOSS = 1e-12  # a dropout rate at which the masks are drawn and applied, but the result stays checkable


class Network(NamedTuple):
    """One layer in one direction; or if `full`, two in both, with dropout and sequences of different lengths."""

    mode: str
    steps: int
    batch: int
    insize: int
    hsize: int
    full: bool = False

    @property
    def depth(self) -> int:
        """The number of layers, and of directions."""
        return 1 + self.full

    @property
    def lengths(self) -> Array:
        return np.linspace(self.steps, self.steps / 2, self.batch).astype(np.int64)

    @property
    def parameterShapes(self) -> list[Shape]:
        rows, inputs = len(_GATES[self.mode]) * self.hsize, [self.insize, 2 * self.hsize][: self.depth]
        parts = [((rows, size), (rows, self.hsize), (rows,), (rows,)) for size in inputs for _ in range(self.depth)]
        return [shape for part in parts for shape in part]


def _cell(xp: Any, mode: str, state: Sequence[Array], fromInput: Array, fromState: Array) -> tuple[Array, ...]:
    sigmoid = (lambda z: 1 / (1 + np.exp(-z))) if xp is np else jax.nn.sigmoid
    if mode == "lstm":
        i, f, c, o = xp.split(fromInput + fromState, 4, 1)
        cell = sigmoid(f) * state[1] + sigmoid(i) * xp.tanh(c)
        return sigmoid(o) * xp.tanh(cell), cell
    if mode == "gru":
        (xr, xi, xh), (hr, hi, hh) = xp.split(fromInput, 3, 1), xp.split(fromState, 3, 1)
        candidate = xp.tanh(xh + sigmoid(xr + hr) * hh)
        return (candidate + sigmoid(xi + hi) * (state[0] - candidate),)
    return (xp.tanh(fromInput + fromState) if mode == "tanh" else xp.maximum(fromInput + fromState, 0),)


def _scan(step: Function, state: Any, sequences: Sequence[Array], reverse: bool) -> tuple[Any, Array]:
    """jax.lax.scan, for NumPy."""
    outputs, order = [], -1 if reverse else 1
    for items in list(zip(*sequences, strict=True))[::order]:
        state, output = step(state, items)
        outputs.append(output)
    return state, np.stack(outputs[::order])


def _direction(xp: Any, net: Network, x: Array, reverse: bool, w: Array, r: Array, bw: Array, br: Array) -> Array:
    def step(state: Sequence[Array], items: Sequence[Array]) -> tuple[Any, Array]:
        fromInput, running = items
        state = _cell(xp, net.mode, state, fromInput, state[0] @ r.T + br)
        if net.full:  # with no initial or final state, clearing it past the end serves both directions
            state = tuple(part * running for part in state)
        return state, state[0]

    state = (xp.zeros((net.batch, net.hsize), x.dtype),) * (2 if net.mode == "lstm" else 1)
    fromInput = (x.reshape(-1, x.shape[2]) @ w.T + bw).reshape(net.steps, net.batch, -1)
    running = np.arange(net.steps)[:, None, None] < net.lengths[:, None]
    return (_scan if xp is np else jax.lax.scan)(step, state, (fromInput, running), reverse=reverse)[1]


def _formula(net: Network, xp: Any, x: Array, *parameters: Array) -> Array:
    parts = (parameters[start : start + 4] for start in range(0, len(parameters), 4))
    for _ in range(net.depth):
        x = xp.concatenate([_direction(xp, net, x, bool(way), *next(parts)) for way in range(net.depth)], 2)
    return x


def _ours(net: Network, *parameters: Array) -> Ours:
    rnn = RNN(net.insize, net.hsize, net.depth, net.mode, "bi" if net.full else "uni", _NO_LOSS * net.full, True)

    def byGate(views: list[dict[str, Array]]) -> list[list[Array]]:
        return [[part[kind + gate] for gate in _GATES[net.mode]] for part in views for kind in _KINDS]

    for gates, values in zip(byGate(rnn.params), parameters, strict=True):
        for index, view in enumerate(gates):
            view[...] = values[index * net.hsize : (index + 1) * net.hsize]
    forward = partial(rnn, lengths=gpuarray.to_gpu(net.lengths)) if net.full else rnn
    return Ours(rnn, forward, lambda: [np.concatenate([view.get() for view in row]) for row in byGate(rnn.gradParams)])


def _torch(net: Network, *parameters: Array) -> Theirs:
    make = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.get(net.mode, partial(torch.nn.RNN, nonlinearity=net.mode))
    options = {"num_layers": net.depth, "dropout": _NO_LOSS * net.full, "bidirectional": net.full}
    rnn = make(net.insize, net.hsize, device=parameters[0].device, **options)
    rnn.load_state_dict(dict(zip(rnn.state_dict(), parameters, strict=True)))
    packing, lengths = torch.nn.utils.rnn, torch.tensor(net.lengths)

    def packed(x: Array) -> Array:
        return packing.pad_packed_sequence(rnn(packing.pack_padded_sequence(x, lengths))[0])[0]

    return Theirs(packed if net.full else lambda x: rnn(x)[0], list(rnn.parameters()))


def recurrent(name: str, net: Network, group: str, targets: Sequence[Target] = ()) -> Case:
    def inputs() -> list[Array]:
        parameters = [normal(shape, seed) / math.sqrt(3 * net.hsize) for seed, shape in enumerate(net.parameterShapes)]
        return [normal((net.steps, net.batch, net.insize), 50), *parameters]

    rows = int(net.lengths.sum()) if net.full else net.steps * net.batch
    return bothPasses(
        f"{name} T {net.steps} B {net.batch} {net.insize}-{net.hsize}",
        inputs,
        (net.steps, net.batch, net.depth * net.hsize),
        partial(_formula, net),
        partial(_ours, net),
        partial(_torch, net),
        withJax=not net.full,  # the formula draws no masks
        flops=6 * rows * sum(math.prod(shape) for shape in net.parameterShapes if len(shape) == 2),
        without=["torch.compile"],  # which leaves PyTorch's recurrent layers as they are
        group=group,
        targets=targets,
    )


def cases(scale: Scale) -> Iterator[Case]:
    for sizes in scale.pick((3, 2, 4, 5), [(8, 4, 16, 16), (32, 16, 64, 128)]):
        yield from (recurrent(f"rnn {mode}", Network(mode, *sizes), "kernels") for mode in _GATES)
        yield recurrent("rnn lstm (2 layers, bi, lengths, dropout)", Network("lstm", *sizes, full=True), "kernels")

    cudnn = faster("cuda", 1, "torch")
    for name, mode, listed, factor, neighbour in (
        ("lstm-small", "lstm", (50, 16, 32, 64), 3, (47, 18, 30, 72)),
        ("lstm", "lstm", (64, 32, 128, 256), 1.2, (60, 30, 120, 250)),
        ("gru", "gru", (64, 32, 128, 256), 3.5, (60, 30, 120, 250)),
    ):
        for sizes in scale.pick((4, 3, 5, 6), [listed, neighbour]):
            targets = wholeStep(factor, cudnn, peers=("torch", "jax")) if sizes == listed else ()
            yield recurrent(name, Network(mode, *sizes), "steps", targets)
