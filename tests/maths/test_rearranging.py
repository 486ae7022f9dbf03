"""Views, joins, scans, searches, sets and einsum agree with NumPy 2 over shapes, strides and dtypes."""

import numpy as np
import pytest

import gpublas
from gpublas import bfloat16, gpuarray
from tests.maths.draws import Draws
from tests.support import FLOATS, assertClose, assertSame, exact, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def axisOf(draws, x, extra=0):
    """Now and then one that x does not have."""
    return int(draws.rng.integers(-x.ndim - extra, x.ndim + extra + (draws.rng.random() < 0.1 or not x.ndim)))


def axesOf(draws, x):
    return draws.pick([None, axisOf(draws, x), tuple(draws.rng.permutation(x.ndim)[:2].tolist())])


def small(draws, low=-3, high=4):
    return int(draws.rng.integers(low, high))


# The arguments after x.
ARGUMENTS = {
    "reshape": lambda d, x: [d.pick([-1, x.shape[::-1], (1, *x.shape[1:], -1), (7,)])],
    "transpose": lambda d, x: [d.pick([None, d.rng.permutation(x.ndim).tolist()])],
    "swapaxes": lambda d, x: [axisOf(d, x), axisOf(d, x)],
    "moveaxis": lambda d, x: d.pick([[axisOf(d, x), axisOf(d, x)], [d.rng.permutation(x.ndim)[:2] for _ in "ab"]]),
    "squeeze": lambda d, x: [axesOf(d, x)],
    "expand_dims": lambda d, x: [d.pick([axisOf(d, x, 1), (0, -1), (2, 0)])],
    "flip": lambda d, x: [axesOf(d, x)],
    "diagonal": lambda d, x: [small(d, -5, 6), axisOf(d, x), axisOf(d, x)],
    "broadcast_to": lambda d, x: [(2, *(d.pick([3, size, size, size]) for size in x.shape))[small(d, 0, 3) :]],
    "tile": lambda d, x: [d.pick([small(d, 0), (2, 1), (1, 1), (2, 1, 1, 3, 1)])],
    "repeat": lambda d, x: d.pick(
        [[small(d, -1)], [2, axisOf(d, x)], [d.rng.integers(0, 3, x.shape[-1]), -1], [[2], 0]]
    ),
    "roll": lambda d, x: d.pick([[small(d, -9, 9)], [small(d), axisOf(d, x)], [(1, -2), (0, -1)], [2, (0, -1)]]),
    "diff": lambda d, x: [small(d, 0), axisOf(d, x)],
    "tril": lambda d, x: [small(d, -6, 7)],
    "triu": lambda d, x: [small(d, -6, 7)],
    "nonzero": lambda d, x: [],
    "count_nonzero": lambda d, x: [axesOf(d, x)],
    "any": lambda d, x: [axesOf(d, x)],
    "all": lambda d, x: [axesOf(d, x)],
    "unique_counts": lambda d, x: [],
    "unique_inverse": lambda d, x: [],
    "unique_all": lambda d, x: [],
}


def assertAllSame(got, expected):
    for pair in zip(got, expected, strict=True) if isinstance(expected, (tuple, list)) else [(got, expected)]:
        assertSame(*pair)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_exact_functions(device, name):
    draws = Draws(name if device == "cpu" else "few", device)
    for (dtype,) in draws.dtypes(1, 80):
        if dtype == bfloat16 and name.startswith("unique"):  # NumPy cannot sort its NaNs
            continue
        x = draws.values(draws.shape(1), dtype)
        x = np.where(np.isnan(x), 0, x) if name == "unique_inverse" else x  # NumPy numbers them in any order
        arguments = ARGUMENTS[name](draws, x)
        try:
            expected = getattr(np, name)(x, *arguments)
        except ValueError:
            with pytest.raises(ValueError, match=name):
                getattr(gpublas, name)(draws.view(x), *arguments)
        else:
            assertAllSame(getattr(gpublas, name)(draws.view(x), *arguments), expected)


