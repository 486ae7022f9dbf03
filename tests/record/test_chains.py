"""Elementwise kernels that run as one, alone or inside a product, with the bits that they give one by one."""

from functools import partial

import numpy as np
import pytest

import gpublas
from gpublas import Blas, ElementwiseKernel, gpuarray, nn, random
from gpublas._backends import sources, structs
from gpublas._backends.base import MAX_LINKS, Chain, Role
from gpublas._backends.cpu import _native
from gpublas._ops.kernels import Map
from tests.record.fusing import bitsOf, namesOf, optimisedOps
from tests.support import eachFloat, eachLayout, laidOut, sample


def written(op):
    return [operand for operand in op.operands if operand.role is not Role.READ]


def multiplyAdd(a, b, c):
    return (a * b + c,)


@eachFloat
def test_each_link_rounds_and_only_the_last_is_stored(device, dtype):
    """A fused multiply-add, or a product kept in float32, would differ from NumPy's two roundings."""
    a, b, c = (sample((37, 29), dtype, seed) for seed in range(3))
    (op,) = optimisedOps(multiplyAdd, a, b, c)
    assert op.launch.name == "PairMultiply+PairAdd"
    assert len(written(op)) == 1
    step = gpublas.record(multiplyAdd, optimize=True)
    for _ in range(3):
        assert step(*map(gpuarray.to_gpu, (a, b, c)))[0].get().tobytes() == (a * b + c).tobytes()


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(1,), (5000,), (5000,)],
        [(700, 3), (700, 3), (3,)],
        [(70, 130), (70, 1), (130,)],
        [(3, 1500), (1500,), (3, 1)],
        [(3, 5, 40, 9), (5, 1, 1), (3, 1, 40, 9)],
        [(2, 3, 4, 5), (3, 1, 5), (2, 1, 4, 1)],
    ],
    ids=str,
)
def test_inputs_broadcast(device, shapes):
    ops = optimisedOps(multiplyAdd, *(sample(shape, seed=seed) for seed, shape in enumerate(shapes)))
    assert namesOf(ops) == ["PairMultiply+PairAdd"]


@eachLayout
def test_views_are_read_and_written(device, layout):
    def fn(a, b, c):
        c *= a
        c += b
        return (c * a,)

    inputs = [partial(laidOut, sample((33, 40), seed=seed), layout) for seed in range(3)]
    assert len(optimisedOps(fn, *inputs)) < 3


def test_branches_join_past_other_work_and_what_is_used_later_is_stored(device):
    def fn(a, b):
        left, total, right = a * b, gpublas.sum(a), b + b
        return left + right, gpublas.sum(left), total

    ops = optimisedOps(fn, sample(300), sample(300, seed=1))
    (chain,) = [op for op in ops if type(op.launch.descriptor) is Chain]
    assert [link.stored for link in chain.launch.descriptor.links] == [True, False, True]


def shifted(x):
    y = x * x
    return (y[1:] + y[:-1],)


def transposed(x):
    y = x * x
    return (y + y.T,)


def broadcast(x):
    y = x * x
    return (y + y[0],)


def overwritten(x):
    y = x[::-1] * x
    x += y
    return ()


def roundAReduction(x):
    y = x * x
    return (y + gpublas.sum(y),)


@pytest.mark.parametrize("fn", [shifted, transposed, broadcast, overwritten, roundAReduction])
def test_kernels_that_meet_an_element_at_different_moments_stay_apart(device, fn):
    ops = optimisedOps(fn, sample((40, 40)) / 8)
    assert len(ops) > 1
    assert not any(type(op.launch.descriptor) is Chain for op in ops)


def test_types_change_along_a_chain(device):
    def fn(x, counts):
        half = x.astype(np.float16)
        return (gpublas.where(half > 0, counts + counts, counts).astype(np.float64) * half,)

    assert len(optimisedOps(fn, sample(1001), sample(1001, np.int32))) == 1


def test_random_numbers_and_counts_are_made_inside_a_chain(device):
    def fn(x):
        dropped = nn.dropout(x * x, 0.25)
        return dropped + x, random.uniform(size=x.shape) + gpuarray.arange(x.size, dtype=x.dtype).reshape(x.shape)

    names = namesOf(optimisedOps(fn, sample((30, 50))))
    assert [name.count("+") for name in names if "NextDraw" not in name] == [3, 2]


def test_a_long_chain_is_cut(device):
    def fn(x):
        for _ in range(2 * MAX_LINKS):
            x = nn.activation(x, "tanh")
        return (x,)

    assert namesOf(optimisedOps(fn, sample(100))) == ["+".join(["Tanh"] * MAX_LINKS)] * 2


