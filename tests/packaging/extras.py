"""Runs in a new environment that holds gpublas with its models and onnx extras, and onnxruntime."""

import os
from pathlib import Path

import onnxruntime
from tokenizers import Tokenizer, models, pre_tokenizers

from layers import exportONNX
from layers.models import fromPretrained
from tests.models.reference import GPT2, IDS, VOCABULARY, errorOf

# A tiny model and its tokenizer, laid out as huggingface_hub caches what it has fetched.
NAME, COMMIT = "check/tiny", "0" * 40
stored = Path(os.environ["HF_HUB_CACHE"]) / "models--check--tiny"
for part in ("refs", "snapshots"):
    (stored / part).mkdir(parents=True)
(stored / "refs/main").write_text(COMMIT)
reference = GPT2("GPT2LMHeadModel")
words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(VOCABULARY)}, "w0"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
words.save(str(reference.write(stored / "snapshots" / COMMIT) / "tokenizer.json"))

net, prompt = fromPretrained(NAME), Tokenizer.from_pretrained(NAME).encode("w5 w22 w1").ids
expected = [5, 22, 1]
for _ in range(3):
    expected.append(int(reference([expected])[0, -1].argmax()))
assert prompt + net.generate(prompt, 3) == expected

exportONNX(net, IDS[:2, :4], "tiny.onnx")
(logits,) = onnxruntime.InferenceSession("tiny.onnx").run(None, {"input": IDS})
assert errorOf(logits, reference(IDS)) < 1e-5
