"""Indexing by integer arrays and masks, and the functions like it, agree with NumPy."""

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray
from gpublas._core.device import deviceOf
from tests.maths.draws import Draws
from tests.support import FLOATS, assertClose, assertSame, exact, launches, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["own", "sorting"])
def scattering(request, device, monkeypatch):
    """The CPU has a form of its own, but runs a GPU's too, with many more draws than the stand-in has time for."""
    if request.param == "sorting":
        if device != "cpu":
            pytest.skip("that is its own form")
        monkeypatch.setattr(deviceOf(device).backend, "fused", deviceOf(device).backend.fused - {"scatter"})


def drawKey(draws, shape):
    """With at least one array. The integer ones broadcast together, and so usually does a mask."""
    rng = draws.rng
    common = tuple(draws.pick([0] + [1, 2, 3, 3] * 5) for _ in range(draws.pick([0, 1, 1, 2])))
    key, axis = [], 0
    while axis < len(shape) and len(key) < 5 and rng.random() < 0.85:
        kind, size = (
            draws.pick(["ids", "ids", "ids", "mask", "slice", "slice", "int", "new", "...", "bool"]),
            shape[axis],
        )
        if kind == "ids" and size:
            dtype = draws.pick([np.int64, np.int32, np.int8] if draws.onCpu else [np.int64])
            key.append(np.asarray(rng.integers(-size, size, draws.narrowed(common))).astype(dtype))
        elif kind == "mask":
            key.append(rng.random(shape[axis : axis + draws.pick([1, 1, 2])]) < 0.6)
            axis += key[-1].ndim - 1
        elif kind == "int" and size:
            key.append(int(rng.integers(-size, size)))
        elif kind in ("new", "bool"):
            key.append(None if kind == "new" else np.array(rng.random() < 0.8))
            axis -= 1
        elif kind == "..." and not any(item is ... for item in key):
            key.append(...)
            axis += rng.integers(len(shape) - axis) - 1
        else:
            key.append(slice(draws.pick([None, 1]), None, draws.pick([1, 1, 2, -1])))
        axis += 1
    if any(item is ... for item in key):
        key += [slice(None)] * (len(shape) - axis)
    return tuple(key) if any(isinstance(item, np.ndarray) for item in key) else drawKey(draws, shape)


def placed(draws, key):
    """Some arrays go to the device, and some become lists."""
    forms = [draws.view, draws.view, lambda x: x, lambda x: x.tolist() if x.size and x.ndim else x]
    items = tuple(draws.pick(forms)(item) if isinstance(item, np.ndarray) else item for item in key)
    return items[0] if len(items) == 1 and draws.rng.random() < 0.5 else items


def selections(name, device):
    draws = Draws(name, device)
    for (dtype,) in draws.dtypes(1, 600) * (1 if draws.onCpu else 10):
        host = draws.values(draws.shape(1), dtype)
        key = drawKey(draws, host.shape)
        try:
            expected = host[key]
        except IndexError:
            with pytest.raises(IndexError, match="do not broadcast"):
                draws.view(host)[placed(draws, key)]
        else:
            if np.ndim(expected) <= 6:  # bools and None add axes on the way
                yield draws, host, key, expected


def test_reading(device):
    for draws, host, key, expected in selections("reading", device):
        assertSame(draws.view(host)[placed(draws, key)], expected)


def test_assignment(device, scattering):
    for draws, host, key, expected in selections("assignment", device):
        array, value = draws.view(host), draws.values(draws.narrowed(np.shape(expected)), host.dtype)
        given = draws.pick([draws.view(value), draws.view(value), value, 1])
        array[placed(draws, key)] = given
        # NumPy does not promise that the last of several values stays, except for plain vectors of indices.
        flat, numbers = host.flatten(), np.arange(host.size).reshape(host.shape)[key]
        flat[np.ravel(numbers)] = np.broadcast_to(1 if isinstance(given, int) else value, np.shape(numbers)).ravel()
        assertSame(array, flat.reshape(host.shape))


