import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpublas
from gpublas import GPUArray, bfloat16, gpuarray
from tests.support import DTYPES, assertSame, eachDtype, eachLayout, laidOut, sample

pytestmark = pytest.mark.usefixtures("device")
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@eachDtype
@eachLayout
def test_round_trip(dtype, layout, device):
    host = sample((3, 5, 7), dtype)
    array = laidOut(host, layout)
    assert (array.shape, array.dtype, array.ndim, array.size) == (host.shape, dtype, 3, 105)
    assert (array.nbytes, array.device) == (host.nbytes, device)
    assertSame(array.get(), host)
    assert array.copy().strides == host.strides
    assertSame(array.copy(), host)


@pytest.mark.parametrize("source", [np.arange(12.0).reshape(3, 4).T[::-1], np.arange(5, dtype=">i4"), [[1.5]], 2, True])
def test_to_gpu_takes_any_order_stride_and_byte_order(source):
    host = np.asarray(source)
    assertSame(gpuarray.to_gpu(source), host.astype(host.dtype.newbyteorder("=")))


def test_to_gpu_and_get_copy():
    host = np.ones(4, np.float32)
    array = gpuarray.to_gpu(host)
    host[0] = 2
    array.get()[1] = 3
    gpuarray.to_gpu(array).fill(4)
    assertSame(array, np.ones(4, np.float32))


@eachDtype
@pytest.mark.parametrize("shape", [(), (0, 3), 5, (2, 3), (70001,)], ids=str)
def test_creation(dtype, shape):
    assertSame(gpuarray.zeros(shape, dtype), np.zeros(shape, dtype))
    assertSame(gpuarray.ones(shape, dtype, allocator=gpublas.memPool), np.ones(shape, dtype))
    like = gpuarray.full(shape, 7, dtype)
    assertSame(like, np.full(shape, 7, dtype))
    assertSame(gpuarray.zeros_like(like), np.zeros(shape, dtype))
    assertSame(gpuarray.ones_like(like, np.int32), np.ones(shape, np.int32))
    assertSame(gpuarray.full_like(like, 3), np.full(shape, 3, dtype))
    assert gpuarray.empty_like(like).shape == gpuarray.empty(shape).shape == GPUArray(shape).shape == like.shape


@pytest.mark.parametrize("args", [(5,), (0,), (3, 1), (2, 20, 3), (10, -10, -3), (2**60, 2**60 + 3), (0, 1, 0.125)])
def test_arange(args):
    expected = np.array(range(*args), np.int64) if isinstance(args[-1], int) else np.arange(*args, dtype=np.float32)
    assertSame(gpuarray.arange(*args), expected)
    assertSame(gpuarray.arange(*args, dtype=np.float64), expected.astype(np.float64))


def test_a_range_of_bools_sees_every_bit_of_its_numbers():
    assertSame(gpuarray.arange(0, 2**33, 2**32, dtype=bool), np.array([False, True]))


@pytest.mark.parametrize("source", DTYPES, ids=str)
@eachDtype
def test_astype(source, dtype):
    host = (np.abs(sample(67, np.float64)) * 30).astype(source)
    assertSame(gpuarray.to_gpu(host).astype(dtype), host.astype(dtype))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("half", [np.dtype(np.float16), bfloat16], ids=str)
def test_every_half_value_and_tie_converts_as_in_numpy(half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    assertSame(gpuarray.to_gpu(every).astype(np.float32), every.astype(np.float32))
    for dtype in (np.float32, np.float64):
        values = np.sort(every.astype(dtype))
        ties = np.concatenate([values[1:] / 2 + values[:-1] / 2, np.array([65520, 65519.99, 1e30], dtype)])
        near = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        # Rounded here, since some releases of ml_dtypes round a float64 twice, by way of float32.
        info = ml_dtypes.finfo(half)
        unit = np.ldexp(1.0, np.maximum(np.frexp(near)[1] - 1, info.minexp) - info.nmant)
        assertSame(gpuarray.to_gpu(near).astype(half), (np.rint(near / unit) * unit).astype(half))


@seeded
@given(st.data())
def test_indexing_and_assignment_agree_with_numpy(data):
    host = sample(data.draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)))
    key = data.draw(hnp.basic_indices(host.shape, allow_newaxis=True))
    array = gpuarray.to_gpu(host)
    assertSame(array[key], host[key])
    host[key] = value = sample(np.shape(host[key])[1:], seed=1)
    array[key] = gpuarray.to_gpu(value)
    assertSame(array, host)


