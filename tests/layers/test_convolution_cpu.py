"""The CPU's own ways to convolve, against float64 NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from gpublas import gpuarray, nn
from gpublas.gpuarray import to_gpu
from gpublas.nn._convolve.direct import Direct
from gpublas.nn._convolve.sizes import ConvSizes
from gpublas.nn._convolve.tiled import Tiled
from gpublas.nn._convolve.winograd import Winograd
from gpublas.nn._windows import strided
from layers import Conv2D, Predictor
from tests.layers.test_rnn_fused import setThreads  # noqa: F401
from tests.support import assertClose, assertSame, exact, launches, sample


def sizesOf(shape, outmaps, size, stride=1, pad=0, dilation=1, groups=1):
    """A setting is one number, or one for each axis. An axis's pad may be (before, after)."""
    size, stride, pad, dilation = (x if type(x) is tuple else (x, x) for x in (size, stride, pad, dilation))
    return ConvSizes(*shape[:2], outmaps, groups, *map(strided, shape[2:], size, stride, pad, dilation), dilation)


def reference(sizes, x, W, grad):
    """y and the gradients of x and W, as sums over the taps."""
    x, grad = (exact(a).reshape(len(a), sizes.groups, -1, *a.shape[2:]) for a in (x, grad))
    W = exact(W).reshape(sizes.groups, -1, *W.shape[1:])
    y, gradX, gradW = np.zeros_like(grad), np.zeros_like(x), np.zeros_like(W)
    for tap in np.ndindex(W.shape[3:]):
        met = []
        for slide, offset in zip((sizes.down, sizes.across), np.multiply(tap, sizes.dilation), strict=True):
            inputs = np.arange(slide.outputs) * slide.stride - slide.pad + offset
            outputs = np.flatnonzero((inputs >= 0) & (inputs < slide.inputs))
            met.append((inputs[outputs], outputs))
        inputs, outputs = ((..., *np.ix_(*axes)) for axes in zip(*met, strict=True))
        y[outputs] += np.einsum("bgcij,goc->bgoij", x[inputs], W[..., *tap], optimize=True)
        gradX[inputs] += np.einsum("bgoij,goc->bgcij", grad[outputs], W[..., *tap], optimize=True)
        gradW[..., *tap] = np.einsum("bgoij,bgcij->goc", grad[outputs], x[inputs], optimize=True)
    return y.reshape(sizes.yShape), gradX.reshape(sizes.xShape), gradW.reshape(sizes.wShape)


def operands(sizes, dtype=np.float32):
    """x, W, the gradient of y, b, and the gradient that W has so far."""
    shapes = sizes.xShape, sizes.wShape, sizes.yShape, (sizes.outmaps,), sizes.wShape
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def results(way, arrays):
    x, W, grad, b, gradW = map(to_gpu, arrays)
    y, gradX = (gpuarray.full(a.shape, np.nan, a.dtype) for a in (grad, x))
    way.forward(y, x, W, b)
    way.dataGrad(gradX, grad, W)
    way.weightsGrad(gradW, grad, x, 2, 0.5)
    return [y.get(), gradX.get(), gradW.get()]


def expected(sizes, arrays):
    x, W, grad, b, old = map(exact, arrays)
    y, gradX, gradW = reference(sizes, x, W, grad)
    return y + b[:, None, None], gradX, 2 * gradW + 0.5 * old


def assertRight(sizes, got, arrays):
    """Each result is within a few roundings of the sum of its terms' magnitudes."""
    gauges = expected(sizes, [abs(exact(a)) for a in arrays])
    for result, wanted, gauge in zip(got, expected(sizes, arrays), gauges, strict=False):
        assertClose(result, wanted, 4 if result.itemsize > 2 else 1, gauge)


SIZES = {
    "several panels and layers": sizesOf((2, 70, 5, 6), 83, 3, 1, 1),
    "chunks that end within a sample": sizesOf((3, 9, 23, 21), 35, 3, 1, 1),
    "one sample": sizesOf((1, 13, 45, 52), 7, (3, 4), (1, 2), 2),
    "a stem": sizesOf((2, 3, 29, 30), 50, 7, 2, 3),
    "everything differs": sizesOf((3, 34, 13, 12), 38, (5, 2), (2, 3), ((3, 1), (0, 2)), (1, 2), 2),
    "strides skip inputs": sizesOf((2, 20, 9, 10), 17, (1, 2), (2, 4)),
    "strides and dilations share a factor": sizesOf((2, 6, 14, 15), 18, 3, (2, 4), 3, (2, 6), 3),
    "some windows are only padding": sizesOf((2, 5, 2, 1), 16, 3, 1, 5),
    "one element": sizesOf((37, 130, 1, 1), 65, 1),
    "one row": sizesOf((1, 8, 1, 1300), 24, (1, 5), 1, (0, (8, 0)), (1, 2)),
}
eachWay = pytest.mark.parametrize("way", [Tiled, Direct], ids=lambda way: way.__name__)


@eachWay
@pytest.mark.parametrize("name", SIZES)
def test_each_way_is_right(way, name, setThreads):  # noqa: F811
    """And the number of threads changes no bit."""
    sizes, arrays = SIZES[name], operands(SIZES[name])
    setThreads(1)
    assertRight(sizes, alone := results(way(*sizes), arrays), arrays)
    for threads in (2, 7):
        setThreads(threads)
        for got, wanted in zip(results(way(*sizes), arrays), alone, strict=True):
            assertSame(got, wanted)