def test_functions_of_several_arrays(device):
    draws = Draws("several", device)
    for dtypes in draws.dtypes(3, 60):
        dtypes = [np.dtype(np.float32) if dtype == bfloat16 else dtype for dtype in dtypes]
        shape = draws.shape(1, 3)
        axis = small(draws, 0, len(shape))
        alike = [draws.values(shape, dtype) for dtype in dtypes]
        parts = [draws.values((*shape[:axis], small(draws, 0), *shape[axis + 1 :]), dtype) for dtype in dtypes]
        narrowed = [draws.values(draws.narrowed(shape), dtype) for dtype in dtypes]
        vectors = [draws.values(small(draws, 0), dtype) for dtype in dtypes]
        for hosts, call in [
            (parts, lambda xp, xs, axis=axis: xp.concatenate(xs, axis)),
            (parts, lambda xp, xs: xp.concatenate(xs, None)),
            (parts, lambda xp, xs, axis=axis: xp.diff(xs[0], 1, axis, *xs[1:])),
            (alike, lambda xp, xs, axis=axis: xp.stack(xs, -axis)),
            (alike, lambda xp, xs, axis=axis: xp.unstack(xs[0], axis=axis)),
            (narrowed, lambda xp, xs: xp.broadcast_arrays(*xs)),
            (narrowed, lambda xp, xs, axis=axis: xp.isin(*xs[:2], invert=axis == 1)),
            (vectors, lambda xp, xs, axis=axis: xp.meshgrid(*xs[axis:], indexing="xy" if len(xs[0]) % 2 else "ij")),
        ]:
            assertAllSame(call(gpublas, [draws.view(x) for x in hosts]), call(np, hosts))

        ordered, side = np.sort(alike[0], None), draws.pick(["left", "right"])
        got = gpublas.searchsorted(draws.view(ordered), draws.view(alike[1]), side)
        assertSame(got, np.searchsorted(ordered, alike[1], side))
        assertSame(gpublas.unique_values(draws.view(alike[0])), np.unique_counts(alike[0]).values)


def test_searchsorted_with_a_number_or_a_sorter(device):
    x = gpuarray.to_gpu(np.uint8([9, 1, 5]))
    found = [gpublas.searchsorted(x, value, sorter=gpublas.argsort(x)).item() for value in (-1, 5, 5.5, 300)]
    assert found == [0, 1, 2, 3]


def test_joining_into_one_of_the_parts(device):
    x = gpuarray.arange(6)
    assert gpublas.concatenate([x[4:], x[:4]], out=x) is x
    assertSame(x, [4, 5, 0, 1, 2, 3])


def test_which_results_are_views(device):
    x = gpuarray.zeros((3, 3))
    for view in (
        gpublas.reshape(x, -1),
        gpublas.flip(x),
        gpublas.diagonal(x),
        gpublas.expand_dims(x),
        x.mT,
        x.squeeze(),
    ):
        view += 1
    for copy in (gpublas.reshape(x.T, -1), gpublas.reshape(x, -1, copy=True), gpublas.tile(x, 1), gpublas.roll(x, 0)):
        copy += 10
    gpublas.einsum("ij", x).fill(10)
    assertSame(x, np.float32(5 + np.eye(3)))
    with pytest.raises(ValueError, match="copy"):
        gpublas.reshape(x.T, -1, copy=False)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "prod", "var", "std"])
def test_scans_and_statistics(device, name):
    draws = Draws(name if device == "cpu" else "few", device)
    for (dtype,) in draws.dtypes(1):
        x = draws.values(draws.shape(1), dtype, special=draws.pick([0, 0, 0.1]))
        if "prod" in name and dtype in FLOATS:
            x = np.where(np.isfinite(x) & (x != 0), np.exp(np.tanh(exact(x)) / 16) * np.sign(x), x).astype(dtype)
        axes = [None, -1, 0] if name.startswith("cum") else [None, -1, 0, tuple(range(0, x.ndim, 2))]
        options = {"axis": draws.pick(axes)}
        options |= {} if name.startswith("cum") else {"keepdims": draws.pick([False, True])}
        options |= {"ddof": draws.pick([0, 1, 2.5])} if name in ("var", "std") else {}
        got, theirs = getattr(gpublas, name)(draws.view(x), **options), getattr(np, name)
        if dtype not in FLOATS and name not in ("var", "std"):
            assertSame(got, theirs(x, dtype=np.int64, **options))
            continue
        assert got.dtype == (dtype if dtype in FLOATS else np.float64)
        gauge = np.cumsum(np.abs(exact(x)), **options) if name == "cumsum" else None
        ulps = 1 if got.dtype.itemsize == 2 else 8 + np.sqrt(x.size)
        assertClose(got, np.asarray(theirs(exact(x), **options)).astype(got.dtype), ulps, gauge)


