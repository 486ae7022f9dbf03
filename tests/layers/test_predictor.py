"""`Predictor`: the module's results in eval mode, from a snapshot."""

import copy
import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, hooks, nn
from gpublas._core import tape
from layers import (
    MSE,
    SGD,
    Activation,
    Add,
    BatchNorm,
    Buffer,
    Composite,
    Conv1D,
    Conv2D,
    Conv3D,
    Deconv2D,
    Dropout,
    Graph,
    Identity,
    KVCache,
    Linear,
    ModuleError,
    Predictor,
    Sequential,
    Trainer,
    inference,
    stopGradient,
)
from layers.models import GPT, ResNet
from tests.layers.case import allCases, draw, nested
from tests.layers.test_table import check
from tests.support import assertSame, eachFloat, exact

pytestmark = pytest.mark.usefixtures("device")
CALLS = 5  # enough for the last two to be replays


def array(shape, seed=0, dtype=np.float32):
    return gpuarray.to_gpu(draw(shape, seed).astype(dtype))


def usedBytes():
    gc.collect()
    return gpublas.memPool.getStats()["usedBytes"]


def trained(layer):
    """With other values than the initial ones in every Variable and Buffer."""
    for seed, var in enumerate(layer.vars.values()):
        values = draw(var.data.shape, 100 + seed, 0.5)
        var.data.set(np.abs(values) + 0.25 if var.name == "variance" else values)
    return layer


def kernelsOf(function, *args):
    names = []

    class Listener(tape.Watcher):
        def launch(self, launch, head, arrays):
            names.append(launch.name)
            super().launch(launch, head, arrays)

    with tape.watchedBy(Listener()):
        function(*args)
    return " ".join(names)


def checkAgainst(layer, shape, dtype=np.float32):
    """Holds every call to the layer in float64, on new data each time. Returns the kernels of a replay."""
    oracle = copy.deepcopy(trained(layer)).calcMode(np.float64).evalMode()
    predictor = Predictor(layer.calcMode(dtype))
    for seed in range(CALLS):
        check(predictor(array(shape, seed, dtype)), nested(exact, oracle(array(shape, seed, np.float64))), dtype)
    return kernelsOf(predictor, array(shape, 0, dtype))


@pytest.mark.parametrize("case", allCases(), ids=lambda case: case.name)
def test_every_layer(case):
    def upload(dtype):
        return nested(lambda x: gpuarray.to_gpu(x.astype(dtype) if x.dtype.kind == "f" else x), case.input)

    layer = case.start(np.float32)[0]
    predictor, data, options = Predictor(layer), upload(np.float32), case.deviceOptions()
    expected = nested(exact, layer.calcMode(np.float64).evalMode()(upload(np.float64), **options))
    for _ in range(4):
        check(predictor(data, **options), expected, np.float32)


def test_it_is_a_snapshot_and_leaves_the_module_alone():
    net, x = trained(Sequential([Linear(5, 4), BatchNorm(4), Dropout(0.5), Linear(4, 2)])), array((6, 5))
    predictor = Predictor(net)
    assert net.train
    expected = exact(copy.deepcopy(net).evalMode()(x))
    results = [predictor(x)]
    Trainer(net, MSE(), SGD(0.1)).trainFromHost(x.get(), np.ones((6, 2), np.float32), epochs=4)
    net[1].epsilon = 3
    results += [predictor(x) for _ in range(CALLS)]
    predictor(array((6, 5), 1))  # results are new arrays
    check(results[0], expected, np.float32)
    for result in results:
        assertSame(result.get(), results[0].get())
    assert np.abs(net.evalMode()(x).get() - expected).max() > 0.01
    check(pickle.loads(pickle.dumps(predictor))(x), expected, np.float32)


def test_a_result_is_never_the_input():
    predictor, x = Predictor(Identity()), array((3,))
    for _ in range(CALLS):
        predictor(x).fill(0)
    assertSame(x.get(), array((3,)).get())


class Wired(Composite):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.norm, self.other = Conv2D(3, 3, 3, pad=1), BatchNorm(3), BatchNorm(3, 0.5)
        self._through = wiring

    def forward(self, x):
        return self._through(self, x)


def residualGraph():
    start = Identity().node()
    branch = BatchNorm(3).node(Conv2D(3, 3, 1, useBias=False).node(start))
    return Graph(start, Add().node(start, branch))


