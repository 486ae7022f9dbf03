"""The backends' whole-sequence RNN kernels, against the step-by-step composite that they replace."""

import numpy as np
import pytest

import gpublas
from gpublas import random
from gpublas._backends.cpu import _native
from gpublas._core import tape
from gpublas._core.device import deviceOf
from gpublas.gpuarray import to_gpu
from layers import RNN, RNNMode
from tests.support import assertClose, assertSame, eachFloat, exact

eachMode = pytest.mark.parametrize("mode", RNNMode)


class Launches(tape.Watcher):
    def __init__(self):
        self.names = []

    def launch(self, launch, head, arrays):
        self.names.append(launch.name)
        super().launch(launch, head, arrays)


def run(mode, dtype, direction, steps=6, batch=21, hsize=83):
    """All results of both passes, and the launches. The sizes leave partial panels, tiles and vectors."""
    gpublas.random.seed(1)
    rnn = RNN(5, hsize, mode=mode, direction=direction, getSequences=True).calcMode(dtype)
    x = random.normal(0, 1, (steps, batch, 5), dtype=dtype)
    grad = random.normal(0, 1, rnn.dataShapeFrom(x.shape), dtype=dtype)
    lengths = to_gpu(np.arange(batch) * 3 % (steps + 1))
    with tape.watchedBy(launches := Launches()):
        rnn(x, lengths=lengths)
        rnn.backward(grad)
    states = [*rnn.state, *rnn.stateGrad]
    return [array.get() for array in (rnn.data, rnn.grad, rnn.getVar("W").grad, *states)], launches.names


@pytest.fixture
def setThreads():
    before = _native.threadCount()
    yield _native.setThreadCount
    _native.setThreadCount(before)


@eachMode
@eachFloat
@pytest.mark.parametrize("hsize", [83, 24])  # rows of weights that are no whole packs, and rows that are
def test_fused_agrees_with_the_composite(monkeypatch, device, mode, dtype, hsize):
    monkeypatch.setattr("gpublas.nn._rnnpass.Pass._isSmall", lambda *_: True)
    fused, few = run(mode, dtype, "bi", hsize=hsize)
    monkeypatch.setattr(deviceOf(device).backend, "fused", frozenset())
    composite, many = run(mode, dtype, "bi", hsize=hsize)
    assert len(many) - len(few) == 2 * (2 * 6 - 1) - (device != "cpu")  # CUDA transposes the weights first
    for got, expected in zip(fused, composite, strict=True):
        assertClose(got, expected, 8, np.abs(exact(expected)).max())


@eachMode
@pytest.mark.parametrize("direction", ["uni", "bi"])
def test_the_thread_count_changes_no_bit(setThreads, mode, direction):
    setThreads(1)
    expected, _ = run(mode, np.float32, direction, steps=12, hsize=150)
    for threads in (2, 3, 7):
        setThreads(threads)
        for got, wanted in zip(run(mode, np.float32, direction, steps=12, hsize=150)[0], expected, strict=True):
            assertSame(got, wanted)