def test_along_an_axis(device, scattering):
    draws = Draws("along", device)
    for (dtype,) in draws.dtypes(1):
        host = draws.values(draws.shape(1), dtype)
        axis = draws.pick(range(-host.ndim, host.ndim))
        shape = [draws.pick([1, size, size]) if size != 1 else draws.pick([1, 3]) for size in host.shape]
        shape[axis] = draws.pick([1, 2, 7]) if host.shape[axis] else 0
        ids = draws.rng.integers(-host.shape[axis], max(host.shape[axis], 1), shape)
        array, expected = draws.view(host), np.take_along_axis(host, ids, axis)
        assertSame(gpublas.take_along_axis(array, draws.view(ids), axis), expected)

        values = draws.values(expected.shape, dtype)
        gpublas.put_along_axis(array, draws.view(ids), draws.view(values), axis)
        flat, numbers = host.flatten(), np.take_along_axis(np.arange(host.size).reshape(host.shape), ids, axis)
        flat[numbers.ravel()] = values.ravel()
        assertSame(array, flat.reshape(host.shape))


def test_along_no_axis(device):
    array = gpuarray.arange(6).reshape(2, 3)
    gpublas.put_along_axis(array, [4, -1], 9, None)
    assertSame(gpublas.take_along_axis(array.T, [1, 3, 5], None), [3, 9, 9])


def test_scatterAdd(device, scattering):
    draws = Draws("scatterAdd", device)
    for (dtype,) in draws.dtypes(1):
        host = draws.values(draws.shape(1, 3), dtype, special=0)
        axis = draws.pick(range(host.ndim))
        size = host.shape[axis]
        ids = draws.rng.integers(-size, max(size, 1), draws.pick([(), (5,), (2, 3), (90,)]) if size else 0)
        key = (*[slice(None)] * axis, ids)
        values = draws.values(draws.narrowed(np.shape(host[key])), dtype, special=0)
        array = draws.view(host)
        assert gpublas.scatterAdd(array, draws.view(ids), draws.view(values), axis) is array
        if dtype in FLOATS:
            sums, gauge = exact(host), np.abs(exact(host))
            np.add.at(sums, key, exact(values))
            np.add.at(gauge, key, np.abs(exact(values)))
            assertClose(array, sums, 16 if dtype.itemsize > 2 else 1, gauge)
        else:
            np.add.at(host, key, values)
            assertSame(array, host)


@pytest.mark.parametrize("columns", [1, 600])
def test_many_repeats(device, scattering, columns):
    """Every level of the tree of sums, and on the CPU several threads."""
    count = 40_000 // min(columns, 200) if device == "cpu" else 1100 // min(columns, 200)
    ids = np.random.default_rng(0).choice(4, count, p=[0.9, 0.099, 0.001, 0])
    values = sample((count, columns), np.int64)
    sums, last = np.zeros((2, 4, columns), np.int64)
    np.add.at(sums, ids, values)
    last[ids] = values
    array = gpuarray.zeros((4, columns), np.int64)
    assertSame(gpublas.scatterAdd(array, ids, values), sums)
    array.fill(0)[ids] = values
    assertSame(array, last)


def test_half_types_are_summed_in_float32(device):
    counts = gpublas.scatterAdd(gpuarray.zeros(2, np.float16), gpuarray.ones(3000, np.int64), 1)
    assertSame(counts, np.float16([0, 3000]))


def test_overlapping_operands_are_read_first(device, scattering):
    host = np.array([3, 0, 1, 2])
    array = gpuarray.to_gpu(host)
    array[array] = array[::-1]
    assertSame(array, [1, 0, 3, 2])
    assertSame(gpublas.scatterAdd(array, array, array), [1, 1, 5, 5])
    array[[0, 0, 2]] += 10
    array[array > 10] //= 2
    assertSame(array, [5, 1, 7, 5])


