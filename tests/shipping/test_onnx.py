"""`exportONNX`: every layer and model agrees with onnxruntime at other sizes, and what cannot be exported is named."""

import sys
import threading

import numpy as np
import onnx
import pandas
import pytest

import gpublas
import layers
from gpublas import gpuarray, hooks, nn, random
from layers import RNN, Composite, Dropout, Embedder, Flatten, Linear, ModuleError, Sequential, exportONNX
from layers.models import GPT
from tests.layers.case import allCases, leaves, nested
from tests.shipping.exporting import assertAgrees, session, shapesIn
from tests.shipping.kept import single
from tests.shipping.networks import NETWORKS, RESNET
from tests.support import sample

X = sample((4, 3))
SEQUENCES = sample((2, 6, 3))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "model.onnx")


class Lambda(Composite):
    def __init__(self, function, name="mine"):
        super().__init__(name=name)
        self._function = function

    def forward(self, x, **options):
        return self._function(x, **options)


def resized(x, shape, sizes):
    """Other samples and steps, drawn from those of x."""
    rng = np.random.default_rng(1)
    for axis, size in enumerate(shape):
        x = x.take(rng.integers(0, x.shape[axis], sizes[size]), axis) if size in sizes else x
    return x


def assertAgreesAtOtherSizes(runner, net, data, options):
    for sizes in ({"batch": 7, "time": 10, "time1": 9}, {"batch": 1, "time": 1, "time1": 1}):
        shapes = iter(shapesIn(runner).values())
        other = nested(lambda x: resized(x, next(shapes), sizes), data)  # noqa: B023
        given = {key: resized(x, next(shapes), sizes) for key, x in options.items()}
        if "lengths" in given and any("time" in shape for shape in shapesIn(runner).values()):
            given["lengths"] = np.minimum(given["lengths"] * 3 % 10, sizes["time1"])
        try:
            net(nested(gpuarray.to_gpu, other), **{key: gpuarray.to_gpu(x) for key, x in given.items()})
        except ModuleError:
            assert sizes["time"] == 1  # too short for a window
            continue
        assertAgrees(runner, net, other, **given)


def axesFor(case):
    """Scan has its steps unrolled, and nothing tells that a GroupLinear's samples may lie along axis 1."""
    if case.name.startswith("Scan"):
        return {"input0": {1: "batch"}}
    return {"input": {1: "batch"}} if case.name.startswith("GroupLinear") and case.batchAxis else None


@pytest.mark.parametrize("case", allCases(), ids=lambda case: case.name)
def test_every_layer_agrees_at_other_sizes(device, case, path):
    layer, data = case.start(np.float32)[0], nested(single, case.input)
    if isinstance(layer, layers.WhileLoop):
        with pytest.raises(ModuleError, match="WhileLoop cannot be exported: it makes a read to the host"):
            exportONNX(layer, data, path)
        return
    wasTraining = layer.train
    exportONNX(layer, data, path, axes=axesFor(case), **case.options)
    assert layer.train == wasTraining
    runner = session(path)
    if case.batchAxis is not None:
        assert all(shape[case.batchAxis] == "batch" for shape in list(shapesIn(runner).values())[: len(leaves(data))])
    assertAgrees(runner, layer.evalMode(), data, **case.options)
    assertAgreesAtOtherSizes(runner, layer, data, case.options)


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.name)
def test_every_model_agrees_at_other_sizes(device, network, path, tmp_path):
    net = network.build(tmp_path).evalMode()
    data = single(network.input)
    exportONNX(net, data, path, **network.options)
    runner = session(path)
    assert shapesIn(runner)["input"] == (["batch", "time"] if data.ndim == 2 else ["batch", *data.shape[1:]])
    assertAgreesAtOtherSizes(runner, net, data, network.options)


def test_resnet_agrees_on_images_of_another_size(path):
    net = RESNET.build(None).evalMode()
    exportONNX(net, single(RESNET.input[:1]), path, axes={"input": {0: "batch", 2: "height"}})
    assertAgrees(session(path), net, sample((3, 3, 75, RESNET.input.shape[3])))


@pytest.mark.parametrize("mode", ["relu", "tanh", "lstm", "gru"])
@pytest.mark.parametrize("layout", ["TNC", "NTC"])
def test_a_recurrent_layer_takes_lengths_and_a_state(device, mode, layout, path):
    net = RNN(3, 4, 2, mode, "bi", 0.5, getSequences=layout == "NTC", layout=layout)

    def given(batch, steps):
        state = [sample((4, batch, 4), seed=seed) for seed in range(1 + (mode == "lstm"))]
        options = {"lengths": np.arange(batch) * 2 % (steps + 1), "state": state if mode == "lstm" else state[0]}
        return sample((steps, batch, 3) if layout == "TNC" else (batch, steps, 3)), options

    data, options = given(1, 1)
    exportONNX(net, data, path, **options)
    data, options = given(5, 6)
    assertAgrees(session(path), net.evalMode(), data, **options)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.Conv1D(3, 2, 4, 3, "same"),
        lambda: layers.Deconv1D(3, 2, 2, 3, "same"),
        lambda: layers.MaxPool1D(3, 2, "same"),
        lambda: layers.MaxPool1D(3, 3, 1, ceilMode=True),
        lambda: layers.AvgPool1D(4, 3, 1, ceilMode=True),
        lambda: layers.AvgPool1D(4, 3, "same", False),
        lambda: Sequential([layers.Conv1D(3, 2, 3, 7), Flatten()]),
    ],
)
def test_padding_follows_a_free_length(device, layer, path):
    exportONNX(net := layer(), sample((1, 3, 8)), path)
    runner = session(path)
    for length in range(20, 28):
        assertAgrees(runner, net, sample((2, 3, length)))


