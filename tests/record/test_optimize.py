"""`record(optimize=True)`: what stays observable, and where the rest lies."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpublas
from gpublas import Blas, RecordError, Utils, gpuarray, hooks, linalg, memPool, profile, random, record
from gpublas._core.device import deviceOf
from gpublas._core.launch import HostStep
from layers import MSE, RNN, SGD, Activation, Adam, BatchNorm, Linear, Optimizer, Sequential
from tests.support import assertSame, sample

pytestmark = pytest.mark.usefixtures("device")


def optimized(fn):
    return record(fn, optimize=True)


def upload(shape, seed=0):
    return gpuarray.to_gpu(sample(shape, seed=seed))


def assertAsEager(fn, *shapes, calls=5):
    """The function is called with new arrays of these shapes, and gives a list of arrays."""

    def run(wrap):
        random.seed(0)
        step = wrap(fn)
        return [x.get() for n in range(calls) for x in step(*(upload(shape, n) for shape in shapes))]

    for pair in zip(run(optimized), run(lambda fn: fn), strict=True):
        assertSame(*pair)


def test_dead_work_is_dropped_and_writes_reach_the_caller():
    total = gpuarray.zeros(3)

    def fn(x):
        gpublas.sort((x - 1) * 5)
        total[...] += (doubled := x * 2)
        x += 1
        return doubled + x

    step, x = optimized(fn), gpuarray.zeros(3)
    for n in range(4):
        assertSame(step(x), np.full(3, 3 * n + 1, np.float32))
    with profile() as measured:
        step(x)
    assertSame(total, np.full(3, 20, np.float32))
    assertSame(x, np.full(3, 5, np.float32))
    assert measured.byKernel() and not any("sort" in name.lower() for name in measured.byKernel())


USES = {
    "get": lambda x: x.get(),
    "asarray": np.asarray,
    "item": lambda x: x[0, 0].item(),
    "view": lambda x: x.T,
    "operator": lambda x: x + 1,
    "sum": lambda x: x.sum(),
    "product": lambda x: x @ gpuarray.ones(x.shape),
    "copy": lambda x: x.copy(),
    "source": lambda x: gpuarray.empty(x.shape).__setitem__(..., x),
    "concatenate": lambda x: Utils.concatenate([x, x], 0),
    "out": lambda x: gpublas.exp(gpuarray.ones(x.shape), out=x),
    "fill": lambda x: x.fill(0),
    "set": lambda x: x.set(np.zeros(x.shape)),
    "ptr": lambda x: x.ptr,
    "dlpack": lambda x: x.__dlpack__(),
    "pickle": pickle.dumps,
    "factorisation": linalg.inv,
    "layer": lambda x: Linear(2, 2)(x),
    "argument": lambda x: record(lambda y: y * 2)(x),
    "argument of a replay": lambda x: list(map(optimized(gpublas.exp), [upload((2, 2))] * 3 + [x])),
}


def test_every_use_of_any_other_array_raises():
    stash = {}

    def fn(x):
        y = x * 2
        stash.update(argument=x, made=y, view=y.T[::-1], dead=x - 1, returned=y + 1)
        return stash["returned"]

    step, x = optimized(fn), upload((2, 2))
    for call in range(4):
        step(x)
        for array in stash.values() if call else ():
            assert (array.shape, hooks.hasValues(array)) == ((2, 2), False)
            assert "shape=(2, 2)" in repr(array)
            for use in USES.values():
                with pytest.raises(RecordError, match="not kept"):
                    use(array)


def test_a_training_step_shows_its_state_and_never_an_eager_calls_results():
    def run(wrap):
        random.seed(0)
        net, cost = Sequential([Linear(None, 4), BatchNorm(4), Activation("relu"), Linear(4, 2)]), MSE()
        optimizer, seen = Adam(0.1).setupOn(net), []

        def learn(x, y):
            net.backward(cost(net(x), y, queryError=False))
            optimizer.update()

        step = wrap(learn)
        for n in range(7):
            net(upload((6, 3)))
            step(upload((6, 3), n), upload((6, 2), n))
            arrays = [*optimizer._stateArrays().values(), *(x for v in net.vars.values() for x in (v.data, v.grad))]
            seen += [cost.getError(), cost.getMeanError(), *map(np.asarray, arrays)]
        return seen, [cost.grad, *(x for layer in (net, *net) for x in (layer.inData, layer.data, layer.grad))]

    (got, hidden), (expected, _) = run(optimized), run(lambda fn: fn)
    for pair in zip(got, expected, strict=True):
        assertSame(*pair)
    assert not any(map(hooks.hasValues, hidden))


def test_what_an_optimizer_binds_stays_readable():
    class Noting(Optimizer):
        def updateVar(self, var, data, grad, states, learnRate, step):
            self.last = grad * 2

    net = Linear(2, 2, useBias=False)
    optimizer = Noting(0.1).setupOn(net)
    step = optimized(optimizer.update)
    for n in range(4):
        net.vars["W"].grad.fill(n)
        step()
        assertSame(optimizer.last, np.full((2, 2), 2 * n, np.float32))


def test_a_methods_attributes_and_preserved_arrays_follow_each_replay():
    stash = {}

    class Model:
        @optimized
        def step(self, x):
            self.doubled, stash["kept"], stash["addressed"] = x * 2, x * 3, x * 4
            hooks.preserve({"nested": [stash["kept"]]})
            stash["address"] = stash["addressed"].ptr

    model = Model()
    for n in range(5):
        model.step(gpuarray.full(3, n))
        assert [float(x[0]) for x in (model.doubled, stash["kept"], stash["addressed"])] == [2 * n, 3 * n, 4 * n]
        assert stash["addressed"].ptr == stash["address"]


def test_results_that_are_arguments_views_or_constants():
    outside = upload((3, 3), 9)

    def fn(x, y):
        z = x + y
        return [x, y.T, z, z[1:], z, outside, gpuarray.ones(2), gpuarray.empty(0)]

    assertAsEager(fn, (3, 3), (3, 3))


def test_arguments_that_share_memory():
    def run(wrap):
        whole = upload(8)
        step = wrap(lambda x, y: Blas.toVectorAddVector(x, y * 2) + whole[:4])
        return [step(whole[2:6], whole[:4]).get() for _ in range(5)] + [whole.get()]

    assertSame(*(np.concatenate(run(wrap)) for wrap in (optimized, lambda fn: fn)))


def test_steps_on_the_host_find_their_arrays():
    def fn(x):
        y = x * 2
        HostStep("reverse", deviceOf(y.device), 1, lambda: y.set(y.get()[::-1]))(y)
        return [y + x]

    assertAsEager(fn, (3, 3))


def test_a_bad_index_in_dead_work_is_still_reported():
    table = gpuarray.ones(3)
    step = optimized(lambda ids: len(gpublas.take(table, ids)))
    for _ in range(3):
        step(gpuarray.zeros(2, np.int32))
    with pytest.raises(IndexError):
        step(gpuarray.full(2, 7, np.int32))
        gpublas.synchronize()


@pytest.mark.parametrize("outer", [lambda fn: fn, record, optimized], ids=["eager", "plain", "optimised"])
def test_one_that_is_called_inside_another_gives_its_own_results(outer):
    inner = optimized(lambda x: gpublas.tanh(x * 2) + 1)
    for _ in range(3):
        inner(upload(4))
    step = outer(lambda x: inner(x) * inner(x + 1))
    for n in range(5):
        x = upload(4, n)
        assertSame(step(x), (gpublas.tanh(x * 2) + 1) * (gpublas.tanh((x + 1) * 2) + 1))


def test_threads_take_turns_with_the_arena():
    def fn(x):
        return gpublas.softmax(x @ x.T) @ x

    step = optimized(fn)

    def work(rows):
        for n in range(12):
            x = gpuarray.to_gpu(sample((rows, 5), seed=n), device=device)
            assertSame(step(x), fn(x))
            if n % 5 == 4:
                step.freeArena()

    device = gpublas.getDevice()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [3, 9, 40]))


def test_a_profile_names_the_layers_of_a_replay():
    net, x = Sequential([Linear(3, 4, name="first"), BatchNorm(4), Linear(4, 2, name="last")]), upload((5, 3))
    step = optimized(net)
    expected = [step(x).get() for _ in range(2)][-1]
    with profile() as measured:
        assertSame(step(x), expected)
    assert all(any(name in layer for layer in measured.byLayer()) for name in ("first", "last"))


def test_a_deep_step_holds_two_activations_and_gives_them_back():
    def fn(x):
        for _ in range(10):
            x = gpublas.softmax(x)
        return x.sum()

    x = upload((64, 16))
    gc.collect()
    before, step = memPool.getStats()["usedBytes"], optimized(fn)
    *_, expected = [float(step(x)) for _ in range(3)]
    assert step.nbytes == memPool.getStats()["usedBytes"] - before == 2 * x.nbytes
    for release in (step.freeArena, step.reset):
        release()
        assert step.nbytes == memPool.getStats()["usedBytes"] - before == 0
        assert [float(step(x)) for _ in range(3)] == [expected] * 3


def test_the_recordings_of_many_lengths_take_the_memory_of_the_longest(device):
    pool, lengths = deviceOf(device).pool, [3, 8, 5, 7, 4, 6]

    def train(wrap):
        random.seed(0)
        rnn, cost = RNN(4, 16, mode="lstm"), MSE()
        optimizer, target = SGD(0.1).setupOn(rnn), upload((16, 16))
        step = wrap(lambda x: (rnn.backward(cost(rnn(x), target, queryError=False)), optimizer.update())[1])
        gc.collect()
        before = pool.peak = pool.used
        for length in lengths * 3:
            step(upload((length, 16, 4), length))
        return rnn.W.get(), pool.peak - before

    (got, peak), (expected, eagerPeak) = train(optimized), train(lambda fn: fn)
    assertSame(got, expected)
    assert peak <= 1.25 * eagerPeak < train(record)[1] / 2  # a logged call holds each size of block to its end
