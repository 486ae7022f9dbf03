import numpy as np
import pytest

from gpublas import Blas, BlasGroup, MatVec, gpuarray
from tests.support import assertClose, assertSame, eachDtype, eachFloat, eachLayout, exact, laidOut, sample

pytestmark = pytest.mark.usefixtures("device")

# Between them these take each route of both backends: teams of every size, split work, and ragged ends.
SHAPES = [(1, 1), (5, 7), (33, 130), (3, 1100), (700, 9), (40_003, 3), (2, 70_001), (300, 515), (131, 4), (333, 20)]
eachShape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def checkSum(got, terms, axis, old=0, alpha=1, beta=0):
    terms, old = exact(terms), exact(old)
    assertClose(got, alpha * terms.sum(axis) + beta * old, 4, abs(alpha) * abs(terms).sum(axis) + abs(beta * old))


@eachFloat
@eachShape
@pytest.mark.parametrize("cols", [True, False])
def test_sums(dtype, shape, cols):
    host, old = sample(shape, dtype), sample(shape[cols], dtype)
    matrix, axis = gpuarray.to_gpu(host), 0 if cols else 1
    checkSum(Blas.sumOnMatrix(matrix, gpuarray.full(old.shape, np.nan, dtype), cols), host, axis)
    checkSum(Blas.sumOnMatrix(matrix, gpuarray.to_gpu(old), cols, 0.5, -2), host, axis, old, 0.5, -2)


@eachLayout
@eachShape
def test_no_term_is_lost_or_doubled(layout, shape):
    host = sample(shape, np.int32).astype(np.float32)  # sums of small integers are exact
    matrix = laidOut(host, layout)
    assertSame(Blas.sumOnMatrix(matrix), host.sum(0))
    assertSame(Blas.sumOnMatrix(matrix, laidOut(host[:, 0], layout), cols=False), host.sum(1))
    assert Blas.vectorL1Norm(matrix) == abs(host).sum(dtype=np.float64)
    assert Blas.dot(matrix, gpuarray.ones(shape)) == host.sum(dtype=np.float64)


@eachFloat
@pytest.mark.parametrize("shape", [(), (0,), (1,), (1031,), (50, 3, 7), (100_003,)], ids=str)
def test_dot_and_norms(dtype, shape):
    x, y = exact(sample(shape, dtype)), exact(sample(shape, dtype, 1))
    left, right = gpuarray.to_gpu(x.astype(dtype)), gpuarray.to_gpu(y.astype(dtype))
    wide = np.float64 if dtype == np.float64 else np.float32
    for function, args, expected, gauge in [
        (Blas.dot, (left, right), np.sum(x * y), np.sum(abs(x * y))),
        (Blas.vectorL1Norm, (left,), np.sum(abs(x)), None),
        (Blas.vectorL2Norm, (left,), np.sqrt(np.sum(x * x)), None),
    ]:
        assert type(function(*args)) is float
        assertClose(function(*args), expected, 16, gauge, wide)
        out = gpuarray.full((), np.nan, wide)
        assert function(*args, out=out) is out
        assert out.item() == function(*args)
    assertClose(Blas.vectorL2Norm(left, out=gpuarray.empty((), dtype)), np.sqrt(np.sum(x * x)), 16)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e30), ("f4", 1e-30), ("f8", 1e300), ("f8", 1e-300), ("f8", 1e135)]
)
def test_the_l2_norm_neither_overflows_nor_underflows(dtype, scale):
    x = gpuarray.to_gpu((np.array([3, 0, -4, 2.0**-30]) * scale).astype(dtype))
    assertClose(Blas.vectorL2Norm(x), 5 * scale, 4, dtype=dtype)
    for special in (np.inf, np.nan):
        x[1] = special
        np.testing.assert_equal(Blas.vectorL2Norm(x), special)


def test_long_sums_keep_their_precision():
    assertSame(Blas.sumOnMatrix(gpuarray.ones((4096, 2), np.float16)), np.full(2, 4096, np.float16))
    assert Blas.vectorL1Norm(gpuarray.ones(4096, np.float16)) == 4096
    tenths = np.full((200_000, 16), 0.1, np.float32)
    assertClose(Blas.sumOnMatrix(gpuarray.to_gpu(tenths)), exact(tenths).sum(0), 32)
    assertClose(Blas.vectorL1Norm(gpuarray.to_gpu(tenths)), exact(tenths).sum(), 32, dtype=np.float32)


def test_empty_sums_and_out_inside_the_input():
    assertSame(Blas.sumOnMatrix(gpuarray.empty((0, 3))), np.zeros(3, np.float32))
    assertSame(Blas.sumOnMatrix(gpuarray.empty((0, 3)), gpuarray.ones(3), beta=2), np.full(3, 2, np.float32))
    assert Blas.sumOnMatrix(gpuarray.empty((0, 3)), cols=False).shape == (0,)
    host = sample((600, 600))
    matrix = gpuarray.to_gpu(host)
    checkSum(Blas.sumOnMatrix(matrix, matrix[-1], cols=False, beta=1), host, 1, host[-1], 1, 1)


@eachFloat
@eachLayout
@pytest.mark.parametrize("formatT", ["gbp", "bgp"])
@pytest.mark.parametrize("cols", [True, False])
def test_group_sums(dtype, layout, formatT, cols):
    host = sample((3, 21, 10), dtype)
    tensor, axis = laidOut(host if formatT == "gbp" else host.swapaxes(0, 1), layout), 1 if cols else 2
    checkSum(BlasGroup.sumOnTensorGroup(tensor, formatT=formatT, cols=cols), host, axis)
    old = host.take(0, axis)
    checkSum(BlasGroup.sumOnTensorGroup(tensor, laidOut(old, layout), formatT, cols, 2, 1), host, axis, old, 2, 1)


@eachDtype
@pytest.mark.parametrize("shape", [(1, 1), (33, 130), (9000, 3), (4, 5, 6)], ids=str)
def test_argmax_and_argmin_take_the_first_of_a_tie(dtype, shape):
    host = (sample(shape, np.int32) // 9).astype(dtype)
    for axis in range(-1, host.ndim - 1):
        assertSame(MatVec.argmax(gpuarray.to_gpu(host), axis), exact(host).argmax(axis))
        assertSame(MatVec.argmin(gpuarray.to_gpu(host), axis), exact(host).argmin(axis))


@eachLayout
def test_argmax_with_nan_and_infinities(layout):
    host = np.float32([[1, np.nan, 5, np.nan], [-np.inf] * 4, [np.inf] * 4, [0, np.inf, -np.inf, np.inf]])
    for axis in (0, 1):
        assertSame(MatVec.argmax(laidOut(host, layout), axis), host.argmax(axis))
        assertSame(MatVec.argmin(laidOut(host, layout), axis), host.argmin(axis))


def test_argmin_of_an_empty_array():
    assertSame(MatVec.argmin(gpuarray.empty((0, 2)), 1), np.empty(0, np.int64))
    with pytest.raises(ValueError, match=r"argmin.*\(0, 2\).*axis 0"):
        MatVec.argmin(gpuarray.empty((0, 2)), 0)
