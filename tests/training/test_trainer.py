import gc
import io
import sys

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, memPool
from layers import (
    CTC,
    MSE,
    RNN,
    SGD,
    Activation,
    Adam,
    Add,
    Concat,
    Cost,
    CrossEntropy,
    Dropout,
    Embedder,
    Flatten,
    Identity,
    Linear,
    Module,
    ModuleError,
    Parallel,
    Replicate,
    Scan,
    Sequential,
    Trainer,
    Transpose,
    Validator,
    predict,
)
from layers._training import feed


def problem(count=50):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, 4)), rng.normal(size=(count, 2))


def descend(linear, x, y, batchsize, rates):
    """Plain SGD on the samples in order, in float64: the weights, and the mean error."""
    W, b, total = linear.W.get().astype(float), linear.b.get().astype(float), 0
    for start, rate in zip(range(0, len(x), batchsize), rates, strict=False):
        rows = x[start : start + batchsize]
        d = y[start : start + batchsize] - rows @ W - b
        total += (d**2).mean() / 2 * len(d)
        W, b = W + rate * rows.T @ d / d.size, b + rate * d.sum(0) / d.size
    return W, total / len(x)


class Spy(Module):
    """Passes its input on, and counts the runs of its Python. From run `readsFrom` on, it reads the input."""

    def __init__(self, readsFrom=1):
        super().__init__()
        self.readsFrom, self.runs, self.seen = readsFrom, [], []

    def updateData(self, data):
        self.runs.append(1)
        if len(self.runs) >= self.readsFrom:
            self.seen.append(data.get())
        self.data = data

    def updateGrad(self, grad):
        self.grad = grad


class Lookup(Module):
    def updateData(self, data):
        self.data = gpublas.take(gpuarray.arange(300, dtype=np.float32), data)


@pytest.fixture
def smallTrays(monkeypatch):
    monkeypatch.setattr(feed, "_TRAY_BATCHES", 2)


@pytest.mark.parametrize("readsFrom", [1, 3, np.inf])
def test_an_epoch_equals_numpy_whether_or_not_it_can_be_recorded(device, smallTrays, readsFrom):
    x, y = problem()
    net = Sequential([Spy(readsFrom), Linear(4, 2)])
    W, error = descend(net[1], x, y, 4, [0.1] * 13)
    errors = Trainer(net, MSE(), SGD(0.1), 4, shuffle=False).trainFromHost(x, y)
    np.testing.assert_allclose(errors, [error], rtol=1e-5)
    np.testing.assert_allclose(net[1].W.get(), W, atol=1e-5)
    assert len(net[0].runs) == {1: 13, 3: 13, np.inf: 4}[readsFrom]


def test_the_schedule_goes_on_from_the_optimizers_step():
    x, y = problem(40)
    net = Linear(4, 2)
    W, _ = descend(net, np.tile(x, (2, 1)), np.tile(y, (2, 1)), 4, 0.3 / np.arange(1, 21))
    optimizer = SGD(5)
    for _ in range(2):
        Trainer(net, MSE(), optimizer, 4, shuffle=False, schedule=lambda step: 0.3 / (1 + step)).trainFromHost(x, y)
    np.testing.assert_allclose(net.W.get(), W, atol=1e-5)


def test_gradients_that_accumulate_are_cleared_for_each_step():
    x, y = problem()
    net = Linear(4, 2)
    net.vars["W"].gradReq = "add"
    W, _ = descend(net, x, y, 4, [0.1] * 13)
    Trainer(net, MSE(), SGD(0.1), 4, shuffle=False).trainFromHost(x, y)
    np.testing.assert_allclose(net.W.get(), W, atol=1e-5)


