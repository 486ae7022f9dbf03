"""Elementwise functions and operators agree with NumPy 2 in value, dtype and refusal."""

import operator

import numpy as np
import pytest

import gpublas
from gpublas import bfloat16, gpuarray, memPool
from tests.maths.draws import SPECIAL, Draws
from tests.support import DTYPES, FLOATS, assertClose, assertSame, exact, sample

BINARY = ["add", "subtract", "multiply", "divide", "power", "maximum", "minimum"]
COMPARISONS = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]
UNARY = ["negative", "abs", "sign", "exp", "log", "log1p", "sqrt", "tanh", "round", "isfinite"]
ROUNDED = {"power", "exp", "log", "log1p", "tanh"}  # the others must be right to the last bit
NUMBERS = [True, 0, 2, 3, 200, -1, 0.1, 0.5, -2.5, 1e5, np.nan, np.inf]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def weakened(operands):
    """ml_dtypes lets some numbers widen bfloat16. Here they give way to it, as they do to float16."""
    if {x.dtype for x in operands if isinstance(x, np.ndarray)} - {*map(np.dtype, (bool, np.uint8, np.int8))} == {
        bfloat16
    }:
        return [x if isinstance(x, np.ndarray) else np.array(float(x), bfloat16) for x in operands]
    return operands


def unnarrowed(name, theirs, operands, expected):
    """NumPy rounds a number to a half type before it uses it. Here only a comparison does, and only within range."""
    if [isinstance(x, np.ndarray) for x in operands] not in ([True, False], [False, True]):
        return expected
    number, array = sorted(operands, key=lambda x: isinstance(x, np.ndarray))
    if array.dtype not in (np.float16, bfloat16) or (name in COMPARISONS and np.isfinite(array.dtype.type(number))):
        return expected
    return np.asarray(theirs(*(np.asarray(x).astype(np.float32) for x in operands))).astype(expected.dtype)


def check(name, ours, theirs, draws, operands, out=None, rounded=ROUNDED):
    arrays = [draws.view(x) for x in operands]
    options = {} if out is None else {"out": draws.view(out)}
    try:
        expected = np.asarray(theirs(*weakened(operands), **({} if out is None else {"out": out})))
    except (TypeError, OverflowError):
        with pytest.raises((TypeError, ValueError)):
            ours(*arrays, **options)
        return
    got = ours(*arrays, **options)
    assert got is options.get("out", got)
    expected = unnarrowed(name, theirs, operands, expected)
    if name == "power" and expected.dtype == np.int8 and all(np.asarray(x).dtype != np.int8 for x in operands):
        expected = expected.astype(np.int32)
    if name in rounded and expected.dtype in FLOATS:
        assert got.dtype == expected.dtype
        assertClose(got, expected, 4)
    else:
        assertSame(got, expected)


@pytest.mark.parametrize("name", BINARY + COMPARISONS + ["and_", "or_", "xor"])
def test_two_operands(name, device):
    draws = Draws(name if name not in COMPARISONS or device == "cpu" else "less", device)
    ours, theirs = (getattr(operator if name in ("and_", "or_", "xor") else x, name) for x in (gpublas, np))
    for dtypes in draws.dtypes(2):
        shape = draws.shape()
        operands = [draws.values(draws.narrowed(shape), dtype) for dtype in dtypes]
        if draws.rng.random() < 0.4:
            operands[draws.pick([0, 1])] = draws.pick(NUMBERS)
        if name == "power" and all(np.asarray(x).dtype not in FLOATS for x in operands):
            operands[1] = np.asarray(operands[1] * (operands[1] > 0)) if np.ndim(operands[1]) else 3
            operands[0] = operands[0] if isinstance(operands[0], np.ndarray) else np.array(2, dtypes[0])
        elif name == "power" and np.size(operands[1]) == 1:  # NumPy takes a square root for only some dtypes
            operands[0] = np.asarray(np.where(np.isinf(operands[0]), np.zeros_like(operands[0]), operands[0]))
        check(name, ours, theirs, draws, operands)


@pytest.mark.parametrize("name", UNARY)
def test_one_operand(name, device):
    draws = Draws(name, device)
    for (dtype,) in draws.dtypes(1, 60):
        check(name, getattr(gpublas, name), getattr(np, name), draws, [draws.values(draws.shape(), dtype)])


