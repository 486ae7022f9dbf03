"""Padding and average pooling on maps whose lines fill several vectors, and whose batches of lines end inside a map."""

import numpy as np
import pytest

from gpublas import nn
from gpublas.gpuarray import to_gpu
from tests.support import assertClose, assertSame, sample

pytestmark = pytest.mark.usefixtures("device")

SHAPES = [(1, 2, 2111), (2, 3, 23, 37), (3, 1, 5, 7, 33), (7, 9, 5, 4)]


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("shape", SHAPES)
def test_padding_and_its_gradient(shape, mode):
    widths = [(0, 2), (3, 1), (2, 3)][5 - len(shape) :]
    x = sample(shape)
    sources = np.pad(np.arange(1, x.size + 1).reshape(shape), [(0, 0), (0, 0), *widths], mode)  # 0 for the constant
    g = sample(sources.shape, seed=1)

    assertSame(nn.pad(to_gpu(x), widths, mode, 1.5), np.insert(x, 0, 1.5)[sources])
    sums = np.bincount(sources.ravel(), g.ravel())[1:].reshape(shape)
    assertClose(nn.padGrad(to_gpu(g), to_gpu(x), widths, mode), sums, 16, gauge=1)


def meansAlong(inputs, size, stride, pad, includePad):
    """The matrix that takes one axis to its means. The last window may reach beyond the padding."""
    starts = np.arange(nn.countWindows(inputs, size, stride, pad, ceilMode=True))[:, None] * stride - pad
    covers = (starts <= np.arange(inputs)) & (np.arange(inputs) < starts + size)
    return covers / (np.minimum(size, inputs + pad - starts) if includePad else covers.sum(1, keepdims=True))


@pytest.mark.parametrize("includePad", [False, True])
@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 1, 1), (1, 2, 0), (4, 2, 2), (2, 3, 0)])
@pytest.mark.parametrize("shape", SHAPES)
def test_average_pooling_and_its_gradient(shape, size, stride, pad, includePad):
    def throughAll(array, matrices):
        for matrix in matrices:  # each moves the first axis of a map to the end
            array = np.moveaxis(array, 2, -1) @ matrix
        return array

    matrices = [meansAlong(inputs, size, stride, pad, includePad) for inputs in shape[2:]]
    x, settings = sample(shape), (size, stride, pad, includePad)
    means = throughAll(x, [matrix.T for matrix in matrices])
    g = sample(means.shape, seed=1)

    assertClose(nn.avgPool(to_gpu(x), *settings, ceilMode=True), means, 4, gauge=1)
    assertClose(nn.avgPoolGrad(to_gpu(g), to_gpu(x), *settings, ceilMode=True), throughAll(g, matrices), 4, gauge=1)