def test_a_users_kernel_stays_by_itself(device):
    twice = ElementwiseKernel("float *y, const float *x", "y[i] = 2 * x[i]", "twice")

    def fn(x):
        y = gpuarray.empty_like(x)
        twice(y, x * x)
        return (y + x,)

    assert len(optimisedOps(fn, sample(100))) == 3


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("kind", ["relu", "gelu"])
def test_a_layers_bias_activation_and_residual_take_one_pass(device, kind, dtype):
    def fn(x, W, b, grad):
        z = nn.linear(x, W, b)
        y = nn.activation(z, kind)
        return y + x, nn.activationGrad(nn.linearGrad(grad, y, W), z, y, kind)

    ops = optimisedOps(fn, *(sample(shape, dtype) for shape in [(4, 9, 40), (40, 40), 40, (4, 9, 40)]))
    forward, backward = f"{kind.title()}+PairAdd", f"{kind.title()}Grad"
    if device == "cpu":
        assert namesOf(ops) == [f"gemm+{forward}", f"gemm+{backward}"]
    else:
        assert namesOf(ops) == ["gemm", "gemm", f"Add+{forward}+{backward}"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize(
    ("groups", "m", "n", "k"),
    [
        (1, 1, 1, 1),
        (1, 1, 700, 40),
        (1, 300, 1, 40),
        (1, 200, 3, 64),
        (1, 8, 9, 3000),
        (1, 250, 530, 600),
        (5, 33, 70, 20),
    ],
)
def test_every_kind_of_product_hands_on_each_element_once(groups, m, n, k, dtype):
    def fn(a, b, bias, total):
        y = nn.activation(a @ b + bias, "tanh")
        total += y
        return (y,)

    dtype = gpublas.bfloat16 if dtype == "bfloat16" else dtype
    shapes = (groups, m, k), (groups, k, n), (n,), (groups, m, n)
    ops = optimisedOps(fn, *((sample(shape) / 4).astype(dtype) for shape in shapes))
    assert ops[-1].launch.name.endswith("PairAdd+Tanh+PairAdd")
    assert len(ops) == 1 or m * n == 1


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_an_epilogue_gives_the_same_bits_however_the_product_is_cut(threads):
    def fn(grad, W, z):
        return (nn.activationGrad(grad @ W, z, z, "gelu"),)

    before = _native.threadCount()
    _native.setThreadCount(threads)
    try:
        assert len(optimisedOps(fn, sample((101, 300)), sample((300, 333)), sample((101, 333)))) == 1
    finally:
        _native.setThreadCount(before)


def test_a_product_that_is_only_handed_on_takes_no_memory_of_its_own():
    (op,) = optimisedOps(lambda x, W: (nn.activation(x @ W, "gelu"),), sample((50, 60)), sample((60, 70)))
    assert len({operand.buffer for operand in written(op)}) == 1


def accumulated(a, b, c):
    Blas.gemm(a, b, c, beta=0.5)
    return (c * a,)


def intoAFactor(a, b, c):
    a += a @ b
    return ()


def intoAnInputOfTheChain(a, b, c):
    c *= a @ b
    return ()


def readTwice(a, b, c):
    z = a @ b
    y = z * c
    return y, (y + z).astype(np.float16)


@pytest.mark.parametrize(
    ("fn", "count"), [(accumulated, 1), (intoAFactor, 2), (intoAnInputOfTheChain, 1), (readTwice, 1)]
)
def test_a_product_overwrites_nothing_that_is_still_needed(fn, count):
    assert len(optimisedOps(fn, *(sample((200, 200), seed=seed) / 16 for seed in range(3)))) == count


@pytest.mark.parametrize("shape", [(1 << 22,), (4100, 1025)], ids=str)
def test_results_that_pass_the_cache(shape):
    def fn(a, b):
        y = a * a
        return y, y + b

    assert len(optimisedOps(fn, sample(shape), sample(shape[-1]))) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_kernels_bits_depend_on_where_a_tile_ends(dtype):
    """GCC's own loop for the last few elements fused other multiply-adds in GeluGrad than its vectorised one."""
    differing, count = [], 0
    for source, skeleton, functor, types in sources.declarations():
        if skeleton != "Map" or types not in ("REALS", "NUMBERS"):
            continue
        path = sources.pathOf(source, skeleton)
        fields = structs.fieldsOf(path, functor, True)
        if any(field.role for field in fields):
            continue
        inputs = [gpuarray.to_gpu(sample(310, dtype, seed)) for seed in range(len(structs.inputsOf(path, functor)))]
        scalars = [0.3 + k if field.letter == "d" else 1 for k, field in enumerate(fields)]
        kernel, whole, pieces = Map(source, functor), gpuarray.empty(310, dtype), gpuarray.empty(310, dtype)
        kernel(whole, *inputs, *scalars)
        cuts = np.cumsum([0, *[1, 2, 4, 8, 16] * 10])
        for piece in map(slice, cuts, cuts[1:]):
            kernel(pieces[piece], *(x[piece] for x in inputs), *scalars)
        differing += [functor] * (bitsOf([whole]) != bitsOf([pieces]))
        count += 1
    assert count > 80
    assert not differing
