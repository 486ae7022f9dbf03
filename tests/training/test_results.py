"""What Trainer leaves in the layers, and the memory that it takes with and without `keepResults`."""

import gc

import numpy as np
import pytest

import gpublas
import layers
from gpublas import RecordError, gpuarray, random
from gpublas._core.device import deviceOf
from layers import MSE, SGD, Activation, Adam, Composite, Linear, Module, ModuleError, Sequential, Trainer
from layers._modules.convolution import Conv
from layers._training import replayed
from layers._training.unread import sparingly
from tests.layers.case import allCases, leaves, nested
from tests.support import assertSame, sample

pytestmark = pytest.mark.usefixtures("device")

X, Y = sample((22, 5)), sample((22, 3), seed=1)


def batchesOf(*sizes):
    return [(X[k : k + size], Y[k : k + size]) for k, size in enumerate(sizes)]


class Unsized:
    def __iter__(self):
        return iter(batchesOf(4, 4, 4, 4, 4, 4))


WAYS = {
    "whole batches": lambda trainer: trainer.trainFromHost(X[:20], Y[:20], 4),
    "a short last batch": lambda trainer: trainer.trainFromHost(X, Y, 4),
    "two batches": lambda trainer: trainer.trainFromHost(X[:8], Y[:8], 6),
    "one batch": lambda trainer: trainer.trainFromHost(X[:4], Y[:4], 5),
    "a list": lambda trainer: trainer.train(batchesOf(4, 4, 3, 4, 4, 3, 4, 4), 3),
    "an iterable without len": lambda trainer: trainer.train(Unsized(), 2),
}


class Masked(Module):
    """Caches an array for the shape that it saw last, and shows another outside itself."""

    def __init__(self, shown):
        super().__init__()
        self._cache, self._shown = {}, shown

    def updateData(self, data):
        if data.shape not in self._cache:
            self._cache = {data.shape: gpublas.tril(gpuarray.ones(data.shape), 2)}
        self.data = data * self._cache[data.shape]
        self._shown(self.data.sum())

    def updateGrad(self, grad):
        self.grad = grad * self._cache[grad.shape]


def trained(way, masked=False, look=True, **options):
    """The errors, the weights, and what a callback has found after each epoch."""
    random.seed(0)
    seen, shown, cost = [], {}, MSE()
    net = Sequential([Linear(5, 6), Activation("relu"), layers.Dropout(0.2), Linear(6, 3)])
    if masked:
        net.append(Masked(lambda total: shown.update(total=total)))

    def callback(epoch, error):
        arrays = [cost.grad, *shown.values(), *(x for layer in net for x in (layer.inData, layer.data))]
        seen.extend(array.get() for array in arrays + [layer.grad for layer in net[1:]])

    trainer = Trainer(net, cost, Adam(0.01), 4, callback=callback if look else None, **options)
    errors = WAYS[way](trainer)
    return [errors, cost.getError(), *(x.get() for var in net.vars.values() for x in (var.data, var.grad)), *seen]


def assertAllSame(got, expected):
    for pair in zip(got, expected, strict=True):
        assertSame(*pair)


