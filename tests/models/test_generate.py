"""`generate` and `stream`, against a reference that reads the whole text again for each token."""

import copy
import gc

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, random
from layers import KVCache, Linear, ModuleError, addLoRA, inference
from layers.models import GPT, fromPretrained
from tests.models.reference import CONTEXT, GPT2, IDS, VOCABULARY, Llama, errorOf

PROMPTS = [[3, 17, 8], [5, 22, 1, 9, 9, 14], [20]]


@pytest.fixture(params=[(GPT2, "GPT2LMHeadModel"), (Llama, "LlamaForCausalLM")], ids=["gpt2", "llama"])
def pair(request, device, tmp_path):
    kind, architecture = request.param
    checkpoint = kind(architecture)
    return checkpoint, fromPretrained(checkpoint.write(tmp_path))


@pytest.fixture
def llama(tmp_path):
    checkpoint = Llama("LlamaForCausalLM")
    return checkpoint, fromPretrained(checkpoint.write(tmp_path))


def test_prompts_give_the_same_alone_and_together_up_to_the_end_of_the_context(pair):
    checkpoint, net = pair
    expected = [checkpoint.greedy(prompt, CONTEXT - 6) for prompt in PROMPTS]
    assert all(len(set(text)) > 2 for text in expected)
    assert net.generate(PROMPTS, CONTEXT - 6) == expected
    assert [net.generate(prompt, CONTEXT - 6) for prompt in PROMPTS] == expected


def test_a_cache_gives_the_logits_of_the_whole_text(pair):
    checkpoint, net = pair
    cache, ids = KVCache(3, 6), gpuarray.to_gpu(IDS)
    with inference():
        parts = [net(part, cache=cache).get() for part in (ids[:, :3], ids[:, 3:4], ids[:, 4:])]
    assert errorOf(np.concatenate(parts, 1), checkpoint(IDS)) < 1e-5


def test_a_text_ends_with_its_first_stop(llama, tmp_path):
    checkpoint, net = llama
    whole = [checkpoint.greedy(prompt, 8) for prompt in PROMPTS]
    stops = [whole[0][2], whole[1][4]]
    expected = [text[: next((i + 1 for i, token in enumerate(text) if token in stops), 8)] for text in whole]
    assert len(set(map(len, expected))) > 1
    assert net.generate(PROMPTS, 8, stopAt=stops) == expected
    assert net.generate(PROMPTS[0], 8, stopAt=whole[0][0]) == whole[0][:1]

    checkpoint.config["eos_token_id"] = stops
    net = fromPretrained(checkpoint.write(tmp_path))
    assert net.generate(PROMPTS, 8) == expected
    assert net.generate(PROMPTS, 8, stopAt=()) == whole
    longest = max(map(len, expected))
    assert list(net.stream(PROMPTS, 8)) == [[[*x, *[None] * 8][step] for x in expected] for step in range(longest)]


def test_streams_may_be_interleaved_with_each_other_and_with_training(device):
    net, ids = GPT(VOCABULARY, CONTEXT, 2, 2, 16, dropout=0.5), gpuarray.to_gpu(IDS)
    for var in net.vars.values():
        var.data = random.normal(size=var.data.shape)
    expected = [net.evalMode().generate(prompt, 6) for prompt in PROMPTS[:2]]

    net.trainMode().trunk.drop.evalMode()
    got = []
    for tokens in zip(net.stream(PROMPTS[0], 6), net.stream(PROMPTS[1], 6), strict=True):
        assert (net.train, net.trunk.drop.train, net.trunk.blocks[0].train) == (True, False, True)
        net.backward(gpuarray.ones_like(net(ids)))
        got.append(tokens)
    assert np.transpose(got).tolist() == expected


def test_steps_are_replayed_and_only_last_tokens_reach_the_head(pair, monkeypatch):
    _, net = pair
    shapes, updateData = [], net.head.updateData
    monkeypatch.setattr(net.head, "updateData", lambda x: (shapes.append(x.shape), updateData(x)), raising=False)
    assert [len(text) for text in net.generate(PROMPTS, 10, temperature=1, topK=5, topP=0.9)] == [10] * 3
    assert shapes == [(3, 16)] * 3  # the prompts, and the two runs that make a recording
    net.generate(PROMPTS[::-1], 9, temperature=1, topK=5, topP=0.9)
    assert len(shapes) == 4  # the next call has that recording already