def test_an_axis_that_the_model_cannot_vary_stays_fixed(path):
    net = Sequential([Embedder(9, 2), Flatten(), Linear(None, 3)])
    exportONNX(net, np.int32([[1, 2, 3, 4]]), path)
    runner = session(path)
    assert shapesIn(runner) == {"input": ["batch", 4]}
    assert [(x.name, x.shape) for x in runner.get_outputs()] == [("output", ["batch", 3])]
    assertAgrees(runner, net, np.int32([[1, 2, 3, 4], [8, 0, 0, 5]]))


def test_sequences_of_one_length_in_the_example_may_differ_if_the_module_lets_them(device, path):
    first, second = np.int32([[1, 2, 3]]), np.int32([[4, 5, 6, 7, 8]])
    net = Lambda(lambda ids: ids[0].sum(1) / ids[0].shape[1] - ids[1].sum(1) / ids[1].shape[1])
    exportONNX(net, [first, first], path)
    assertAgrees(session(path), net, [first, second])

    exportONNX(net := layers.Attention(3, 1), [SEQUENCES, SEQUENCES], path, mask=sample((6, 6)))
    assertAgrees(session(path), net, [sample((3, 4, 3)), sample((3, 2, 3))], mask=sample((4, 2)))

    exportONNX(Lambda(lambda ids: ids[0] + ids[1]), [first[:, :1], first[:, :1]], path)
    assert shapesIn(session(path)) == {"input0": ["batch", "time"], "input1": ["batch", "time"]}


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_a_mask_of_tokens_follows_the_batch(batch, path):
    net = Lambda(lambda ids, mask: (ids * mask).sum(1))
    exportONNX(net, np.ones((batch, 5), np.int32), path, mask=sample((batch, 5)))
    assertAgrees(session(path), net, np.ones((3, 7), np.int32), mask=sample((3, 7)))


def test_an_attention_mask_with_the_shape_of_the_tokens_stays_one(path):
    exportONNX(layers.Attention(3, 1), sample((4, 4, 3)), path, mask=sample((4, 4)))
    assert shapesIn(session(path)) == {"input": ["batch", "time", 3], "mask": ["time", "time"]}


def test_a_stride_may_be_longer_than_the_example(path):
    net = Sequential([layers.Conv2D(1, 2, 3, 32), Flatten()])
    exportONNX(net, sample((1, 1, 8, 8)), path, axes={"input": {0: "batch", 2: "height"}})
    for height in (3, 40, 300):
        assertAgrees(session(path), net, sample((2, 1, height, 8)))


def test_a_view_that_is_refused_at_the_output_names_the_module(path):
    with pytest.raises(ModuleError, match="Lambda 'mine' cannot be exported: in its output.* 2 for batch=2, time=6; "):
        exportONNX(Lambda(lambda ids: ids[:, ::5]), np.ones((2, 6), np.int32), path)


def test_tied_weights_are_stored_once_and_half_types_as_float32(device, path):
    net = GPT(50, 8, 1, 2, 8).calcMode("bfloat16")
    exportONNX(net, np.int32([[1, 2, 3]]), path)
    stored = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
    assert [name for name, tensor in stored.items() if 50 in tensor.dims] == ["/trunk.tokens.W"]
    assertAgrees(session(path), net.calcMode("float32"), np.int32([[4, 5, 6, 7, 8, 9, 10, 11]] * 2))


class Table(Composite):
    def __init__(self):
        super().__init__()
        self.table = gpuarray.to_gpu(sample((600, 3)))

    def forward(self, x):
        return x + self.table[: x.shape[1]]


def test_a_slice_of_an_attribute_reaches_past_the_traced_lengths(device, path):
    exportONNX(net := Table(), SEQUENCES, path, axes={"input": {0: "batch", 1: "time"}})
    assertAgrees(session(path), net, sample((1, 600, 3)))


KERNEL = gpublas.ElementwiseKernel("float *y, const float *x", "y[i] = 2 * x[i]", "twice")
OUTLIVING = {}


def withKernel(x):
    KERNEL(y := gpuarray.empty_like(x), x)
    return y


def counting(x):
    OUTLIVING.setdefault(x.device, gpuarray.zeros(())).fill(1)
    return x


def swallowing(x):
    try:
        return x * float(x.sum())
    except ValueError:
        return x


