"""Pooling's loops go only as far as the inputs and windows that exist. Otherwise the large cases would take hours."""

import numpy as np
import pytest

from gpublas import gpuarray
from layers import AvgPool2D, MaxPool2D
from tests.support import assertClose, assertSame, sample

pytestmark = pytest.mark.usefixtures("device")


def windowsOf(inputs, size, stride, pad):
    return [slice(max(start, 0), start + size) for start in range(-pad, inputs + pad - size + 1, stride)]


@pytest.mark.parametrize(
    ("shape", "size", "stride", "pad"),
    [
        ((2, 2), (2**20, 2**20), (1, 1), (2**19, 2**19)),
        ((3, 4), (2**29, 3), (2, 1), (2**28, 1)),
        ((4, 5), (6, 7), (1, 2), (3, 2)),
        ((6, 7), (5, 6), (1, 1), (0, 0)),
        ((7, 9), (5, 7), (3, 2), (1, 0)),
        ((3, 41), (2, 38), (1, 2), (1, 1)),
        ((5, 7), (5, 7), (5, 3), (0, 0)),
        ((2, 40), (2, 37), (1, 1), (0, 2)),
    ],
)
def test_windows_that_are_mostly_padding_or_few(shape, size, stride, pad):
    x = sample(shape)
    down, across = map(windowsOf, shape, size, stride, pad)
    g = sample((len(down), len(across)), seed=1)
    means, maxima, meanGrad, maxGrad = np.zeros(g.shape), np.zeros_like(g), np.zeros(shape), np.zeros(shape)
    for i, j in np.ndindex(g.shape):
        window = down[i], across[j]
        means[i, j], maxima[i, j] = x[window].mean(dtype=np.float64), x[window].max()
        meanGrad[window] += g[i, j] / x[window].size
        maxGrad[window] += g[i, j] * (x[window] == maxima[i, j])

    average, maximum = AvgPool2D(size, stride, pad, includePad=False), MaxPool2D(size, stride, pad)
    x, g = gpuarray.to_gpu(x[None, None]), gpuarray.to_gpu(g[None, None])
    assertClose(average(x)[0, 0], means, 4, gauge=1)
    assertClose(average.backward(g)[0, 0], meanGrad, 4, gauge=1)
    assertSame(maximum(x)[0, 0], maxima)
    assertClose(maximum.backward(g)[0, 0], maxGrad, 8, gauge=1)


@pytest.mark.parametrize(("value", "winners"), [(1, [0, 0, 1]), (np.nan, [1, 2, 2])])
def test_a_window_that_is_cut_short_picks_the_first_maximum_or_the_last_nan(value, winners):
    layer = MaxPool2D(3, 1, 1)
    layer(gpuarray.full((1, 1, 3, 3), value))
    counts = np.bincount(winners, minlength=3)
    assertSame(layer.backward(gpuarray.ones((1, 1, 3, 3)))[0, 0], np.float32(np.outer(counts, counts)))


def test_few_windows_over_a_long_map():
    """Work that grew with the square of the length would take many minutes."""
    length = 2**21
    layer = AvgPool2D((1, length), 1)
    assert layer(gpuarray.ones((1, 1, 1, length + 1))).get().ravel().tolist() == [1, 1]
    grad = layer.backward(gpuarray.full((1, 1, 1, 2), length)).get().ravel()
    assert grad[0] == grad[-1] == 1 and (grad[1:-1] == 2).all()