def test_shuffling_takes_each_sample_once_with_its_target_and_follows_the_seed(device, smallTrays):
    def orders(seed):
        gpublas.random.seed(seed)
        spy, x = Spy(), np.arange(23.0)[:, None]
        assert Trainer(spy, MSE(), SGD(0.1), 4).trainFromHost(x, x, epochs=2) == [0, 0]
        return np.concatenate(spy.seen).reshape(2, 23).tolist()

    first, second = orders(1)
    assert sorted(first) == sorted(second) == list(range(23)) != first != second
    assert orders(1) == [first, second] != orders(2)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        list,
        np.asfortranarray,
        *(lambda a, dtype=dtype: a.astype(dtype) for dtype in ("u1", "i1", "i2", "u4", "i8", "u8", ">i4")),
    ],
)
def test_data_and_labels_come_as_people_have_them(convert):
    x = np.random.default_rng(0).integers(0, 5, (30, 4))

    def errors(data, labels):
        gpublas.random.seed(0)
        net = Sequential([Flatten(), Linear(4, 5)])
        trained = Trainer(net, CrossEntropy(), Adam(), 8).trainFromHost(data, labels, 2)
        return trained, Validator(net, CrossEntropy()).validateFromHost(data, labels), predict(net, data).tolist()

    assert errors(convert(x), convert(x[:, 0])) == errors(x.astype(np.float32), x[:, 0].astype(np.int32))


def test_integers_are_ids_or_amounts_as_each_layer_needs(device):
    ids, linear = np.arange(240, dtype=np.uint8).reshape(60, 4), Linear(4, 2)
    looked, amounts = predict(Parallel([Lookup(), linear]), [ids, ids.astype(np.int64)], 7)
    np.testing.assert_array_equal(looked, ids.astype(np.float32), strict=True)
    np.testing.assert_allclose(amounts, ids @ linear.W.get(), atol=1e-3)
    assert Validator(Identity(), MSE()).validateFromHost(ids + 2.0, ids.astype(np.int64)) == 2


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_floats_take_the_modules_dtype(dtype):
    x, _ = problem()
    net = Linear(4, 2).calcMode(dtype)
    errors = Trainer(net, MSE(), SGD(0.3), 8).trainFromHost(x.astype(">f8"), x[:, :2].astype(np.float32), 10)
    assert errors[-1] < errors[0] / 50
    assert predict(net, x, 8).dtype == dtype


def test_lists_of_arrays_feed_modules_that_take_lists():
    x, y = problem()
    net = Sequential([Concat(1), Linear(4, 2)])
    W, _ = descend(net[1], x, y, 8, [0.1] * 7)
    Trainer(net, MSE(), SGD(0.1), 8, shuffle=False).trainFromHost([x[:, :2], x[:, 2:]], y)
    np.testing.assert_allclose(net[1].W.get(), W, atol=1e-5)
    np.testing.assert_array_equal(predict(Replicate(2), x, 8), np.float32([x, x]))


class OwnMSE(Cost):
    def calcGrad(self, pred, target):
        return (target - pred) / pred.size

    def calcError(self, pred, target):
        self.devErr[...] = ((target - pred) ** 2).mean() * (len(pred) / 2)
        self.accumErr += self.devErr


@pytest.mark.parametrize("getSequences", [False, True])
def test_a_time_major_module_takes_its_samples_from_axis_1(getSequences):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(7, 7, 3)), rng.normal(size=(7, 7, 7)[1 - getSequences :])  # no size gives an axis away
    net = Sequential([Activation("tanh"), RNN(3, 7, getSequences=getSequences)])
    whole = net(gpuarray.to_gpu(x.astype(np.float32))).get()
    error = ((whole - y) ** 2).mean() / 2
    np.testing.assert_allclose(predict(net, x, 3), whole, atol=1e-6)
    assert Validator(net, MSE(), 3).validateFromHost(x, y) == pytest.approx(error)
    for cost in (MSE(), OwnMSE()):
        assert Trainer(net, cost, SGD(0), 3).trainFromHost(x, y) == pytest.approx([error])
    np.testing.assert_allclose(predict(Sequential([Spy(), net]), x, 3, dataAxis=1), whole, atol=1e-6)
    np.testing.assert_allclose(predict(Sequential([Transpose((1, 0, 2)), net]), x.swapaxes(0, 1), 3), whole, atol=1e-6)


