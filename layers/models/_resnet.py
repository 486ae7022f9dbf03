"""ResNet: He et al., "Deep Residual Learning for Image Recognition", 2015."""

import math
from collections.abc import Sequence

from gpublas import GPUArray, hooks, random
from layers import Activation, BatchNorm, Composite, Conv2D, GlobalAvgPool, Linear, MaxPool2D, ModuleError, Sequential
from layers.models._heads import ImageModel

# For each depth, the number of blocks in each stage, and whether they are bottlenecks.
_LAYOUTS = {18: ((2, 2, 2, 2), False), 34: ((3, 4, 6, 3), False), 50: ((3, 4, 6, 3), True)}


def _convolution(inmaps: int, outmaps: int, size: int, stride: int = 1, relu: bool = True) -> Sequential:
    conv = Conv2D(inmaps, outmaps, size, stride, pad=size // 2, useBias=False, name="conv")
    return Sequential([conv, BatchNorm(outmaps, name="norm"), *([Activation("relu")] if relu else [])])


class ResidualBlock(Composite):
    """relu(branch(x) + shortcut(x)), where the shortcut is x itself unless the shape changes.

    The branch is two 3×3 convolutions; or, as a bottleneck, a 3×3 one on a quarter of the maps, between two 1×1 ones.
    A bottleneck's stride is in its 3×3 convolution, or with `strideFirst` in the one before.
    """

    def __init__(self, inmaps: int, outmaps: int, stride: int, bottleneck: bool, strideFirst: bool) -> None:
        super().__init__()
        if bottleneck:
            inner, (first, second) = outmaps // 4, (stride, 1) if strideFirst else (1, stride)
            steps = [_convolution(inmaps, inner, 1, first), _convolution(inner, inner, 3, second)]
            self.branch = Sequential([*steps, _convolution(inner, outmaps, 1, relu=False)])
        else:
            steps = [_convolution(inmaps, outmaps, 3, stride)]
            self.branch = Sequential([*steps, _convolution(outmaps, outmaps, 3, relu=False)])
        keepsShape = (inmaps, stride) == (outmaps, 1)
        self.shortcut = None if keepsShape else _convolution(inmaps, outmaps, 1, stride, relu=False)
        self.relu = Activation("relu")

    def forward(self, x: GPUArray) -> GPUArray:
        y: GPUArray = self.relu(self.branch(x) + (x if self.shortcut is None else self.shortcut(x)))
        return y


class ResNetTrunk(Composite):
    """From pixels (B, channels, H, W) to `size` maps. A stage is (blocks, maps, the stride of its first block)."""

    def __init__(
        self,
        channels: int,
        stemMaps: int,
        stages: Sequence[tuple[int, int, int]],
        bottleneck: bool,
        strideFirst: bool = False,
    ) -> None:
        super().__init__()
        self.stem, self.pool = _convolution(channels, stemMaps, 7, stride=2), MaxPool2D(3, stride=2, pad=1)
        self.blocks: list[ResidualBlock] = []
        self.size = stemMaps
        for count, maps, stride in stages:
            for index in range(count):
                self.blocks.append(ResidualBlock(self.size, maps, 1 if index else stride, bottleneck, strideFirst))
                self.size = maps

    def forward(self, pixels: GPUArray) -> GPUArray:
        x: GPUArray = self.pool(self.stem(pixels))
        for block in self.blocks:
            x = block(x)
        return x


def pooledClassifier(size: int, classes: int) -> Sequential:
    return Sequential([GlobalAvgPool(), Linear(size, classes, name="output")])


class ResNet(ImageModel):
    """A residual network with a `depth` of 18, 34 or 50 layers, from images (B, 3, H, W) to logits (B, classes).

    The weights are random. Those of a convolution start as N(0, 2/n), where n is its number of output maps times the
    number of pixels in its window.
    """

    def __init__(self, depth: int, classes: int) -> None:
        if hooks.toInteger("ResNet", "depth", depth) not in _LAYOUTS:
            raise ModuleError(f"ResNet: got depth={depth}, needs 18, 34 or 50")
        counts, bottleneck = _LAYOUTS[depth]
        maps = (256, 512, 1024, 2048) if bottleneck else (64, 128, 256, 512)
        trunk = ResNetTrunk(3, 64, list(zip(counts, maps, (1, 2, 2, 2), strict=True)), bottleneck)
        super().__init__(trunk, pooledClassifier(trunk.size, classes))
        self.depth, self.classes = depth, classes

        for name, var in trunk.vars.items():
            if name.endswith("conv.W"):
                outmaps, _, height, width = shape = var.data.shape
                var.data = random.normal(0, math.sqrt(2 / (outmaps * height * width)), shape)
