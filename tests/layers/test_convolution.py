"""What the layer table does not reach in Conv2D and MaxPool2D: chunks, the CPU's own forms, ties and bad settings."""

import numpy as np
import pytest

import gpublas
from gpublas._core import tape
from gpublas._core.device import deviceOf
from gpublas._core.launch import forgetPlans
from gpublas.gpuarray import to_gpu
from gpublas.nn._convolve import sizes, tiled, unfolded
from layers import Conv2D, MaxPool2D, ModuleError
from tests.layers.table import convolution as table
from tests.layers.test_rnn_fused import Launches, setThreads  # noqa: F401
from tests.layers.test_table import checkBothPasses
from tests.support import assertClose, assertSame, eachFloat, exact, sample

NAN, INF = np.nan, np.inf

# The sizes leave partial tiles and vectors, and one has maps longer than a block of the weights' gradient.
CONVOLUTIONS = [
    ((5, 7, 9, 21), (11, 3, 1, 1)),
    ((3, 6, 13, 12), (18, (5, 2), (2, 3), (3, 0), (1, 2), 2)),
    ((2, 3, 40, 37), (3, 3, 1, 2, 2, 3)),
    ((19, 2, 8, 8), (9, 4, 4)),
    ((2, 9, 1, 1), (5, 3, 2, 4)),
    ((2, 2, 9, 10), (4, 2, 2, 0, 2)),
]


def bothPasses(build, x):
    """All results, and the names of the launches."""
    gpublas.random.seed(0)
    layer = build().calcMode(x.dtype)
    if "b" in layer.vars:
        layer.b = sample(layer.b.shape, x.dtype)
    grad = to_gpu(sample(layer.dataShapeFrom(x.shape), x.dtype, 1))
    with tape.watchedBy(launches := Launches()):
        layer(to_gpu(x))
        layer.backward(grad)
    return [a.get() for a in (layer.data, layer.grad, *(var.grad for var in layer.vars.values()))], launches.names


def assertAgree(results, others):
    for got, expected in zip(results, others, strict=True):
        assertClose(got, expected, 2 if got.itemsize == 2 else 32, np.abs(exact(expected)).max())


@pytest.fixture
def useCudnn(monkeypatch):
    def use(wanted):
        monkeypatch.setenv("GPUBLAS_CUDNN", str(int(wanted)))
        forgetPlans()

    yield use
    forgetPlans()


@pytest.fixture
def dropFused(monkeypatch):
    return lambda: monkeypatch.setattr(deviceOf("cpu").backend, "fused", frozenset())


@eachFloat
@pytest.mark.parametrize(("shape", "settings"), CONVOLUTIONS, ids=str)
def test_the_direct_form_agrees_with_the_composite(dropFused, dtype, shape, settings):
    arguments = (lambda: Conv2D(shape[1], *settings), sample(shape, dtype))
    direct, names = bothPasses(*arguments)
    dropFused()
    composite, others = bothPasses(*arguments)
    assert "Convolve" in names and set(names) & set(others) == {"Sum"}
    assertAgree(direct, composite)


@eachFloat
def test_the_cpus_unfolding_agrees_with_the_kernels(dropFused, monkeypatch, dtype):
    monkeypatch.setattr(tiled.Tiled, "suits", lambda *_: False)
    arguments = (lambda: Conv2D(3, 80, 3, (2, 1), 1), sample((2, 3, 3, 11), dtype))
    own, names = bothPasses(*arguments)
    dropFused()
    shared, others = bothPasses(*arguments)
    assert {"UnfoldRectangles", "FoldRectangles"} <= set(names) - set(others)
    for got, expected in zip(own, shared, strict=True):
        assertSame(got, expected)


def test_the_thread_count_changes_no_bit(setThreads):  # noqa: F811
    arguments = (lambda: Conv2D(8, 16, 3, groups=2), sample((37, 8, 20, 20)))
    setThreads(1)
    expected, _ = bothPasses(*arguments)
    for threads in (2, 5):
        setThreads(threads)
        for got, wanted in zip(bothPasses(*arguments)[0], expected, strict=True):
            assertSame(got, wanted)