BAD = {
    "GPUArray": lambda x, ids: x[ids],
    "GPUArray: ": lambda x, ids: x[ids, ids * 0],
    "GPUArray: index": lambda x, ids: x.__setitem__((ids * 0, ids), x[0, :2]),
    "take_along_axis": lambda x, ids: gpublas.take_along_axis(x, ids[None], 1),
    "put_along_axis": lambda x, ids: gpublas.put_along_axis(x, ids[None], 1, 1),
    "scatterAdd": lambda x, ids: gpublas.scatterAdd(x, ids, 0),
    "scatterAdd: ": lambda x, ids: gpublas.scatterAdd(x, ids, 0, 1),
}


@pytest.mark.parametrize("name", BAD)
@pytest.mark.parametrize("bad", [3, -4, 2**40, -(2**63)])
def test_a_bad_index_touches_no_memory_and_is_raised_once(device, scattering, name, bad):
    whole = gpuarray.full((9, 9), 7)
    whole[3:6, 3:6] = 1
    before, ids = whole.get(), gpuarray.to_gpu([1, bad])
    result = BAD[name](whole[3:6, 3:6], ids)
    with pytest.raises(IndexError, match=f"^{name}.* {bad} is out of range"):
        gpublas.synchronize()
    assertSame(whole, before)
    assert result is None or set(result.get().ravel()) <= {0, 1}


def test_no_index_fits_an_empty_axis(device):
    picked = gpuarray.zeros((2, 0)).T[gpuarray.zeros(1, np.int64)]
    with pytest.raises(IndexError, match="0 is out of range"):
        gpublas.synchronize()
    assertSame(picked, np.zeros((1, 2), np.float32))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.__setitem__([0, 2], 1), IndexError, "index 2 is out of range.*length 2"),
        (lambda x: x.__setitem__(([0], [0], [0]), 1), IndexError, r"3 axes, too many.*\(2, 3\)"),
        (lambda x: x.__setitem__([True] * 3, 1), IndexError, r"mask of shape \(3,\).*\(2,\)"),
        (lambda x: x.__setitem__([0, 1], [1, 2]), ValueError, r"values of shape \(2,\).*\(2, 3\)"),
        (lambda x: x.__setitem__([0], 2**40), ValueError, "does not fit in int32"),
        (lambda x: x.__setitem__(x == 0, float("nan")), ValueError, "does not fit in int32"),
        (lambda x: gpublas.broadcast_to(x, (2, 3)).__setitem__([0], 1), ValueError, "read-only"),
        (lambda x: x[[0.0]], TypeError, "float64, needs integers"),
        (lambda x: x[x * 1.0], TypeError, "float64, needs integers"),
        (lambda x: x["a"], TypeError, "str"),
        (lambda x: gpublas.scatterAdd(x, [0], 0.5), TypeError, "scatterAdd.*float64.*int32"),
        (lambda x: gpublas.scatterAdd(x, x == 0, 1), TypeError, "scatterAdd.*bool, needs integers"),
        (lambda x: gpublas.take_along_axis(x, [0], 1), ValueError, "take_along_axis.*as many axes"),
        (lambda x: gpublas.put_along_axis(x.T, [0], 1, None), ValueError, r"copy\(\)"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(device, call, error, message):
    array = gpuarray.zeros((2, 3), np.int32)
    with pytest.raises(error, match=message):
        call(array)
    assert not array.get().any()


def test_what_can_be_recorded(device):
    def step(x, ids):
        y = x[ids, ids[::-1]].cumsum()
        y[y < 0] = 0
        y[y > 2] = y.mean()
        y[ids] = y * 2
        return gpublas.scatterAdd(y, ids, gpublas.take_along_axis(x[0], ids))

    recorded = gpublas.record(step)
    for seed in range(3):
        x, ids = gpuarray.to_gpu(sample((4, 4), seed=seed)), gpuarray.to_gpu(sample(4, np.int64, seed) % 4)
        assertSame(recorded(x, ids), step(x, ids))
    with pytest.raises(gpublas.RecordError, match="read to the host"):
        gpublas.record(lambda x: x[x > 0])(x)


def test_rows_by_ids_are_one_launch(device):
    table, ids = gpuarray.ones((5, 16)), gpuarray.zeros((2, 3), np.int32)
    assert launches(lambda: table[ids]) == {"CopyRuns" if device == "cpu" else "TakeRuns": 1}