@seeded
@given(st.data())
def test_reshape_gives_a_view_exactly_where_numpy_does(data):
    host = sample((4, 6, 2, 3))
    key = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 1, 2, -1]))) for _ in host.shape)
    order = data.draw(st.permutations(range(4)) | st.just([0, 1, 2, 3]))
    view, array = host[key].transpose(order), gpuarray.to_gpu(host)[key].transpose(order)
    shape = []
    for _ in range(data.draw(st.integers(0, 3))):
        left = view.size // int(np.prod(shape))
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
    expected = view.reshape(*shape, -1)
    if np.shares_memory(expected, host):
        assert array.reshape(*shape, -1).ptr == array.ptr
        assertSame(array.reshape([*shape, -1]), expected)
    else:
        with pytest.raises(ValueError, match=r"copy\(\)"):
            array.reshape(*shape, -1)


def test_overlapping_assignment_is_as_if_it_did_not_overlap():
    host = sample((300, 300))
    array = gpuarray.to_gpu(host)
    array[1:] = array[:-1]
    array[...] = array.T
    assertSame(array, np.vstack([host[:1], host[:-1]]).T)


@eachLayout
def test_set_fill_and_host_assignment(layout):
    array = laidOut(sample((3, 4)), layout)
    assertSame(array.set(np.arange(12).reshape(3, 4)), np.arange(12, dtype=np.float32).reshape(3, 4))
    assert np.signbit(array.fill(-0.0).get()).all()
    array[1] = [1, 2, 3, 4]
    array[:, 0] = np.float16(9)
    assertSame(array, np.float32([[9, 0, 0, 0], [9, 2, 3, 4], [9, 0, 0, 0]]))


def test_python_protocols():
    array = gpuarray.to_gpu([[1.5, 2.0], [0.0, 4.0]])
    assert (len(array), array[0, 0].item(), float(array[0, 1]), int(array[1, 1])) == (2, 1.5, 2.0, 4)
    assert not array[1, 0]
    assert (f"{array[0, 0]:.2f}", f"{array}") == ("1.50", repr(array))
    assert [row.get().tolist() for row in array] == [[1.5, 2.0], [0.0, 4.0]]
    for twin in (copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array))):
        assert twin.ptr != array.ptr
        assertSame(twin, array)
    with pytest.raises(TypeError):
        np.exp(array)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: gpuarray.to_gpu(np.ones(2, np.uint32)), TypeError, "to_gpu.*uint32.*float32"),
        (lambda x: gpuarray.to_gpu(["a"]), TypeError, "to_gpu.*real numbers"),
        (lambda x: gpuarray.to_gpu([[1], [1, 2]]), ValueError, "to_gpu.*rectangular"),
        (lambda x: gpuarray.zeros((2, -1)), ValueError, r"zeros.*\(2, -1\)"),
        (lambda x: gpuarray.zeros((2.0, 3)), TypeError, "zeros.*integer"),
        (lambda x: gpuarray.zeros((1,) * 9), ValueError, "9 axes.*at most 8"),
        (lambda x: gpuarray.zeros(2, "nonsense"), TypeError, "zeros.*nonsense"),
        (lambda x: gpuarray.zeros(2, allocator=list), TypeError, "zeros.*memPool"),
        (lambda x: gpuarray.zeros(2, device="tpu"), ValueError, "zeros.*'tpu'"),
        (lambda x: gpuarray.full(2, 300, np.uint8), ValueError, "full.*300.*uint8"),
        (lambda x: gpuarray.arange(0, 5, 0), ValueError, "arange.*step"),
        (lambda x: gpuarray.arange(0, 1e300, 1e-300), ValueError, "arange.*finite"),
        (lambda x: gpuarray.arange(300, dtype=np.uint8), ValueError, "arange.*299"),
        (lambda x: x.fill("1"), TypeError, "fill.*'1'"),
        (lambda x: x.fill(float("nan")), ValueError, "fill.*nan.*int32"),
        (lambda x: x.set(np.ones((3, 2), np.int32)), ValueError, r"set.*\(3, 2\).*\(2, 3\)"),
        (lambda x: x.set(np.ones((2, 3))), TypeError, "set.*float64.*int32"),
        (lambda x: x.set(np.full((2, 3), 2**40)), ValueError, "set.*fit in int32"),
        (lambda x: x.__setitem__(0, [1, 2]), ValueError, r"assignment.*\(2,\).*\(3,\)"),
        (lambda x: x[2], IndexError, r"2.*axis 0.*\(2, 3\)"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[1.0], TypeError, "float"),
        (lambda x: x.reshape(4, -1), ValueError, r"reshape.*\(2, 3\).*\(4, -1\)"),
        (lambda x: x.T.ravel(), ValueError, "copy"),
        (lambda x: x.transpose(0, 0), ValueError, "transpose"),
        (lambda x: x.item(), ValueError, r"item.*\(2, 3\)"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(call, error, message):
    array = gpuarray.zeros((2, 3), np.int32)
    with pytest.raises(error, match=message):
        call(array)
    assert not array.get().any()