@pytest.mark.parametrize("workspace", [1, 200, 500])  # single rows, bands, and one sample at a time
@pytest.mark.parametrize("case", table.CASES[:2], ids=lambda case: case.name)
def test_chunks(device, dropFused, useCudnn, monkeypatch, case, workspace):
    useCudnn(False)
    dropFused()
    monkeypatch.setattr(sizes, "WORKSPACE", workspace)
    checkBothPasses(case)


def test_the_workspace_is_bounded(dropFused, monkeypatch):
    dropFused()
    monkeypatch.setattr(sizes, "WORKSPACE", 5000)
    asked, allocate = [], unfolded.allocate
    monkeypatch.setattr(unfolded, "allocate", lambda layout: asked.append(layout.size) or allocate(layout))
    for shape in [(31, 2, 8, 8), (1, 2, 40, 40)]:
        bothPasses(lambda: Conv2D(2, 2, 5, pad=2), sample(shape))
    assert 4000 <= max(asked) <= 5000


def test_a_huge_stride_and_pad(device):
    layer = Conv2D(1, 1, 1, stride=2**29, pad=2**29, useBias=False)
    layer.W = np.full((1, 1, 1, 1), 2)
    assertSame(layer(to_gpu(np.float32([[[[3, 4]]]])))[0, 0], np.float32([[0, 0, 0], [0, 6, 0], [0, 0, 0]]))
    assertSame(layer.backward(layer.data)[0, 0], np.float32([[12, 0]]))


@pytest.mark.parametrize("build", [lambda: Conv2D(2, 3, 2), MaxPool2D], ids=["Conv2D", "MaxPool2D"])
def test_an_empty_batch(device, build):
    (out, grad, *parameters), _ = bothPasses(build, sample((0, 2, 4, 4)))
    assert len(out) == len(grad) == 0 and not any(values.any() for values in parameters)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Conv2D(4, 6, 3, groups=4), "groups=4, needs a divisor"),
        (lambda: Conv2D(1, 1, 3, dilation=0), "dilation=0"),
        (lambda: Conv2D(1, 1, (1, 2, 3)), "one or two integers"),
        (lambda: Conv2D(2, 1, 3).dataShapeFrom((1, 3, 8, 8)), r"needs \(batch, 2, height, width\)"),
        (lambda: Conv2D(1, 1, 3, pad=(1, 0), dilation=3).dataShapeFrom((1, 1, 8, 6)), "at least 5×7"),
        (lambda: Conv2D(1, 1, 1, pad=2**20).dataShapeFrom((1, 1, 1, 1)), "gives maps of at most"),
        (lambda: MaxPool2D(2, pad=2), "at most half"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ModuleError, match=f"2D.*{message}"):
        mistake()


@pytest.mark.parametrize("pad", [0, 1])
@pytest.mark.parametrize(
    ("window", "winner"),
    [([1, 5, 5, 5], 1), ([-INF] * 4, 0), ([NAN, INF, 0, 0], 0), ([0, NAN, NAN, 9], 2), ([-3, -2, -2, -1], 3)],
)
def test_the_first_maximum_or_the_last_nan_wins(device, window, winner, pad):
    layer = MaxPool2D(2 + pad, 2, pad)  # one window either way
    assertSame(layer(to_gpu(np.float32(window).reshape(1, 1, 2, 2))).reshape(1), np.float32([window[winner]]))
    assertSame(layer.backward(to_gpu(np.ones((1, 1, 1, 1), np.float32))).reshape(4), np.eye(4, dtype="f")[winner])


@eachFloat
@pytest.mark.parametrize("width", [2, 15, 18, 71])
@pytest.mark.parametrize("settings", [(), (3, 1, 1), (3, 2, 1), ((2, 5), (3, 2), (0, (1, 2))), (40, 1, 20)], ids=str)
def test_the_cpus_max_pooling_agrees_with_the_kernels(dropFused, dtype, width, settings):
    x = np.round(sample((2, 3, 7, width), dtype))
    x[x < -2], x[x < 0] = NAN, -INF
    own, names = bothPasses(lambda: MaxPool2D(*settings), x)
    dropFused()
    shared, others = bothPasses(lambda: MaxPool2D(*settings), x)
    assert not set(names) & set(others)
    for got, expected in zip(own, shared, strict=True):
        assertSame(got, expected)
