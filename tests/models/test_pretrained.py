"""`fromPretrained` on tiny random checkpoints: the outputs, the ways of storing them, and what is refused."""

import json
import sys
import tracemalloc
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import gpublas
from gpublas import gpuarray, random
from layers import KVCache, ModuleError, Predictor, predict
from layers.models import fromPretrained
from layers.models._pretrained import weights
from tests.models.reference import (
    CASES,
    CONTEXT,
    GPT2,
    IDS,
    LENGTHS,
    PIXELS,
    SIZE,
    TYPES,
    VOCABULARY,
    Bert,
    DistilBert,
    Llama,
    ResNet,
    ViT,
    errorOf,
    run,
)


def drawn(kind, architecture, **options):
    """A checkpoint with its tensors, which a test may then change, and its output."""
    checkpoint = kind(architecture, **options)
    return checkpoint, checkpoint(*checkpoint.inputs)


def assertGives(folder, checkpoint, expected, dtype="float32", tolerance=1e-5):
    net = fromPretrained(folder, dtype=dtype)
    got = run(net, *checkpoint.inputs)
    assert got.dtype == dtype
    assert errorOf(got, expected, *checkpoint.inputs[1:2]) < tolerance
    return net


def heldBytes():
    return sum(gpublas.memPool.getStats()[key] for key in ("usedBytes", "heldBytes"))


