"""Training GPT and ResNet from the start, and fine-tuning pretrained models."""

import copy
import pickle

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, random
from layers import SGD, Adam, CrossEntropy, ModuleError, Trainer, addLoRA, loadLoRA, mergeLoRA, predict, saveLoRA
from layers.models import GPT, ResNet, fromPretrained
from tests.models import reference
from tests.models.reference import CONTEXT, DEPTH, HEADS, IDS, LENGTHS, PIXELS, SIZE, VOCABULARY, errorOf, run
from tests.support import launches

LABELS = np.array([2, 0, 1])
KINDS = [reference.Bert, reference.DistilBert, reference.GPT2, reference.Llama, reference.ViT, reference.ResNet]


def classifier(kind, folder, **options):
    """A bare checkpoint with a new head, and what Trainer takes for it."""
    checkpoint = kind(f"{kind.__name__}Model")
    net, data = fromPretrained(checkpoint.write(folder), classes=3, **options), checkpoint.inputs[0]
    return net, (data, LABELS[: len(data)]), {"lengths": LENGTHS} if data is IDS else {}


def values(net):
    return {name: var.data.get() for name, var in net.vars.items()}


def changed(net, before):
    return {name for name, value in values(net).items() if (value != before[name]).any()}


def gradients(net, *inputs):
    """Of the sum of the outputs, each times a weight of its own; and those weights."""
    output = run(net, *inputs)
    weights = np.random.default_rng(0).normal(size=output.shape).astype(output.dtype)
    net.backward(gpuarray.to_gpu(weights), updGrad=False)
    return {name: var.grad.get() for name, var in net.vars.items() if var.isTrained}, weights


def test_gpt_is_gpt2(device, tmp_path):
    checkpoint = reference.GPT2("GPT2LMHeadModel")
    fromPretrained(checkpoint.write(tmp_path)).save(tmp_path / "ours")
    net = GPT(VOCABULARY, CONTEXT, DEPTH, HEADS, SIZE).load(tmp_path / "ours")
    assert errorOf(run(net, IDS), checkpoint(IDS)) < 1e-5
    assert net.getVar("head.W") is net.getVar("trunk.tokens.W")
    assert repr(net).startswith("GPT(vocabsize=23, context=16, depth=2, heads=4, size=16)")


def test_gpt_starts_as_gpt2_does():
    for name, value in values(GPT(200, 100, 8, 2, 64)).items():
        if name.endswith(".W"):
            assert value.std() == pytest.approx(0.005 if name.endswith(("output.W", "down.W")) else 0.02, rel=0.05), (
                name
            )
        else:
            assert (value == name.endswith("scale")).all(), name


def test_gpt_learns_to_count(device):
    net, text = GPT(7, 8, 1, 2, 16, dropout=0.05), (np.arange(7)[:, None] + np.arange(9)) % 7
    Trainer(net, CrossEntropy(axis=-1), Adam(0.02)).trainFromHost(text[:, :-1], text[:, 1:], epochs=25)
    assert net.generate([4, 5], 6) == [6, 0, 1, 2, 3, 4]


@pytest.mark.parametrize(("depth", "count"), [(18, 11_689_512), (34, 21_797_672), (50, 25_557_032)])
def test_resnets_have_their_published_sizes(depth, count):
    net = ResNet(depth, 1000)
    assert sum(var.data.size for var in net.vars.values() if var.isTrained) == count
    assert net.trunk.stem["conv"].W.get().std() == pytest.approx(np.sqrt(2 / (64 * 49)), rel=0.05)
    assert net.trunk(random.normal(size=(2, 3, 33, 64))).shape == (2, 2048 if depth == 50 else 512, 2, 2)


def test_resnet_learns():
    net, pixels = ResNet(18, 3), np.random.default_rng(0).normal(size=(3, 3, 32, 32))
    errors = Trainer(net, CrossEntropy(), SGD(0.01)).trainFromHost(pixels, LABELS, epochs=4)
    assert errors[-1] < errors[0] / 4


