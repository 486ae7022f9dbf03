"""Arguments that a step also reaches in another way, and arrays that it leaves in `self`, give the eager results."""

from functools import partial

import numpy as np
import pytest

from gpublas import gpuarray, hooks, record
from layers import MSE, SGD, Linear
from tests.support import assertSame, sample

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(params=[False, True], ids=["plain", "optimised"])
def assertAsEager(request):
    """`run(wrap)` yields arrays. Each is read at once."""

    def check(run):
        wraps = partial(record, optimize=request.param), lambda fn: fn
        for pair in zip(*([x.get() for x in run(wrap)] for wrap in wraps), strict=True):
            assertSame(*pair)

    return check


class Holder:
    pass


class Slotted:
    __slots__ = ("kept",)


def readsAfterwards(self, x):
    self.last = x[::-1] + 1
    return x * 2


def writesFirst(self, x):
    x += 1
    self.last = x * 2
    return self.last


@pytest.mark.parametrize("fn", [readsAfterwards, writesFirst])
def test_an_argument_that_the_call_before_has_left_in_self(assertAsEager, fn):
    def run(wrap):
        step, holder = wrap(fn), Holder()
        holder.last = gpuarray.arange(40.0)
        for _ in range(5):
            yield step(holder, holder.last)
            yield holder.last

    assertAsEager(run)


STORES = {
    "the argument": (Holder, lambda self, x: setattr(self, "kept", x), lambda kept: kept),
    "a new tuple": (Holder, lambda self, x: setattr(self, "kept", (x * 2, x)), lambda kept: kept[0]),
    "the same dict": (Holder, lambda self, x: self.kept.update(y=x * 2), lambda kept: kept["y"]),
    "a slot": (Slotted, lambda self, x: setattr(self, "kept", x * 2), lambda kept: kept),
}


@pytest.mark.parametrize("name", STORES)
def test_self_shows_the_last_call_when_shapes_take_turns(assertAsEager, name):
    kind, store, look = STORES[name]

    def run(wrap):
        step, holder = wrap(store), kind()
        holder.kept = {}
        for n, size in enumerate([1, 1, 1, 2, 2, 1, 2, 1, 1]):
            step(holder, gpuarray.full(size, n))
            yield look(holder.kept)

    assertAsEager(run)


@pytest.mark.parametrize("name", STORES)
def test_a_step_that_stores_arrays_in_self_is_replayed(name):
    kind, store, _ = STORES[name]
    runs, holder = [], kind()
    step, holder.kept = record(lambda self, x: runs.append(store(self, x)), optimize=True), {}
    for _ in range(5):
        step(holder, gpuarray.ones(2))
    assert len(runs) == 2


def test_one_array_for_two_arguments_that_were_distinct(assertAsEager):
    def run(wrap):
        step, a, b = wrap(lambda x, y: -x if x is y else x + y), gpuarray.ones(2), gpuarray.ones(2)
        return [step(a, other) for other in (b, b, b, a)]

    assertAsEager(run)


def test_a_view_that_a_first_call_has_kept(assertAsEager):
    def run(wrap):
        views, x = [], gpuarray.ones(2)
        wrap(lambda x: views.append(x[:1]))(x)
        step = wrap(lambda x: (views[0].__iadd__(1), x * 2)[1])
        return [step(x) for _ in range(4)]

    assertAsEager(run)


def test_a_variable_that_the_step_updates(assertAsEager):
    def run(wrap):
        net, cost = Linear(3, 3), MSE()
        net.W.set(sample((3, 3)))
        optimizer = SGD(0.1).setupOn(net)

        @wrap
        def step(x, target):
            net.backward(cost(net(x), target, queryError=False))
            optimizer.update()
            return x + target

        yield from (step(gpuarray.ones((3, 3)), gpuarray.ones((3, 3))) for _ in range(3))
        yield from (step(net.W, net.vars["W"].grad) for _ in range(4))

    assertAsEager(run)


def test_a_constant_is_packed_as_in_an_eager_call(assertAsEager, device):
    shape = (700, 128) if device == "cpu" else (7, 4)
    constants = [hooks.constant(gpuarray.to_gpu(sample(shape, seed=seed))) for seed in range(2)]

    def run(wrap):
        step = wrap(lambda x, W: x @ W)
        for rows in (1, 2, 5):
            x = gpuarray.to_gpu(sample((rows, shape[0])))
            yield from (step(x, constants[k]) for k in (0, 0, 0, 1))

    assertAsEager(run)


def test_arguments_at_any_address_with_empty_ones_beside_them(assertAsEager):
    def run(wrap):
        step, whole = wrap(lambda x, none: (x @ x.T + none.sum(0), x > 0, none + 1)), gpuarray.to_gpu(sample(50))
        for start in range(5):
            yield from step(whole[start : start + 45].reshape(5, 9), gpuarray.zeros((0, 5), np.float32))

    assertAsEager(run)