@pytest.mark.parametrize("shape", [(128,), (129,), (128 * 129 + 1,), (3, 300, 2), (2, 75, 17)])
def test_scans_across_spans(device, shape):
    host, axis = sample(shape, np.int64), len(shape) // 2
    x = gpuarray.to_gpu(host)
    assertSame(gpublas.cumprod(x | 1, axis), np.cumprod(host | 1, axis))
    for limit in (-200, 0, 98, 200):
        assertAllSame(gpublas.nonzero(x > limit), np.nonzero(host > limit))
    assertSame(x.cumsum(axis, out=x), host.cumsum(axis))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_partial_product_overflows(device, dtype):
    large = np.exp2(np.finfo(dtype).maxexp - 1.0)
    assert gpuarray.arange(1000, dtype=dtype).prod().item() == 0
    assert gpuarray.to_gpu(np.tile(np.array([large, -1 / large], dtype), 501)).prod().item() == -1
    assert [gpuarray.full(99, value, dtype).prod().item() for value in (-large, 1 / large)] == [-np.inf, 0]
    assert not gpublas.cumprod(gpuarray.arange(1000, dtype=dtype)).any()

    least = np.finfo(dtype).smallest_subnormal
    columns = [[least, 3, 1], [large, least, 2], [least, large, large], [np.inf, least, -1], [np.inf, 0, 1]]
    expected = [3 * least, 2 * (large * least), large * least * large, -np.inf, np.nan]
    assertSame(gpuarray.to_gpu(np.array(columns, dtype).T).prod(0), np.array(expected, dtype))


def test_the_variance_is_not_lost_beside_a_large_mean(device):
    host = (1e4 + sample(5000)).astype(np.float32)
    np.testing.assert_allclose(gpuarray.to_gpu(host).var().item(), exact(host).var(), rtol=1e-5)


def test_einsum(device):
    draws = Draws("einsum", device)
    for (dtype,) in draws.dtypes(1, 300):
        sizes = {letter: draws.pick([0] + [1, 2, 3, 4] * 5) for letter in "abcdE"}
        batch = draws.pick([(), (), (2,), (3, 2)])
        terms = ["".join(draws.rng.choice(list(sizes), small(draws, 0))) for _ in range(small(draws, 1, 4))]
        hosts = [draws.values((*draws.narrowed(batch), *map(sizes.get, term)), dtype, 0) for term in terms]
        dots, letters = "..." * bool(batch), draws.rng.permutation(sorted(set("".join(terms))))
        result = draws.pick(["", " -> " + "".join(letters[: small(draws, 0)]) + dots])
        subscripts = ",".join(dots + term for term in terms) + result
        got = gpublas.einsum(subscripts, *map(draws.view, hosts))
        if dtype in FLOATS:
            assert got.dtype == dtype
            gauge = np.einsum(subscripts, *(np.abs(exact(x)) for x in hosts))
            assertClose(got, np.einsum(subscripts, *map(exact, hosts)), 8, gauge)
        else:
            assertSame(got, np.einsum(subscripts, *hosts))


def test_einsum_takes_the_cheap_pair_first(device):
    column = gpuarray.ones((20_000 if device == "cpu" else 300, 1, 2))[:, 0]
    gpublas.memPool.setLimit(gpublas.memPool.getStats()["usedBytes"] + 4 * column.nbytes + 100_000)
    try:
        assert gpublas.einsum("ij,kj,kl->il", column, column, column)[0, 0].item() == column.size
    finally:
        gpublas.memPool.setLimit(None)


