"""Each rule of the ONNX exporter, and views and writes in place, on an input (batch, time, 4) of other sizes."""

import math
import sys

import numpy as np
import pytest

import gpublas as g
from gpublas import Blas, BlasGroup, MatVec, Utils, gpuarray, nn
from gpublas.onnx import ExportError, export
from gpublas.onnx._rules import RULES
from gpublas.onnx._trace import traceOf
from tests.shipping.exporting import assertAgrees, flat, session
from tests.support import sample


def ints(x):
    return (x * 4).astype("int32")


def unit(x):
    return g.tanh(x) * 0.9


def inPlace(x):
    y = x.copy()
    y[:, 1:, ::2] += x[:, :-1, 1:3]
    y[-1] = 3
    y[..., 0] *= 2
    y[y > 1] = 0.5
    return y


def intoEmpty(x):
    y = gpuarray.empty((x.shape[1], len(x), 6))
    y[..., :4], y[..., 4:] = x.transpose(1, 0, 2), np.float32([1, 2])
    z = gpuarray.empty_like(x)
    g.add(x[0], 1, z)
    w = gpuarray.empty((4, x.shape[1], len(x)))
    Utils.copy(w.T, x)
    return y, z, w, gpuarray.empty(2).set([3, 4])


def scattering(x):
    y, z = x.copy(), x.copy()
    y[:, :, gpuarray.to_gpu(np.array([3, -4]))] = x[..., :1]
    g.put_along_axis(y, x.argmax(2, keepdims=True), 0, 2)
    return y, g.scatterAdd(z, [1, 1, 0], x[..., :3], 2)


def blas(x):
    A, v = x[0].copy(), x[0, 0].copy()
    return (
        Blas.mulMatrixOnMatrix(A, A, A.T @ A, True, False, 0.5, 2),
        Blas.mulMatrixOnVector(A, v, alpha=2),
        Blas.outer(v, v),
        Blas.sumOnMatrix(A, cols=False),
        Blas.addVectorToVector(A, A * A, None, 2, -1),
        Blas.toVectorAddVector(A.copy(), A, 3),
        *(norm(*given, gpuarray.empty(())) for norm, *given in [(Blas.dot, v, v), (Blas.vectorL1Norm, v)]),
        Blas.vectorL2Norm(v, gpuarray.empty(())),
        *(MatVec.addVecToMat(v, A, 1), MatVec.mulVecOnMat(A[:, 0].copy(), A), MatVec.argmax(A), MatVec.argmin(A, 1)),
    )


def groups(x):
    return (
        BlasGroup.mulTensorBatch(x, x, transpA=True),
        BlasGroup.mulMatrixGroups([x[0], x[0].T], [x[0], x[0].T], transpB=True),
        BlasGroup.mulTensorOnVecGroup(x, x[0].copy()),
        BlasGroup.sumOnTensorGroup(x, cols=False),
    )


def attending(x):
    q = x[:, None]
    bias = gpuarray.arange(x.shape[1], dtype="float32") * -0.3
    positions = gpuarray.arange(x.shape[1]) * 1000 + gpuarray.arange(len(x))[:, None]
    return (
        nn.attention(q, q, q, mask=bias),
        nn.attention(q, q[:, :, :2], q[:, :, :2], causal=True),
        nn.rotary(q, np.array([1, 0.1]), positions),
    )


def apply(names, *operands):
    return [getattr(g, name)(*operands) for name in names.split()]


