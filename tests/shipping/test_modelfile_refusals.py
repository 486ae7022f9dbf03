"""The files that `loadModel` refuses: foreign, damaged, edited, too deep or too large."""

import json
import sys

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import layers
from gpublas import gpuarray
from layers import (
    RBM,
    RNN,
    Activation,
    BatchNorm,
    Embedder,
    Graph,
    GroupLinear,
    LayerNorm,
    Linear,
    Module,
    ModuleError,
    PRelu,
    Sequential,
    loadModel,
    saveModel,
)
from layers.models import GPT
from tests.layers.custom import Product
from tests.shipping.test_modelfile import X, again
from tests.support import assertSame


def rewrite(path, change):
    """Edits the description as a user might, who drops the checksums."""
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    del metadata["gpublas.checksums"]
    description = json.loads(metadata["gpublas.model"])
    change(description["parts"])
    save_file(load_file(path), path, metadata | {"gpublas.model": json.dumps(description)})


def test_only_listed_classes_are_built(path):
    saveModel(path, Sequential([Product()]))
    with pytest.raises(ModuleError, match="uses 'Product', which must be listed in classes="):
        loadModel(path)
    with pytest.raises(ModuleError, match="Product in classes= is no Module"):
        loadModel(path, [type("Product", (), {})])
    with pytest.raises(ModuleError, match="two classes or functions called 'Product'"):
        loadModel(path, [Product, type("Product", (), {})])
    for wrong in (Product, "Product", ["Product"]):
        with pytest.raises(ModuleError, match="needs a (list of classes|class or a function)"):
            loadModel(path, wrong)


def test_a_users_class_may_have_the_name_of_one_of_ours(path):
    mine = type("Linear", (Product,), {})
    loaded = again(Sequential([mine(), Linear(3, 2)]), path)
    assert list(map(type, loaded)) == [mine, Linear]


@pytest.mark.parametrize("key", ["layer", "userLayer"])
@pytest.mark.parametrize("name", ["planted.Trap", "planted", "Trainer", "saveModel"])
def test_nothing_that_a_file_names_is_imported(key, name, path, monkeypatch):
    (path.parent / "planted.py").write_text("class Trap: pass")
    monkeypatch.syspath_prepend(path.parent)
    saveModel(path, Activation("relu"))
    rewrite(path, lambda parts: (parts[-1].pop("layer"), parts[-1].update({key: name})))
    with pytest.raises(ModuleError, match="no layer of this release|must be listed"):
        loadModel(path)
    assert "planted" not in sys.modules


def test_other_files_are_told_apart(path):
    Linear(3, 2).save(path)
    with pytest.raises(ModuleError, match="holds weights but no model"):
        loadModel(path)
    save_file({}, path, {"gpublas.model": '{"version": 2}'})
    with pytest.raises(ModuleError, match="model version 2.*upgrade gpublas"):
        loadModel(path)
    save_file({}, path, {"gpublas.model": "[" * 100_000})
    with pytest.raises(ModuleError, match="is damaged"):
        loadModel(path)


def test_any_changed_byte_is_refused_or_changes_nothing(path):
    saveModel(path, net := Sequential([Linear(3, 2), Activation("leakyRelu", slope=0.5)]))
    whole, x = path.read_bytes(), gpuarray.to_gpu(X)
    refused = 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assertSame(loadModel(path)(x), net(x))
        except ModuleError:
            refused += 1
    assert refused > 0.9 * len(whole)


def placesIn(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from placesIn(item)


def test_any_edit_of_a_description_gives_a_module_or_a_module_error(path):
    start = Linear(3, 4).node()
    original = path.with_name("original")
    saveModel(original, Graph(start, Sequential([BatchNorm(4), GPT(5, 4, 1, 1, 2).trunk.blocks[0]]).node(start)))
    wrongs = [None, -1, 10**12, "", [], {}, {"part": 0}, [[]], 1e400, ...]
    counts = []
    rewrite(path.write_bytes(original.read_bytes()) and path, lambda parts: counts.append(len(list(placesIn(parts)))))
    refused = 0
    for index in range(counts[0]):

        def change(parts, index=index):
            holder, key = list(placesIn(parts))[index]
            if (wrong := wrongs[index % len(wrongs)]) is ...:
                del holder[key]
            else:
                holder[key] = wrong

        path.write_bytes(original.read_bytes())
        rewrite(path, change)
        try:
            assert isinstance(loadModel(path), Module)
        except ModuleError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > counts[0] / 2


@pytest.mark.parametrize(
    ("build", "setting"),
    [
        (lambda: Linear(3, 2), "insize"),
        (lambda: Embedder(3, 2), "vocabsize"),
        (lambda: LayerNorm(3), "size"),
        (lambda: layers.RMSNorm(3), "size"),
        (lambda: PRelu(3), "size"),
        (lambda: RNN(3, 2), "layers"),
        (lambda: RBM(3, 2), "hsize"),
        (lambda: GroupLinear(3, 2, 2, useW=False), "groups"),
        (lambda: layers.Conv2D(3, 2, 1), "outmaps"),
    ],
)
def test_a_size_that_the_tensors_do_not_have_is_refused_before_it_takes_memory(build, setting, path):
    saveModel(path, build())
    rewrite(path, lambda parts: parts[-1]["settings"].update({setting: 10**8}))
    with pytest.raises(ModuleError, match="need weights of shape .*, which the file does not have"):
        loadModel(path)


@pytest.mark.parametrize(
    ("width", "count", "message"), [(2, 90, "too many places"), (1, 5000, "100 deep"), (0, 300_000, "limit is 200,000")]
)
def test_a_description_that_is_too_deep_or_too_large_is_refused_before_anything_is_built(width, count, message, path):
    def stack(parts):
        parts += [{"children": {str(k): {"part": index} for k in range(width)}} for index in range(count)]

    saveModel(path, Sequential())
    rewrite(path, stack)
    with pytest.raises(ModuleError, match=message):
        loadModel(path)


def test_an_attribute_called_part_hides_nothing_from_the_limits(path):
    def stack(parts):
        parts += [{"attributes": {"part": 0, "a": {"part": k}, "b": {"part": k}}} for k in range(90)]

    saveModel(path, Sequential())
    rewrite(path, stack)
    with pytest.raises(ModuleError, match="too many places"):
        loadModel(path)


def test_a_part_cannot_hold_itself_nor_a_tensor_serve_twice(path):
    saveModel(path, Sequential([Linear(2, 2)]))
    rewrite(path, lambda parts: parts[-1]["children"].update(again={"part": len(parts) - 1}))
    with pytest.raises(ModuleError, match="is no value"):
        loadModel(path)
    saveModel(path, Linear(2, 2))
    rewrite(path, lambda parts: parts[1].update(variable="W"))
    with pytest.raises(ModuleError, match="used twice"):
        loadModel(path)