def test_tensordot_and_vecdot(device):
    a, b = sample((2, 3, 4), np.int64), sample((3, 4, 2), np.int32)
    x, y = gpuarray.to_gpu(a), gpuarray.to_gpu(b)
    for axes in (0, 2, (1, 0), ([0, -1], [2, 1])):
        assertSame(gpublas.tensordot(x, y, axes), np.tensordot(a, b, axes))
    assertSame(gpublas.vecdot(x[:, :1], y[..., 0]), np.vecdot(a[:, :1], b[..., 0]))
    assertSame(gpublas.vecdot(x, y[:, :1, 0], axis=-2), np.vecdot(a, b[:, :1, 0], axis=-2))
    out = gpuarray.empty(2, np.float64)
    assertSame(gpublas.einsum("ijk,jki->i", x, y, out=out), np.einsum("ijk,jki->i", a, b) * 1.0)


def test_eye_and_linspace(device):
    for arguments in [(3,), (0,), (2, 5, 1), (5, 2, -2), (2, 2, 7)]:
        assertSame(gpuarray.eye(*arguments), np.eye(*arguments, dtype=np.float32))
    for arguments in [(0, 1, 0), (2, 9, 1), (0.1, -0.7, 50), (-7, 30, 112), (0, 10, 5, False), (0, 127, 50)]:
        for dtype in (np.float32, np.float64):
            got, expected = gpuarray.linspace(*arguments, dtype=dtype), np.linspace(*arguments, dtype=dtype)
            assertClose(got, expected, 1, np.abs(arguments[:2]).sum())
            assertSame(got[-1:], expected[-1:])
        assertSame(gpuarray.linspace(*arguments, dtype=np.int8), np.linspace(*arguments, dtype=np.int8))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: gpublas.concatenate([]), ValueError, "concatenate: got no arrays"),
        (lambda x: gpublas.concatenate([x, x.T]), ValueError, r"\(2, 3\).*arrays\[1\].*\(3, 2\)"),
        (lambda x: gpublas.concatenate([x, x.get()]), TypeError, r"ndarray for arrays\[1\].*to_gpu"),
        (lambda x: gpublas.stack([x, x[:1]]), ValueError, r"stack.*\(2, 3\).*\(1, 3\)"),
        (lambda x: gpublas.repeat(x, [1, -1], 0), ValueError, "repeat.*negative"),
        (lambda x: gpublas.repeat(x, [1, 1], 1), ValueError, "repeat.*one integer or 3"),
        (lambda x: gpublas.cumsum(x, 0, out=x > 0), TypeError, "cumsum.*bool"),
        (lambda x: gpublas.searchsorted(x, 1), ValueError, "searchsorted.*1 axis"),
        (lambda x: gpublas.searchsorted(x[0], 1, "up"), ValueError, "searchsorted.*'up'"),
        (lambda x: gpublas.einsum("ij,jk", x, x), ValueError, "einsum.*sizes 3 and 2"),
        (lambda x: gpublas.einsum("ii", x), ValueError, "einsum.*'i' is repeated"),
        (lambda x: gpublas.einsum("i", x), ValueError, "einsum.*operand of 2 axes"),
        (lambda x: gpublas.einsum("...i->i", x), ValueError, "einsum.*result of 2 axes"),
        (lambda x: gpublas.einsum("ij->k", x), ValueError, "einsum.*each from an operand"),
        (lambda x: gpublas.einsum("i1", x), ValueError, "einsum.*needs letters"),
        (lambda x: gpublas.einsum("ij,jk", x), ValueError, "einsum.*2 operands, but got 1"),
        (lambda x: gpublas.einsum(x, [0, 1]), TypeError, "einsum.*needs a string"),
        (lambda x: gpublas.tensordot(x, x, 1), ValueError, "tensordot.*do not match"),
        (lambda x: gpublas.vecdot(x, x[:, :1]), ValueError, "vecdot.*differ"),
        (lambda x: gpuarray.linspace(0, np.inf), ValueError, "linspace.*finite"),
        (lambda x: gpuarray.linspace(0, 300, dtype=np.uint8), ValueError, "linspace.*300"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(gpuarray.zeros((2, 3)))
