"""Running the manual's examples. `make test` has no network and no PyTorch, so it has stand-ins for both."""

import re

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.models.reference import VOCABULARY, Bert, Llama
from tests.support import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]
_CHECKPOINTS = {
    "sentence-transformers/all-MiniLM-L6-v2": lambda: Bert("BertModel"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": lambda: Llama("LlamaForCausalLM"),
}


def runPage(page, withTorch):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if withTorch or not block[1].startswith("import torch\n"):
            padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback gives the page's line numbers
            exec(compile(padding + block[1], str(page), "exec"), namespace)
    return namespace


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves tiny random models under the names that the manual uses."""

    def download(repo_id, filename, **_):
        if not (folder := tmp_path / repo_id.replace("/", "-")).exists():
            words = ["?", "How", "Is", "What", "When", "Do", "I", "a", "is", "the", *map(str, range(VOCABULARY - 10))]
            tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "?"))
            tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
            tokenizer.save(str(_CHECKPOINTS[repo_id]().write(folder) / "tokenizer.json"))
        if not (folder / filename).exists():
            raise huggingface_hub.errors.EntryNotFoundError(filename)
        return str(folder / filename)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def writeTorchWeights():
    """With the names and shapes that the recipe's network has in PyTorch."""
    shapes = {"0.weight": (4, 3, 3, 3), "0.bias": 4, "4.weight": (2, 16), "4.bias": 2, "1.num_batches_tracked": ()}
    shapes |= {f"1.{name}": 4 for name in ("weight", "bias", "running_mean", "running_var")}
    rng = np.random.default_rng(0)
    save_file({name: rng.random(shape, np.float32) for name, shape in shapes.items()}, "torch.safetensors")