@pytest.mark.parametrize("seed", range(40))
def test_random_settings(seed):
    pick = np.random.default_rng(seed).integers
    size, stride, dilation = (tuple(map(int, pick(1, most, 2))) for most in (6, 4, 4))
    pad, groups = tuple(tuple(map(int, pick(0, 5, 2))) for _ in size), int(pick(1, 3))
    plane = [int(max(1, (k - 1) * d + 1 - sum(p)) + pick(0, 9)) for k, d, p in zip(size, dilation, pad, strict=True)]
    inmaps, outmaps = (int(groups * pick(1, 40)) for _ in "xy")
    sizes = sizesOf((int(pick(1, 4)), inmaps, *plane), outmaps, size, stride, pad, dilation, groups)
    for way in (Tiled, Direct):
        assertRight(sizes, results(way(*sizes), arrays := operands(sizes)), arrays)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_half_types_are_rounded_once(dtype):
    sizes = SIZES["several panels and layers"]
    arrays = operands(sizes, dtype)
    wide = results(Tiled(*sizes), [a.astype(np.float32) for a in arrays])
    for got, wanted in zip(results(Tiled(*sizes), arrays), wide, strict=True):
        assertSame(got, wanted.astype(dtype))


def test_a_nan_reaches_only_what_reads_it():
    sizes = SIZES["everything differs"]
    x, _, grad, *_ = arrays = operands(sizes)
    x[1, 20, 0, 0] = grad[2, 3, -1, -1] = np.nan
    for got, wanted in zip(results(Tiled(*sizes), arrays), expected(sizes, arrays), strict=True):
        assertSame(np.isnan(got), np.isnan(wanted))


@pytest.mark.parametrize(
    ("maps", "dtype", "kernels"),
    [
        ((32, 64), np.float32, {"TiledConvolve", "TiledWeightsGrad"}),
        ((3, 8), np.float32, {"Convolve", "ConvolveGrad", "ConvolveWeightsGrad"}),
        ((8, 32), np.float32, {"TiledConvolve", "ConvolveGrad", "TiledWeightsGrad"}),
        ((32, 64), np.float16, {"Convolve", "ConvolveGrad", "ConvolveWeightsGrad"}),
        ((32, 64), np.float64, {"Convolve", "ConvolveGrad", "ConvolveWeightsGrad"}),
    ],
)
def test_the_way_suits_the_maps(maps, dtype, kernels):
    sizes = sizesOf((2, maps[0], 8, 8), maps[1], 3, 1, 1)
    x, W, grad, b, gradW = map(to_gpu, arrays := operands(sizes, dtype))
    got = []

    def bothPasses():
        got.append(nn.convolution(x, W, b, pad=1))
        got.append(nn.convolutionGrad(grad, x, W, pad=1, gradW=gradW, alpha=2, beta=0.5))

    assert set(launches(bothPasses)) - {"Sum"} == kernels
    assertRight(sizes, [a.get() for a in (*got, gradW)], arrays)


SERVED = {
    "odd sizes": sizesOf((3, 70, 7, 9), 83, 3, 1, 1),
    "no padding, and groups": sizesOf((2, 66, 10, 8), 62, 3, groups=2),
    "unequal pads": sizesOf((1, 33, 9, 11), 32, 3, 1, ((4, 0), (1, 5))),
    "rows longer than a task": sizesOf((1, 32, 5, 261), 30, 3, 1, 1),
    "deep sums": sizesOf((1, 512, 10, 10), 32, 3, 1, 1),
}


def served(sizes, x, W, b):
    y = gpuarray.full(sizes.yShape, np.nan, x.dtype)
    Winograd(*sizes).forward(y, to_gpu(x), to_gpu(W), to_gpu(b))
    return y.get()


@pytest.mark.parametrize("name", SERVED)
@pytest.mark.parametrize("mean", [0, 100])
def test_winograd_is_as_accurate_as_the_other_ways(name, mean, setThreads):  # noqa: F811
    """Also where the inputs have a large mean, and one is huge: it spoils only the outputs that read it."""
    sizes = SERVED[name]
    x, W, _, b, _ = arrays = operands(sizes)
    x += mean
    x[0, 1, 3, 4], x[-1, 2, 1, -2] = 1e12, np.nan
    W[:, 1] = np.copysign(1 + abs(W[:, 1]) % 1, W[:, 1])  # an error is relative to the largest tap of a window
    setThreads(1)
    assertRight(sizes, [alone := served(sizes, x, W, b)], arrays)
    for threads in (2, 7):
        setThreads(threads)
        assertSame(served(sizes, x, W, b), alone)


def test_only_a_predictor_uses_winograd():
    sizes, layer = sizesOf((1, 32, 10, 10), 32, 3, 1, 1), Conv2D(32, 32, 3, pad=1)
    x, layer.W, _, layer.b, _ = arrays = operands(sizes)
    predictor, x, first = Predictor(layer), to_gpu(x), []
    assert "WinogradConvolve" in launches(lambda: first.append(predictor(x)))
    assertRight(sizes, [first[0].get()], arrays)
    for _ in range(4):
        assertSame(predictor(x), first[0])
    assert list(launches(lambda: layer(x))) == ["TiledConvolve"]
