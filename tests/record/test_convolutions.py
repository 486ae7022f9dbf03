"""The passes that pack a convolution's weights, and that finish its result within it."""

import numpy as np
import pytest

import gpublas
from gpublas import hooks, nn
from gpublas.gpuarray import to_gpu
from tests.support import launches, sample

MAPS = 30  # enough for the tiled way


def conv(x, W):
    return nn.convolution(x, W, W[:, 0, 0, 0], pad=1)


def relu(x):
    return nn.activation(x, "relu")


def addedInto(x, W, other):
    total = other * 2
    total += conv(x, W)
    return relu(total)


def overItsInput(x, W, other):
    x = x * 2
    return gpublas.add(conv(x, W), other, out=x)


def inputChanges(x, W, other):
    x = x * 2
    y = conv(x, W)
    x.fill(1)
    return y + x


def overlapping(x, W, other):
    room = gpublas.concatenate([other, other])
    return gpublas.add(conv(x, W), room[:2], out=room[1:3])


# Each with whether the convolutions can do all of its additions and ReLUs.
STEPS = {
    "relu": (lambda x, W, other: relu(conv(x, W)), True),
    "a residual": (lambda x, W, other: relu(x + conv(x, W)), True),
    "two branches": (lambda x, W, other: relu(conv(x, W) + conv(other, W)), True),
    "a later term": (lambda x, W, other: conv(x, W) + other * 3, True),
    "a transposed one": (lambda x, W, other: nn.deconvolution(x, W, pad=1) + other, True),
    "in place": (addedInto, True),
    "the sum after relu": (lambda x, W, other: relu(conv(x, W)) + other, False),
    "two sums": (lambda x, W, other: conv(x, W) + other + x, False),
    "a number": (lambda x, W, other: conv(x, W) + 2, False),
    "twice itself": (lambda x, W, other: (y := conv(x, W)) + y, False),
    "broadcast": (lambda x, W, other: conv(x, W) + other[0], False),
    "transposed terms": (lambda x, W, other: conv(x, W) + other.transpose(0, 1, 3, 2), False),
    "a reversed term": (lambda x, W, other: conv(x, W) + other[::-1], False),
    "a part": (lambda x, W, other: relu(conv(x, W)[1]), False),
    "also returned": (lambda x, W, other: (y := conv(x, W), relu(y)), False),
    "also read before": (lambda x, W, other: ((y := conv(x, W)).sum(), relu(y)), False),
    "also read after": (lambda x, W, other: (relu(y := conv(x, W)), y.sum()), False),
    "over its input": (overItsInput, False),
    "its input changes": (inputChanges, False),
    "over a part of the term": (overlapping, True),  # as `add` copies the term first
}


def bitsOf(results):
    return [array.get().tobytes() for array in (results if type(results) is tuple else [results])]


@pytest.mark.parametrize("name", STEPS)
def test_a_fused_convolution_gives_the_eager_bits(name):
    step, fuses = STEPS[name]
    W, recorded = to_gpu(sample((MAPS, MAPS, 3, 3))), gpublas.record(step, optimize=True)
    for seed in range(4):
        x, other = (sample((2, MAPS, 5, 5), seed=2 * seed + k) for k in range(2))
        x[0, 0, 0, 0], other[1, 2] = np.nan, -np.inf
        arguments = to_gpu(x), W, to_gpu(other)
        assert bitsOf(recorded(*arguments)) == bitsOf(step(*arguments))
    kernels = "+".join(launches(lambda: recorded(*arguments)))
    assert "TiledConvolve" in kernels and fuses != ("Add" in kernels or "Relu" in kernels)


@pytest.mark.parametrize("call", [nn.convolution, nn.deconvolution], ids=lambda call: call.__name__)
@pytest.mark.parametrize("serves", [False, True], ids=["plain", "serving"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_constant_weights_are_packed_once_for_all_shapes(call, serves, dtype):
    W = hooks.constant(to_gpu(sample((90, 45, 3, 3), dtype)))

    def step(x):
        return hooks.foldingNorms(call, x, W, groups=2) if serves else call(x, W, groups=2)

    recorded = gpublas.record(step, optimize=True)
    for side in (26, 25):
        for seed in range(3):
            x = to_gpu(sample((1, 90, side, side), dtype, seed))
            assert bitsOf(recorded(x)) == bitsOf(step(x))
    assert len(W._owner.derived) == 1
