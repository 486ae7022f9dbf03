import collections
import gc
import threading

import numpy as np
import pytest

import gpublas
from gpublas import Blas, RecordError, Utils, gpuarray, memPool, random, record
from tests.support import assertSame, eachLayout, laidOut, sample

pytestmark = pytest.mark.usefixtures("device")


class Counted:
    """A recorded function that counts the runs of its Python."""

    def __init__(self, fn):
        self.runs = 0

        def counted(*args, **kwargs):
            self.runs += 1
            return fn(*args, **kwargs)

        self.step = record(counted)

    def __call__(self, *args, **kwargs):
        return self.step(*args, **kwargs)


def doubled(x):
    return Blas.addVectorToVector(x, x)


@eachLayout
def test_replay_equals_eager_and_results_are_fresh(layout):
    def fn(x):
        return Blas.sumOnMatrix(Blas.gemm(x, x, transpA=True)), Blas.sumOnMatrix(x), Blas.sumOnMatrix(x, cols=False)

    step, inputs = Counted(fn), [laidOut(sample((70, 33), seed=seed), layout) for seed in range(6)]
    results = [step(x) for x in inputs]
    assert step.runs == 2
    for x, result in zip(inputs, results, strict=True):
        for got, expected in zip(result, fn(x), strict=True):
            assertSame(got, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("pitch", [512, 260, 256])
def test_replay_equals_eager_however_the_argument_is_aligned(dtype, pitch):
    memory, weights = gpuarray.to_gpu(sample(17 * pitch, dtype)), gpuarray.to_gpu(sample((256, 24), dtype))

    def fn(x):
        return Blas.gemm(x, weights), Blas.gemm(x[:, 3:], weights[3:])

    step = record(fn)
    for start in (0, 1, 3, 2, 4, 64, 61):
        x = memory[start : start + 16 * pitch].reshape(16, pitch)[:, :256]
        for _ in range(3):
            for got, expected in zip(step(x), fn(x), strict=True):
                assertSame(got, expected)


def test_batches_cut_from_one_array_need_few_recordings(device):
    data, targets = gpuarray.to_gpu(sample((100, 13))), gpuarray.zeros(101)
    step = Counted(lambda x, y: (Blas.gemm(x, x, transpA=True), y.copy()))
    for start in [*range(0, 100, 5)] * 2:
        step(data[start : start + 5], targets[start // 10 :][:5])
    assert step.runs == (2 if device == "cpu" else 2 * 3)  # for x aligned to 4, 8 and 16 bytes; y is in no product


@eachLayout
def test_each_call_works_once_and_writes_reach_the_caller(layout):
    total = gpuarray.zeros((2, 3))

    @record
    def step(x):
        Blas.toVectorAddVector(total, x)
        x[0].fill(7)

    for call in range(1, 6):
        x = laidOut(np.ones((2, 3), np.float32), layout)
        assert step(x) is None
        assertSame(x, np.float32([[7] * 3, [1] * 3]))
        assertSame(total, np.full((2, 3), call, np.float32))


def test_arguments_that_share_memory_behave_as_they_do_eagerly():
    def run(wrap):
        state = gpuarray.arange(8.0)

        def fn(x, y):
            Blas.toVectorAddVector(state, state)
            Blas.toVectorAddVector(x, y)
            return Blas.addVectorToVector(y, state[:4])

        step, results = wrap(fn), []
        for _ in range(4):
            a, b = gpuarray.arange(6.0), gpuarray.ones(4)
            calls = [(a[:4], b), (b, b), (a[:4], a[2:]), (state[:4], b), (b, state[4:])]
            results += [step(x, y).get() for x, y in calls] + [a.get()[:4], b.get(), state.get()[4:]]
        return np.array(results)

    assertSame(run(record), run(lambda fn: fn))


def test_a_shared_argument_is_replayed_too():
    state = gpuarray.ones(3)
    step = Counted(lambda x: Blas.toVectorAddVector(state, x))
    for _ in range(6):
        step(state)
    assert (step.runs, state[0].item()) == (3, 64)


def test_structures_keywords_and_methods():
    Pair = collections.namedtuple("Pair", "first rest")

    class Model:
        @record
        def step(self, xs, *, by):
            return Pair(doubled(xs[0]), {"sum": [Blas.addVectorToVector(xs[1], by["x"], beta=by["k"])], "n": 2})

    model = Model()
    for call in range(4):
        x = gpuarray.full(2, call)
        first, rest = result = model.step([x, gpuarray.ones(2)], by={"x": x, "k": 3})
        assert type(result) is Pair
        assert (first[0].item(), rest["sum"][0][0].item(), rest["n"]) == (2 * call, 1 + 3 * call, 2)


def test_shapes_dtypes_and_scalars_each_get_a_recording():
    step = Counted(lambda x, alpha: Blas.addVectorToVector(x, x, alpha=alpha))
    signatures = [(3, "f4", 2), (4, "f4", 2), (3, "f8", 2), (3, "f4", 2.5), (0, "f4", 2)]
    for _ in range(4):
        for size, dtype, alpha in signatures:
            assertSame(step(gpuarray.ones(size, dtype), alpha), np.full(size, alpha + 1, dtype))
    assert step.runs == 2 * len(signatures)


def test_closed_over_values_are_frozen_until_reset():
    box = {"x": gpuarray.ones(2)}
    step = record(lambda: doubled(box["x"]))
    step(), step()
    box["x"].fill(3)
    box["x"] = gpuarray.full(2, 5)
    others = [gpuarray.zeros(2) for _ in range(8)]  # would take the old array's block, were it free
    assert step()[0].item() == 6
    assert not any(other.get().any() for other in others)
    step.reset()
    assert step()[0].item() == 10


def test_recordings_are_bounded_and_give_their_memory_back():
    def used():
        gc.collect()
        return memPool.getStats()["usedBytes"]

    def chain(x, tag):
        for _ in range(20):
            x = doubled(x)
        return x

    x = gpuarray.zeros(2**14)
    before, step = used(), record(chain)
    for tag in range(40):
        for _ in range(3):
            step(x, tag)
    assert 16 * x.nbytes < used() - before <= 16 * 3 * x.nbytes  # each has an input, and two blocks that take turns
    step.reset()
    assert used() == before


def test_random_numbers_are_fresh_and_follow_the_seed():
    step = record(lambda: random.normal(size=9))
    expected = [random.normal(size=9).get() for _ in range(5)]
    for _ in range(2):
        random.seed(0)
        assertSame(np.array([step().get() for _ in range(5)]), np.array(expected))


@pytest.mark.parametrize(
    "act",
    [
        lambda x: x.get(),
        lambda x: Blas.dot(x, x),
        lambda x: x.set([1, 2]),
        lambda x: gpuarray.to_gpu([1.0]),
        lambda x: gpublas.synchronize(),
        lambda x: random.seed(1),
    ],
)
def test_the_host_is_out_of_reach(act):
    x = gpuarray.ones(2)
    with pytest.raises(RecordError, match="record"):
        record(act)(x)
    act(x)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("firstRead", [0, 1])
def test_without_strict_only_the_signatures_that_use_the_host_run_eagerly(optimize, firstRead):
    def fn(x):
        x += 1
        reads = len(x) == 1 and runs[1] >= firstRead
        runs[len(x)] += 1
        return x * (x.item() if reads else 1)

    step, runs = record(fn, optimize, strict=False), collections.Counter()
    one, two = gpuarray.zeros(1), gpuarray.zeros(2)
    assert [(step(one).item(), step(two)[0].item()) for _ in range(5)] == [(n * n, n) for n in range(1, 6)]
    assert runs == {1: 5, 2: 2}
    with pytest.raises(RecordError, match="read to the host"):
        record(lambda x: step(x))(one)


def test_host_arrays_are_refused_as_arguments():
    with pytest.raises(TypeError, match=r"record.*ndarray.*to_gpu"):
        record(doubled)(np.ones(2))


def test_an_exception_while_recording_leaves_nothing_behind():
    def fn(x):
        Blas.toVectorAddVector(x, x)
        if step.runs == 2:
            raise KeyboardInterrupt

    step, x = Counted(fn), gpuarray.ones(2)
    step(x)
    with pytest.raises(KeyboardInterrupt):
        step(x)
    assert x[0].item() == 4  # as far as an eager call would have got
    for _ in range(3):
        step(x)
    assert (step.runs, x[0].item()) == (3, 32)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_failed_capture_does_no_work_and_the_next_call_succeeds(sim):
    step, x = record(lambda x: Blas.toVectorAddVector(x, x)), gpuarray.ones(2)
    step(x), step(x)
    sim.failCall("cuGraphInstantiateWithFlags", 2)
    with pytest.raises(MemoryError):
        step(x)
    assert step(x)[0].item() == 8


def test_a_recorded_function_may_call_another():
    inner = record(doubled)
    for _ in range(3):
        inner(gpuarray.ones(2))
    outer = record(lambda x: inner(inner(x)))
    assert [outer(gpuarray.full(2, n))[0].item() for n in range(5)] == [0, 4, 8, 12, 16]


def test_other_threads_are_neither_recorded_nor_refused():
    counter, one = gpuarray.zeros(1), gpuarray.ones(1)

    def fn():
        thread = threading.Thread(target=lambda: Blas.toVectorAddVector(counter, one).get())
        thread.start()
        thread.join()

    step = record(fn)
    for _ in range(4):
        step()
    assert counter.item() == 2


def test_threads_may_share_a_step():
    step, right = record(lambda x: Blas.gemm(x, x)), []

    def work(n):
        right.extend((step(gpuarray.full((130, 130), n)).get() == 130 * n * n).all() for _ in range(15))

    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 45


def test_one_step_may_use_two_devices(cuda):
    step = record(lambda x, y: [Utils.tile(doubled(x), 2, 0), doubled(y), doubled(x)])
    for n in range(4):
        results = step(gpuarray.full(1, n, device="cpu"), gpuarray.full(1, -n, device=cuda))
        assert [result.get().tolist() for result in results] == [[2 * n] * 2, [-2 * n], [2 * n]]
