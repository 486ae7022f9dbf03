"""A small training that a fault can be aimed at."""

from itertools import count

import numpy as np

from gpublas import gpuarray, memPool, record
from layers import (
    RNN,
    Activation,
    Adam,
    Conv2D,
    CrossEntropy,
    Dropout,
    Embedder,
    LayerNorm,
    Linear,
    MaxPool2D,
    Sequential,
)
from tests.support import sample

OPTIMISED = "optimised"  # in the place of True, for `recorded`


class Training:
    """Its weights and batch depend only on `seed`. It clips, so that an update allocates."""

    def __init__(self, recorded=False, seed=0, middle=None):
        self.net = Sequential([Linear(6, 8), middle or Activation("tanh"), Linear(8, 3)])
        for index in (0, 2):
            self.net[index].W.set(sample(self.net[index].W.shape, seed=seed))
            self.net[index].b.fill(0)
        self.cost, self.optimizer = CrossEntropy(), Adam(0.1, clipNorm=0.5).setupOn(self.net)
        self.x, self.y = gpuarray.to_gpu(sample((4, 6), seed=seed)), gpuarray.to_gpu(np.int32([0, 1, 2, 1]))
        self.run = record(self._learn, optimize=recorded == OPTIMISED) if recorded else self._learn

    def _learn(self, x, y):
        self.net.backward(self.cost(self.net(x), y, queryError=False), updGrad=False)
        self.optimizer.update()
        return self.cost.devErr

    def steps(self, number=1):
        for _ in range(number):
            self.run(self.x, self.y)
        return self

    def state(self):
        """The bits of the trained weights and of the optimizer's state, with its step number."""
        weights = [self.net[index].vars[name].data for index in (0, 2) for name in "Wb"]
        return [array.get().tobytes() for array in (*weights, *self.optimizer._stateArrays().values())]


def history(steps, **options):
    """The states of an undisturbed training, from before its first step."""
    training = Training(**options)
    return [training.state(), *(training.steps().state() for _ in range(steps))]


def usedBytes():
    return memPool.getStats()["usedBytes"]


# Whether the step is recorded, and how many calls come before the one that meets the fault.
PHASES = {
    "first": (False, 0),
    "eager": (False, 1),
    "rehearsal": (True, 0),
    "recording": (True, 1),
    "capture": (True, 2),
    "replay": (True, 3),
    "expiry": (OPTIMISED, 1),
    "passes": (OPTIMISED, 2),
}


NETWORKS = {
    "text": lambda: ([Embedder(9, 4, sparse=True), RNN(4, 3, 2, "lstm", getSequences=True), LayerNorm(3)], (5, 2)),
    "images": lambda: ([Conv2D(2, 3, 3), MaxPool2D(2), Dropout(0)], (2, 2, 6, 6)),
}


def assertLayersSurvive(kind, faultAt, stride):
    """After passes that `faultAt(nth, work)` cuts short, whole ones on other data give the gradients that they did."""
    layers, shape = NETWORKS[kind]()
    net = Sequential(layers)
    data = sample(shape, np.int32) % 4 if kind == "text" else sample(shape)
    x, other = gpuarray.to_gpu(data), gpuarray.to_gpu(data + 4)
    grad = gpuarray.to_gpu(sample(net(x).shape))

    def passes(data):
        net(data)
        net.backward(grad, updGrad=False)

    def gradients():
        passes(x)
        return [var.grad.get().tobytes() for var in net.vars.values()]

    expected = gradients()
    for nth in count(1, stride):
        if not faultAt(nth, lambda: passes(other)):
            break
        assert gradients() == expected
    assert nth > 4
