"""sort, argsort, topk and topkMask, against NumPy's stable sort."""

import ml_dtypes
import numpy as np
import pytest

import gpublas
from gpublas import argsort, gpuarray, memPool, sort, topk, topkMask
from tests.support import FLOATS, assertSame, eachDtype, eachLayout, laidOut, python, sample

eachDirection = pytest.mark.parametrize("descending", [False, True], ids=["up", "down"])


def stableOrder(host, axis, descending):
    host = host.astype(np.float64) if host.dtype in FLOATS else host
    if not descending:
        return np.argsort(host, axis, kind="stable")
    return host.shape[axis] - 1 - np.flip(np.argsort(np.flip(host, axis), axis, kind="stable"), axis)


def assertSameBits(got, expected):
    assert got.dtype == expected.dtype
    bits = f"u{expected.itemsize}"
    assertSame(got.get().view(bits), expected.view(bits))


def check(host, axis=-1, descending=False, ks=(), layout="dense", whole=True):
    x, original = laidOut(host, layout), host
    host, along = (host.ravel(), 0) if axis is None else (host, axis)
    order = stableOrder(host, along, descending)
    if whole:
        assertSame(argsort(x, axis, descending=descending), order)
        assertSameBits(sort(x, axis, descending=descending), np.take_along_axis(host, order, along))
    for k in ks:
        first, mask = order.take(np.arange(k), along), np.zeros(host.shape, bool)
        np.put_along_axis(mask, first, True, along)
        values, indices = topk(x, k, axis, descending)
        assertSame(indices, first)
        assertSameBits(values, np.take_along_axis(host, first, along))
        assertSame(topkMask(x, k, axis, descending), mask.reshape(original.shape))
    assertSameBits(x, original)


