"""Iterables of batches, accumulation, added losses, callbacks, validation and early stopping."""

import pickle

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, random
from layers import (
    CTC,
    MSE,
    RNN,
    SGD,
    Activation,
    Adam,
    BatchNorm,
    Composite,
    CrossEntropy,
    Dropout,
    Embedder,
    Linear,
    Loss,
    ModuleError,
    MomentumSGD,
    Penalty,
    Sequential,
    Trainer,
    Transpose,
    Validator,
    predict,
)
from tests.training.test_files import bits
from tests.training.test_trainer import OwnMSE, Spy, descend, problem

X, Y = problem(23)
LABELS = np.where(np.arange(23) % 8 < 5, -1, np.arange(23) % 2)  # some batches of 4 have none that counts


def cut(*arrays, size=4):
    return [tuple(array[start : start + size] for array in arrays) for start in range(0, len(arrays[0]), size)]


def weights(net):
    return np.concatenate([var.data.get().astype(float).ravel() for var in net.vars.values()])


class Shrunk(Composite):
    """It adds weight·mean(y²) to the loss."""

    def __init__(self, weight=0.5, recompute=False):
        super().__init__()
        self.linear, self.weight, self.recompute, self.runs = Linear(4, 2), weight, recompute, []

    def forward(self, x):
        self.runs.append(1)
        y = self.linear(x)
        self.addLoss(self.weight * (y * y).mean())
        return y


def halfSquares():
    return Loss(lambda pred, target: ((pred - target) ** 2).mean() / 2)


@pytest.mark.parametrize("cost", [MSE, halfSquares])
@pytest.mark.parametrize("recompute", [False, True])
def test_added_losses_are_reported_with_the_costs_error_in_a_recorded_step(device, cost, recompute):
    net = Shrunk(recompute=recompute)
    y = X @ net.linear.W.get()
    errors = Trainer(net, cost(), SGD(0), 2).trainFromHost(X, Y, 3)
    assert errors == pytest.approx([((y - Y) ** 2).mean() / 2 + (y**2).mean() / 2] * 3, rel=1e-5)
    assert len(net.runs) == 5 * (1 + recompute)
    assert Validator(net, cost(), 5).validateFromHost(X, Y) == pytest.approx(((y - Y) ** 2).mean() / 2, rel=1e-5)
    np.testing.assert_allclose(predict(net, X, 5), y, atol=1e-5)


def test_an_added_loss_that_is_not_finite_stops_the_training():
    with pytest.raises(FloatingPointError):
        Trainer(Shrunk(np.inf), MSE(), SGD(0)).trainFromHost(X, Y)


def test_a_loss_takes_lists_and_integer_labels():
    def picked(pred, target):
        labels, factors = target
        return (gpublas.take(pred.reshape(-1), labels + 2 * gpuarray.arange(len(pred), dtype="int64")) * factors).mean()

    net, labels = Linear(4, 2), np.arange(23) % 2
    expected = ((X @ net.W.get())[np.arange(23), labels] * Y[:, 0]).mean()
    assert Trainer(net, Loss(picked), SGD(0), 4).trainFromHost(X, [labels, Y[:, 0]]) == pytest.approx([expected], 1e-5)