MAPS = 2, 3, 5, 4
FOLDED = {
    "linear": (lambda: Sequential([Linear(5, 4), BatchNorm(4)]), (3, 5)),
    "transposed": (lambda: Sequential([Linear(5, 4, useBias=False, transpose=True), BatchNorm(4)]), (3, 5)),
    "nested": (lambda: Sequential([Sequential([Conv1D(3, 4, 2)]), Dropout(), Sequential([BatchNorm(4)])]), (2, 3, 5)),
    "grouped": (lambda: Sequential([Conv2D(4, 6, 2, groups=2), BatchNorm(6), Activation("relu")]), (2, 4, 3, 3)),
    "volume": (lambda: Sequential([Conv3D(2, 3, 2), BatchNorm(3)]), (1, 2, 3, 3, 3)),
    "deconvolution": (lambda: Sequential([Deconv2D(4, 6, 2, stride=2, groups=2), BatchNorm(6)]), (2, 4, 3, 2)),
    "graph": (residualGraph, MAPS),
    "composite": (lambda: Wired(lambda self, x: x + self.norm(self.conv(x))), MAPS),
    "shared": (lambda: Wired(lambda self, x: self.other(self.conv(self.conv(self.norm(self.conv(x)))))), MAPS),
    "two norms": (lambda: Wired(lambda self, x: self.norm(y := self.conv(x)) * self.other(y)), MAPS),
    "used afterwards": (lambda: Wired(lambda self, x: self.norm(y := self.conv(x)) + y[:1]), MAPS),
    "returned too": (lambda: Wired(lambda self, x: [self.norm(y := self.conv(x)), y]), MAPS),
}


def overwritesResult(self, x):
    y = self.conv(x)
    y[:, 1] = 2
    return self.norm(y)


def overwritesInput(self, x):
    y = self.conv(x := x.copy())
    x.fill(0)
    return self.norm(y)


NOT_FOLDED = {
    "other axis": (lambda: Sequential([Linear(4, 4), BatchNorm(4)]), (2, 4, 4)),
    "activation between": (lambda: Sequential([Linear(5, 4), Activation("tanh"), BatchNorm(4)]), (3, 5)),
    "view between": (lambda: Wired(lambda self, x: self.norm(self.conv(x)[:, ::-1])), MAPS),
    "reshaped": (lambda: Wired(lambda self, x: self.norm(self.conv(x).reshape(4, 3, -1))), MAPS),
    "result overwritten": (lambda: Wired(overwritesResult), MAPS),
    "input overwritten": (lambda: Wired(overwritesInput), MAPS),
    "computed weights": (lambda: Wired(lambda self, x: self.norm(nn.convolution(x, 2 * self.conv.W))), MAPS),
}


@pytest.mark.parametrize("name", FOLDED)
def test_norms_are_folded(name):
    build, shape = FOLDED[name]
    assert "BatchNorm" not in checkAgainst(build(), shape)


@pytest.mark.parametrize("name", NOT_FOLDED)
def test_norms_are_kept_where_folding_would_be_wrong(name):
    build, shape = NOT_FOLDED[name]
    with inference():  # a backward pass could not follow the writes
        assert "BatchNorm" in checkAgainst(build(), shape)


@eachFloat
def test_folding_in_each_dtype(dtype):
    assert "BatchNorm" not in checkAgainst(FOLDED["composite"][0](), MAPS, dtype)


def test_resnet():
    net, x = ResNet(18, 3), array((1, 3, 16, 16))
    predictor, expected = Predictor(net), exact(net.evalMode()(x))
    for _ in range(3):
        check(predictor(x), expected, np.float32)


def test_a_forward_pass_may_read_to_the_host():
    layer = Wired(lambda self, x: self.norm(y := self.conv(x)) * float(stopGradient(y).max()))
    checkAgainst(layer, MAPS)


def test_state_that_a_layer_carries_in_an_attribute_moves_on():
    def accumulates(self, x):
        self.total = getattr(self, "total", 0) + x
        return self.total

    predictor, x = Predictor(Wired(accumulates)), gpuarray.ones(1)
    assert [float(predictor(x)[0]) for _ in range(7)] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("make", [gpuarray.arange, lambda n: gpuarray.to_gpu(np.arange(n))], ids=["made", "uploaded"])
def test_a_layer_may_cache_an_array_for_the_last_length(make):
    def masks(self, x):
        if len(getattr(self, "mask", ())) != x.shape[1]:
            self.mask = make(x.shape[1]).astype(np.float32)
        x += 1  # a call that was begun again would show
        return x * self.mask

    predictor = Predictor(Wired(masks))
    for shape in [(1, 2), (1, 3)] * 3 + [(2, 3), (1, 2)] * 4:
        with inference():
            got = predictor(gpuarray.ones(shape))
        assertSame(got, np.full(shape, 2, np.float32) * np.arange(shape[1], dtype=np.float32))


def test_an_upload_in_the_first_call_does_not_stop_the_replays():
    def shifts(self, x):
        ran.append(True)
        if not hasattr(self, "table"):
            self.table = array((3,))
        return x + self.table

    ran, predictor = [], Predictor(Wired(shifts))
    for _ in range(CALLS):
        assertSame(predictor(gpuarray.zeros(3)), array((3,)))
    assert len(ran) == 3


