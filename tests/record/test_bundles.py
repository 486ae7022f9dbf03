"""Small kernels that run side by side in one CUDA launch."""

from functools import partial

import numpy as np
import pytest

import gpublas
from gpublas._backends.base import Bundle
from gpublas.gpuarray import to_gpu
from layers import Activation, Adam, CrossEntropy, Linear, Sequential
from tests.record.fusing import namesOf, optimisedOps
from tests.support import sample


def test_independent_sums_of_any_shape_share_a_launch(device):
    def fn(a, b, c):
        return gpublas.sum(a, 0), gpublas.sum(b, 0), gpublas.sum(a, 1), gpublas.max(c)

    ops = optimisedOps(fn, sample((64, 700)), sample((30, 5)), sample(999, np.float16))
    assert namesOf(ops) == (["Sum", "Sum", "Sum", "Max"] if device == "cpu" else ["Sum+Sum+Sum+Max"])


def test_a_sum_waits_for_what_it_reads_and_for_what_reads_its_result(device):
    def fn(a, b):
        rows = gpublas.sum(a, 1)
        total = gpublas.sum(rows)
        gpublas.sum(b, 1, out=rows)
        return total, rows

    assert namesOf(optimisedOps(fn, sample((20, 30)), sample((20, 40)))) == ["Sum"] * 3


def test_bundles_are_cut_and_share_their_code(onSim):
    ops = optimisedOps(lambda a: tuple(gpublas.sum(a[:, k:], 1) for k in range(12)), sample((9, 40)))
    assert [len(op.launch.descriptor.loops) for op in ops] == [9, 3]
    assert {name for name, _, _ in onSim.launches() if name.startswith("bundle")} == {"bundle_Sum"}


@pytest.mark.parametrize("shape", [(2, 2**17), (2**16, 16)], ids=["split", "wide"])
def test_a_large_sum_keeps_its_own_launch(onSim, shape):
    """Sums that are split among blocks would share their tickets."""
    ops = optimisedOps(lambda a, b: (gpublas.sum(a, 1), gpublas.sum(b, 1)), sample(shape), sample(shape, seed=1))
    assert not any(type(op.launch.descriptor) is Bundle for op in ops)


def test_the_mlp_step_is_17_calls(onSim):
    """Those of its graph, eight of them cuBLAS's. The copies of its two arguments come before that."""

    def train(optimize):
        gpublas.random.seed(0)
        linears = Linear(784, 256), Linear(256, 256), Linear(256, 10)
        net = Sequential([linears[0], Activation("relu"), linears[1], Activation("relu"), linears[2]])
        cost, optimizer = CrossEntropy(), Adam().setupOn(net)

        @partial(gpublas.record, optimize=optimize)
        def step(x, labels):
            net.backward(cost(net(x), labels, queryError=False), updGrad=False)
            optimizer.update()

        for _ in range(3):
            step(to_gpu(sample((64, 784))), to_gpu(np.arange(64) % 10))
        return len(step._recent[0][1].ops), cost.getError(), [layer.W.get().tobytes() for layer in linears]

    (plain, *expected), (optimised, *got) = train(False), train(True)
    assert (optimised, plain) == (17, 23)
    assert got == expected
