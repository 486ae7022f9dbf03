"""Mistakes that would otherwise train something else than was meant, or fail without naming the cure."""

import random
import warnings

import numpy as np
import pytest

from layers import MSE, RNN, SGD, Composite, Linear, ModuleError, Trainer, Variable
from tests.support import sample

X, Y = sample((24, 3)), sample((24, 2))


class Scaled(Composite):
    def __init__(self, factor):
        super().__init__()
        self.inner, self.factor, self.steps, self.generator = Linear(3, 2), factor, 0, np.random.default_rng(0)

    def forward(self, x):
        return self.inner(x) * self.factor(self, x)


def counting(net, x):
    net.steps += 1
    return net.steps / 100


def followingTheShape(net, x):
    net.steps = len(x)
    return 1 / net.steps


@pytest.mark.parametrize(
    ("factor", "cause"),
    [
        (counting, "steps of Scaled"),
        (lambda net, x: net.generator.random(), "generator of Scaled"),
        (lambda net, x: np.random.rand(), "NumPy's random stream"),
        (lambda net, x: random.random(), "Python's random stream"),
    ],
)
def test_python_values_that_a_replay_would_freeze_are_named(device, factor, cause):
    with pytest.warns(RuntimeWarning, match=f"each step changes {cause}, .* Pass record=False"):
        Trainer(Scaled(factor), MSE(), SGD(0.01), 4).trainFromHost(X, Y)


@pytest.mark.filterwarnings("error")
def test_there_is_no_warning_where_nothing_is_frozen():
    Trainer(net := Scaled(counting), MSE(), SGD(0.01), 4, record=False).trainFromHost(X, Y)
    assert net.steps == 6
    batches = [(X[:n], Y[:n]) for n in (2, 3, 4, 2, 3, 4)]
    Trainer(Scaled(followingTheShape), MSE(), SGD(0.01)).train(batches, epochs=3)


def test_validation_that_lacks_the_lengths(device):
    x, lengths = sample((24, 5, 3)), np.full(24, 4)

    def train(*options):
        trainer = Trainer(RNN(3, 2, layout="NTC"), MSE(), SGD(0.01), validation=(x, Y, *options))
        trainer.trainFromHost(x, Y, lengths=lengths)

    with pytest.warns(RuntimeWarning, match="the validation data have none"):
        train()
    with warnings.catch_warnings(action="error"):
        train({"lengths": lengths})


def test_batch_first_sequences_are_sent_to_the_layout():
    with pytest.raises(ModuleError, match='layout="NTC"'):
        Trainer(RNN(3, 2), MSE(), SGD(0.01)).trainFromHost(sample((24, 5, 3)), Y)


def test_a_variable_of_another_dtype_is_named():
    net = Scaled(lambda net, x: net.gain)
    net.gain = Variable(np.ones(2))
    with pytest.raises(TypeError, match=r"Variable 'gain' of Scaled is float64.*calcMode\('float32'\)"):
        Trainer(net, MSE(), SGD(0.01)).trainFromHost(X, Y)
    assert np.isfinite(Trainer(net.calcMode("float32"), MSE(), SGD(0.01)).trainFromHost(X, Y)).all()