@pytest.mark.parametrize("build", [lambda: ResNet(20, 10), lambda: GPT(5, 5, 0, 1, 4)])
def test_a_wrong_depth_is_refused(build):
    with pytest.raises(ModuleError, match="depth="):
        build()


@pytest.mark.parametrize("kind", KINDS)
def test_every_weight_has_the_gradient_of_finite_differences(tmp_path, kind):
    net, (data, _), options = classifier(kind, tmp_path, dtype="float64")
    grads, weights = gradients(net, data, *options.values())
    step = gpublas.record(lambda data, *lengths: net(data, **dict(zip(options, lengths, strict=True))))
    inputs = [net.inData, *map(gpuarray.to_gpu, options.values())]
    for name, grad in grads.items():
        var, move = net.getVar(name), 1e-6 * np.random.default_rng(1).normal(size=grad.shape)
        start, sums = var.data.get(), []
        for moved in (start + move, start - move, start):
            var.data = moved
            sums.append((step(*inputs).get() * weights).sum())
        assert (grad * move).sum() == pytest.approx((sums[0] - sums[1]) / 2, rel=1e-5, abs=1e-14), name


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_head_on_a_frozen_trunk_and_then_all_of_it(device, tmp_path, kind):
    net, data, options = classifier(kind, tmp_path)
    pretrained = values(fromPretrained(tmp_path))
    assert not changed(net.trunk, pretrained)
    assert net.labels is None

    before = values(net)
    net.trunk.freeze()
    Trainer(net, CrossEntropy(), Adam(0.01)).trainFromHost(*data, epochs=3, **options)
    assert changed(net, before) == {name for name in before if name.startswith("head.")}

    net.trunk.unfreeze()
    errors = Trainer(net, CrossEntropy(), Adam(0.01)).trainFromHost(*data, epochs=10, **options)
    assert errors[-1] < errors[0] * 0.9
    assert changed(net, before) >= {name for name in before if name.endswith(".W")}
    assert not net.train


def test_a_new_head_keeps_the_pooler_and_the_kind_of_task(tmp_path):
    checkpoint = reference.Bert("BertForSequenceClassification", initializer_range=0.5)
    net = fromPretrained(checkpoint.write(tmp_path), classes=2)
    np.testing.assert_array_equal(net.head["pooler"].W.get(), checkpoint.tensors["bert.pooler.dense.weight"].T)
    assert not np.allclose(net.head["output"].W.get(), checkpoint.tensors["classifier.weight"].T)
    assert not net.head["output"].b.get().any()
    assert fromPretrained(tmp_path, classes=500).head["output"].W.get().std() == pytest.approx(0.5, rel=0.05)

    for architecture, shape in [("DistilBertForMaskedLM", (3, 5)), ("DistilBertForTokenClassification", (3, 6, 5))]:
        net = fromPretrained(reference.DistilBert(architecture).write(tmp_path), classes=5)
        assert run(net, IDS).shape == shape
        assert all(np.abs(value).max() < 0.1 for value in values(net.head).values())
    with pytest.raises(ModuleError, match="classes=0"):
        fromPretrained(tmp_path, classes=0)


def test_the_padding_token_is_not_trained(tmp_path):
    checkpoint = reference.Bert("BertModel")
    net = fromPretrained(checkpoint.write(tmp_path))
    grad = gradients(net, IDS)[0]["tokens.W"]
    assert errorOf(net.data.get(), checkpoint(IDS)) < 1e-5
    assert np.flatnonzero(grad.any(1)).tolist() == sorted(set(IDS.flat) - {0})


@pytest.mark.parametrize("kind", [reference.Bert, reference.Llama, reference.ResNet])
def test_recompute_gives_the_same_gradients_from_less_memory(device, tmp_path, kind):
    net, (data, _), options = classifier(kind, tmp_path)
    results = []
    for recompute in (False, True):
        twin = copy.deepcopy(net).trainMode()
        for block in twin.trunk.blocks:
            block.recompute = recompute
        before = gpublas.memPool.getStats()["usedBytes"]
        run(twin, data, *options.values())
        held = gpublas.memPool.getStats()["usedBytes"] - before
        random.seed(1)
        results.append((held, gradients(twin, data, *options.values())[0], values(twin), twin))
    (held, *expected, _), (heldAgain, *got, _) = results
    assert heldAgain < held * 0.8
    np.testing.assert_equal(got, expected)


