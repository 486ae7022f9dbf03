"""Wrote version1/. Never write those files again: they stand for what users have on their disks.

The model is a Parallel of one layer of each row of the layer table and of each tiny model. Its attribute `examples` has
for each an input, the keywords, and the output that it then gave.
"""

import lzma
import tempfile
from pathlib import Path

import numpy as np

from gpublas import gpuarray
from layers import Parallel, saveLoRA, saveModel
from layers._modelfile.classes import isBuiltIn
from tests.layers.case import allCases, nested
from tests.shipping.networks import NETWORKS, adapted

FOLDER = Path(__file__).with_name("version1")


def outputOf(net, data, options):
    given = {key: gpuarray.to_gpu(x) for key, x in options.items()}
    return nested(lambda y: y.get(), net(nested(gpuarray.to_gpu, data), **given))


def single(x):
    return x.astype(np.float32) if x.dtype.kind == "f" else x


def main(scratch):
    rows = [(case.start(np.float32)[0], case.input, case.options) for case in allCases()]
    rows += [(network.build(scratch), network.input, network.options) for network in NETWORKS]
    nets, examples, seen = [], [], set()
    for net, data, options in rows:
        kinds = frozenset(map(type, net._walk()))
        if all(map(isBuiltIn, kinds)) and kinds not in seen and not hasattr(net, "cond"):
            seen.add(kinds)
            nets.append(net.evalMode())
            examples.append([data := nested(single, data), options, outputOf(net, data, options)])
    whole = Parallel(nets)
    whole.examples = examples
    saveModel(scratch / "model", whole)
    FOLDER.mkdir()
    (FOLDER / "model.safetensors.xz").write_bytes(lzma.compress((scratch / "model").read_bytes()))
    saveLoRA(FOLDER / "lora.safetensors", adapted(None))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
