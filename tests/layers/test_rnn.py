"""What the layer table cannot say about RNN: states, lengths, dropout, errors and the number of backend calls."""

import copy
import re

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray
from gpublas.gpuarray import to_gpu
from layers import RNN, ModuleError, RNNDirection, RNNLayout, RNNMode
from tests.layers.case import draw, leaves, nested
from tests.layers.table.rnn import GATES, unpack, unroll
from tests.support import ROOT, assertClose, assertSame, exact

eachMode = pytest.mark.parametrize("mode", GATES)


def build(mode, insize=2, hsize=3, dtype=np.float64, **settings):
    return RNN(insize, hsize, mode=mode, **{"getSequences": True} | settings).calcMode(dtype)


def drawState(rnn, batch, seed):
    shape = (len(rnn.params), batch, rnn.hsize)
    return [draw(shape, seed + k) for k in range(1 + (rnn.mode == "lstm"))]


def asState(arrays):
    return tuple(map(to_gpu, arrays)) if len(arrays) > 1 else to_gpu(arrays[0])


def parts(state):
    return list(state) if isinstance(state, tuple) else [state]


def inner(left, right):
    return sum(np.sum(exact(a) * exact(b)) for a, b in zip(leaves(left), leaves(right), strict=True))


def checkSlopes(objective, points, grads, step=2.0**-20):
    """Central differences along a random direction in each argument."""
    for index, (point, grad) in enumerate(zip(points, grads, strict=True)):
        along = draw(point.shape, 50 + index)
        up, down = (objective(*points[:index], point + side * along, *points[index + 1 :]) for side in (step, -step))
        assert inner(grad, along) == pytest.approx((up - down) / (2 * step), rel=1e-6, abs=1e-7)


def bothPasses(rnn, x, grad, **options):
    """Everything that the two passes give."""
    output = rnn(to_gpu(x), **options)
    results = [output, rnn.backward(to_gpu(grad)), rnn.getVar("W").grad, *parts(rnn.state), *parts(rnn.stateGrad)]
    return [array.get() for array in results]


def test_bidirectional_relu_with_a_length(device):
    rnn = RNN(1, 1, direction="bi", getSequences=True)
    for params in rnn.params:
        for name, view in params.items():
            view.fill(not name.startswith("b"))
    output = rnn(to_gpu(np.float32([1, 2, 99]).reshape(3, 1, 1)), lengths=to_gpu(np.int32([2])))
    assertSame(output[:, 0].T, np.float32([[1, 3, 0], [3, 2, 0]]))


@eachMode
@pytest.mark.parametrize("getSequences", [False, True])
def test_states_and_their_gradients(device, mode, getSequences):
    # 19 units are a whole vector and a remainder on every instruction set.
    rnn = build(mode, hsize=19, layers=2, direction="bi", getSequences=getSequences)
    x, lengths, W = draw((4, 3, 2), 0), np.int32([4, 0, 2]), rnn.W.get()
    state, stateGrad = drawState(rnn, 3, 1), drawState(rnn, 3, 3)
    expected = list(unroll(rnn, W, x, lengths, state))[: 1 + len(state)]
    grad = nested(lambda y: draw(y.shape, 5), expected[0])

    output = rnn(to_gpu(x), lengths=to_gpu(lengths), state=asState(state))
    nested(lambda got, wanted: assertClose(got, wanted, 64, 1), [output, *parts(rnn.state)], expected)
    given = asState(stateGrad)
    rnn.backward(nested(to_gpu, grad), stateGrad=given)
    nested(assertSame, parts(given), stateGrad)

    def objective(W, x, *state):
        return inner(list(unroll(rnn, W, x, lengths, state))[: 1 + len(state)], [grad, *stateGrad])

    checkSlopes(objective, [W, x, *state], [rnn.getVar("W").grad, rnn.grad, *parts(rnn.stateGrad)])


@eachMode
def test_the_last_state_continues_a_sequence(device, mode):
    rnn, x = build(mode, layers=2), to_gpu(draw((6, 2, 2), 0))
    whole = rnn(x).get()
    rnn(x[:2])
    for start in (2, 4):
        previous = rnn.state
        before = [array.get() for array in parts(previous)]
        assertClose(rnn(x[start : start + 2], state=previous), whole[start : start + 2], 16, 1)
        rnn.backward(gpuarray.ones_like(rnn.data))
        nested(assertSame, parts(previous), before)


