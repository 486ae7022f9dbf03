"""`make models-check`: published models against transformers. It downloads them, so `make test` does not collect it.

With `-s`, each test prints what it has measured.
"""

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from gpublas import gpuarray
from layers import AdamW, CrossEntropy, addLoRA, inference, models
from tests.manual import PAGES, runPage
from tests.models.reference import CASES, errorOf, run

TOLERANCE = 2e-4
MINILM, SMOLLM = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2, RESNET, VIT = "distilbert/distilgpt2", "microsoft/resnet-50", "google/vit-base-patch16-224"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Old names of norms and a tied head; a token classifier; question answering.
OTHERS = ["google-bert/bert-base-uncased", "dslim/bert-base-NER", "distilbert/distilbert-base-cased-distilled-squad"]
TEXTS = [
    "The ferry leaves at seven, unless the fog is too thick to see the harbour lights.",
    "What a dull film.",
    "In 1912, Alice Baker moved from Leeds to Lisbon and opened a bakery",
    "Once upon a time",
]
LABELS = np.array([2, 0, 1, 2])

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()


def report(what, **figures):
    print(f"\n{what}: " + ", ".join(f"{name} {value:.3g}" for name, value in figures.items()), end=" ")


def peerOf(name, kind=None, **options):
    kind = kind or getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    return kind.from_pretrained(name, dtype=torch.float32, **options).eval()


def inputsFor(name):
    if name in (RESNET, VIT):
        return (np.random.default_rng(0).normal(size=(len(LABELS), 3, 224, 224)).astype(np.float32),)
    texts = transformers.AutoTokenizer.from_pretrained(name)(TEXTS)["input_ids"]
    lengths = np.array(list(map(len, texts)))
    return np.array([text + [0] * (max(lengths) - len(text)) for text in texts]), lengths


def runPeer(peer, data, lengths=None, types=None):
    options = {} if types is None else {"token_type_ids": torch.tensor(types)}
    if lengths is not None:
        options["attention_mask"] = torch.tensor(np.arange(data.shape[1]) < lengths[:, None]).long()
    return peer(torch.tensor(data), **options)[0]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_offline_tests_reference_is_transformers(case, tmp_path):
    checkpoint = case()
    folder, inputs = checkpoint.write(tmp_path), checkpoint.inputs
    expected = runPeer(peerOf(folder), *inputs).detach()
    assert errorOf(checkpoint(*inputs), expected, *inputs[1:2]) < 1e-5

    peerOf(folder).save_pretrained(tmp_path / "again", max_shard_size="4KB")  # as today's transformers writes it
    assert errorOf(run(models.fromPretrained(tmp_path / "again"), *inputs), expected, *inputs[1:2]) < 1e-5


@pytest.mark.parametrize("name", [MINILM, SENTIMENT, GPT2, SMOLLM, RESNET, VIT, *OTHERS])
def test_outputs(name):
    inputs = inputsFor(name)
    with torch.no_grad(), inference():
        expected = runPeer(peerOf(name), *inputs)
        error = errorOf(run(models.fromPretrained(name), *inputs), expected, *inputs[1:2])
    report(name, error=error)
    assert error < TOLERANCE


@pytest.mark.parametrize("name", [GPT2, SMOLLM])
def test_greedy_text(name):
    tokenizer, net, peer = (
        Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")),
        models.fromPretrained(name),
        peerOf(name),
    )
    chat = "<|im_start|>user\nHello!<|im_end|>\n<|im_start|>assistant\n"
    prompts = [tokenizer.encode(text).ids for text in [*TEXTS[1:], chat]]
    expected = []
    for ids in (torch.tensor([prompt]) for prompt in prompts):
        whole = peer.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=32, do_sample=False)
        expected.append(whole[0, ids.shape[1] :].tolist())
    assert name != SMOLLM or len(expected[-1]) < 32, "one text is to reach its end token"
    assert [net.generate(prompt, 32) for prompt in prompts] == expected
    assert net.generate(prompts, 32) == expected
    print(f"\n{name}: {sum(map(len, expected))} tokens are the same", end=" ")