def test_a_mapped_file_may_be_larger_than_the_device(device, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4096, 1024), np.float32))
    x, net = np.load(tmp_path / "x.npy", mmap_mode="r"), Linear(1024, 1)
    memPool.setLimit(memPool.getStats()["usedBytes"] + x.nbytes // 3)
    errors = Trainer(net, MSE(), SGD(1e-3), 64).trainFromHost(x, x[:, :1])
    assert Validator(net, MSE()).validateFromHost(x[:200], x[:200, :1]) < errors[0] / 100


def test_evaluation_is_in_eval_mode_and_restores_each_layers_own():
    x, _ = problem()
    net = Sequential([Dropout(), Dropout().evalMode()])
    np.testing.assert_array_equal(predict(net, x, 8), x.astype(np.float32))
    assert Validator(net, MSE()).validateFromHost(x, x) == 0
    with pytest.raises(ModuleError, match="shape"):
        Validator(net, MSE()).validateFromHost(x, x[:, :1])
    assert [net.train, net[0].train, net[1].train] == [True, True, False]
    assert Trainer(net.evalMode(), MSE(), SGD(0)).trainFromHost(x, x)[0] > 0
    assert not net.train
    assert predict(Linear(4, 3), x[:0]).shape == (0, 3)


def test_ignored_labels_count_for_nothing_in_any_batch():
    logits, labels = np.eye(2)[[0] * 6], [1, -1, -1, 0, 0, 0]
    assert Validator(Identity(), CrossEntropy(ignoreLabel=-1), 3).validateFromHost(logits, labels) == 0.25


@pytest.mark.parametrize("batchsize", [1, 3])
def test_ignored_labels_count_for_nothing_in_an_epochs_error(device, batchsize):
    trainer = Trainer(Linear(1, 2, wscale=0), CrossEntropy(ignoreLabel=-1), SGD(0), batchsize)
    assert trainer.trainFromHost(np.ones((4, 1)), [0, -1, -1, -1], 2) == pytest.approx([np.log(2)] * 2)


def test_the_callback_sees_each_epoch_and_can_stop():
    seen = []
    trainer = Trainer(Linear(4, 2), MSE(), SGD(0.1), callback=lambda *told: seen.append(told) or len(seen) == 2)
    errors = trainer.trainFromHost(*problem(), epochs=5)
    assert seen == [(1, errors[0]), (2, errors[1])]
    assert len(errors) == 2


def test_the_bar_shows_only_on_a_terminal(monkeypatch):
    for terminal, progress in ((True, True), (True, False), (False, True)):
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda terminal=terminal: terminal
        Trainer(Linear(4, 2), MSE(), SGD(0.1), progress=progress).trainFromHost(*problem(), epochs=2)
        assert ("epoch 2/2: 100%" in stream.getvalue()) == bool(stream.getvalue()) == (terminal and progress)


def test_a_nan_stops_the_training_soon(device):
    x, y = problem(1000)
    x[70] = np.nan
    with pytest.raises(FloatingPointError, match="NaN .* epoch 1, in one of its batches 65 to 128"):
        Trainer(Linear(4, 2), MSE(), SGD(0.1), 1, shuffle=False).trainFromHost(x, y)


def test_steps_are_replayed_without_waits_or_uploads_of_their_own(onSim):
    trainer = Trainer(Linear(4, 2), MSE(), SGD(0.1), 1)
    trainer.trainFromHost(*problem(5))
    gc.collect()  # freeing what earlier tests have left waits too
    before = onSim.counts()
    trainer.trainFromHost(*problem(256))
    after = onSim.counts()
    assert after["graphLaunches"] - before["graphLaunches"] == 252  # but the first three, and the kept last
    assert after["waits"] - before["waits"] < 32
    assert after["copies"] - before["copies"] < 32


@pytest.mark.parametrize(
    ("data", "target", "options", "message"),
    [
        (np.ones((5, 4)), np.ones((6, 2)), {}, "5 samples .* target of shape .6, 2. has 6"),
        (np.ones((0, 4)), np.ones((0, 2)), {}, "no samples"),
        ([[1, 2], [3]], [1, 2], {}, "not rectangular"),
        (["a"], [1], {}, "real numbers"),
        (1, 1, {}, "array of samples"),
        (np.ones((5, 4)), np.ones((5, 2)), {"dataAxis": 2}, "dataAxis"),
        (np.ones((5, 4)), np.ones((5, 2)), {"epochs": -1}, "epochs=-1"),
        (np.ones((5, 3), int), np.ones((5, 2)), {}, "needs .…, 4."),
    ],
)
def test_bad_data_is_refused_before_any_step(data, target, options, message):
    net = Linear(4, 2)
    W = net.W.get()
    with pytest.raises((ValueError, TypeError), match=message):
        Trainer(net, MSE(), SGD(0.1)).trainFromHost(data, target, **options)
    np.testing.assert_array_equal(net.W.get(), W)


def test_an_optimizer_of_another_module_is_refused():
    with pytest.raises(ModuleError, match="another module"):
        Trainer(Linear(4, 2), MSE(), SGD(0.1).setupOn(Linear(4, 2))).trainFromHost(*problem())


def test_lengths_reach_the_layers_that_take_them():
    rng = np.random.default_rng(0)
    x, y, lengths = rng.normal(size=(4, 9, 3)), rng.normal(size=(9, 5)), rng.integers(1, 5, 9)
    x[np.arange(4)[:, None] >= lengths] = np.nan
    net = Sequential([RNN(3, 5)])
    whole = net(gpuarray.to_gpu(np.float32(x)), lengths=gpuarray.to_gpu(lengths)).get()
    np.testing.assert_allclose(predict(net, x, 2, lengths=lengths.tolist()), whole, atol=1e-6)
    errors = Trainer(net, MSE(), SGD(0), 2).trainFromHost(x, y, lengths=lengths)
    assert errors == pytest.approx([((whole - y) ** 2).mean() / 2])


def test_a_layer_made_in_the_trial_shares_no_draws_with_later_ones():
    predict(first := Linear(None, 2), np.ones((1, 4), np.uint8))
    assert (first.W.get() != Linear(4, 2).W.get()).all()


@pytest.mark.parametrize("way", ["keyword", "list", "whole"])
def test_ctc_gets_each_batchs_own_labels(smallTrays, way):
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=(8, 11, 3)), rng.integers(0, 4, 11)
    lengths = np.full(11, 8) if way == "whole" else rng.integers(6, 9, 11)
    target = [rng.integers(1, 4, counts.sum()).astype(np.uint8), counts.tolist()]
    net = RNN(3, 4, getSequences=True)
    logits, frames = net(gpuarray.to_gpu(np.float32(x))), gpuarray.to_gpu(lengths)
    error = CTC().validate([logits, frames], [gpuarray.to_gpu(np.int32(array)) for array in target])

    options = {"lengths": lengths} if way == "keyword" else {}
    if way == "list":
        net, x = Parallel([net, Identity()]), [x, lengths]
    assert Validator(net, CTC(), 2).validateFromHost(x, target, **options) == pytest.approx(error)
    assert Trainer(net, CTC(), SGD(0), 2).trainFromHost(x, target, **options) == pytest.approx([error])
    with pytest.raises(ModuleError, match="label lengths .* add up to"):
        Trainer(net, CTC(), SGD(0)).trainFromHost(x, [target[0][1:], counts], **options)


