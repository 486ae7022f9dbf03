"""gpublas.cudamat against NumPy."""

import math

import numpy as np
import pytest

import gpublas
import gpublas.cudamat as cm
from tests.support import assertClose, assertSame, exact, python, sample

A, B, COLUMN, ROW = (sample(shape, seed=seed) for seed, shape in enumerate([(5, 7), (5, 7), (5, 1), (1, 7)]))
B[0, 0], P = A[0, 0], np.abs(A)
a, p = exact(A), exact(P)
M = cm.CUDAMatrix

# The call, its arguments, and what it writes over the first of them or to `target`.
IN_PLACE = [
    *((M.add, (A, y), a + y) for y in (B, 2)),
    *((M.subtract, (A, y), a - y) for y in (B, np.float32(2))),
    *((M.mult, (A, y), a * y) for y in (B, 0.5)),
    *((M.divide, (A, y), a / y) for y in (B, 3)),
    *((M.minimum, (A, y), np.minimum(a, y)) for y in (B, 0)),
    *((M.maximum, (A, y), np.maximum(a, y)) for y in (B, 0)),
    *((M.less_than, (A, y), a < y) for y in (B, 0)),
    *((M.greater_than, (A, y), a > y) for y in (B, 0)),
    *((M.equals, (A, y), a == y) for y in (B, A[1, 1])),
    *((cm.pow, (P, y), p**y) for y in (B, 2, 1.5)),
    (M.divide, (A, 0), a * np.inf),
    (M.add_scalar, (A, 2), a + 2),
    (M.mult_by_scalar, (A, 2), a * 2),
    (M.div_by_scalar, (A, 2), a / 2),
    (M.add_col_vec, (A, COLUMN), a + COLUMN),
    (M.add_row_vec, (A, ROW), a + ROW),
    (M.add_col_mult, (A, COLUMN, 2), a + 2 * COLUMN),
    (M.add_row_mult, (A, ROW, 2), a + 2 * ROW),
    (M.mult_by_col, (A, COLUMN), a * COLUMN),
    (M.mult_by_row, (A, ROW), a * ROW),
    (M.div_by_col, (A, COLUMN), a / COLUMN),
    (M.div_by_row, (A, ROW), a / ROW),
    (M.reciprocal, (A,), 1 / a),
    *((f, (A,), 1 / (1 + np.exp(-a))) for f in (M.apply_sigmoid, cm.sigmoid)),
    *((f, (A,), np.tanh(a)) for f in (M.apply_tanh, cm.tanh)),
    *((f, (A, 0.5), np.sign(a) * np.maximum(0, p - 0.5)) for f in (M.apply_soft_threshold, cm.soft_threshold)),
    (cm.abs, (A,), p),
    (cm.exp, (A,), np.exp(a)),
    (cm.log, (P,), np.log(p)),
    (cm.sqrt, (P,), np.sqrt(p)),
    (cm.log_1_plus_exp, (A * 64,), np.logaddexp(0, a * 64)),
    (cm.gamma, (A,), np.vectorize(math.gamma)(a)),
    (cm.lgamma, (A,), np.vectorize(math.lgamma)(a)),
    (cm.where, (A * (A > 0), B, P), np.where(a > 0, B, P)),
]

WEIGHTS = sample((3, 5))
WINDOWS = np.lib.stride_tricks.sliding_window_view(np.pad(a, [(1, 1), (2, 2)]), (3, 5))

# These make a new matrix unless they get a `target`.
FRESH = [
    *(
        (getattr(owner, name), (A, axis), getattr(a, name)(axis, keepdims=True))
        for owner, names in ((M, ["sum", "mean", "min", "max", "argmin", "argmax"]), (cm, ["sum", "mean"]))
        for name in names
        for axis in (0, 1)
    ),
    *((f, (A, B.T), a @ B.T) for f in (M.dot, cm.dot)),
    (M.sign, (A,), np.sign(a)),
    (M.transpose, (A,), a.T),
    (M.get_row_slice, (A, 1, 4), a[1:4]),
    (M.get_col_slice, (A, 2, 4), a[:, 2:4]),
    (cm.correlate, (A, WEIGHTS), (WINDOWS * WEIGHTS).sum((2, 3))),
]