@pytest.mark.parametrize("name", ["add", "multiply", "less"])
def test_out_is_cast_after_the_result_is_rounded_or_wrapped(name):
    draws = Draws(name, "cpu")
    for *dtypes, target in draws.dtypes(3, 400):
        if bfloat16 not in (*dtypes, target):  # ml_dtypes has casting rules of its own
            shape = draws.shape()
            operands = [draws.values(draws.narrowed(shape), dtype) for dtype in dtypes]
            check(name, getattr(gpublas, name), getattr(np, name), draws, operands, np.zeros(shape, target))


@pytest.mark.parametrize("name", ["clip", "where"])
def test_three_operands(name, device):
    draws = Draws(name, device)
    for dtypes in draws.dtypes(3, 300):
        dtypes = [FLOATS[2] if dtype == bfloat16 else dtype for dtype in dtypes]  # NumPy cannot mix it here
        shape = draws.shape()
        first, *others = (draws.values(draws.narrowed(shape), dtype) for dtype in dtypes)
        others = [
            draws.pick([True, 2, 200 if np.int8 not in dtypes else 100, 0.1, np.nan]) if draws.rng.random() < 0.4 else x
            for x in others
        ]
        check(name, getattr(gpublas, name), getattr(np, name), draws, [first, *others])


@pytest.mark.parametrize(
    "bounds", [(None, None), (None, 7), (7, None), (-1, 300), (7, 300), (None, 7.5), (9, 7)], ids=str
)
def test_clip_with_missing_and_unreachable_bounds(bounds):
    a = np.uint8([0, 8, 255])
    assertSame(gpublas.clip(gpuarray.to_gpu(a), *bounds), np.clip(a, *bounds))


def test_float32_powers_over_the_whole_range(device):
    rng = np.random.default_rng(0)
    x = np.exp(rng.uniform(-103, 88, 5000) * rng.choice([1, 1e-2, 1e-5], 5000)).astype("f4")
    y = (rng.uniform(-100, 88, 5000) / np.log(exact(x))).astype("f4")
    assertClose(gpuarray.to_gpu(x) ** gpuarray.to_gpu(y), exact(x) ** exact(y), 3)
    x = np.array([*SPECIAL, 3, -2, 1e-42, -1e30, 2**24 - 1, 2**24], "f4")
    got, expected = (
        (gpuarray.to_gpu(x[:, None]) ** gpuarray.to_gpu(x)).get(),
        (exact(x[:, None]) ** exact(x)).astype("f4"),
    )
    assertClose(got, expected, 3)
    assertSame(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="the oracle needs a wider type")
def test_float64_exponentials_and_logarithms_over_the_whole_range(device):
    rng = np.random.default_rng(0)
    t = np.r_[rng.uniform(-700, 700, 2000) * rng.choice([1, 1e-2, 1e-9], 2000), SPECIAL]
    x = np.r_[np.exp(t), 5e-324, 1e-310]
    y = rng.uniform(-700, 700, x.size) / np.log(x)
    for name, *operands in [("exp", t), ("tanh", t), ("log", x), ("log1p", x - 0.5), ("power", x, y)]:
        expected = getattr(np, name)(*(operand.astype(np.longdouble) for operand in operands)).astype(np.float64)
        assertClose(getattr(gpublas, name)(*map(gpuarray.to_gpu, operands)), expected, 3)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_every_pair_of_bytes(dtype):
    a = np.arange(256).astype(dtype)
    x = gpuarray.to_gpu(a)
    for name in ("add", "subtract", "multiply", "maximum", "less", "equal", "floor_divide", "remainder", "right_shift"):
        assertSame(getattr(gpublas, name)(x[:, None], x), getattr(np, name)(a[:, None], a))
    for number in (-129, -128, -1, 127, 128, 255, 256, 2**32):
        assertSame(x >= number, a >= number)
        assertSame(x == number, a == number)


