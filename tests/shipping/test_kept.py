"""Files of each format's first version open for good. tests/training/version1 has the weights and the checkpoints."""

import lzma

import numpy as np
from safetensors.numpy import load_file

from layers import loadLoRA, loadModel
from layers.models import GPT
from tests.layers.case import nested
from tests.shipping.kept import FOLDER, outputOf
from tests.support import assertSame


def test_a_model_of_version_1_gives_what_it_gave(device, tmp_path):
    (path := tmp_path / "model").write_bytes(lzma.decompress((FOLDER / "model.safetensors.xz").read_bytes()))
    whole = loadModel(path)
    assert len(whole.examples) > 60
    for net, (data, options, output) in zip(whole, whole.examples, strict=True):
        nested(lambda *both: np.testing.assert_allclose(*both, 1e-4, 1e-5), outputOf(net, data, options), output)


def test_adapters_of_version_1_load(device):
    net, stored = loadLoRA(FOLDER / "lora.safetensors", GPT(23, 16, 1, 2, 8)), load_file(FOLDER / "lora.safetensors")
    assert len(stored) == 12
    for name, values in stored.items():
        assertSame(net.getVar(name).data, values)