PICKS = np.array([[6, -7, 2]])
PLACED = a.copy()
PLACED[:, PICKS[0]] = B[:, :3]

# These write their own matrix and have no `target`.
UPDATES = [
    (M.assign, (A, B), B),
    (M.assign_scalar, (A, 3), a * 0 + 3),
    (M.add_mult, (A, B, 2), a + 2 * B),
    (M.subtract_mult, (A, B, 2), a - 2 * B),
    (M.add_sums, (ROW, A, 0, 2, 3), 3 * ROW + 2 * a.sum(0)),
    (M.add_sums, (COLUMN, A, 1), COLUMN + a.sum(1)[:, None]),
    (M.add_dot, (A, COLUMN, ROW, 2, 3), 3 * a + 2 * COLUMN @ ROW),
    (M.subtract_dot, (A, COLUMN, ROW), a - COLUMN @ ROW),
    (M.set_row_slice, (A, 3, 5, B[3:]), np.vstack([a[:3], B[3:]])),
    (M.set_col_slice, (A, 0, 2, B[:, :2]), np.hstack([B[:, :2], a[:, 2:]])),
    (M.set_selected_columns, (A, PICKS, B[:, :3]), PLACED),
    (M.set_selected_columns, (A, np.array([[7, -8, np.nan]]), B[:, :3]), a),
]


def matrices(args):
    return [M(x) if isinstance(x, np.ndarray) else x for x in args]


def agrees(mat, expected):
    assertClose(mat.asarray(), expected, 8, np.maximum(np.abs(exact(expected)), 1))


def rows(table):
    return pytest.mark.parametrize(("call", "args", "expected"), table, ids=[row[0].__name__ for row in table])


@rows(IN_PLACE + UPDATES)
def test_in_place(call, args, expected, device):
    first, *others = matrices(args)
    assert call(first, *others) is first
    agrees(first, expected)


@rows(FRESH)
def test_new_results(call, args, expected, device):
    agrees(call(*matrices(args)), expected)


@rows(IN_PLACE + FRESH)
def test_targets(call, args, expected, device):
    (first, *others), target = matrices(args), cm.empty(expected.shape).assign(np.nan)
    assert call(first, *others, target=target) is target
    agrees(target, expected)
    assertSame(first.asarray(), args[0])
    with pytest.raises(cm.CUDAMatException, match="needs"):
        call(first, *others, target=cm.empty((9, 9)))


def test_transposed_operands_and_factors(device):
    x, y = M(A), M(B)
    agrees(cm.dot(x.T, y), a.T @ B)
    agrees(cm.dot(x, y.T, M(A[:, :5]), beta=2, alpha=3), 2 * a[:, :5] + 3 * a @ B.T)
    agrees(cm.sum(x.T, 0, mult=2), 2 * a.sum(1)[None])
    x.set_trans(True)
    assert x.shape == A.shape
    agrees(x.dot(y), a.T @ B)


def test_numbers(device):
    x = M(A)
    expected = [np.linalg.norm(a), p.sum(), (a * B).sum()]
    assert [x.euclid_norm(), x.manhattan_norm(), cm.vdot(x, M(B))] == pytest.approx(expected, rel=1e-5)
    assert [M([[3e38, 3e38, last]]).allfinite() for last in (0, np.nan, -np.inf)] == [True, False, False]


def test_selected_columns(device):
    picked = M(A).select_columns(M([[6, -7, 7, -8, 1e30]]), cm.empty((5, 5)).T)
    agrees(picked, np.hstack([a[:, [6, 0]], np.full((5, 3), np.nan)]))
    x = M(A)
    agrees(x.select_columns(M([range(6, -1, -1)]), x), a[:, ::-1])


def test_reshape_and_slices_are_column_major_views(device):
    x, expected = M(A), A.reshape((7, 5), order="F").copy()
    assert x.reshape((7, 5)) is x
    assertSame(x.numpy_array, expected)
    x.slice(1, 3).mult(2)
    x.get_col_slice(4, 5).slice(2, 4).assign(9)
    expected[:, 1:3] *= 2
    expected[2:4, 4] = 9
    assertSame(x.asarray(), expected)
    agrees(M(ROW).slice(2, 5), ROW[:, 2:5])