def test_sigmoid_and_decimals(device):
    x = np.array([*SPECIAL, 1234.5678, -0.125, 1e300])
    assertClose(gpublas.sigmoid(gpuarray.to_gpu(x)), 1 / (1 + np.exp(-x)))
    for decimals in (-2, 1, 2):
        assertSame(gpublas.round(gpuarray.to_gpu(x), decimals), np.round(x, decimals))
        assertSame(gpublas.round(gpuarray.to_gpu([149, 250, -351]), decimals), np.round([149, 250, -351], decimals))
    assertSame(gpublas.round(gpuarray.to_gpu(x), 400), x)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "and", "or", "xor"])
def test_operators_forward_reflected_and_in_place(name):
    dtype = "i8" if name in ("and", "or", "xor") else "f8"
    a, b = np.array([[1, 2, 4], [8, 3, 6]], dtype), np.array([2, 1, 4], dtype)
    x, y, plain, inPlace = *map(gpuarray.to_gpu, (a, b)), *(getattr(operator, f"__{i}{name}__") for i in ("", "i"))
    for left, right in ((x, y), (x, 4), (4, x), (np.int16(4), x), (x, np.array(4))):
        assertSame(plain(left, right), plain(*(v.get() if hasattr(v, "get") else int(v) for v in (left, right))))
    assert inPlace(x, y) is x
    assertSame(x, plain(a, b))


def test_comparing_and_unary_operators():
    for dtype in DTYPES:
        a = sample(9, dtype)
        x = gpuarray.to_gpu(a)
        for compare in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
            assertSame(compare(x, x[::-1]), compare(a, a[::-1]))
            assertSame(compare(1, x), compare(1, a))
        for function in (
            [abs] + [operator.neg, operator.pos] * (dtype.kind != "b") + [operator.inv] * (dtype not in FLOATS)
        ):
            assertSame(function(x), function(a))


def test_integers_compare_exactly_with_any_integer():
    x = gpuarray.to_gpu([2**63 - 1, 2**53 + 1, -(2**63)])
    assertSame(x == 2**53, [False] * 3)
    assertSame(x == float(2**53), [False, True, False])
    assertSame(x < 2**63, [True] * 3)
    assertSame(gpublas.less(-(10**400), x), [True] * 3)
    assertSame(gpuarray.to_gpu(np.uint8([0, 255])) > -1, [True] * 2)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64])
def test_integers_are_squared_and_rounded_in_their_own_type(device, dtype):
    host = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 3, 100], dtype)
    x = gpuarray.to_gpu(host)
    assertSame(x**2, host**2)
    assertSame(gpublas.round(x), host)
    assertSame(gpublas.positive(x, out=gpuarray.empty(5, np.float64)), host.astype(np.float64))


def test_negative_integer_exponents_cut_the_result():
    assertSame(gpuarray.to_gpu([2, 1, -1, -1, 0]) ** gpuarray.to_gpu([-1, -5, -3, -2, -1]), [0, 1, -1, 1, 0])


def test_numpy_scalars_are_weak():
    x = gpuarray.ones(3)
    assert (x * (1 / np.prod((2, 3)))).dtype == (np.float64(2) - x).dtype == np.float32
    assert (x.astype(bfloat16) * 0.5).dtype == bfloat16


@pytest.mark.parametrize(
    ("dtype", "value", "expression", "expected"),
    [
        ("float16", 50000, "x / 100000", 0.49984),  # it holds 49,984
        ("float16", 1000, "100000 / x", 100),
        ("float16", 2**15, "x * 2.0**-30", 2**-15),
        ("float16", 60000, "x - 70000", -10000),
        ("float16", 2048, "x - 2049", -1),
        ("float16", -1, "x ** 2049", -1),
        ("float16", 0, "x * 1e39", 0),
        ("bfloat16", 256, "257 - x", 1),
        ("bfloat16", 2.0**100, "x / 2**200", 2.0**-100),
        ("float32", 2.0**100, "x / 2.0**200", 2.0**-100),
        ("float32", 2.0**100, "x * (3 * 2.0**-150)", 3 * 2.0**-50),
        ("float32", 2.0**-100, "2.0**-200 / x", 2.0**-100),
    ],
)
def test_a_number_is_not_narrowed_to_the_arrays_dtype(device, dtype, value, expression, expected):
    got = eval(expression, {"x": gpuarray.full(3, value, dtype)})
    assertSame(got, np.full(3, expected, dtype))


