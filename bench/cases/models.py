"""Training steps of whole models, with cross-entropy and AdamW. The check is of the error in a later step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bench import jaxmodels
from bench.case import Array, Case, Inputs, Scale, Step, classLabels, normal
from bench.cases.costs import jaxCrossEntropy
from bench.cases.mlp import BATCHES, jaxTraining, ourTraining, torchTraining
from bench.libraries import F, torch
from bench.models import RESNET_18, Make, modelCase, resnet, resnetProducts
from bench.systems import System
from bench.targets import LAUNCH_BOUND, Target, faster, inBfloat16, overBest
from bench.torchmodels import Twin
from layers import AdamW, models

_RATE, _DECAY = 1e-4, 0.1


def _training(name: str, inputs: Inputs, make: Make, family: str, dtype: str = "float32", **fields: Any) -> Case:
    """In bfloat16, every side keeps float32 weights for its updates."""

    def ours(system: System, net: Any, data: Array, labels: Array) -> Step:
        return ourTraining(system, net, AdamW(_RATE, weightDecay=_DECAY).setupOn(net), data, labels)

    def inTorch(system: System, net: Any, data: Array, labels: Array) -> Step:
        twin, isGpu = Twin(system.device), system.device == "cuda"
        forward = getattr(twin, family)(net)
        optimizer = torch.optim.AdamW(twin.parameters, _RATE, weight_decay=_DECAY, fused=True, capturable=isGpu)

        def errorOf(x: Array, y: Array) -> Array:
            with torch.autocast(system.device, torch.bfloat16, dtype == "bfloat16", cache_enabled=False):
                return F.cross_entropy(forward(x).flatten(0, -2), y.flatten())

        return torchTraining(system, system.compile(errorOf), optimizer, data, labels)

    def inJax(_: System, net: Any, data: Array, labels: Array) -> Step:
        forward: Callable[..., Array] = getattr(jaxmodels, family)

        def errorOf(values: Sequence[Array], x: Array, y: Array) -> Array:
            logits = forward(jaxmodels.Weights(net, values, dtype), x).astype(np.float32)
            return jaxCrossEntropy(logits.reshape(y.size, -1), y.ravel())

        return jaxTraining(errorOf, jaxmodels.valuesOf(net), data, labels, _RATE, _DECAY)

    peers = {"torch": inTorch, "jax": inJax}
    return modelCase(name, inputs, make, ours, peers, dtype=dtype, group="steps", stateful=True, **fields)


def gpt(name: str, sizes: Sequence[int], *targets: Target, dtype: str = "float32") -> Case:
    depth, heads, size, batch, tokens, vocabsize = sizes

    def inputs() -> list[Array]:
        """A few tokens are common, as in text. The error then falls at once, and the check sees the updates."""
        texts = (vocabsize * np.random.default_rng(0).random((BATCHES, batch, tokens + 1)) ** 4).astype(np.int64)
        return [texts[..., :-1].copy(), texts[..., 1:].copy()]

    return _training(
        f"{name} depth {depth} size {size} batch {batch}x{tokens}",
        inputs,
        partial(models.GPT, vocabsize, tokens, depth, heads, size),
        "gpt",
        dtype,
        flops=6 * batch * tokens * size * (depth * (12 * size + tokens) + vocabsize),
        tolerance=1e-4 if dtype == "float32" else 3e-3,
        targets=targets,
    )


def classifier(maps: Sequence[int], batch: int, side: int, classes: int, *targets: Target) -> Case:
    stem, blocks = resnetProducts(maps, side)
    return _training(
        f"resnet {2 + 4 * len(maps)} batch {batch}x{side}x{side}",
        lambda: [normal((BATCHES, batch, 3, side, side), 9), classLabels((BATCHES, batch), classes)],
        partial(resnet, maps, classes),
        "resnet",
        flops=2 * batch * (2 * stem + 3 * blocks),
        tolerance=1e-3 if len(maps) > 2 else 1e-4,  # when deep, float32 drifts by 3e-4 in five steps, PyTorch's too
        targets=targets,
    )


def cases(scale: Scale) -> Iterator[Case]:
    if scale.tiny:
        tiny = (1, 2, 16, 2, 6, 11)
        yield from (gpt("gpt", tiny), gpt("gpt-bf16", tiny, dtype="bfloat16"), classifier((4, 8), 4, 16, 3))
        return
    onGpu, peers = faster("cuda", 1, "torch"), ("torch", "torch.compile", "jax")
    listed, neighbour = (6, 6, 384, 8, 256, 1024), (5, 5, 360, 7, 200, 1000)
    yield gpt("gpt-small", (4, 4, 128, 12, 64, 65), overBest(3, *peers), *LAUNCH_BOUND)
    yield gpt("gpt-small", (3, 3, 144, 11, 70, 80))
    yield gpt("gpt", listed, overBest(2.4, *peers), onGpu)
    yield gpt("gpt", neighbour)
    yield gpt("gpt-bf16", listed, inBfloat16(overBest(1.6, "torch", "torch.compile")), onGpu, dtype="bfloat16")
    yield gpt("gpt-bf16", neighbour, dtype="bfloat16")
    yield classifier(RESNET_18, 16, 128, 1000, overBest(1.45, "torch", "torch.compile"), onGpu)
    yield classifier(RESNET_18, 14, 112, 100)