def awkward(shape, dtype):
    """Any bits at all, NaNs of every kind among them, and the dtype's edge values many times over."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(shape)
    if dtype == np.bool_:
        return sample(shape, dtype)
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        edges = [sign * float(x) for x in (0, np.nan, np.inf, info.max, info.smallest_subnormal) for sign in (1, -1)]
    else:
        info = np.iinfo(dtype)
        edges = [info.min, info.min + 1, 0, 1, info.max - 1, info.max]
    host = rng.integers(0, 256, (*shape[:-1], shape[-1] * dtype.itemsize), np.uint8).view(dtype)
    repeated = rng.random(shape) < 0.3
    host[repeated] = rng.choice(np.array(edges, dtype), repeated.sum())
    return host


def test_the_rules_by_example(device):
    x = gpuarray.to_gpu(np.float32([2, np.nan, 0.0, -0.0, 2, -np.inf, -np.nan]))
    assert argsort(x).get().tolist() == [5, 2, 3, 0, 4, 1, 6]
    assert argsort(x, descending=True).get().tolist() == [1, 6, 0, 4, 2, 3, 5]
    assert topk(x, 3)[1].get().tolist() == [1, 6, 0]
    assert topkMask(x, 2, largest=False).get().tolist() == [False, False, True, False, False, True, False]


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@eachDtype
@eachDirection
def test_every_dtype_over_its_whole_range(device, dtype, descending):
    check(awkward((5, 77), dtype), descending=descending, ks=[1, 9])
    check(awkward((2, 2501), dtype), descending=descending, ks=[70])


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 6, 8, 9, 31, 32, 33, 64, 65, 128, 129, 161, 1000, 2048, 2049, 4500])
def test_lengths_round_each_change_of_method(device, n):
    host = np.round(sample((3 if n > 100 else 70, n)) * 30)
    check(host, descending=n % 2, ks=sorted({0, 1, min(n // 8, 16), n // 2, n // 2 + 1, n}))


@eachLayout
@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_any_axis_of_any_view(device, layout, axis):
    check(np.round(sample((4, 7, 5)) * 2), axis, axis == 1, [3], layout)


@pytest.mark.parametrize("pattern", ["rising", "falling", "equal", "two values"])
def test_orderly_input(device, pattern):
    steps = np.arange(5000, dtype=np.int32)
    host = {"rising": steps, "falling": -steps, "equal": steps * 0, "two values": steps % 2}[pattern]
    check(host, ks=[1, 40, 2400])
    check(host[:999], ks=[1, 16], whole=False)


@eachDirection
def test_rows_that_threads_share(descending):
    for dtype in (np.float32, np.int64):
        check(sample((2, 150_001), dtype), descending=descending, ks=[1, 300, 18_000, 70_000, 150_000])


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@eachDtype
def test_a_large_share_of_a_long_row(device, dtype):
    n = 131_075
    host = awkward((n,), dtype)
    for row, descending in [(host, False), (host, True), (np.sort(host), True), (host[:1].repeat(n), False)]:
        check(row, descending=descending, ks=[n // 32 + 1, n // 2, n - 1, n], whole=False)


def test_spans_of_several_tiles_and_more_tiles_than_blocks(onSim, monkeypatch):
    from gpublas._backends.cuda import schedule
    from gpublas._core.launch import forgetPlans

    monkeypatch.setattr("gpublas._ops.sortrows._BLOCKS", 3)
    monkeypatch.setattr("gpublas._backends.cuda.kernels.schedule", lambda *a: schedule.schedule(*a)._replace(blocks=2))
    forgetPlans()
    try:
        check(np.round(sample((2, 11_000)) * 30), ks=[3000])
        check(sample((700, 9)), ks=[2])
    finally:
        forgetPlans()


def test_one_long_row_fills_the_chip(onSim):
    host = sample((2 * 132 * 2048,), np.uint8)
    x = gpuarray.to_gpu(host)
    assertSame(argsort(x), stableOrder(host, 0, False))
    assertSame(topk(x, 5000)[1], stableOrder(host, 0, True)[:5000])
    grids = [grid[0] for name, grid, _ in onSim.launches() if not name.startswith("ScanCounts")]
    assert min(grids[:5]) >= 2 * 132  # the sort and the selection; the rest sort only the 5000


@pytest.mark.parametrize(("isa", "threads"), [("baseline", "5"), ("avx2", "1")])
def test_other_widths_and_thread_counts(isa, threads):
    from gpublas._backends.cpu import _native

    if isa not in _native.instructionSets():
        pytest.skip(f"this processor lacks {isa}")
    code = """
        from tests.arrays.test_sorting import check, sample
        for dtype in ("f4", "i8"):
            for shape in [(9, 3), (9, 32), (9, 33), (9, 64), (9, 65), (9, 700), (200_003,)]:
                check(sample(shape, dtype), descending=True, ks=[2, shape[-1] // 2])
        check(sample((200_003,), "i8") % 3, ks=[10_000, 100_000], whole=False)  # ties in every thread's span
    """
    python(code, GPUBLAS_ISA=isa, GPUBLAS_NUM_THREADS=threads)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (2, 0, 4)], ids=str)
def test_empty_arrays(device, shape):
    for axis in (0, -1, None):
        check(np.zeros(shape, np.float32), axis, ks={0, 0 if axis is None else shape[axis]})


def test_a_scalar_can_be_flattened(device):
    assertSame(sort(gpuarray.ones(()), None), np.float32([1]))
    assertSame(topkMask(gpuarray.ones(()), 1, None), np.array(True))


def test_out_may_be_a_view_or_the_input(device):
    host = sample((6, 5))
    x, indices = gpuarray.to_gpu(host), laidOut(np.zeros((6, 5), np.int64), "stepped")
    assert argsort(x, 0, out=indices) is indices
    assert sort(x, out=x) is x
    assertSame(indices, np.argsort(host, 0))
    assertSame(x, np.sort(host))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: topk(x, 4), ValueError, "topk: got k=4, needs 0 to 3"),
        (lambda x: topkMask(x, -1, None), ValueError, "topkMask: got k=-1, needs 0 to 6"),
        (lambda x: topk(x, 1.0), TypeError, "topk: got 1.0 for k"),
        (lambda x: sort(x, 2), ValueError, "sort: got axis 2"),
        (lambda x: sort(x, (0, 1)), TypeError, "for axis, needs an integer"),
        (lambda x: sort(x.get()), TypeError, "sort: got ndarray for x"),
        (lambda x: sort(x, None, out=x), ValueError, r"out has shape \(2, 3\), needs \(6,\)"),
        (lambda x: argsort(x, out=x), TypeError, "argsort: out is float32, needs int64"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(gpuarray.ones((2, 3)))


def test_a_row_too_long_for_the_indices_is_refused():
    from gpublas._core.array import viewOf

    one = gpuarray.ones(1)
    with pytest.raises(ValueError, match="4,294,967,296 elements to order in one row"):
        topk(viewOf(one, one._layout.view([2**32], [0])), 1)


def everything(x):
    return sort(x, 0), argsort(x, descending=True), *topk(x, 7), topkMask(x, 7)


@pytest.mark.parametrize("shape", [(3, 20), (2, 2100)], ids=str)
def test_a_recording_follows_its_input(device, shape):
    recorded = gpublas.record(everything)
    for seed in range(5):
        x = gpuarray.to_gpu(sample(shape, seed=seed))
        for got, expected in zip(recorded(x), everything(x), strict=True):
            assertSame(got, expected)


def test_no_wait_copy_or_new_allocation(onSim):
    x = gpuarray.to_gpu(sample((2, 2100)))
    everything(x)
    before = onSim.counts()
    everything(x)
    after = onSim.counts()
    assert {name for name in after if after[name] != before[name]} == {"launches"}


@pytest.mark.huge
def test_55_million_elements(device):
    """Most of these indices have no float32 of their own. Each value comes twice, at places that arithmetic gives."""
    half = 27_500_000
    places = np.arange(half) * 7_654_321 % half
    host = np.empty((2, half), np.float32)
    host[:, places] = (np.arange(half, dtype=np.int32) + 0x30000000).view(np.float32)
    pairs, x = np.stack([places, places + half], 1), gpuarray.to_gpu(host)

    assert np.array_equal(argsort(x, None).get(), pairs.ravel())
    assert np.array_equal(sort(x, None, descending=True).get(), host[0, places[::-1]].repeat(2))
    for k in (101, 5_500_001):
        first = pairs[::-1].ravel()[:k]
        values, indices = topk(x, k, None)
        assert np.array_equal(indices.get(), first)
        assert np.array_equal(values.get(), host.ravel()[first])
        assert np.array_equal(np.flatnonzero(topkMask(x, k, None).get()), np.sort(first))
    del x, values, indices
    memPool.freeHeld()