def test_options_may_be_any_objects():
    class Picking(Composite):
        def forward(self, x, part, settings):
            return x[part] * settings["gain"].factor

    class Gain:
        factor = 0

    predictor, gain = Predictor(Picking()), Gain()
    for part in (slice(1), 0):
        for gain.factor in range(CALLS):
            assert predictor(gpuarray.ones(2), part=part, settings={"gain": gain}).item() == gain.factor


def test_a_cache():
    net, ids = GPT(11, 8, 1, 2, 8), gpuarray.to_gpu(np.arange(12).reshape(2, 6) % 11)
    predictor, cache, expected = Predictor(net), KVCache(2, 8), exact(net(ids))
    for place in range(6):
        check(predictor(ids[:, place : place + 1], cache=cache), expected[:, place : place + 1], np.float32)


def test_a_cache_is_not_kept_alive():
    predictor, ids = Predictor(GPT(11, 64, 1, 2, 8)), gpuarray.zeros((2, 1), "int32")
    for _ in range(2):  # the first makes what the Predictor keeps
        before, cache = usedBytes(), KVCache(2, 64)
        for _ in range(CALLS):
            predictor(ids, cache=cache)
        cache = None
    assert usedBytes() == before


def test_only_the_commonest_shapes_are_recorded(monkeypatch):
    def runs(*batches):
        """How often the layer's Python runs, and how often that is for a recording."""
        ran.clear()
        for batch in batches:
            assert predictor(gpuarray.ones((batch, 2))).get().sum() == 4 * batch
        return len(ran), sum(ran)

    monkeypatch.setattr("layers._predictor._RECORDED_SHAPES", 2)
    ran = []
    predictor = Predictor(Wired(lambda self, x: ran.append(hooks.recording()) or 2 * x))
    assert runs(*[1, 2, 3, 4] * 3) == (12, 4)
    assert runs(*[1, 2, 3, 4] * 2) == (4, 0)
    runs(*[4] * 14)
    assert runs(4, 4, 3) == (1, 0)


def test_threads_may_share_it():
    net = trained(Sequential([Linear(5, 4), BatchNorm(4), Activation("tanh"), Linear(4, 2)])).evalMode()
    predictor, inputs = Predictor(net), [array((1 + seed % 2, 5), seed) for seed in range(6)]
    expected, start = [exact(net(x)) for x in inputs], threading.Barrier(len(inputs))

    def serve(x):
        start.wait()
        return [predictor(x) for _ in range(20)]

    with ThreadPoolExecutor(len(inputs)) as pool:
        for results, each in zip(pool.map(serve, inputs), expected, strict=True):
            check(results, [each] * len(results), np.float32)


def test_memory_is_bounded_as_shapes_vary_and_is_given_back():
    def serve(batches):
        for batch in batches:
            for _ in range(3):
                predictor(gpuarray.ones((batch, 64)))
        return usedBytes()

    net = Sequential([Linear(64, 64), BatchNorm(64), Activation("relu")])
    before, predictor = usedBytes(), Predictor(net)
    assert serve(range(200, 180, -1)) >= serve(range(180, 140, -1)) > before
    predictor = None
    assert usedBytes() == before


def test_inside_a_composite_it_is_a_constant():
    teacher = Predictor(trained(Sequential([Conv2D(3, 3, 1), BatchNorm(3)])))
    x, grad = array(MAPS), array(MAPS, 1)
    student = Wired(lambda self, x: x * teacher(stopGradient(x)))
    for _ in range(CALLS):
        student(x)
        check(student.backward(grad), exact(grad) * exact(teacher(x)), np.float32)
    with pytest.raises(ModuleError, match="passes no gradient back"):
        Wired(lambda self, x: teacher(x))(x)


def test_refusals():
    class Counter(Composite):
        def __init__(self):
            super().__init__()
            self.calls = Buffer(gpuarray.zeros(1))

        def forward(self, x):
            self.calls += 1
            return x

    predictor, x = Predictor(Linear(5, 4)), array((2, 5))
    with pytest.raises(TypeError, match="Predictor: got function for module"):
        Predictor(lambda x: x)
    with pytest.raises(ModuleError, match="Linear has no weights yet"):
        Predictor(Sequential([Linear(None, 3)]))
    with pytest.raises(TypeError, match="Predictor: got ndarray, needs a GPUArray"):
        predictor(x.get())
    with pytest.raises(TypeError, match="Linear takes no option 'lengths'"):
        predictor(x, lengths=x)
    with pytest.raises(TypeError, match="got ndarray for lengths"):
        Predictor(GPT(11, 8, 1, 2, 8))(gpuarray.zeros((1, 2), "int32"), lengths=np.array([2]))
    with pytest.raises(ModuleError, match=r"needs \(…, 5\)"):
        predictor(x[:, :4])
    with pytest.raises(ValueError, match="read-only"):
        Predictor(Counter())(x)
    assert predictor(x).shape == (2, 4)