CHANGES = {
    "dropout": lambda trainer: setattr(trainer.module[0], "p", 0),
    "weightDecay": lambda trainer: setattr(trainer.optimizer, "weightDecay", 0.5),
    "own attribute": lambda trainer: setattr(trainer.module[1], "weight", 3),
    "freeze": lambda trainer: trainer.module[1].freeze(),
    "batchsize": lambda trainer: setattr(trainer, "batchsize", 7),
    "accumulate": lambda trainer: setattr(trainer, "accumulate", 2),
    "shuffle": lambda trainer: setattr(trainer, "shuffle", False),
    "optimizer": lambda trainer: setattr(trainer, "optimizer", Adam(0.1)),
    "cost": lambda trainer: setattr(trainer, "cost", Loss(lambda pred, target: abs(pred - target).mean())),
    "calcMode": lambda trainer: trainer.optimizer.setupOn(trainer.module.calcMode("float64")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_callback_changes_takes_effect(device, change):
    def start():
        random.seed(0)
        return Trainer(Sequential([Dropout(0.25), Shrunk(), Linear(2, 2)]), MSE(), SGD(0.05), 4)

    apart = start()
    expected = apart.trainFromHost(X, Y)
    CHANGES[change](apart)
    expected += apart.trainFromHost(X, Y)

    trainer = start()
    trainer.callback = lambda epoch, _: CHANGES[change](trainer) if epoch == 1 else None
    assert trainer.trainFromHost(X, Y, 2) == expected
    assert bits(trainer.module) == bits(apart.module)


def test_a_callback_that_only_looks_keeps_the_recording():
    net = Sequential([Spy(np.inf), Linear(4, 2)])
    trainer = Trainer(net, MSE(), SGD(0.1), 23, callback=lambda *_: (predict(net[1], X), trainer.history))
    trainer.trainFromHost(X, Y, 9)
    assert len(net[0].runs) == 3


class Tensor:
    """As another library's."""

    def __init__(self, array):
        self._array, self.shape = array, array.shape

    def __array__(self, dtype=None, copy=None):
        return self._array


class Loader:
    """As a DataLoader, it yields lists. It also reuses its buffers."""

    def __iter__(self):
        room = np.empty((4, 4))
        for x, y in cut(X, Y):
            room[: len(x)] = x
            yield [Tensor(room[: len(x)]), Tensor(y)]


def frames():
    pandas = pytest.importorskip("pandas")
    return cut(pandas.DataFrame(X).astype({0: "Float64"}), pandas.DataFrame(Y))


ITERABLES = {
    "list": lambda: cut(X, Y),
    "loader": Loader,
    "frames": frames,
    "nested lists": lambda: [(x.tolist(), y.tolist()) for x, y in cut(X, Y)],
    "device": lambda: cut(gpuarray.to_gpu(X), gpuarray.to_gpu(Y)),
}


@pytest.mark.parametrize("kind", ITERABLES)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_any_iterable_trains_as_numpy_does(device, kind, accumulate):
    net = Sequential([Spy(np.inf), Linear(4, 2)])
    W, error = descend(net[1], X, Y, 4 * accumulate, [0.1] * 6)
    trainer = Trainer(net, MSE(), SGD(0.1), accumulate=accumulate)
    assert trainer.train(ITERABLES[kind]()) == pytest.approx([error], rel=1e-5)
    np.testing.assert_allclose(net[1].W.get(), W, atol=1e-5)
    assert len(net[0].runs) < 6
    first, second = trainer.train(ITERABLES[kind](), 2)
    assert second < first < error


def test_a_generator_serves_one_epoch():
    trainer = Trainer(Linear(4, 2), MSE(), SGD(0))
    assert trainer.train(iter(cut(X, Y))) == pytest.approx(trainer.trainFromHost(X, Y))


def speech():
    rng = np.random.default_rng(0)
    x, lengths, counts = rng.normal(size=(6, 7, 3)), rng.integers(4, 7, 7), rng.integers(0, 3, 7)
    labels, ends = rng.integers(1, 4, counts.sum()), np.cumsum([0, *counts])
    batches = [
        (x[:, a:b], [labels[ends[a] : ends[b]], counts[a:b]], {"lengths": lengths[a:b]})
        for a, b in ((0, 3), (3, 6), (6, 7))
    ]
    return batches, (x, [labels, counts], {"lengths": lengths})


def test_batches_may_be_time_major_and_carry_lengths(device):
    batches, (x, target, options) = speech()

    def trainer(**settings):
        random.seed(0)
        return Trainer(RNN(3, 4, getSequences=True), CTC(), SGD(0.1), 3, shuffle=False, **settings)

    one, other = trainer(validation=batches), trainer(validation=(x, target, options))
    assert one.train(batches, 2) == pytest.approx(other.trainFromHost(x, target, 2, **options))
    assert one.history["validationError"] == pytest.approx(other.history["validationError"])


def test_batches_of_different_lengths_count_by_their_terms():
    rng = np.random.default_rng(0)
    texts = [rng.integers(0, 5, shape) for shape in ((2, 6), (3, 1), (1, 4))]
    flat = np.concatenate([text.ravel() for text in texts])[:, None]

    def trained(batches, accumulate):
        random.seed(0)
        net = Sequential([Embedder(5, 5, sparse=True), Transpose((0, 2, 1))]).calcMode("float64")
        return [*Trainer(net, CrossEntropy(), SGD(1), accumulate=accumulate).train(batches, 2), *weights(net)]

    np.testing.assert_allclose(trained([(x, 4 - x) for x in texts], 3), trained([(flat, 4 - flat)], 1), rtol=1e-12)


def mlp(*more, dtype="float64"):
    return Sequential([Linear(4, 4), Activation("tanh"), *more, Shrunk() if more else Linear(4, 2)]).calcMode(dtype)


def adding():
    net = mlp()
    net.getVar("0.W").gradReq = "add"
    return net


RUNS = {
    "plain": (mlp, MSE, Y),
    "ignored labels": (mlp, lambda: CrossEntropy(ignoreLabel=-1), LABELS),
    "ignored labels and added losses": (lambda: mlp(Penalty("l2", 0.3)), lambda: CrossEntropy(ignoreLabel=-1), LABELS),
    "own cost": (adding, OwnMSE, Y),
    "loss": (mlp, halfSquares, Y),
    "made late": (lambda: Linear(None, 2).calcMode("float64"), MSE, Y),
}


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("way", ["arrays", "batches"])
def test_accumulating_equals_the_large_batch(device, name, way):
    build, cost, target = RUNS[name]

    def trained(size, accumulate):
        random.seed(0)
        optimizer = MomentumSGD(1, clipNorm=0.3)
        trainer = Trainer(build(), cost(), optimizer, size, accumulate=accumulate, schedule=lambda step: 1 / (2 + step))
        errors = trainer.trainFromHost(X, target, 3) if way == "arrays" else trainer.train(cut(X, target, size=size), 3)
        return [*errors, optimizer.learnRate, *weights(trainer.module)]

    np.testing.assert_allclose(trained(4, 4), trained(16, 1), rtol=1e-10, atol=1e-12)


def test_accumulating_under_a_loss_scale_skips_and_counts_whole_updates(device):
    def trained(size, accumulate):
        random.seed(0)
        net, cost = mlp(dtype="float16"), CrossEntropy(ignoreLabel=-1)
        optimizer = SGD(0.5).scaleLoss(cost, initial=16, growAfter=2)
        errors = Trainer(net, cost, optimizer, size, accumulate=accumulate).trainFromHost(X, LABELS, 2)
        return [optimizer.lossScale, *errors, *weights(net)]

    np.testing.assert_allclose(accumulated := trained(4, 3), trained(12, 1), atol=3e-3)
    assert accumulated[0] == 64

    net, cost = Linear(4, 2).calcMode("float16"), MSE()
    before, optimizer = bits(net), SGD(0.5).scaleLoss(cost, initial=1024)
    Trainer(net, cost, optimizer, 4, accumulate=6).trainFromHost(X, np.where(np.arange(23)[:, None] == 5, 6e4, Y))
    assert (bits(net), optimizer.lossScale) == (before, 512)


def test_a_backward_pass_that_reads_only_now_and_then_is_not_added_twice():
    class Late(Spy):
        def updateGrad(self, grad):
            if len(self.runs) == 3:
                grad.get()
            self.grad = grad

    net = Sequential([Linear(4, 4), Late(np.inf), Linear(4, 2)])
    twin = pickle.loads(pickle.dumps(Sequential([net[0], net[2]])))
    Trainer(net, MSE(), SGD(0.1), 4, shuffle=False, accumulate=4).trainFromHost(X, Y)
    Trainer(twin, MSE(), SGD(0.1), 16, shuffle=False).trainFromHost(X, Y)
    np.testing.assert_allclose(weights(net), weights(twin), atol=1e-6)


@pytest.mark.parametrize("asBatches", [False, True])
def test_validation_is_measured_in_eval_mode_after_each_epoch(device, asBatches):
    net, cost, seen = Sequential([Dropout(), Shrunk()]), CrossEntropy(ignoreLabel=-1), []

    def look(epoch, error):
        y, kept = predict(net, X).astype(float), LABELS >= 0
        losses = np.log(np.exp(y).sum(1)) - y[np.arange(23), LABELS]
        seen.append([epoch, error, 0.1, losses[kept].mean() + (y**2).mean() / 2, (y.argmax(1) != LABELS)[kept].mean()])
        assert cost._samples == 9

    trainer = Trainer(net, cost, SGD(0.1), 4, validation=cut(X, LABELS) if asBatches else (X, LABELS), callback=look)
    trainer.trainFromHost(X[:9], np.arange(9) % 2, 2)
    assert list(trainer.history) == ["epoch", "error", "learnRate", "validationError", "validationMeasure"]
    np.testing.assert_allclose(np.transpose(list(trainer.history.values())), seen, rtol=1e-5)


def test_validation_changes_nothing_of_the_training():
    def trained(**settings):
        random.seed(0)
        net = Sequential([BatchNorm(4), Dropout(), Linear(4, 2)])
        return Trainer(net, OwnMSE(), Adam(0.1), 4, **settings).trainFromHost(X, Y, 3), bits(net)

    assert trained(validation=(X[:7], Y[:7])) == trained()


def test_the_history_goes_on_over_calls_with_lists_of_one_length():
    trainer = Trainer(Linear(4, 2), MSE(), SGD(0.1))
    errors = trainer.trainFromHost(X, Y, 2)
    trainer.validation = (X, Y)
    trainer = pickle.loads(pickle.dumps(trainer))
    errors += trainer.train(cut(X, Y))
    assert (trainer.history["epoch"], trainer.history["error"]) == ([1, 2, 3], errors)
    assert np.isnan(trainer.history["validationError"]).tolist() == [True, True, False]


@pytest.mark.parametrize(("epochs", "run"), [(20, 6), (4, 4)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_early_stopping_restores_the_best_weights(device, epochs, run, dtype):
    """The bias goes 0, 1/2, 3/4, 7/8 … towards 1, and the validation wants 7/8."""
    net, x, seen = Sequential([BatchNorm(1), Linear(1, 1, wscale=0)]).calcMode(dtype), np.ones((4, 1)), []
    trainer = Trainer(net, MSE(), SGD(0.5), validation=(x, x * 7 / 8), patience=3)
    trainer.callback = lambda *_: seen.append(bits(net))
    assert len(trainer.trainFromHost(x, x, epochs)) == run
    assert (bits(net), net[1].b.get().tolist()) == (seen[2], [7 / 8])
    trainer.patience = None
    trainer.trainFromHost(x, x)
    assert net[1].b.get().tolist() == [15 / 16]


def test_a_subclass_keeps_its_own_attributes_unless_it_passes_the_settings_on():
    class Own(Trainer):
        def __init__(self, **settings):
            self.history = "its own"
            super().__init__(Linear(4, 2), MSE(), SGD(0), **settings)
            self.patience = 1

    assert len(Own().trainFromHost(X, Y, 5)) == 5
    assert len((own := Own(validation=(X, Y))).trainFromHost(X, Y, 5)) == 2
    assert own.history == "its own"


def sparse():
    return pytest.importorskip("scipy.sparse").csr_matrix(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.train(iter(cut(X, Y)), 2), "used up after one of the 2 epochs"),
        (lambda t: t.train([]), "no batches"),
        (lambda t: t.train(5), "int for batches"),
        (lambda t: t.train(X, Y), "trainFromHost takes arrays"),
        (lambda t: t.train((X, Y)), r"ndarray for a batch, needs \(data, target\)"),
        (lambda t: t.train([(X, Y, Y)]), "tuple of 3 for a batch"),
        (lambda t: t.train([({"x": X}, Y)]), "dict for data"),
        (lambda t: t.train([(X, Y, {"length": LABELS})]), "got 'length' with the data"),
        (lambda t: t.train([(sparse(), Y)]), "sparse csr_matrix for data.*toarray"),
        (lambda t: t.trainFromHost(sparse(), Y), "sparse csr_matrix for data.*toarray"),
        (lambda t: predict(t.module, sparse()), "sparse csr_matrix for data.*toarray"),
        (lambda t: setattr(t, "patience", 2) or t.trainFromHost(X, Y), "patience needs validation"),
        (lambda t: setattr(t, "validation", (X, Y[1:])) or t.trainFromHost(X, Y), "validation: .* has 22"),
        (lambda t: setattr(t, "validation", (X[:, 1:], Y)) or t.trainFromHost(X, Y), "needs .…, 4."),
        (lambda t: setattr(t, "validation", 0.1) or t.trainFromHost(X, Y), "float for validation"),
        (lambda t: setattr(t, "validation", iter(cut(X, Y))) or t.trainFromHost(X, Y, 2), "validation, which is used"),
        (lambda t: setattr(t, "patience", 0), "patience=0"),
        (lambda t: setattr(t, "accumulate", 1.5), "accumulate"),
    ],
)
def test_what_cannot_be_taken_is_refused_before_any_step(call, message):
    before = bits(net := Linear(4, 2))
    with pytest.raises((ModuleError, TypeError), match=message):
        call(Trainer(net, MSE(), SGD(0.1)))
    assert bits(net) == before


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ((X, Y[:, 0]), "float64 where the first batch had integers"),
        ((X[:0], LABELS[:0]), "no samples"),
        ((X, LABELS, {"lengths": LABELS}), "the first had"),
    ],
)
def test_a_batch_that_is_unlike_the_first_is_named(second, message):
    with pytest.raises(ModuleError, match=message):
        Trainer(Linear(4, 2), CrossEntropy(-1), SGD(0.1)).train([(X, LABELS), second])