FUNCTIONS = {
    "unary": lambda x: apply(
        "negative abs sign exp tanh sigmoid sin cos sinh cosh arctan arcsinh erf expm1 floor ceil trunc round positive "
        "square reciprocal logical_not",
        x,
    ),
    "bounded": lambda x: [*apply("arcsin arccos arctanh tan log1p", unit(x)), g.arccosh(2 + x * x)],
    "positive": lambda x: apply("log log2 log10 sqrt", x * x + 0.1),
    "tiny": lambda x: [y * 1e9 for y in apply("log1p expm1", x * 1e-9)],
    "special": lambda x: (
        apply("isnan isinf isfinite", g.log(ints(x).astype("float32"))) + apply("isnan floor", ints(x))
    ),
    "binary": lambda x: apply(
        "add subtract multiply divide maximum minimum less less_equal greater greater_equal equal not_equal remainder "
        "floor_divide logaddexp",
        x,
        x[:1, :, 1:2],
    ),
    "numbers": lambda x: [2 - x, 1 / x, x**2, 2**x, x > 0, g.round(x, 1), g.round(x * 100, -1), g.where(x > 0, 1.5, x)],
    "integers": lambda x: [
        *apply("add remainder floor_divide bitwise_and bitwise_or bitwise_xor maximum less", ints(x), -3),
        *(~ints(x), ints(x) + x, ints(x).astype("int8") * 100, (ints(x) / 2).astype("float32"), ints(x) < 0.5),
    ],
    "bools": lambda x: [
        *apply("bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor add equal", x > 0, x < 1),
        *(~(x > 0), g.where(x > 1, x > 0, x < -1)),
    ],
    "clip": lambda x: [g.clip(x, -0.5, x[0] + 1), g.clip(x, None, 0.5)],
    "reductions": lambda x: [
        getattr(g, name)(x, axis, keepdims=keepdims)
        for name in ["sum", "mean", "max", "min", "var", "std", "norm", "argmax", "argmin", "count_nonzero"]
        for axis, keepdims in [(None, False), (1, True), ((0, -1), False)]
    ],
    "more reductions": lambda x: [
        *(g.prod(x, 2), g.any(x > 1, 1), g.all(x > -1, 2), (x > 0).sum(1), g.var(x, 1, ddof=1), g.cumsum(x, 1)),
        *(g.cumsum(x > 0), g.softmax(x, 1), g.logSoftmax(x)),
    ],
    "slices": lambda x: [x[:, -1], x[-1], x[:, 1:], x[..., ::2], x[:, ::-1], x[:, ::2], x[:, 1::3, None], x[..., 4:]],
    "clipped slices": lambda x: [x[:, :7], x[:, -5:], x[:, : x.shape[1] // 2]],
    "shapes": lambda x: [
        *(x.T, x.reshape(-1, 2), x.transpose(1, 0, 2).copy().reshape(x.shape[1], -1), g.flip(x), x.ravel()[3:7]),
        *(g.broadcast_to(x[:, :1], (3, *x.shape)), g.diagonal(x @ x.mT, 0, 1, 2)),
    ],
    "joining": lambda x: [
        *(g.concatenate([x, x[:, :1]], 1), g.concatenate([x, x[0]], None), g.stack([x, -x], -1), g.roll(x, 1, 1)),
        *(
            g.tile(x, (2, 1, 2)),
            g.repeat(x, 2, 1),
            g.diff(x, axis=1),
            Utils.tile(x, 2, 1),
            g.tril(x @ x.mT),
            g.triu(x, 1),
        ),
    ],
    "picking": lambda x: [
        *(g.take(x, [0, -1], 1), g.take(x, np.array([[1], [2]])), x[gpuarray.arange(len(x)), x[..., 0].argmax(1)]),
        *(x[:, [0, -1], [-1, 2]], x[..., [2, 0]], g.take_along_axis(x, x[:1].argmin(1, keepdims=True), 1)),
    ],
    "ordering": lambda x: [
        *(g.sort(x, 1), g.argsort(ints(x), 1, descending=True), *g.topk(x, 2), g.topkMask(x, 2, 1, False)),
    ],
    "products": lambda x: [
        *(x @ x[0, 0], g.einsum("bti,bsi->bts", x, x), g.tensordot(x, x, ([0, 1], [0, 1])), g.vecdot(x, x[0], axis=-2)),
        nn.rbmFreeEnergy(x[0].copy(), gpuarray.eye(4), x[0, 0].copy(), x[0, 1].copy()),
    ],
    "sizes as numbers": lambda x: [
        *(x / x.shape[1], x * (1 / math.sqrt(x.shape[1])), x + len(x) * x.shape[1], x + gpuarray.ones_like(x)),
        *(gpuarray.arange(x.shape[1], 0, -1), gpuarray.eye(x.shape[1]), gpuarray.full(len(x), x.shape[1] - 1)),
    ],
    "in place": inPlace,
    "into empty": intoEmpty,
    "scattering": scattering,
    "blas": blas,
    "groups": groups,
    "attending": attending,
}
AXES = {"x": {0: "batch", 1: "time"}}


def named(function):
    return lambda inputs: {f"y{index}": y for index, y in enumerate(flat(function(inputs["x"])))}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operations_agree_at_other_sizes(device, name, tmp_path):
    export(named(FUNCTIONS[name]), {"x": gpuarray.to_gpu(sample((2, 6, 4)))}, tmp_path / "file", axes=AXES)
    runner = session(tmp_path / "file")
    assert runner.get_inputs()[0].shape == ["batch", "time", 4]
    for shape in [(1, 3, 4), (6, 23, 4)]:
        assertAgrees(runner, FUNCTIONS[name], sample(shape, seed=3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, :-3].sum(1),
        lambda x: [g.roll(x, 3, 1), g.roll(x, -9), g.roll(x, (1, 4), (0, -2)), g.roll(x, 2, np.array([1, 2]))],
    ],
)
def test_an_axis_may_be_shorter_than_a_cut_or_a_shift(device, function, tmp_path):
    export(named(function), {"x": gpuarray.to_gpu(sample((2, 6, 4)))}, tmp_path / "file", axes=AXES)
    runner = session(tmp_path / "file")
    for length in (1, 2, 3, 10):
        assertAgrees(runner, function, sample((3, length, 4)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, -512:] * 2,
        lambda x: [x[:, :300] + 1, x[:, :400, :9].sum(1)],
        lambda x: x[:, : sys.maxsize] + x[:, : 2 * x.shape[1]],
        lambda x: x[:20] + 1,
    ],
)
def test_a_slice_may_end_beyond_the_usual_traces(device, function, tmp_path):
    export(named(function), {"x": gpuarray.to_gpu(sample((2, 6, 4)))}, tmp_path / "file", axes=AXES)
    runner = session(tmp_path / "file")
    for shape in ((3, 10, 4), (2, 350, 4), (23, 700, 4)):
        assertAgrees(runner, function, sample(shape))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, :10_000] * 2, "a slice ends at 10000, beyond the sizes of 'time'"),
        (lambda x: x[:, ::2][:, :200] + 1, "200 for batch=2, time=405, and no simple formula"),
    ],
)
def test_a_far_slice_that_cannot_be_followed_is_refused(function, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        export(named(function), {"x": gpuarray.ones((2, 6, 4))}, tmp_path / "file", axes=AXES)


def test_a_size_that_the_file_has_wrong_does_not_move_into_the_batch(tmp_path):
    function = named(lambda x: (x[:, -2:] * 2).reshape(len(x), -1))
    export(function, {"x": gpuarray.to_gpu(sample((2, 6, 4)))}, tmp_path / "file", axes=AXES)
    with pytest.raises(Exception, match="cannot be reshaped"):
        session(tmp_path / "file").run(None, {"x": sample((2, 1, 4))})


def test_every_rule_is_tested_here_or_belongs_to_a_layer():
    traces = [traceOf(named(f), {"x": gpuarray.to_gpu(sample((2, 6, 4)))}, AXES, []) for f in FUNCTIONS.values()]
    untested = RULES.keys() - {step.operation for trace in traces for step in trace.steps}
    assert {each.__name__ for each in untested if getattr(nn, each.__name__, None) is not each} == {"concatenate"}


def test_a_size_that_only_seems_to_stop_growing_is_refused(tmp_path):
    function = named(lambda x: x[:, : x.shape[1] % 100 + 1] * 2)
    with pytest.raises(ExportError, match="no simple formula"):
        export(function, {"x": gpuarray.to_gpu(sample((2, 6, 4)))}, tmp_path / "file", axes=AXES)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda inputs: inputs["x"], "needs a dict of one or more arrays"), (lambda inputs: inputs, "both called 'x'")],
)
def test_the_outputs_need_names_of_their_own(function, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        export(function, {"x": gpuarray.ones(3)}, tmp_path / "file")