def test_later_calls_follow_changes_to_the_model(device, llama):
    _, net = llama

    def tune():
        for name, var in addLoRA(net, 2).vars.items():
            if name.endswith("loraB"):
                var.data = random.normal(size=var.data.shape)

    texts = [net.generate(PROMPTS, 6)]
    for change in (
        lambda: setattr(net.trunk.norm, "scale", random.normal(size=16)),
        lambda: setattr(net.trunk.blocks[1].mlpNorm, "epsilon", 1000),
        lambda: setattr(net, "head", Linear(16, VOCABULARY)),
        net.trunk.blocks.reverse,
        lambda: net.trunk.blocks[1].down.W.fill(0.5),  # in place
        tune,
    ):
        change()
        texts.append(net.generate(PROMPTS, 6))
        assert texts[-2] != texts[-1] == copy.deepcopy(net).generate(PROMPTS, 6)
        assert net.generate(PROMPTS, 6) == texts[-1]


def test_a_stream_follows_a_change_between_its_steps(device, llama):
    _, net = llama
    before, stream = net.generate(PROMPTS[0], 8, stopAt=()), net.stream(PROMPTS[0], 8, stopAt=())
    assert [next(stream) for _ in range(5)] == before[:5]
    net.trunk.norm.scale = -net.trunk.norm.scale  # the cache stays right
    assert before[5:] != list(stream) == copy.deepcopy(net).generate([*PROMPTS[0], *before[:5]], 3, stopAt=())


def test_what_is_kept_between_calls_is_small_and_goes_with_the_model():
    def used():
        gc.collect()
        return gpublas.memPool.getStats()["usedBytes"]

    start, net = used(), GPT(VOCABULARY, 8192, 1, 2, 8)
    weights = used()
    assert net.generate([1], 8000, stopAt=range(VOCABULARY)) == [next(net.stream([1], 8000))]
    assert used() - weights < 8000 * 8 * 4
    net.generate([1], 5)
    del net
    assert used() == start


def test_samples_follow_the_distribution_and_the_seed(llama):
    checkpoint, net = llama
    logits = checkpoint([PROMPTS[0]])[0, -1] / 1.5
    expected = np.where(logits >= np.sort(logits)[-4], np.exp(logits), 0)
    random.seed(3)
    texts = net.generate([PROMPTS[0]] * 2000, 5, temperature=1.5, topK=4)
    shares = np.bincount([text[0] for text in texts], minlength=VOCABULARY) / 2000
    np.testing.assert_allclose(shares, expected / expected.sum(), atol=0.045)  # four standard deviations
    assert len(set(map(tuple, texts))) > 400  # which needs fresh numbers at the replayed steps too
    random.seed(3)
    assert net.generate([PROMPTS[0]] * 2000, 5, temperature=1.5, topK=4) == texts
    assert net.generate(PROMPTS[0], 5, temperature=9, topP=0.01) == checkpoint.greedy(PROMPTS[0], 5)


def test_prompts_may_be_arrays_and_the_count_may_be_0(llama):
    checkpoint, net = llama
    expected = [checkpoint.greedy(prompt, 3) for prompt in IDS]
    for convert in (np.array, gpuarray.to_gpu, tuple):
        assert net.generate(convert(IDS), 3) == expected
        assert net.generate(convert(IDS[0]), 3) == expected[0]
    assert (net.generate([1], 0), net.generate([[1], [2]], 0), list(net.stream([1], 0))) == ([], [[], []], [])


def test_a_model_generates_on_its_own_device(cuda, llama):
    checkpoint, net = llama
    assert net.to(cuda).generate(PROMPTS, 4) == [checkpoint.greedy(prompt, 4) for prompt in PROMPTS]


@pytest.mark.parametrize(
    ("prompt", "count", "options", "problem"),
    [
        ([1, 23], 1, {}, "got the id 23, but the vocabulary has 23"),
        ([[1], [-1]], 1, {}, "got the id -1"),
        ([1] * 10, 7, {}, "10 tokens and 7 new ones are more than the context, 16"),
        ([], 1, {}, "empty prompt"),
        ([[1], []], 1, {}, "empty prompt"),
        ("Hello", 1, {}, "got str, needs a list of ids"),
        ([1.5], 1, {}, "an id"),
        ([[1], 2], 1, {}, "got int, needs a list of ids"),
        ([1], -1, {}, "count=-1"),
        ([1], 1, {"stopAt": "."}, "got str"),
        ([1], 1, {"temperature": -1}, "temperature"),
        ([1], 1, {"temperature": 1, "topK": 0}, "topK"),
        ([1], 1, {"temperature": 1, "topP": 2}, "topP"),
    ],
)
def test_what_is_refused_is_so_before_the_first_token(prompt, count, options, problem):
    net = GPT(VOCABULARY, CONTEXT, 1, 2, 8)
    with pytest.raises((ModuleError, ValueError, TypeError), match=problem):
        net.stream(prompt, count, **options)
    assert net.train