def test_bytes_are_ids_to_an_embedder_before_a_time_major_rnn():
    text = np.random.default_rng(0).integers(0, 3, (4, 50), np.uint8)
    net = Sequential([Embedder(3, 4), RNN(4, 8, mode="tanh"), Linear(8, 3)])
    Trainer(net, CrossEntropy(), Adam(0.05), 8).trainFromHost(text, text[-1], 5)
    np.testing.assert_array_equal(predict(net, text, 8).argmax(1), text[-1])


def test_a_scan_has_its_samples_on_axis_1_and_its_states_on_axis_0():
    x, start = np.arange(50.0).reshape(5, 5, 2), np.arange(10.0).reshape(5, 2)
    sums, final = predict(Scan(Sequential([Add(), Replicate(2)])), [x, start], 2)
    np.testing.assert_array_equal(sums, start + x.cumsum(0))
    np.testing.assert_array_equal(final, sums[-1])


@pytest.mark.parametrize(
    ("name", "value"),
    [("batchsize", 0), ("batchsize", 2.5), ("module", None), ("cost", MSE), ("optimizer", 1), ("schedule", 0.1)],
)
def test_a_bad_setting_is_refused_on_assignment(name, value):
    for owner in (Trainer(Identity(), MSE(), SGD(1)), Validator(Identity(), MSE())):
        if hasattr(owner, name):
            with pytest.raises((ModuleError, TypeError), match=f"{type(owner).__name__}: got .*{name}"):
                setattr(owner, name, value)