@pytest.mark.parametrize("dtype", FLOATS[:1] + FLOATS[2:], ids=str)
def test_comparisons_round_a_number_but_not_to_zero_or_infinity(device, dtype):
    x = gpuarray.to_gpu(np.array([0, 0.1, np.inf], dtype))
    assertSame(x == 0.1, [False, True, False])
    for small, large in [(1e-10, 1e5), (1e-50, 1e50)]:
        assertSame(x < small, [True, False, False])
        assertSame(gpublas.less(large, x), [False, False, True])


def test_arrays_hash_by_identity():
    x, y = gpuarray.ones(3), gpuarray.ones(3)
    assert len({x, y, x}) == 2
    assert x not in (None, "x", ())
    assert 1 in x
    assert 2 not in x


def test_updates_in_place_allocate_nothing(device):
    x, y = gpuarray.ones((40, 50)), gpuarray.ones(50)
    address, used = x.ptr, memPool.getStats()["usedBytes"]
    memPool.freeHeld()
    memPool.setLimit(used)
    x += y
    x *= 2
    x **= 2
    x[1:] -= 1.5
    gpublas.clip(gpublas.add(x, y, out=x), 0, 16, out=x)
    assert x.ptr == address
    assertSame(x.get()[:2, 0], np.float32([16, 15.5]))


def test_out_may_overlap_an_input(device):
    a = sample((6, 6))
    x = gpuarray.to_gpu(a)
    for array, library in ((a, np), (x, gpublas)):
        array += array.T
        array -= array[0]
        library.multiply(array[:-1], 2, out=array[1:])
        library.negative(array[::-1], out=array)
    assertSame(x, a)


def test_an_update_rule_replays(device):
    def update(w, g, picks):
        w -= 0.1 * gpublas.clip(g / (g.norm(1, keepdims=True) + 1e-3), -0.5, 0.5)
        return gpublas.where(w > 0, w, 0) @ gpublas.take(w, picks, 0).T - w.mean()

    step, eager, replayed = gpublas.record(update), gpuarray.zeros((4, 9)), gpuarray.zeros((4, 9))
    for seed in range(6):
        g, picks = gpuarray.to_gpu(sample((4, 9), seed=seed)), gpuarray.to_gpu([seed % 4, -1])
        assertSame(step(replayed, g, picks), update(eager, g, picks))
    assertSame(replayed, eager)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, _: x + gpuarray.ones(4), ValueError, r"add: shapes \(3,\) and \(4,\) do not broadcast"),
        (lambda x, _: x.__iadd__(gpuarray.ones((2, 3))), ValueError, r"out has shape \(3,\), needs \(2, 3\)"),
        (lambda _, n: n.__imul__(0.5), TypeError, "multiply: the result is float64, which an output of int32"),
        (lambda _, n: n.__iadd__(2**31), ValueError, "add: 2147483648 does not fit in int32"),
        (lambda _, n: n**-1, ValueError, "power: got the exponent -1"),
        (lambda x, _: x == np.ones(3), TypeError, "equal: got ndarray for y.*to_gpu"),
        (lambda x, _: np.ones(3) + x, TypeError, "add: got ndarray for x"),
        (lambda x, _: x + "1", TypeError, "unsupported operand"),
        (lambda x, _: gpublas.add(x, 1j), TypeError, "add: got 1j for y, needs a real number"),
        (lambda x, _: gpublas.add(1, 2), TypeError, "needs a GPUArray"),
        (lambda x, _: gpublas.exp(x, out=np.ones(3)), TypeError, "exp: got ndarray for out"),
        (lambda x, _: gpublas.where(True, x, x), TypeError, "where: got bool for condition"),
        (lambda x, _: x & x, TypeError, "&: not defined for float32"),
        (lambda x, _: -(x > 0), TypeError, "negative: not defined for bool"),
    ],
)
def test_refusals_write_nothing(call, error, message):
    x, n = gpuarray.ones(3), gpuarray.ones(3, "i4")
    with pytest.raises(error, match=message):
        call(x, n)
    assert x.get().tolist() == n.get().tolist() == [1, 1, 1]


def test_devices_do_not_mix(cuda):
    with pytest.raises(ValueError, match="add: x is on cpu but y is on cuda"):
        gpuarray.ones(3) + gpuarray.ones(3, device=cuda)
