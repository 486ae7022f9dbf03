"""A Composite that runs its forward pass again for the backward pass."""

import gc

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, memPool, random
from gpublas.gpuarray import to_gpu
from layers import (
    BatchNorm,
    Buffer,
    Dropout,
    Linear,
    ModuleError,
    Scan,
    Sequential,
    stopGradient,
)
from tests.layers.table.loops import elman
from tests.layers.test_composite import Made, X, gradients, passes
from tests.support import assertSame, sample

pytestmark = pytest.mark.usefixtures("device")


def noisy(recompute, insize=3):
    def forward(self, x):
        self.level += 1
        h = self.drop(self.norm(self.fc(x))) * self.level
        self.addLoss((h * h).mean())
        return h + random.normal(size=h.shape, dtype=h.dtype)

    parts = {"fc": Linear(insize, 3), "norm": BatchNorm(3), "drop": Dropout(), "level": Buffer(np.ones(()))}
    return Made(forward, recompute=recompute, **parts)


def test_recompute_changes_no_bit_of_the_gradients_the_buffers_or_the_random_stream():
    def run(recompute):
        random.seed(3)
        net, seen = Sequential([noisy(recompute), noisy(recompute)]), []
        for _ in range(2):
            seen += [passes(net).get(), *gradients(net), *(var.data.get() for var in net.vars.values())]
        return [*seen, random.uniform().get()]

    for got, expected in zip(run(True), run(False), strict=True):
        assertSame(got, expected)


def test_recompute_repeats_the_masks_of_a_call_that_drew_weights():
    net = Made(lambda self, x: self.drop(self.fc(x)), fc=Linear(None, 50), drop=Dropout(), recompute=True)
    kept = net(to_gpu(X)).get() != 0
    net.backward(gpuarray.ones((4, 50)))
    assertSame(net.getVar("fc.b").grad, np.float32(2 * kept.sum(0)))


@pytest.mark.parametrize(
    "wrap", [lambda cell: Scan(cell), lambda cell: Made(lambda self, x: self.cell(x), cell=cell, recompute=True)]
)
def test_a_pass_that_is_repeated_refuses_a_changed_setting(wrap):
    drop = Dropout()
    net = wrap(elman(drop))
    output = net([to_gpu(sample((3, 2, 2) if isinstance(net, Scan) else (2, 2))), to_gpu(sample((2, 3)))])
    drop.p = 0.1
    with pytest.raises(ModuleError, match="Dropout has changed since the forward pass"):
        net.backward(output)


def test_recompute_keeps_only_the_input_and_the_output():
    def held(recompute):
        def forward(self, x):
            for _ in range(10):
                x = gpublas.tanh(self.fc(x))
            return x

        net, x = Made(forward, fc=Linear(16, 16), recompute=recompute), gpuarray.ones((1024, 16))
        gc.collect()
        before = memPool.getStats()["usedBytes"]
        net(x)
        return (memPool.getStats()["usedBytes"] - before) / x.nbytes

    assert held(False) >= 10 and held(True) < 1.1


def test_recompute_sees_the_attributes_as_they_were_and_changes_none_twice():
    def forward(self, x):
        self.calls += 1
        self.last, factor = stopGradient(x), getattr(self, "last", 1)
        return x * factor * self.calls * self.temperature

    net = Made(forward, recompute=True, calls=0, temperature=2)
    assertSame(passes(net), np.full((4, 3), 2, np.float32))
    y = net(to_gpu(X + 1))
    net.temperature = 5
    assertSame(net.backward(gpuarray.ones_like(y)), X * 4)
    assert (net.calls, net.temperature) == (2, 5)
    assertSame(net.last, X + 1)


def test_recompute_refuses_a_second_run_that_takes_other_steps():
    choices = iter([0, 1])
    net = Made(lambda self, x: self.blocks[next(choices)](x), recompute=True, blocks=[Linear(3, 3), Linear(3, 3)])
    with pytest.raises(ModuleError, match="took other steps"):
        passes(net)
