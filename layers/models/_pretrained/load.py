"""From a name or a folder to a model."""

import os
from contextlib import ExitStack
from typing import Any

from gpublas import hooks, random
from layers import Variable
from layers._modules.weights import blankWeights
from layers._settings import checkCount
from layers._storage.tensorfile import openTensors
from layers.models._pretrained import bert, distilbert, gpt2, llama, resnet, vit
from layers.models._pretrained.config import Config
from layers.models._pretrained.family import Built, Family
from layers.models._pretrained.files import Repository
from layers.models._pretrained.weights import Weights

_FAMILIES = [bert.FAMILY, distilbert.FAMILY, gpt2.FAMILY, llama.FAMILY, resnet.FAMILY, vit.FAMILY]


def fromPretrained(nameOrFolder: str | os.PathLike[str], *, dtype: Any = "float32", classes: int | None = None) -> Any:
    """Loads a BERT, DistilBERT, GPT-2, Llama, ResNet or ViT model that transformers has saved.

    It is read from a folder with config.json and safetensors files, or else fetched by name from the Hugging Face Hub.
    The result is a Module in eval mode that computes in `dtype`. `net(ids, lengths=None, types=None)` or `net(pixels)`
    returns the first output of the transformers class that the config names.

    For fine-tuning, `classes` gives the model a new, untrained head with that many logits for each sample; or for each
    token, if it is a token classifier.
    """
    dtype = hooks.toDtype("fromPretrained", dtype, hooks.FLOATS)
    classes = None if classes is None else checkCount("fromPretrained", "classes", classes)
    repository = Repository(nameOrFolder)
    config = Config(repository.label, repository.config(), classes)
    family, architecture = _architectureOf(config)
    with blankWeights(dtype):
        net, names = _build(family, architecture, config)
    net.calcMode(dtype).evalMode()

    with ExitStack() as stack:
        files = [stack.enter_context(openTensors("fromPretrained", x, copied=False)) for x in repository.weights()]
        weights, variables = Weights(repository, files, family.prefixes, net, names), dict(net.vars)
        if classes:  # the layers before the last are kept where the checkpoint has them, as it may BERT's pooler
            for name in [name for name in variables if name.startswith("head.")]:
                if name.startswith("head.output.") or not weights.has(f"{name.rpartition('.')[0]}.W"):
                    _initialise(variables.pop(name), config.number("initializer_range", 0.02))
        weights.load(variables)
    return net


def _architectureOf(config: Config) -> tuple[Family, str]:
    named = config.get("architectures") or [x.bare for x in _FAMILIES if x.modelType == config.get("model_type")]
    architecture = named[0] if isinstance(named, list) and named else None
    for family in _FAMILIES:
        if architecture in (family.bare, *family.heads):
            config.require("model_type", family.modelType)
            keepsKind = not config.classes or str(architecture).endswith("ForTokenClassification")
            return family, str(architecture) if keepsKind else family.classifier
    known = ", ".join(name for family in _FAMILIES for name in (family.bare, *family.heads))
    key = "architectures" if config.get("architectures") else "model_type"
    raise config.error(key, f"which is an unknown architecture; the known ones are {known}")


def _build(family: Family, architecture: str, config: Config) -> Built:
    config.require("quantization_config", None)
    config.require("pruned_heads", {})
    config.require("add_cross_attention", False)
    trunk, names = family.trunk(config)
    if architecture == family.bare:
        return trunk, names
    net, headNames = family.heads[architecture](trunk, config)
    if architecture.endswith("Classification"):
        net.labels = config.labels()
    return net, {f"trunk.{ours}": theirs for ours, theirs in names.items()} | dict(headNames)


def _initialise(var: Variable, deviation: float) -> None:
    """A new head's weights are small, and its biases 0."""
    var._isNewHead = True
    if var.data.ndim > 1:
        var.data = random.normal(0, deviation, var.data.shape)
    else:
        var.data.fill(0)