def test_bfloat16_keeps_steps_that_are_too_small_for_it(device, tmp_path):
    """No step of 9e-4 changes a bfloat16 above 1/4, such as a norm's scale, so only its float32 master can add them."""
    moves = {}
    for dtype in ("float32", "bfloat16"):
        random.seed(0)
        net, data, options = classifier(reference.Llama, tmp_path, dtype=dtype)
        net.to("cpu" if dtype == "float32" else device)
        before = net.trunk.norm.scale.get().astype(np.float64)
        errors = Trainer(net, CrossEntropy(), Adam(9e-4)).trainFromHost(*data, epochs=12, **options)
        moves[dtype] = errors, net.trunk.norm.scale.get().astype(np.float64) - before
        assert {var.data.dtype.name for var in net.vars.values()} == {dtype}
    assert np.abs(before).min() > 0.25
    assert np.count_nonzero(moves["bfloat16"][1]) > SIZE / 2
    np.testing.assert_allclose(moves["bfloat16"][1], moves["float32"][1], atol=2**-8 + 1e-3)
    np.testing.assert_allclose(moves["bfloat16"][0], moves["float32"][0], rtol=0.02)


def test_adapters_teach_a_language_model_a_text(device, tmp_path):
    folder, text = reference.Llama("LlamaForCausalLM", tie_word_embeddings=True).write(tmp_path), IDS[:1]
    net = addLoRA(fromPretrained(folder), 4)
    before = values(net)
    assert net.generate([5], 5) != text[0, 1:].tolist()
    Trainer(net, CrossEntropy(axis=-1), Adam(0.03)).trainFromHost(text[:, :-1], text[:, 1:], epochs=20)
    assert changed(net, before) == {name for name in before if "lora" in name}
    assert len(changed(net, before)) == DEPTH * 7 * 2

    saveLoRA(tmp_path / "adapters", net)
    loaded = loadLoRA(tmp_path / "adapters", fromPretrained(folder))
    for each in (loaded, pickle.loads(pickle.dumps(net)), mergeLoRA(net)):
        assert each.generate([5], 5) == text[0, 1:].tolist()
    net.save(tmp_path / "merged")
    assert fromPretrained(folder).load(tmp_path / "merged").generate([5], 5) == text[0, 1:].tolist()


def test_a_new_head_is_saved_with_the_adapters_even_if_it_is_frozen(tmp_path):
    net, data, _ = classifier(reference.ViT, tmp_path)
    Trainer(addLoRA(net, 2), CrossEntropy(), Adam(0.01)).trainFromHost(*data, epochs=2)
    saveLoRA(tmp_path / "adapters", net)
    loaded = loadLoRA(tmp_path / "adapters", fromPretrained(tmp_path, classes=3))
    np.testing.assert_array_equal(predict(loaded, PIXELS), predict(net, PIXELS))


@pytest.mark.parametrize("recompute", [False, True])
def test_a_tied_head_zeroes_no_gradient_and_momentum_applies_once(device, recompute):
    net, ids = GPT(7, 4, 1, 2, 8), gpuarray.to_gpu(np.arange(8).reshape(2, 4) % 7)
    net.trunk.recompute, grad = recompute, random.normal(size=(2, 4, 7))

    def backward(momentum):
        net(ids)
        net.backward(grad, updGrad=False, momentum=momentum)

    backward(0)
    first = {name: var.grad.get() for name, var in net.vars.items()}
    assert launches(lambda: backward(0))["Fill"] == 1  # the table of positions, of which a pass writes only some rows
    backward(0.5)
    for name, var in net.vars.items():
        np.testing.assert_allclose(var.grad.get(), 1.5 * first[name], 1e-5, 1e-6)
