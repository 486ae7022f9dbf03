"""What the benchmarks of whole models share. Their weights are random.

The reference is the same model in float64 on the CPU backend, so the independent check is that the peers meet it too.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import gpublas
from bench.case import Array, Case, Inputs, Setup, Step, normal
from bench.systems import System
from gpublas import gpuarray
from layers.models._heads import ImageModel
from layers.models._resnet import ResNetTrunk, pooledClassifier

Make = Callable[[], Any]
Run = Callable[..., Step]  # from a system, our model and the inputs

RESNET_18 = (64, 128, 256, 512)


def _made(make: Make) -> Any:
    """The same weights in every process, of the size that published models start with."""
    net = make()
    for seed, (name, var) in enumerate(net.vars.items()):
        if name.endswith((".W", ".b")):
            var.data = gpuarray.to_gpu(0.02 * normal(var.data.shape, seed))
    return net


def modelCase(name: str, inputs: Inputs, make: Make, ours: Run, peers: dict[str, Run], **fields: Any) -> Case:
    """`peers` has the other sides, by their fields' names. Each gets our model in float32, to take its weights."""
    dtype = fields.get("dtype", "float32")

    def reference(system: System, *arrays: Array) -> Step:
        net = _made(make).to("cpu").calcMode("float64")
        return ours(system, net, *(gpuarray.to_gpu(array, device="cpu") for array in arrays))

    def inOurs(system: System, *arrays: Array) -> Step:
        return ours(system, _made(make).calcMode(dtype), *arrays)

    def inPeer(run: Run) -> Setup:
        def build(system: System, *arrays: Array) -> Step:
            gpublas.setDevice("cpu")  # this is the peer's process, and a GPU is for it alone
            return run(system, _made(make), *arrays)

        return Setup(build)

    fields |= {side: inPeer(run) for side, run in peers.items()}
    return Case(name, inputs, gpublas=Setup(inOurs), reference=Setup(reference), **fields)


def resnet(maps: Sequence[int], classes: int) -> ImageModel:
    """Two blocks for each entry of `maps`, as in ResNet-18."""
    stages = [(2, count, 2 if index else 1) for index, count in enumerate(maps)]
    return ImageModel(ResNetTrunk(3, maps[0], stages, bottleneck=False), pooledClassifier(maps[-1], classes))


def resnetProducts(maps: Sequence[int], side: int, winograd: bool = False) -> tuple[float, float]:
    """The least multiply-adds for one image: those of the stem, and those of the blocks. Padding needs none.

    With `winograd`, a 3×3 convolution of stride 1 takes 16 for four outputs.
    """

    def taps(extent: int, size: int, stride: int) -> int:
        centres = np.arange(0, extent, stride)[:, None]
        return int((abs(centres - np.arange(extent)) <= size // 2).sum()) ** 2

    def plain(extent: int) -> int:
        return min(taps(extent, 3, 1), 4 * extent**2) if winograd else taps(extent, 3, 1)

    sides = [-(-side // 2**halvings) for halvings in range(2, len(maps) + 2)]
    blocks = 4 * maps[0] ** 2 * plain(sides[0])
    for (before, count), (wide, narrow) in zip(pairwise(maps), pairwise(sides), strict=True):
        blocks += before * count * (taps(wide, 3, 2) + taps(wide, 1, 2)) + 3 * count**2 * plain(narrow)
    return 3 * maps[0] * taps(side, 7, 2), blocks