def shard(checkpoint, folder):
    checkpoint.write(folder).joinpath("model.safetensors").unlink()
    places = {name: f"part{index % 3}.safetensors" for index, name in enumerate(checkpoint.tensors)}
    for file in set(places.values()):
        save_file({name: x for name, x in checkpoint.tensors.items() if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


@pytest.mark.parametrize("case", CASES, ids=str)
def test_outputs(device, tmp_path, case):
    checkpoint = case()
    expected = checkpoint(*checkpoint.inputs)
    net = assertGives(checkpoint.write(tmp_path), checkpoint, expected)
    assert not net.train
    if "id2label" in case.options:
        assert net.labels == ("low", "middle", "high")


@pytest.mark.parametrize("case", [case for case in CASES if case.options], ids=str)
def test_a_predictor_gives_them_too(device, tmp_path, case):
    checkpoint = case()
    expected = checkpoint(*checkpoint.inputs)
    predictor = Predictor(fromPretrained(checkpoint.write(tmp_path)))
    for _ in range(4):  # the last is a replay
        assert errorOf(run(predictor, *checkpoint.inputs), expected, *checkpoint.inputs[1:2]) < 1e-5


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float16", 1e-2), ("bfloat16", 6e-2)])
@pytest.mark.parametrize("case", [case for case in CASES if case.options.keys() & {"id2label", "head_dim"}], ids=str)
def test_other_dtypes(tmp_path, case, dtype, tolerance):
    checkpoint = case()
    expected = checkpoint(*checkpoint.inputs)
    assertGives(checkpoint.write(tmp_path), checkpoint, expected, dtype, tolerance)


def test_the_ends_of_answers_can_be_read(tmp_path):
    checkpoint = Bert("BertForQuestionAnswering")
    run(net := fromPretrained(checkpoint.write(tmp_path)), IDS)
    expected = checkpoint.linear(checkpoint.trunk(IDS, None, None), "qa_outputs", 2)[:, :, 1]
    assert errorOf(net.head["output"].data[:, :, 1].get(), expected) < 1e-5


@pytest.mark.parametrize("kind", [Bert, GPT2, Llama])
def test_without_lengths_or_types(device, tmp_path, kind):
    checkpoint = kind(f"{kind.__name__}ForSequenceClassification")
    net = fromPretrained(checkpoint.write(tmp_path))
    expected = checkpoint(IDS, None if kind is Bert else LENGTHS)  # a causal classifier knows its padding token
    assert errorOf(run(net, IDS), expected) < 1e-5


def test_padding_may_be_any_token_and_types_may_come_as_data(tmp_path):
    padded = np.where(IDS, IDS, 7)
    checkpoint, expected = drawn(Llama, "LlamaForSequenceClassification")
    assert errorOf(run(fromPretrained(checkpoint.write(tmp_path)), padded, LENGTHS), expected) < 1e-5
    checkpoint, expected = drawn(Bert, "BertForSequenceClassification")
    got = predict(fromPretrained(checkpoint.write(tmp_path)), [padded, TYPES], lengths=LENGTHS, batchsize=2)
    assert errorOf(got, expected) < 1e-5


RENAMINGS = {
    "gamma and beta": lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
    "no prefix": lambda name: name.removeprefix("bert."),
    "only the head of a tied pair": lambda name: {
        "bert.embeddings.word_embeddings.weight": "cls.predictions.decoder.weight",
        "cls.predictions.bias": "cls.predictions.decoder.bias",
    }.get(name, name),
}


@pytest.mark.parametrize("renaming", RENAMINGS)
def test_other_names(tmp_path, renaming):
    checkpoint, expected = drawn(Bert, "BertForMaskedLM")
    checkpoint.tensors = {RENAMINGS[renaming](name): x for name, x in checkpoint.tensors.items()}
    net = assertGives(checkpoint.write(tmp_path), checkpoint, expected)
    assert net.getVar("head.output.W") is net.getVar("trunk.tokens.W")


def test_what_is_not_used_is_ignored(tmp_path):
    checkpoint, expected = drawn(GPT2, "GPT2Model", summary_type="mean", architectures=None, torch_dtype="float16")
    checkpoint.tensors = {f"transformer.{name}": x for name, x in checkpoint.tensors.items()}
    checkpoint.tensors |= {"h.0.attn.bias": np.ones((1, 4), bool), "other": np.ones(3, np.uint32)}
    checkpoint.config["num_attention_heads"] = checkpoint.config.pop("n_head")
    assertGives(checkpoint.write(tmp_path), checkpoint, expected)


@pytest.mark.parametrize("differ", [False, True])
def test_a_tied_pair_that_is_stored_twice_stays_tied_only_if_it_is_equal(device, tmp_path, differ):
    checkpoint, _ = drawn(GPT2, "GPT2LMHeadModel", tie_word_embeddings=False)
    if not differ:
        checkpoint.tensors["lm_head.weight"] = checkpoint.tensors["transformer.wte.weight"].copy()
    expected = checkpoint(*checkpoint.inputs)
    checkpoint.config["tie_word_embeddings"] = True
    net = assertGives(checkpoint.write(tmp_path), checkpoint, expected)
    assert (net.getVar("head.W") is not net.getVar("trunk.tokens.W")) == differ


def test_shards_in_bfloat16(device, tmp_path):
    checkpoint, _ = drawn(Llama, "LlamaForCausalLM")
    checkpoint.tensors = {name: x.astype(ml_dtypes.bfloat16) for name, x in checkpoint.tensors.items()}
    assertGives(shard(checkpoint, tmp_path), checkpoint, checkpoint(*checkpoint.inputs))


def test_loading_draws_nothing_and_holds_one_tensor_at_a_time(tmp_path):
    checkpoint, _ = drawn(Llama, "LlamaForCausalLM")
    wide = {name: [{24: 32768}.get(size, size) for size in x.shape] for name, x in checkpoint.tensors.items()}
    checkpoint.tensors = {name: np.ones(shape, np.float32) for name, shape in wide.items()}
    checkpoint.config["intermediate_size"] = 32768
    checkpoint.write(tmp_path)
    largest, whole = 32768 * SIZE * 4, sum(x.nbytes for x in checkpoint.tensors.values())

    expected = random.uniform(size=3).get()
    random.seed(0)
    gpublas.memPool.freeHeld()
    before = heldBytes()
    tracemalloc.start()
    try:
        net = fromPretrained(tmp_path, dtype="bfloat16")
        onHost = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert onHost < 2 * largest < whole / 2
    assert heldBytes() - before < whole / 2 + largest
    np.testing.assert_array_equal(random.uniform(size=3).get(), expected)
    assert (net.trunk.blocks[1].down.W.get() == 1).all()


@pytest.mark.parametrize(
    ("kind", "options", "problem"),
    [
        (Bert, {"architectures": ["RobertaModel"]}, r'\["RobertaModel"\] .* unknown architecture.* BertModel'),
        (Bert, {"architectures": None, "model_type": "t5"}, 'model_type="t5" .* unknown architecture'),
        (Bert, {"architectures": "BertModel"}, "unknown architecture"),
        (Llama, {"model_type": "mistral"}, 'model_type="mistral" .* not implemented'),
        (Bert, {"position_embedding_type": "relative_key"}, "position_embedding_type=.* not implemented"),
        (Bert, {"is_decoder": True}, "is_decoder=true"),
        (Bert, {"hidden_act": "mish"}, 'hidden_act="mish" .* not implemented; it needs "gelu" or'),
        (Bert, {"pruned_heads": {"0": [1]}}, "pruned_heads="),
        (Bert, {"hidden_size": "16"}, 'hidden_size="16" .* needs a positive integer'),
        (Bert, {"layer_norm_eps": -1}, "layer_norm_eps=-1"),
        (DistilBert, {"activation": "quick_gelu"}, "activation="),
        (GPT2, {"add_cross_attention": True}, "add_cross_attention=true"),
        (GPT2, {"scale_attn_weights": "no"}, "scale_attn_weights=.* true or false"),
        (Llama, {"rope_scaling": {"type": "dynamic", "factor": 2}}, 'type="dynamic" .* not implemented'),
        (Llama, {"rope_parameters": {"rope_type": "yarn"}}, 'rope_parameters.rope_type="yarn" .* not implemented'),
        (Llama, {"rope_scaling": {"type": "linear"}}, "rope_scaling.factor=null"),
        (Llama, {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        (Llama, {"is_causal": False}, "is_causal=false"),
        (Llama, {"quantization_config": {"bits": 4}}, "quantization_config="),
        (ResNet, {"hidden_act": "gelu"}, "hidden_act="),
        (ResNet, {"depths": [1]}, r"depths=\[1\]"),
        (ViT, {"patch_size": [1, 2, 3]}, "patch_size="),
        (Bert, {"num_hidden_layers": 3}, "no tensor 'encoder.layer.2.attention"),
        (GPT2, {"n_inner": 5}, r"has shape \(16, 64\) for 'h.0.mlp.c_fc.weight', needs \(16, 5\)"),
        (
            Llama,
            {"num_key_value_heads": 4},
            r"has shape \(8, 16\) for 'layers.0.self_attn.k_proj.weight', needs \(16, 16",
        ),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(tmp_path, kind, options, problem):
    checkpoint, _ = drawn(kind, f"{kind.__name__}Model")
    checkpoint.config |= options
    with pytest.raises(ModuleError, match=problem):
        fromPretrained(checkpoint.write(tmp_path))


@pytest.mark.parametrize(
    ("tensor", "problem"),
    [
        (None, "has no tensor 'classifier.bias'"),
        (np.ones(2, np.int32), "has int32 for 'classifier.bias'"),
        (np.ones((2, 1), np.float32), r"has shape \(2, 1\) for 'classifier.bias', needs \(2,\)"),
        (np.full(2, 1e5, np.float32), "'classifier.bias' that are too large for float16"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused(tmp_path, tensor, problem):
    checkpoint, _ = drawn(Bert, "BertForSequenceClassification")
    del checkpoint.tensors["classifier.bias"]
    checkpoint.tensors |= {} if tensor is None else {"classifier.bias": tensor}
    with pytest.raises(ModuleError, match=problem):
        fromPretrained(checkpoint.write(tmp_path), dtype="float16")


def test_files_that_are_missing_or_damaged_are_named(tmp_path):
    def refused(problem, folder=tmp_path):
        with pytest.raises(ModuleError, match=problem):
            fromPretrained(folder)

    refused("has no config.json")
    stored = Bert("BertModel").write(tmp_path) / "model.safetensors"
    for path in (stored, str(stored), tmp_path / "absent", "./absent"):
        refused("is no folder", path)
    refused("needs a name or a folder", None)
    stored.write_bytes(stored.read_bytes()[:-1])
    refused("model.safetensors' is cut short")
    stored.rename(tmp_path / "pytorch_model.bin")
    refused("Pickled weights, such as pytorch_model.bin, are not read")

    shard(Bert("BertModel"), tmp_path)
    (tmp_path / "part1.safetensors").write_bytes((tmp_path / "part0.safetensors").read_bytes())
    refused("in two shards")
    (tmp_path / "part1.safetensors").unlink()
    refused("lacks the shard 'part1.safetensors'")
    (tmp_path / "model.safetensors.index.json").write_text("{}")
    refused("has no weight_map")
    (tmp_path / "config.json").write_text("{")
    refused("config.json that is not JSON")


@pytest.mark.parametrize("place", ["../model.safetensors", "{}/model.safetensors", "..\\model.safetensors", ".."])
def test_an_index_cannot_name_a_file_outside_its_folder(tmp_path, place):
    checkpoint = Bert("BertModel")
    folder = shard(checkpoint, checkpoint.write(tmp_path) / "inner")
    places = dict.fromkeys(checkpoint.tensors, place.format(tmp_path))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    with pytest.raises(ModuleError, match="not outside its folder"):
        fromPretrained(folder)


@pytest.mark.parametrize("kept", [100, -1])
def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch, kept):
    stored, fill = Bert("BertModel").write(tmp_path) / "model.safetensors", weights._Source.fill
    shorter = stored.read_bytes()[:kept]
    monkeypatch.setattr(weights._Source, "fill", lambda *given: (stored.write_bytes(shorter), fill(*given)))
    with pytest.raises(ModuleError, match="changed while it was being read"):
        fromPretrained(tmp_path)


def test_a_name_fetches_only_the_config_and_the_weights_of_one_commit(tmp_path, monkeypatch):
    class Absent(Exception):
        pass

    class Unreachable(Absent):
        pass

    def download(name, file, revision):
        asked.append((name, file, revision))
        if not (folder / file).exists():
            raise failure
        return str(folder / file)

    checkpoint, expected = drawn(GPT2, "GPT2LMHeadModel")
    folder, asked, failure = shard(checkpoint, tmp_path / "c0ffee"), [], Absent
    errors = SimpleNamespace(EntryNotFoundError=Absent, LocalEntryNotFoundError=Unreachable)
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download, errors=errors))
    assertGives("someone/tiny", checkpoint, expected)
    files = ["model.safetensors", "model.safetensors.index.json", *(f"part{index}.safetensors" for index in range(3))]
    assert asked == [("someone/tiny", "config.json", None), *(("someone/tiny", file, "c0ffee") for file in files)]

    failure = Unreachable
    with pytest.raises(Unreachable, match="'someone/tiny' is no folder, so its model.safetensors was looked for"):
        fromPretrained("someone/tiny")

    failure = Unreachable()  # as huggingface_hub reports a mirror's 404
    failure.__cause__ = OSError()
    failure.__cause__.response = SimpleNamespace(status_code=404)
    assertGives("someone/tiny", checkpoint, expected)

    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"gpublas\[models\]"):
        fromPretrained("someone/tiny")
    assertGives(str(folder), checkpoint, expected)


@pytest.mark.parametrize("kind", [Bert, DistilBert, GPT2, Llama])
def test_a_text_that_does_not_fit_is_refused(device, tmp_path, kind):
    net = fromPretrained(kind(f"{kind.__name__}Model").write(tmp_path))
    assert run(net, np.ones((1, CONTEXT), np.int32)).shape == (1, CONTEXT, SIZE)
    with pytest.raises(ModuleError, match="got 17 tokens, but its context is 16"):
        run(net, np.ones((1, CONTEXT + 1), np.int32))
    with pytest.raises(ModuleError, match=r"got shape \(6,\), needs ids of shape \(batch, tokens\)"):
        run(net, IDS[0])
    with pytest.raises(IndexError, match="id 23 is out of range.* below 23"):
        run(net, np.array([[1, VOCABULARY]]))
    if kind in (Bert, GPT2):
        with pytest.raises(ModuleError, match="needs types .* of the shape of the ids"):
            run(net, IDS, types=TYPES[:1])
    if kind in (GPT2, Llama):
        with pytest.raises(ModuleError, match="a cache for 17 tokens"):
            net(gpuarray.to_gpu(IDS), cache=KVCache(3, CONTEXT + 1))


def test_an_image_of_another_size_is_refused(tmp_path):
    net = fromPretrained(ViT("ViTModel").write(tmp_path))
    with pytest.raises(ModuleError, match=r"needs a batch of images of shape \(3, 18, 24\)"):
        run(net, PIXELS.transpose(0, 1, 3, 2))