@pytest.mark.parametrize("isLarge", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_each_epoch_leaves_the_results_of_its_last_step(monkeypatch, way, isLarge):
    if isLarge:
        monkeypatch.setattr(replayed, "_SMALL", 0)
    assertAllSame(trained(way), trained(way, record=False))


@pytest.mark.parametrize("way", ["whole batches", "two batches", "a list"])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_users_layer_finds_its_own_arrays_again(way, accumulate):
    assertAllSame(*(trained(way, masked=True, record=record, accumulate=accumulate) for record in (True, False)))


def test_without_results_a_cached_mask_serves_the_validation():
    options = {"masked": True, "look": False, "keepResults": False, "validation": (X, Y)}
    assertAllSame(*(trained("two batches", record=record, **options) for record in (True, False)))


def test_a_mask_that_an_optimised_step_has_cached_serves_the_last_step(monkeypatch):
    monkeypatch.setitem(WAYS, "cached", lambda trainer: trainer.train(batchesOf(2, 4, 3, 4, 4), 1))
    assertAllSame(*(trained("cached", masked=True, record=record) for record in (True, False)))


@pytest.mark.parametrize("options", [{}, {"record": False}, {"accumulate": 2}, {"validation": (X, Y)}], ids=str)
@pytest.mark.parametrize("way", ["a short last batch", "an iterable without len"])
def test_without_results_the_training_is_the_same(way, options):
    assertAllSame(*(trained(way, look=False, keepResults=keep, **options) for keep in (False, True)))


@pytest.mark.parametrize("count", [4, 22, 20])
def test_without_results_reading_one_raises(count):
    net, cost = Sequential([Linear(5, 6), Activation("tanh"), Linear(6, 3)]), MSE()
    Trainer(net, cost, SGD(0.1), 4, keepResults=False).trainFromHost(X[:count], Y[:count])
    for layer in (net, *net):
        for name in ("inData", "data", "grad"):
            with pytest.raises(ModuleError, match=f"keepResults=False, and did not keep {name}"):
                getattr(layer, name)
    with pytest.raises(RecordError, match="not kept"):
        cost.grad.get()
    assert net(gpuarray.to_gpu(X)).get().shape == net[2].data.get().shape


def test_a_layer_may_hold_its_input_until_the_next_step():
    class Delay(Module):
        last = None

        def updateData(self, data):
            self.data = data.copy() if self.last is None else data + self.last
            self.last = data

    def run(record):
        random.seed(0)
        net = Sequential([Delay(), Linear(5, 3)])
        return Trainer(net, MSE(), SGD(0.1), 4, record=record).trainFromHost(X[:8], Y[:8], 4)

    assert run(True) == run(False)


@pytest.mark.parametrize("options", [{}, {"keepResults": False}, {"accumulate": 2}], ids=str)
def test_a_step_that_turns_to_the_host_only_later_is_made_once(options):
    class Uploading(Composite):
        def forward(self, x):
            return x * gpuarray.to_gpu(np.float32(2)) if len(x) == 2 else x * 2

    def run(record):
        random.seed(0)
        net = Sequential([Linear(5, 3), layers.BatchNorm(3), layers.Dropout(0.5), Uploading()])
        errors = Trainer(net, MSE(), SGD(0.1), 4, record=record, **options).trainFromHost(X, Y, 2)
        return [errors, *(var.data for var in net.vars.values())]

    assertAllSame(run(True), run(False))


def test_steps_before_the_last_are_optimised_and_replayed():
    calls, unreadable = [], []

    class Counted(Composite):
        def forward(self, x):
            calls.append(x)
            return x * 2

    def schedule(step):
        unreadable.append(step > 0 and not gpublas.hooks.hasValues(net[0].data))
        return 0.1

    net = Sequential([Linear(5, 3), Counted()])
    Trainer(net, MSE(), SGD(0.1), 4, schedule=schedule).trainFromHost(X[:20], Y[:20], 4)
    assert unreadable[5:] == [False, True, True, True, True] * 3
    assert len(calls) == 5  # the first step, and two for each of the recordings


def test_a_len_that_counts_something_else_is_not_believed_twice():
    class BySamples(Unsized):
        def __len__(self):
            return 24

    net = Sequential([Linear(5, 3)])
    Trainer(net, MSE(), SGD(0.1)).train(BySamples(), 2)
    assertSame(net.inData, X[5:9])


def test_a_subclass_keeps_its_own_attribute_of_that_name():
    class Own(Trainer):
        keepResults = False

    net = Sequential([Linear(5, 3)])
    Own(net, MSE(), SGD(0.1), 4, shuffle=False).trainFromHost(X[:20], Y[:20])
    assertSame(net.inData, X[16:20])


class Through(Module):
    """As a layer of the user's, it makes every backward pass run."""

    def updateData(self, data):
        self.data = data

    def updateGrad(self, grad):
        self.grad = grad


@pytest.mark.parametrize("frozen", [False, True])
def test_every_layer_does_without_what_it_is_said_not_to_read(device, frozen):
    cases = allCases()
    if device != "cpu":  # the stand-in is slow, so it takes one case of each class
        cases = {type(case.layer): case for case in cases}.values()
    for case in cases:
        if frozen and not isinstance(case.layer, (Linear, Conv)):
            continue
        layer, grad = case.start()
        net = Sequential([Through(), layer.freeze() if frozen else layer]).calcMode(np.float64)

        def step(net=net, grad=grad, case=case):
            random.seed(0)
            net(nested(gpuarray.to_gpu, case.input), **case.deviceOptions())
            grads = [*leaves(net.backward(grad)), *(var.grad for var in net.vars.values())]
            return [array.get() for array in grads if array is not None]

        assertAllSame(sparingly(net, step), step())


class Stack(Composite):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def forward(self, x):
        for part in self.parts:
            x = part(x)
        return x


def graphOf(parts):
    first = last = parts[0].node()
    for part in parts[1:]:
        last = part.node(last)
    return layers.Graph(first, last)


DEPTH, BATCH = 8, sample((512, 16))


def peakOf(device, work):
    """In activations, with all that the pool has reserved."""
    pool = deviceOf(device).pool
    gc.collect()
    pool.freeHeld()
    before = pool.reserved
    work()
    return (pool.reserved - before) / BATCH.nbytes


@pytest.mark.parametrize("kind", [Sequential, Stack, graphOf])
def test_the_peak_is_an_eager_steps_by_default_and_else_that_of_what_backward_needs(device, kind):
    data = np.tile(BATCH, (5, 1))

    def peak(**options):
        net = kind([layer for _ in range(DEPTH) for layer in (Linear(16, 16), Activation("relu"))])
        trainer = Trainer(net, MSE(), SGD(0.1), len(BATCH), **options)
        return peakOf(device, lambda: trainer.trainFromHost(data, data, 2))

    eager, batches = peak(record=False), 2 * len(data) / len(BATCH)  # they all fit on the tray
    assert eager > 4 * DEPTH + batches - 2
    assert peak() <= eager
    for options in ({}, {"record": False}, {"validation": (BATCH, BATCH)}):
        assert peak(keepResults=False, **options) <= DEPTH + batches + 12


@pytest.mark.parametrize("kind", [Sequential, Stack])
def test_without_results_a_frozen_trunk_holds_nothing(device, kind):
    def train(**options):
        random.seed(0)
        trunk = kind([layer for _ in range(2 * DEPTH) for layer in (Linear(16, 16), Activation("tanh"))]).freeze()
        net = kind([Activation("tanh"), Activation("relu"), trunk, head := Linear(16, 16)])
        trainer = Trainer(net, MSE(), SGD(0.1), len(BATCH), **options)
        return peakOf(device, lambda: trainer.trainFromHost(BATCH, BATCH, 5)), head.W.get()

    (peak, got), (_, expected) = train(keepResults=False), train(record=False)
    assertSame(got, expected)
    assert peak < 10


def test_without_results_a_frozen_layer_passes_a_gradient_to_a_variable_before_it():
    class Shifted(Composite):
        def __init__(self):
            super().__init__()
            self.shift, self.trunk = layers.Variable(X[0]), Sequential([Linear(5, 3), Activation("tanh")]).freeze()

        def forward(self, x):
            return self.trunk(x + self.shift)

    def train(keepResults):
        random.seed(0)
        Trainer(net := Shifted(), MSE(), SGD(0.1), 4, keepResults=keepResults).trainFromHost(X, Y)
        return net.shift

    assertSame(train(False), train(True))


def test_the_peak_on_a_list_of_batches_is_that_of_a_loop_written_by_hand(device):
    def byHand(net, cost, optimizer):
        for _ in range(2):
            net.backward(cost(net(gpuarray.to_gpu(BATCH)), gpuarray.to_gpu(BATCH), queryError=False), updGrad=False)
            optimizer.update()

    def peak(train):
        net = Sequential([layer for _ in range(DEPTH) for layer in (Linear(16, 16), Activation("relu"))])
        parts = net, MSE(), SGD(0.1).setupOn(net)
        return round(peakOf(device, lambda: train(*parts)))

    for count in (3, 5):
        assert peak(lambda *parts, count=count: Trainer(*parts).train([(BATCH, BATCH)] * count, 3)) <= peak(byHand)
