"""Inference with whole models: classifying an image, embedding texts, and decoding."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bench import jaxmodels
from bench.case import Array, Case, Inputs, Scale, Step, bytesIn, classLabels, normal
from bench.libraries import jax, torch
from bench.llamacpp import Llama
from bench.models import RESNET_18, Make, modelCase, resnet, resnetProducts
from bench.systems import Engine, System
from bench.targets import LAUNCH_BOUND, Target, faster, inBfloat16, overBest
from bench.torchmodels import Twin
from gpublas import gpuarray
from layers import Embedder, TransformerBlock, inference
from layers.models._bert import BertTrunk
from layers.models._language import LanguageModel, vocabularyHead
from layers.models._llama import LlamaTrunk


def _serving(name: str, inputs: Inputs, make: Make, family: str, dtype: str = "float32", **fields: Any) -> Case:
    def ours(system: System, net: Any, data: Array) -> Step:
        run = partial(system.serve(net), data)
        return Step(run, lambda: run().get())

    def inTorch(system: System, net: Any, data: Array) -> Step:
        forward = getattr(Twin(system.device, dtype), family)(net)
        return Step(partial(system.record(torch.no_grad()(system.compile(forward))), data))

    def inJax(_: System, net: Any, data: Array) -> Step:
        forward = jax.jit(lambda values, x: getattr(jaxmodels, family)(jaxmodels.Weights(net, values, dtype), x))
        return Step(partial(forward, [value.astype(dtype) for value in jaxmodels.valuesOf(net)], data))

    def inEngine(engine: Engine, net: Any, data: Array) -> Step:
        twin = Twin("cpu")
        return Step(partial(engine.load(twin.toOnnx(getattr(twin, family)(net), data), dtype), data))

    peers: dict[str, Callable[..., Step]] = {"torch": inTorch, "jax": inJax, "onnx": inEngine}
    if dtype == "bfloat16":
        fields |= {"tolerance": 0.05, "without": ["onnxruntime"]}  # which has no such products on the CPU
    return modelCase(name, inputs, lambda: make().evalMode(), ours, peers, dtype=dtype, group="inference", **fields)


def classify(maps: Sequence[int], batch: int, side: int, classes: int, *targets: Target) -> Case:
    return _serving(
        f"resnet-infer {2 + 4 * len(maps)} batch {batch}x{side}x{side}",
        lambda: [normal((batch, 3, side, side), 9)],
        partial(resnet, maps, classes),
        "resnet",
        flops=2 * batch * sum(resnetProducts(maps, side, winograd=True)),
        targets=targets,
    )


def embed(name: str, sizes: Sequence[int], batch: int, tokens: int, *targets: Target, dtype: str = "float32") -> Case:
    depth, heads, size, vocabsize = sizes

    def make() -> BertTrunk:
        blocks = (TransformerBlock(size, heads, epsilon=1e-12, normFirst=False) for _ in range(depth))
        return BertTrunk(Embedder(vocabsize, size), 512, 2, blocks, 0, 1e-12)

    return _serving(
        f"{name} depth {depth} size {size} batch {batch}x{tokens}",
        lambda: [classLabels((batch, tokens), vocabsize)],
        make,
        "bert",
        dtype,
        flops=2 * batch * tokens * size * depth * (12 * size + 2 * tokens),
        bytes=12 * depth * size**2 * bytesIn(dtype),
        readsOnly=True,
        targets=targets,
    )


def decode(sizes: Sequence[int], tokens: int, count: int, *targets: Target) -> Case:
    """Greedy, in bfloat16. `generate` always records its step.

    Rounding may choose another token, and then the texts part. So the check is of the first logits, and of how far each
    chosen token's logit lies below the highest when the whole text is read at once.
    """
    depth, heads, kvHeads, size, vocabsize = sizes
    hidden = size * 8 // 3

    def make() -> LanguageModel:
        options: dict[str, Any] = {"hidden": hidden, "activation": "silu", "gated": True, "norm": "rms"}
        options |= {"kvHeads": kvHeads, "causal": True, "rotary": 1e5, "useBias": False}
        blocks = (TransformerBlock(size, heads, **options) for _ in range(depth))
        trunk = LlamaTrunk(Embedder(vocabsize, size), tokens + count, blocks, 1e-5)
        return LanguageModel(trunk, vocabularyHead(trunk.tokens, tied=True)).evalMode()

    def step(prompt: list[int], generate: Callable[[], list[int]], logitsOf: Callable[[list[int]], Array]) -> Step:
        def read() -> Array:
            new = generate()
            logits = logitsOf(prompt + new)[tokens - 1 : -1].astype(np.float64)
            return np.append(logits[0], logits.max(1) - logits[range(count), new])

        return Step(generate, read)

    def ours(_: System, net: Any, ids: Array) -> Step:
        def logitsOf(text: list[int]) -> Array:
            with inference():
                return net(gpuarray.to_gpu(np.array([text]), device=net.device)).get()[0]

        prompt = ids.get().tolist()
        return step(prompt, partial(net.generate, prompt, count), logitsOf)

    def inTorch(system: System, net: Any, ids: Array) -> Step:
        states, head = map(torch.no_grad(), Twin(system.device, "bfloat16").llama(net))

        def loop(prompt: Array) -> Array:
            new = [head(states(prompt[None], 0)[:, -1:]).argmax(2)]
            for start in range(tokens, tokens + count - 1):
                new.append(head(states(new[-1], start)).argmax(2))
            return torch.cat(new, 1)[0]

        def logitsOf(text: list[int]) -> Array:
            return system.download(head(states(ids.new_tensor([text]), 0))[0])

        recorded = system.record(loop)
        return step(ids.tolist(), lambda: recorded(ids).tolist(), logitsOf)

    def inLlamaCpp(_: System, net: Any, ids: Array) -> Step:
        llama = Llama(net)
        return step(ids.tolist(), partial(llama.generate, ids.tolist(), count), llama.logitsOf)

    weights = size * (depth * (2 * size + 2 * size * kvHeads // heads + 3 * hidden) + vocabsize)
    return modelCase(
        f"decode depth {depth} size {size} tokens {tokens}+{count}",
        lambda: [classLabels((tokens,), vocabsize)],
        make,
        ours,
        {"torch": inTorch, "llamacpp": inLlamaCpp},
        without=["gpublas.eager", "torch.compile"],  # each would only repeat its library's other column
        bytes=2 * weights * count,
        readsOnly=True,
        dtype="bfloat16",
        group="inference",
        tolerance=0.1,
        targets=targets,
    )


def cases(scale: Scale) -> Iterator[Case]:
    if scale.tiny:
        tiny = (1, 2, 16, 11)
        yield from (classify((4, 8), 1, 16, 3), embed("embed", tiny, 2, 6))
        yield from (embed("embed-bf16", tiny, 2, 6, dtype="bfloat16"), decode((2, 4, 2, 24, 23), 3, 4))
        return
    onGpu, engines = faster("cuda", 1, "torch"), ("openvino", "onnxruntime")
    miniLm, neighbour = (6, 12, 384, 30522), (4, 12, 312, 30522)  # all-MiniLM-L6-v2, and TinyBERT's sizes
    yield classify(RESNET_18, 1, 224, 1000, overBest(1, *engines), onGpu)
    yield classify(RESNET_18, 2, 176, 100)
    yield embed("embed-one", miniLm, 1, 16, overBest(1.1, *engines), onGpu)
    yield embed("embed-one", neighbour, 1, 21)
    yield embed("embed", miniLm, 16, 128, overBest(1.05, *engines), onGpu)
    yield embed("embed", neighbour, 15, 100)
    yield embed("embed-bf16", miniLm, 16, 128, inBfloat16(overBest(1, "openvino")), onGpu, dtype="bfloat16")
    yield embed("embed-bf16", neighbour, 15, 100, dtype="bfloat16")
    yield decode((30, 9, 3, 576, 49152), 16, 64, inBfloat16(overBest(1.15, "llama.cpp")), *LAUNCH_BOUND)  # SmolLM2-135M
    yield decode((12, 12, 4, 768, 32000), 21, 40)