def test_the_host_copy(device):
    host = cm.reformat(np.arange(6).reshape(2, 3))
    assert (host.dtype, host.flags.f_contiguous) == (np.float32, True)
    assert M(host).numpy_array is not host
    x = M(host, copy_to_device=False, copy_on_host=False)
    with pytest.raises(cm.CUDAMatException, match="not in device memory"):
        x.add(1)
    host[0, 0] = 10
    x.copy_to_device()
    twin = x.copy(include_host=True)
    assert x.add(1).asarray() is host
    assert host[0, 0] == 11
    assert twin.numpy_array[0, 0] == twin.asarray()[0, 0] == 10
    assert np.shares_memory(x.slice(1, 2, include_host=True).numpy_array, host)

    used = gpublas.memPool.getStats()["usedBytes"]
    x.free_device_memory()
    assert gpublas.memPool.getStats()["usedBytes"] < used


def test_set_up_and_random_numbers(device):
    cm.cuda_set_device(0)
    cm.init(max_ones=4)
    assert gpublas.getDevice() == device
    agrees(M.ones, np.ones((4, 1)))
    draws = []
    for seed in (1, 1, 2):
        M.init_random(seed)
        draws.append([cm.empty((50, 80)).fill_with_rand().asarray(), cm.empty((50, 80)).fill_with_randn().asarray()])
    cm.cuda_sync_threads()
    cm.shutdown()
    assertSame(draws[0], draws[1])
    assert not np.array_equal(draws[0], draws[2])
    uniform, normal = draws[0]
    assert 0 < uniform.min() < uniform.max() < 1
    assert [uniform.mean(), normal.mean(), normal.std()] == pytest.approx([0.5, 0, 1], abs=0.05)


def test_a_step_replays(device):
    def run(wrap):
        x, picks, picked = M(A), M(PICKS), cm.empty((5, 3))
        step = wrap(lambda: x.select_columns(picks, picked) and x.add_col_vec(picked.sum(1)).apply_tanh() and None)
        for _ in range(5):
            step()
        return x.asarray()

    assertSame(run(gpublas.record), run(lambda step: step))


def test_gamma_keeps_its_digits_near_the_zeros_of_its_logarithm(device):
    steps = np.exp2(np.arange(-23, 0.0))
    x = np.r_[1, 2, 1 + steps, 2 - steps, np.logspace(-37, 1.5, 200), -0.5].astype(np.float32)[None]
    assertClose(cm.gamma(M(x)).asarray(), np.vectorize(math.gamma)(exact(x)), 6)
    x = np.c_[x, np.logspace(2, 36, 30, dtype=np.float32)[None]]
    assertClose(cm.lgamma(M(x)).asarray(), np.vectorize(math.lgamma)(exact(x)), 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.add(M(ROW)), r"add: got a matrix of shape \(1, 7\), needs \(5, 7\)"),
        (lambda x: x.add_col_vec(M(ROW)), r"needs \(5, 1\)"),
        (lambda x: x.add_dot(x, x), "cannot multiply"),
        (lambda x: x.reshape((6, 6)), "do not fit"),
        (lambda x: x.slice(3, 8), "got the range 3 to 8"),
        (lambda x: x.max(2), "needs 0 or 1"),
        (lambda x: x.set_selected_columns(M(PICKS.T), M(A[:, :3])), r"needs \(1, 3\)"),
        (lambda x: cm.correlate(x, M(A[:2]), x), "odd sizes"),
        (lambda x: M(A[0]), "two axes"),
        (lambda x: cm.empty((2, 2)).copy_to_device(), "needs a numpy_array"),
        (lambda x: cm.empty((2**31, 2**31)), "bytes"),
    ],
)
def test_refusals(call, message):
    x = M(A)
    with pytest.raises(cm.CUDAMatException, match=message):
        call(x)
    assertSame(x.asarray(), A)


def test_it_is_imported_only_on_request():
    python("import sys, gpublas; assert 'gpublas.cudamat' not in sys.modules")
