"""Composite beyond its rows of the table: what it refuses, what it costs, and what it does with other layers."""

import numpy as np
import pytest

import gpublas
from gpublas import ElementwiseKernel, gpuarray
from gpublas.gpuarray import to_gpu
from layers import (
    RNN,
    SGD,
    Activation,
    Add,
    Buffer,
    Composite,
    Dropout,
    Embedder,
    Graph,
    Identity,
    Linear,
    Module,
    ModuleError,
    Mul,
    Penalty,
    Scan,
    Sequential,
    StraightThrough,
    Variable,
    gradCheck,
    inference,
    stopGradient,
)
from tests.layers.custom import Pair, Product
from tests.support import assertClose, assertSame, launches, sample

pytestmark = pytest.mark.usefixtures("device")
X = sample((4, 3))


class Made(Composite):
    """A Composite of a function of (itself, the data), which holds the keywords as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, data, **options):
        return self.function(self, data, **options)


def passes(net, x=X, **arguments):
    return net.backward(gpuarray.ones_like(net(to_gpu(x))), **arguments)


def gradients(net):
    return [var.grad.get() for var in net.vars.values() if var.isTrained]


def test_a_layer_used_twice_gets_the_sum_and_shows_its_last_call():
    net = Made(lambda self, x: self.fc(x) + self.fc(2 * x), fc=Linear(3, 2))
    passes(net)
    assertClose(net.getVar("fc.W").grad, 3 * X.T @ np.ones((4, 2)), 16, 10)
    assertSame(net.fc.inData, 2 * X)
    assert net.fc.grad.shape == X.shape


def test_a_three_method_layer_and_its_children_get_back_each_calls_attributes():
    net = Made(lambda self, x: self.pair(self.pair(x)), pair=Pair(Sequential([Product(), Dropout()]), Product()))
    gradCheck(net, X)


def test_a_layer_that_returns_its_input_keeps_its_own_gradient():
    net = Made(lambda self, x: self.penalty(x) + 2 * x, penalty=Penalty("l2", 4))
    assertClose(passes(net), 3 - X, 4, 4)
    assertSame(
        passes(Made(lambda self, x: self.sign(x)[::2] * 3, sign=StraightThrough("sign")))[:, 0], np.float32([3, 0] * 2)
    )


def test_a_penalty_whose_output_is_dropped_still_counts():
    def forward(self, x):
        self.penalty(x)
        return 2 * x

    net = Made(forward, penalty=Penalty("l2", 4))
    assertClose(passes(net), 2 - X, 4, 4)
    gradCheck(Made(lambda self, x: self.net(x) + self.net(x * x), net=net), X)


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_a_variable_that_the_pass_does_not_reach_decays(momentum):
    net = Made(lambda self, x: stopGradient(self.idle(x)) * x, idle=Linear(3, 3), spare=Variable(gpuarray.ones(2)))
    for var in net.vars.values():
        var.grad.fill(4)
    assertSame(passes(net, momentum=momentum), net.idle.data)
    assert all((grad == 4 * momentum).all() for grad in gradients(net))


def test_a_variable_is_known_through_a_view_made_earlier_and_as_a_layers_input():
    net = Made(lambda self, x: x @ self.corner + self.fc(self.W)[:1], W=Variable(sample((3, 4))), fc=Linear(4, 2))
    net.corner = net.W[:, 1:3]
    passes(net)
    expected = np.zeros((3, 4))
    expected[:, 1:3] = X.sum(0)[:, None]
    expected[0] += 4 * net.fc.W.get().sum(1)
    assertClose(net.getVar("W").grad, expected, 16, 10)


def test_an_input_that_is_also_its_variable_gives_two_gradients():
    net = Made(lambda self, x: x * 2 + self.v * 3, v=Variable(X))
    assertSame(net.backward(gpuarray.ones_like(net(net.v))), np.full_like(X, 2))
    assertSame(net.getVar("v").grad, np.full_like(X, 3))


@pytest.mark.parametrize("use", [lambda other, x: other(x), lambda other, x: x @ other.W.T])
def test_a_trainable_variable_that_it_does_not_hold_is_refused(use):
    other = Linear(3, 3, name="other")
    with pytest.raises(ModuleError, match="Made: .*does not hold.*stopGradient"):
        Made(lambda _, x: use(other, x))(to_gpu(X))
    passes(Made(lambda _, x: x * stopGradient(use(other, x))))
    expected = passes(Made(lambda self, x: use(self.other, x), other=other))
    other.freeze().getVar("W").grad.fill(7)
    assertSame(passes(Made(lambda _, x: use(other, x))), expected)
    assert (other.getVar("W").grad.get() == 7).all()


def test_a_layer_that_is_appended_after_the_first_call_is_held():
    net, late = Made(lambda self, x: self.blocks[-1](x), blocks=[Identity()]), Linear(3, 3)
    passes(late), passes(net)
    net.blocks.append(late)
    passes(net, scale=2)
    assertSame(net.getVar("blocks[1].b").grad, np.float32([8, 8, 8]))


def test_a_sparse_table_cannot_be_used_directly():
    net = Made(lambda self, ids: self.table(ids) @ self.table.W.T, table=Embedder(5, 2, sparse=True))
    with pytest.raises(ModuleError, match="sparse=False"):
        net(to_gpu([1, 2]))
    gradCheck(Made(net.function, table=Embedder(5, 2)), np.int32([1, 2, 1]))


def test_an_operation_without_a_gradient_is_named():
    twice = ElementwiseKernel("float *y, const float *x", "y[i] = 2 * x[i]", "twice")

    def forward(self, x):
        twice(y := gpuarray.empty_like(x), self.fc(x))
        return y

    with pytest.raises(ModuleError, match="Made: .*twice"):
        passes(Made(forward, fc=Linear(3, 3)))


@pytest.mark.parametrize("target", ["x", "h", "self.fc.W", "self.gain"])
def test_a_write_to_what_the_backward_pass_needs_is_refused_before_it_happens(target):
    def forward(self, x):
        h = self.fc(x) + self.gain * 1
        y = self.fc(h) @ self.fc.W
        {"x": x, "h": h, "self.fc.W": self.fc.W, "self.gain": self.gain}[target].fill(0)
        return y

    net, x = Made(forward, fc=Linear(3, 3), gain=Variable(gpuarray.ones(3))), to_gpu(X)
    with pytest.raises(ModuleError, match="fill: cannot write in place"):
        net(x)
    assert x.get().all() and net.gain.get().all() and net.fc.W.get().all()


class Stashing(Module):
    def updateData(self, data):
        self.square = data * data
        self.data = data + 1

    def updateGrad(self, grad):
        self.grad = grad


@pytest.mark.parametrize("read", [lambda self: self.inner[1].square, lambda self: self.inner[0].data])
def test_an_array_from_inside_a_layer_is_no_silent_constant(read):
    def build(wrap):
        return Made(lambda self, x: self.inner(x) + wrap(read(self)), inner=Sequential([Linear(3, 3), Stashing()]))

    with pytest.raises(ModuleError, match="Sequential made, but did not return.*stopGradient"):
        passes(build(lambda x: x))
    passes(build(stopGradient))


@pytest.mark.parametrize("recompute", [False, True])
def test_an_array_that_reaches_an_inner_composite_by_an_attribute_is_refused(recompute):
    def forward(self, x):
        self.inner.context = self.fc(x)
        return self.inner(x)

    net = Made(forward, fc=Linear(3, 3), inner=Made(lambda self, x: x * self.context, recompute=recompute))
    with pytest.raises(ModuleError, match=r"Made\[inner\]: Made: uses an array of Made that is not in its data"):
        net(to_gpu(X))


def test_an_option_is_a_constant_unless_it_needs_a_gradient():
    def forward(self, data):
        return self.inner(self.fc(data[0]), mask=data[1])

    net = Made(forward, fc=Linear(3, 3), inner=Made(lambda _, x, mask: x * mask))
    grad = gpuarray.ones_like(net([to_gpu(X), to_gpu(X)]))
    net.backward(grad, updGrad=False)
    assertClose(net.getVar("fc.b").grad, X.sum(0), 8, 4)
    with pytest.raises(ModuleError, match="an option of Made, .* needs a gradient"):
        net.backward(grad)


@pytest.mark.parametrize("mode", ["gru", "lstm"])
def test_a_recurrent_state_passes_gradients_from_an_encoder_to_a_decoder(mode):
    def forward(self, data):
        last = self.encoder(data[0])
        return self.decoder(data[1], state=self.encoder.state) + last

    net = Made(forward, encoder=RNN(2, 3, mode=mode), decoder=RNN(2, 3, mode=mode, getSequences=True))
    gradCheck(net, [sample((4, 2, 2)), sample((3, 2, 2), seed=1)])


def test_a_buffer_is_written_in_forward_and_follows_the_layer(tmp_path):
    def forward(self, x):
        self.mean += (stopGradient(x).mean(0) - self.mean) / 2
        self.calls += 1
        return x - self.mean

    def build():
        return Made(forward, mean=Buffer(np.zeros(3)), calls=Buffer(np.int64(0))).calcMode("float16")

    net = build()
    passes(net, X.astype(np.float16))
    SGD(1, weightDecay=1).setupOn(net).update()
    net.save(tmp_path / "net")
    twin = build().load(tmp_path / "net")
    assert (twin.mean.dtype, twin.calls.dtype, twin.calls.item()) == (np.float32, np.int64, 1)
    assertClose(twin.mean, X.mean(0) / 2, 2**14, 1)


def test_addLoss_is_refused_outside_a_call_and_for_many_values():
    with pytest.raises(ModuleError, match="only in forward"):
        Made(None).addLoss(gpuarray.zeros(()))
    with pytest.raises(ModuleError, match="needs a 0-d array"):
        Made(lambda self, x: self.addLoss(x))(to_gpu(X))


def test_a_nested_block_takes_the_launches_of_a_graph():
    def composite(depth):
        inner = Sequential([Linear(3, 3), Activation("tanh"), *([composite(depth - 1)] if depth else [])])
        return Made(lambda self, x: x + self.inner(x), inner=inner)

    def graph(depth):
        inner = Sequential([Linear(3, 3), Activation("tanh"), *([graph(depth - 1)] if depth else [])])
        x = Identity().node()
        return Graph(x, Add().node(x, inner.node(x)))

    def count(net):
        x = to_gpu(X)
        net.backward(net(x))
        return launches(lambda: net.backward(net(x)))

    ours, theirs = count(composite(5)), count(graph(5))
    assert ours["gemm"] == theirs["gemm"] == 18 and ours.total() == theirs.total()


def test_a_layer_called_under_inference_inside_forward_is_refused_unless_it_is_stopped():
    def forward(self, x, wrap):
        y = self.fc(x)
        with inference():
            return y * wrap(self.fc(2 * x))

    net = Made(forward, fc=Linear(3, 3))
    grad = gpuarray.ones_like(net(to_gpu(X), wrap=stopGradient))
    net.backward(grad)
    assertClose(net.getVar("fc.W").grad, X.T @ (2 * X @ net.fc.W.get()), 32, 10)
    net(to_gpu(X), wrap=lambda x: x)
    with pytest.raises(ModuleError, match="inference"):
        net.backward(grad)


def test_errors_name_the_attribute_and_leave_the_thread_untraced():
    net = Made(lambda self, x: self.heads["age"](x), heads={"age": Linear(5, 1)})
    with pytest.raises(ModuleError, match=r"Made\[heads\[age\]\]: Linear: got shape"):
        net(to_gpu(X))
    assert gpublas.autodiff.currentTracer() is None
    with pytest.raises(ModuleError, match="Made, its output: got NoneType"):
        Made(lambda self, x: None)(to_gpu(X))
    with pytest.raises(NotImplementedError, match="Composite does not define forward"):
        Composite()(to_gpu(X))


def test_only_a_composite_has_its_names():
    assert not any(
        hasattr(kind, name) for kind in (Module, Sequential, Scan) for name in ("forward", "recompute", "addLoss")
    )


def test_a_child_that_is_driven_by_its_three_methods_is_restored_for_each_call():
    class Cube(Module):
        def updateData(self, data):
            self.slope, self.data = 3 * data * data, data * data * data

        def updateGrad(self, grad):
            self.grad = grad * self.slope

    class Driver(Module):
        def __init__(self):
            super().__init__()
            self.cube = Cube()

        def updateData(self, data):
            self.cube.updateData(data)
            self.data = self.cube.data

        def updateGrad(self, grad):
            self.cube.updateGrad(grad)
            self.grad = self.cube.grad

    gradCheck(Made(lambda self, x: self.inner(x) + self.inner(x + 1), inner=Driver()), X)


def test_a_container_finds_its_way_back_anew_when_shapes_or_flags_change():
    net = Sequential([Linear(3, 3), Activation("tanh")])
    for rows, updGrad in [(4, False), (4, True), (2, True), (4, True)]:
        grad = passes(net, X[:rows], updGrad=updGrad)
        slopes = 1 - net.data.get().astype(float) ** 2
        assertClose(net[0].getVar("b").grad, slopes.sum(0), 8, rows)
        assert (grad is not None and grad.shape) == (updGrad and (rows, 3))


class Gate(Module):
    """It multiplies by an array that is not in its data."""

    def updateData(self, data, extra=None):
        self.forBackward = extra["factor"] if extra else self.factor
        self.data = data * self.forBackward

    def updateGrad(self, grad):
        self.grad = grad * self.forBackward


@pytest.mark.parametrize("factor", [lambda self, x: self.linear(x), lambda self, x: self.linear.b])
@pytest.mark.parametrize("byOption", [False, True])
def test_a_layer_may_read_only_constants_beside_its_data(factor, byOption):
    def forward(self, x):
        if byOption:
            return self.gate(x, extra={"factor": self.treat(factor(self, x))})
        self.gate.factor = self.treat(factor(self, x))
        return self.gate(x)

    net = Made(forward, linear=Linear(3, 3), gate=Gate(), treat=lambda x: x)
    with pytest.raises(ModuleError, match="Gate, or an array that it reads, needs a gradient"):
        passes(net)
    net.treat = stopGradient
    assertSame(passes(net), np.broadcast_to(net.gate.forBackward.get(), X.shape))


def test_the_result_of_an_earlier_layer_of_its_container_must_be_in_its_data():
    first = Linear(3, 3)
    with pytest.raises(ModuleError, match="uses an array of Sequential that is not in its data"):
        passes(Sequential([Sequential([first]), Activation("tanh"), Made(lambda self, x: x + first.data)]))
    net = Sequential([first, Activation("tanh"), Made(lambda self, x: x + stopGradient(first.data))])
    assertSame(passes(net), passes(net[:2]))


@pytest.mark.parametrize("use", [lambda self, x: x * self.level, lambda self, x: self.times([x, self.level])])
@pytest.mark.parametrize("twice", [lambda one: Sequential([one, one]), lambda one: Made(twiceThrough, inner=one)])
def test_each_call_keeps_the_value_that_it_gave_a_buffer(use, twice):
    def forward(self, x):
        self.level += 1
        return use(self, x)

    net = twice(Made(forward, level=Buffer(gpuarray.ones((4, 3))), times=Mul()))
    assertSame(passes(net), np.full((4, 3), 2 * 3, np.float32))


def twiceThrough(self, x):
    return self.inner(self.inner(x))


def test_a_constant_that_an_inner_composite_needs_cannot_be_written():
    def forward(self, x):
        y = self.inner(x)
        self.inner.factor.fill(2)
        return y

    with pytest.raises(ModuleError, match="fill: cannot write in place"):
        passes(Made(forward, inner=Made(lambda self, x: x * self.factor, factor=gpuarray.ones(3))))


@pytest.mark.parametrize(
    "change",
    [
        lambda net, spare: net.blocks.reverse(),
        lambda net, spare: net.blocks.append(spare),
        lambda net, spare: net.blocks.__setitem__(0, spare),
        lambda net, spare: net.more.update(last=spare),
        lambda net, spare: setattr(net, "more", {"last": spare}),
    ],
)
def test_recordings_and_passes_follow_changes_to_lists_and_dicts_of_children(change):
    def forward(self, x):
        for block in [*self.blocks, *self.more.values()]:
            x = block(x)
        return x

    inner, spare = Made(forward, blocks=[Linear(3, 3), Linear(3, 3)], more={}), Linear(3, 3)
    passes(spare)
    net, x = Sequential([inner]), to_gpu(X)
    step = gpublas.record(lambda x: net.backward(net(x)))
    before = [step(x).get() for _ in range(4)][-1]
    change(inner, spare)
    after = step(x).get()
    assertSame(after, net.backward(net(x)))
    assert not np.array_equal(before, after)