def test_a_replay_follows_the_state_the_lengths_and_the_random_stream(device):
    def train(wrap):
        gpublas.random.seed(3)
        rnn, results = build("lstm", layers=2, direction="bi", dropout=0.3), []

        @wrap
        def step(x, lengths, h, c):
            rnn.backward(rnn(x, lengths=lengths, state=(h, c)))
            rnn.updateParams(-0.05)

        state = asState(drawState(rnn, 2, 0))
        for k in range(6):
            step(to_gpu(draw((3, 2, 2), k)), to_gpu(np.int32([3, k % 4])), *state)
            state = rnn.state
            results += [array.get() for array in (rnn.data, rnn.grad, rnn.W, *state, *rnn.stateGrad)]
        return results

    nested(assertSame, train(gpublas.record), train(lambda step: step))


@eachMode
@pytest.mark.parametrize("direction", ["uni", "bi"])
def test_padding_affects_nothing(device, mode, direction):
    rnn, lengths = build(mode, layers=2, direction=direction), np.int64([1, 4, 0, 3])
    x, grad = draw((4, 4, 2), 0), draw(rnn.dataShapeFrom((4, 4, 2)), 1)
    padding = np.arange(4)[:, None] >= lengths
    clean = bothPasses(rnn, x, grad, lengths=to_gpu(lengths))
    x[padding] = grad[padding] = np.nan
    dirty = bothPasses(rnn, x, grad, lengths=to_gpu(lengths))
    nested(assertSame, dirty, clean)
    assert all(np.isfinite(array).all() for array in dirty)
    assert not dirty[0][padding].any() and not dirty[1][padding].any()


@pytest.mark.parametrize("length", [np.int32(-1), np.int32(5), np.int64(2**32 + 1), np.int64(-(2**63))])
def test_a_bad_length_is_raised_once_and_names_the_layer(device, length):
    rnn, x = build("lstm", direction="bi", name="encoder"), to_gpu(draw((4, 2, 2), 0))
    lengths, grad = to_gpu(np.array([2, length], length.dtype)), gpuarray.ones((4, 2, 6), np.float64)
    rnn(x, lengths=lengths)
    rnn.backward(grad)
    with pytest.raises(IndexError, match=f"RNN 'encoder': length {length} .* below 5"):
        gpublas.synchronize()
    assertClose(rnn(x), unroll(rnn, rnn.W.get(), x.get())[0], 64, 1)


def test_backward_uses_the_lengths_of_its_forward_pass(device):
    rnn, x, grad = build("gru", direction="bi"), draw((4, 2, 2), 0), draw((4, 2, 6), 1)
    lengths = to_gpu(np.int64([2, 0, 3]))[::2]
    expected = bothPasses(rnn, x, grad, lengths=lengths)[1]
    lengths.fill(1000)
    assertSame(rnn.backward(to_gpu(grad)), expected)


@pytest.mark.parametrize("shape", [(0, 2, 2), (3, 0, 2)])
@pytest.mark.parametrize("direction", ["uni", "bi"])
def test_no_steps_or_no_samples(device, shape, direction):
    rnn = build("lstm", layers=2, direction=direction, dropout=0.5)
    state, stateGrad = drawState(rnn, shape[1], 0), drawState(rnn, shape[1], 2)
    rnn.getVar("W").grad.fill(np.nan)
    output = rnn(gpuarray.zeros(shape, np.float64), state=asState(state))
    assert rnn.backward(output, stateGrad=asState(stateGrad)).shape == shape
    nested(assertSame, [*rnn.state, *rnn.stateGrad], [*state, *stateGrad])
    assert not rnn.getVar("W").grad.get().any()


@pytest.mark.parametrize("layout", ["TNC", "NTC"])
def test_dropout_gradients(device, layout):
    rnn = build("gru", layers=3, direction="bi", dropout=0.4, layout=layout)
    x, W, grad = draw((4, 3, 2), 0), rnn.W.get(), draw((4, 3, 6), 1)

    def objective(W, x):
        gpublas.random.seed(7)
        rnn.W = W
        return inner(rnn(to_gpu(x)), grad)

    objective(W, x)
    rnn.backward(to_gpu(grad))
    checkSlopes(objective, [W, x], [rnn.getVar("W").grad, rnn.grad])


@pytest.mark.parametrize(("p", "values"), [(0.25, [0, 4 / 3]), (1, [0])])
def test_dropout_acts_between_layers_in_train_mode(device, p, values):
    rnn, x = build("relu", 8, 8, layers=2, dropout=p), gpuarray.ones((5, 50, 8), np.float64)
    rnn.W.fill(0)
    for params in rnn.params:
        params["wi"].set(np.eye(8))
    first, second = rnn(x).get(), rnn(x).get()
    np.testing.assert_allclose(np.unique(first), values)
    assert np.mean(first == 0) == pytest.approx(p, abs=0.04)
    assert p == 1 or (first != second).any()
    assertSame(rnn.state[0], np.ones((50, 8)))
    assertSame(rnn.evalMode()(x), np.ones(x.shape))