def compareTraining(what, net, peer, inputs, target, cost, learnRate):
    """Four steps of AdamW on one batch. Dropout is off on both sides, since their random numbers differ."""
    optimizer = AdamW(learnRate, weightDecay=0).setupOn(net)
    theirs = torch.optim.AdamW([x for x in peer.parameters() if x.requires_grad], learnRate, weight_decay=0)
    losses = []
    for _ in range(4):
        run(net, *inputs)
        error, grad = cost(net.data, gpuarray.to_gpu(target))
        net.backward(grad, updGrad=False)
        optimizer.update()

        loss = torch.nn.functional.cross_entropy(runPeer(peer, *inputs).flatten(0, -2), torch.tensor(target).flatten())
        theirs.zero_grad()
        loss.backward()
        theirs.step()
        losses.append((error, loss.item()))
    got, expected = np.transpose(losses)
    report(what, first=expected[0], last=expected[-1], error=errorOf(got, expected))
    assert expected[-1] < 0.97 * expected[0]
    assert errorOf(got, expected) < TOLERANCE


@pytest.mark.parametrize("name", [MINILM, SENTIMENT, RESNET, VIT])
def test_fine_tuning_with_a_new_head(name):
    isImage = name in (RESNET, VIT)
    kind = transformers.AutoModelForImageClassification if isImage else transformers.AutoModelForSequenceClassification
    net, peer = models.fromPretrained(name, classes=3), peerOf(name, kind, num_labels=3, ignore_mismatched_sizes=True)
    output = peer.classifier[1] if name == RESNET else peer.classifier
    net.head["output"].W, net.head["output"].b = output.weight.detach().numpy().T, output.bias.detach().numpy()
    if name == RESNET:  # it has no dropout, and its BatchNorms are to use the batch's statistics
        net.trainMode()
        peer.train()
    learnRate = 1e-4 if name == MINILM else 1e-5
    compareTraining(f"{name}, fine-tuned", net, peer, inputsFor(name), LABELS, CrossEntropy(), learnRate)


class PeerAdapter(torch.nn.Module):
    def __init__(self, linear, ours):
        super().__init__()
        self.linear, self.gain = linear, ours.alpha / len(ours.loraB)
        self.A, self.B = (torch.nn.Parameter(torch.tensor(x.get())) for x in (ours.loraA, ours.loraB))

    def forward(self, x):
        return self.linear(x) + self.gain * x @ self.A @ self.B


@pytest.mark.parametrize("name", [GPT2, SMOLLM])
def test_fine_tuning_a_language_model(name):
    """All of GPT-2, and SmolLM2 through adapters and under `recompute`."""
    net, peer = models.fromPretrained(name), peerOf(name)
    if name == SMOLLM:
        addLoRA(net, 4, alpha=8, where=lambda layer: layer.endswith(("query", "value")))
        peer.requires_grad_(False)
        for block, theirs in zip(net.trunk.blocks, peer.model.layers, strict=True):
            block.recompute, attention = True, theirs.self_attn
            attention.q_proj = PeerAdapter(attention.q_proj, block.attention.query)
            attention.v_proj = PeerAdapter(attention.v_proj, block.attention.value)
    ids, lengths = inputsFor(name)
    target = np.where(np.arange(1, ids.shape[1] + 1) < lengths[:, None], np.roll(ids, -1, 1), -100)
    cost, learnRate = CrossEntropy(-100, axis=-1), 1e-3 if name == SMOLLM else 2e-5
    compareTraining(f"{name}, fine-tuned", net, peer, (ids, lengths), target, cost, learnRate)


@pytest.mark.parametrize("name", ["tutorial.md", "recipes.md", "models.md"])
def test_the_manual_runs_with_the_real_models_and_pytorch(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = runPage(next(page for page in PAGES if page.name == name), withTorch=True)
    assert name != "tutorial.md" or namespace["logits"].argmax(1).tolist() == [0, 1]
