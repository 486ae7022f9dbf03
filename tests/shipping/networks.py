"""Our models at a tiny size, with an input for each."""

from dataclasses import dataclass, field

import numpy as np

from gpublas import gpuarray, random
from layers import addLoRA
from layers.models import GPT, ResNet, fromPretrained
from tests.models import reference


@dataclass
class Network:
    name: str
    build: object  # (a folder to write in) → the model
    input: np.ndarray
    options: dict = field(default_factory=dict)

    def run(self, net):
        return net(gpuarray.to_gpu(self.input), **{key: gpuarray.to_gpu(x) for key, x in self.options.items()})


def pretrained(case):
    checkpoint = case()
    data, *rest = checkpoint.inputs
    options = dict(zip(("lengths", "types"), rest, strict=False))
    return Network(str(case), lambda folder: fromPretrained(checkpoint.write(folder / "hub")), data, options)


def adapted(_):
    net = addLoRA(GPT(23, 16, 1, 2, 8), rank=2, alpha=3)
    for name, var in net.vars.items():
        if name.endswith("loraB"):
            var.data = random.normal(0, 1, var.data.shape)
    return net


NETWORKS = [
    Network("GPT", lambda _: GPT(23, 16, 2, 2, 8, dropout=0.1), reference.IDS),
    Network("GPT-LoRA", adapted, reference.IDS),
    *map(pretrained, reference.CASES),
]
RESNET = Network("ResNet", lambda _: ResNet(18, 3), reference.PIXELS)  # too large for the stand-in