@eachMode
def test_params_are_views_that_follow_the_variable(mode):
    original = RNN(2, 3, 2, mode, "bi")
    assert original.params[0]["wi"].dtype == np.float32
    rnn = copy.deepcopy(original).calcMode(np.float64)
    var = rnn.getVar("W")
    for views, flat in ((rnn.params, var.data), (rnn.gradParams, var.grad)):
        flat.set(draw(flat.shape, flat is var.data))
        for got, expected in zip(views, unpack(rnn, flat.get()), strict=True):
            assert got.keys() == expected.keys()
            nested(assertSame, [got[name] for name in expected], list(expected.values()))


def test_the_two_halves_of_backward_can_be_called_alone():
    rnn, x, grad = build("lstm", layers=2), draw((3, 2, 2), 0), draw((3, 2, 3), 1)
    expected = bothPasses(rnn, x, grad)[1:3]
    rnn.zeroGradParams()
    rnn.updateGrad(to_gpu(grad))
    rnn.accGradParams(to_gpu(grad))
    nested(assertSame, [rnn.grad, rnn.getVar("W").grad], expected)


def test_the_examples_in_the_manual():
    page, names = (ROOT / "docs/rnn.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    assert (names["dx"].shape, names["c"].shape, names["y"].shape) == ((5, 3, 8), (4, 3, 16), (2, 3, 32))


def test_settings():
    rnn = RNN(2, 3, 2, RNNMode.gru, RNNDirection.bi, 0.5, True, RNNLayout.NTC)
    assert (rnn.layers, rnn.mode, rnn.direction, rnn.dropout, rnn.layout) == (2, "gru", "bi", 0.5, "NTC")
    for bad in ({"mode": "elman"}, {"direction": 2}, {"layout": "CNT"}, {"dropout": 1.5}, {"layers": 0}):
        with pytest.raises(ValueError, match=f"RNN: .*{next(iter(bad))}"):
            RNN(2, 3, **bad)


def test_bad_arguments_name_the_layer():
    rnn, x, h = RNN(2, 3, mode="lstm"), gpuarray.zeros((4, 5, 2)), gpuarray.zeros((1, 5, 3))
    for data, options, message in [
        (x[0], {}, r"needs \(T, B, 2\)"),
        (x[..., :1], {}, r"needs \(T, B, 2\)"),
        (x, {"lengths": [1] * 5}, "list for lengths.*to_gpu"),
        (x, {"lengths": gpuarray.ones(5)}, "float32 for lengths"),
        (x, {"lengths": gpuarray.ones(4, np.int32)}, r"lengths of shape \(4,\).*needs \(5,\)"),
        (x, {"state": h}, "one array for state, needs a pair"),
        (x, {"state": (h, h[:, :4])}, r"state has shape \(1, 4, 3\), needs \(1, 5, 3\)"),
        (x, {"state": (h, h.astype(np.float64))}, "state is float64, needs float32"),
        (x, {"state": (h, h.get())}, "state.*to_gpu"),
    ]:
        with pytest.raises(ModuleError, match=f"RNN.*{message}"):
            rnn(data, **options)
    with pytest.raises(ModuleError, match=r"RNN.*for stateGrad"):
        rnn.backward(rnn(x), stateGrad=h)


@eachMode
@pytest.mark.parametrize(("hsize", "each"), [(3, 0), (225, 2)])
def test_a_step_is_two_backend_calls_each_way_for_both_directions_or_none_if_small(onSim, mode, hsize, each):
    rnn = RNN(2, hsize, mode=mode, direction="bi", getSequences=True).calcMode(np.float64)

    def work(action, *args, **options):
        before = onSim.counts()
        action(*args, **options)
        used = {name: count - before[name] for name, count in onSim.counts().items()}
        assert not used["waits"]
        return sum(used[name] for name in ("launches", "cublasCalls", "copies", "memsets"))

    def calls(steps):
        x, lengths = gpuarray.ones((steps, 2, 2), np.float64), to_gpu(np.int32([1, 2]))
        rnn.backward(rnn(x, lengths=lengths))  # one-off set-up
        return np.array([work(rnn, x, lengths=lengths), work(rnn.backward, rnn.data)])

    short, long = calls(3), calls(8)
    assert list(long - short) == [each * 5, each * 5]
    assert max(short) <= 2 * 3 + 10


def test_assigning_to_a_part_of_the_weights_copies_in(device):
    rnn = RNN(2, 3)
    rnn.params[0]["wi"] = np.full((3, 2), 7)
    assert (rnn.W.get() == 7).sum() == 6
    with pytest.raises(KeyError):
        rnn.params[0]["wf"] = np.zeros((3, 2))