def onAnotherThread(x):
    def work():
        try:
            results.append(x * 2)
        except ValueError:
            results.append(x)

    results = []
    (thread := threading.Thread(target=work)).start()
    thread.join()
    return results[0]


def unseen(x):
    with hooks.unwatched():
        return x * 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "it makes a read to the host"),
        (lambda x: gpuarray.to_gpu(np.sin(x.get())), "get takes an array out of gpublas"),
        (swallowing, "float takes an array out of gpublas"),
        (lambda x: x[x > 0], "no counterpart in ONNX|read to the host"),
        (lambda x: x + random.normal(0, 1, x.shape), "normal has no counterpart"),
        (lambda x: nn.dropout(x, 0.5), "in dropout, it drops elements at random"),
        (lambda x: gpublas.cumprod(x, 1), "cumprod has no counterpart"),
        (withKernel, "the kernel twice has no counterpart"),
        (counting, "fill writes to an array that outlives the call"),
        (onAnotherThread, "it calls multiply on another thread"),
        (lambda x: unseen(x) + 1, "an array that changes with the input"),
        (lambda x: gpublas.stack([row * 2 for row in x]), r"runs other operations on \(4, 3\) than on \(2, 3\)"),
        (lambda x: x * 2 if len(x) > 1 else x, r"runs other operations on \(4, 3\) than on \(1, 3\)"),
        (lambda x: x.sum(1, keepdims=True).squeeze()[..., None] * 2, "runs other operations"),
        (lambda x: x / max(len(x) - 1, 1), "in divide, it uses a number whose formula changes at the smallest sizes"),
        (lambda x: nn.pad(x.T[None].copy(), [(0, max(0, 2 - len(x)))]), "in pad, it uses a number whose formula"),
        (lambda x: x * 2 ** len(x), "no simple formula gives that"),
        (lambda x: x + gpuarray.to_gpu(sample(x.shape)), "an array that changes with the input, or with a free size"),
        (lambda x: gpublas.take(x, list(range(len(x))), 0), "runs other operations"),
        (lambda x: gpublas.take(x, np.arange(len(x)), 0), "a host array that changes with a free size"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(device, function, message, tmp_path):
    (path := tmp_path / "model.onnx").write_text("old")
    net = Sequential([Linear(3, 3), Dropout(0.5), Lambda(function)])
    with pytest.raises(
        ModuleError, match=rf"exportONNX: Lambda 'mine' \(in Sequential\) cannot be exported: .*({message})"
    ):
        exportONNX(net, X, path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path] and net[1].train


def test_a_loop_over_a_free_axis_is_named(path):
    case = next(case for case in allCases() if case.name == "Scan")
    with pytest.raises(
        ModuleError, match="Scan cannot be exported: it runs other operations.*Fix that size with axes="
    ):
        exportONNX(case.build(), nested(single, case.input), path)


def test_running_statistics_are_not_moved_by_the_traces(path):
    norm = layers.BatchNorm(3)
    net = Lambda(lambda x: nn.batchNorm(x, *(norm.getVar(name).data for name in ("scale", "bias", "mean", "variance"))))
    with pytest.raises(ModuleError, match="moves its running statistics"):
        exportONNX(net, X, path)
    assert np.abs(norm.getVar("variance").data.get() - 1).max() < 0.19 * np.abs(X.var(0) - 1).max() + 1e-3


@pytest.mark.parametrize(
    ("example", "axes", "message"),
    [
        ("text", None, "got 'text' for the example"),
        (X[:, :2], None, "Linear.*got shape"),
        (X, {"x": {0: "batch"}}, "got axes for 'x', but the inputs are input"),
        (X, {"input": [0]}, "needs a dict such as"),
        (X, {"input": {0: "n", 1: "n"}}, "the axes called 'n' have the sizes 4 and 3"),
        (X, {"input": {2: "n"}}, "got axis 2"),
        (X, [0], "for axes"),
    ],
)
def test_bad_arguments_are_refused(example, axes, message, path):
    with pytest.raises(ValueError, match=message):
        exportONNX(Linear(3, 2), example, path, axes=axes)


def test_the_example_may_be_what_predict_takes(path):
    net = Linear(3, 2)
    for example in (X.tolist(), pandas.DataFrame(X)):
        exportONNX(net, example, path)
        assertAgrees(session(path), net, sample((5, 3)))
    net = RNN(3, 2, layout="NTC")
    exportONNX(net, SEQUENCES, path, lengths=[6, 4])
    assertAgrees(session(path), net, sample((3, 5, 3)), lengths=np.int64([5, 1, 2]))


def test_without_the_package_the_error_names_the_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="install gpublas with its onnx extra"):
        exportONNX(Linear(3, 2), X, path)


def test_weights_that_a_file_cannot_hold_are_refused(path, monkeypatch):
    monkeypatch.setattr("gpublas.onnx._file._MOST_BYTES", 20)
    with pytest.raises(ModuleError, match="one ONNX file holds 2"):
        exportONNX(Linear(3, 2), X, path)
