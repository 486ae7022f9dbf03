"""Recorded training steps against the same steps run eagerly, bit for bit."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest

from gpublas import gpuarray, random, record
from layers import MSE, RBM, Activation, Adam, CrossEntropy, Dropout, Linear, ModuleError, Sequential, Variable
from tests.layers.case import allCases, leaves, nested
from tests.support import assertSame, sample

pytestmark = pytest.mark.usefixtures("device")


class Run:
    """A small classifier, and a log of all that a user could see after each step."""

    def __init__(self, wrap):
        random.seed(0)
        self.net = Sequential([Linear(None, 9), Activation("relu"), Dropout(0.3), Linear(9, 4)])
        self.cost, self.optimizer = CrossEntropy(), Adam(0.01).setupOn(self.net)
        self.runs, self.seen = 0, []
        self.train, self.evaluate = wrap(self._train), wrap(self._evaluate)

    def _train(self, x, labels):
        self.runs += 1
        self.net.backward(self.cost(self.net(x), labels, queryError=False))
        self.optimizer.update()

    def _evaluate(self, x, labels):
        self.net.evalMode()
        self.cost(self.net(x), labels, queryError=False)
        self.net.trainMode()

    def steps(self, count, batch=8, step=None):
        for _ in range(count):
            seed = len(self.seen)
            x, labels = sample((batch, 5), self.net.calctype, seed), sample(batch, np.int32, seed) % 4
            (step or self.train)(gpuarray.to_gpu(x), gpuarray.to_gpu(labels))
            arrays = [self.cost.grad, *(var.data for var in self.net.vars.values())]
            arrays += [array for layer in self.net for array in (layer.inData, layer.data, layer.grad)]
            self.seen += [self.cost.getError(), self.cost.getMeanError(), self.net.train, *map(np.asarray, arrays)]
        return self


def plain(run):
    run.steps(8)


def changedLearnRate(run):
    for rate in (0.01, 0.1, 0):
        run.optimizer.learnRate = rate
        run.steps(3)


def lastSmallerBatch(run):
    for _ in range(4):
        run.cost.resetAccumulator()
        run.steps(2).steps(1, batch=3)


def modeSwitches(run):
    for _ in range(4):
        run.steps(2).net.evalMode()
        run.steps(1).net.trainMode()


def twoRecordingsAndEagerCalls(run):
    for _ in range(4):
        run.steps(1).steps(1, step=run.evaluate).steps(1, step=run._evaluate)


def weightsLoaded(run):
    run.steps(4).net[3].W = sample((9, 4))
    random.seed(5)
    run.steps(2)


def weightsReplaced(run):
    run.steps(4).net.setVar("3.W", Variable(sample((9, 4))))
    run.optimizer.setupOn(run.net)
    run.steps(4)


def converted(run):
    run.steps(4).net.calcMode(np.float64).calcMode(np.float32)
    run.optimizer.setupOn(run.net)
    run.steps(4)


def frozen(run):
    run.steps(4).net.getVar("0.W").gradReq = "null"
    run.steps(4)


# Each scenario, with how often the training step's Python may run: twice for each recording.
SCENARIOS = {
    plain: 2,
    changedLearnRate: 2,
    lastSmallerBatch: 4,
    modeSwitches: 4,
    twoRecordingsAndEagerCalls: 2,
    weightsLoaded: 2,
    weightsReplaced: 4,
    converted: 4,
    frozen: 4,
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_replay_equals_eager(scenario):
    scenario(eager := Run(lambda fn: fn))
    scenario(recorded := Run(record))
    assert recorded.runs <= SCENARIOS[scenario] + 1  # one more for the call that infers the input size
    assert len(recorded.seen) == len(eager.seen)
    for got, expected in zip(recorded.seen, eager.seen, strict=True):
        assertSame(got, expected)


def test_a_stale_optimizer_raises_in_a_recorded_step_and_the_old_weights_are_let_go():
    run = Run(record).steps(4)
    old = weakref.ref(run.net[3].W)
    run.net.setVar("3.W", Variable(sample((9, 4))))
    with pytest.raises(ModuleError, match="setupOn"):
        run.steps(1)
    run.optimizer.setupOn(run.net)
    run.steps(1)
    gc.collect()
    assert old() is None


def test_a_bad_label_in_a_replay_raises_once():
    run = Run(record).steps(4)
    run.train(gpuarray.zeros((8, 5)), gpuarray.full(8, 20, np.int32))
    with pytest.raises(IndexError, match="label 20"):
        run.cost.getError()
    assert np.isfinite(run.steps(1).cost.getError())


def test_dropout_draws_afresh():
    step, x = record(Dropout(0.5)), gpuarray.ones(200)
    assert len({step(x).get().tobytes() for _ in range(6)}) == 6


@pytest.mark.parametrize("method", ["calcCDGrad", "calcPCDGrad"])
def test_rbm_sampling(method):
    def train(wrap):
        random.seed(0)
        rbm, data = RBM(12, 7), gpuarray.to_gpu(sample((6, 12), np.bool_).astype(np.float32))
        step = wrap(lambda v: (getattr(rbm, method)(v, 2), rbm.updateParams(0)))
        return np.array([(step(data[:size]), rbm.vars["W"].grad.get())[1] for size in [4, 4, 4, 6, 4, 4, 4, 6, 6, 6]])

    grads = train(record)
    assertSame(grads, train(lambda fn: fn))
    assert len({grad.tobytes() for grad in grads}) == len(grads)


@pytest.mark.parametrize("case", [case for case in allCases() if case.name != "WhileLoop"], ids=lambda case: case.name)
def test_every_layer(case):
    def run(wrap):
        layer, grad = case.start()
        options, seen = case.deviceOptions(), []
        step = wrap(lambda x, g, **options: [layer(x, **options), layer.backward(g, momentum=0.5)])
        random.seed(1)
        for call in range(4):
            inputs = nested(lambda x, shift=call: gpuarray.to_gpu(np.roll(x, shift)), case.input)
            seen += map(np.asarray, leaves(step(inputs, grad, **options)))
        return seen + [x.get() for var in layer.vars.values() for x in (var.data, var.grad)]

    eager = run(lambda fn: fn)
    for optimize in (False, True):
        for got, expected in zip(run(partial(record, optimize=optimize)), eager, strict=True):
            assertSame(got, expected)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(("kind", "target"), [(CrossEntropy, np.zeros(64, "i4")), (MSE, np.zeros((64, 10), "f4"))])
def test_the_mlp_step_is_24_calls_and_its_replay_one_graph_launch(sim, kind, target):
    net = Sequential([Linear(784, 256), Activation("relu"), Linear(256, 256), Activation("relu"), Linear(256, 10)])
    cost, optimizer, batch = kind(), Adam().setupOn(net), (gpuarray.zeros((64, 784)), gpuarray.to_gpu(target))

    def train(x, y):
        net.backward(cost(net(x), y, queryError=False))
        optimizer.update()

    def counted(step):
        for _ in range(3):
            step(*batch)
        before = sim.counts()
        step(*batch)
        return {name: count - before[name] for name, count in sim.counts().items() if count > before[name]}

    eager = counted(train)
    assert set(eager) == {"launches", "cublasCalls"}
    assert sum(eager.values()) <= 24
    assert counted(record(train)) == {"graphLaunches": 1, "launches": 2}  # a copy for each argument
