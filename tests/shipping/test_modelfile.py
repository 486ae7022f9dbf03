"""`saveModel` and `loadModel`: what comes back, and what cannot be saved."""

import dataclasses
import enum
import re
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import gpublas
import layers
from gpublas import gpuarray, random
from layers import (
    RBM,
    Activation,
    Add,
    BatchNorm,
    Buffer,
    Composite,
    Dropout,
    Embedder,
    Graph,
    Linear,
    Module,
    ModuleError,
    PRelu,
    Sequential,
    Split,
    TransformerBlock,
    Variable,
    loadModel,
    saveModel,
)
from layers._modelfile import classes
from layers.models import GPT
from tests.layers.case import allCases, nested
from tests.layers.custom import Pair, Product
from tests.shipping.networks import NETWORKS, RESNET
from tests.support import assertSame, sample

CASES = allCases()
X = sample((5, 3))


def usersIn(net):
    kinds = {type(layer) for layer in net._walk() if not classes.isBuiltIn(type(layer))}
    return [*kinds, *(layer.cond for layer in net._walk() if isinstance(layer, layers.WhileLoop))]


def again(net, path, *allowed):
    saveModel(path, net)
    loaded = loadModel(path, [*usersIn(net), *allowed])
    assert type(loaded) is type(net) and repr(loaded) == repr(net) and list(loaded.vars) == list(net.vars)
    for name, var in net.vars.items():
        assertSame(loaded.getVar(name).data, var.data)
    return loaded


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_layer_comes_back_with_both_passes(device, case, path):
    layer, grad = case.start()
    loaded = again(layer, path)
    data = nested(gpuarray.to_gpu, case.input)
    results = []
    for net in (layer, loaded):
        random.seed(1)
        output, back = net(data, **case.deviceOptions()), net.backward(grad)
        results.append([output, back, [var.grad for var in net.vars.values()]])
    nested(lambda a, b: a is b is None or assertSame(a, b), *results)


def test_the_table_has_every_built_in_layer_and_a_subclass_would_save_none_of_its_bookkeeping():
    seen = set()
    for case in CASES:
        for layer in case.start()[0]._walk():
            if classes.isBuiltIn(kind := type(layer)):
                seen.add(kind)
                private = {name for name in layer.__getstate__() if name.startswith("_")}
                assert private <= classes.bookkeepingOf(classes.foundationOf(kind)), kind
    public = {kind for kind in vars(layers).values() if isinstance(kind, type) and issubclass(kind, Module)}
    assert public - seen == {Module, Composite}


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.name)
def test_every_model_comes_back(device, network, path):
    net = network.build(path.parent).evalMode()
    loaded = again(net, path)
    assertSame(network.run(loaded), network.run(net))
    assert getattr(loaded, "labels", None) == getattr(net, "labels", None)


def test_resnet_comes_back(path):
    net = RESNET.build(None).evalMode()
    assertSame(RESNET.run(again(net, path)), RESNET.run(net))


def test_every_class_of_the_models_may_be_named(tmp_path):
    nets = [network.build(tmp_path) for network in NETWORKS]
    assert [kind for net in nets for kind in usersIn(net)] == []


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_dtypes_modes_and_training_settings_come_back(device, dtype, path):
    net = Sequential([Linear(3, 4, name="in"), BatchNorm(4), Dropout(0.5), RBM(4, 2), PRelu(2)]).calcMode(dtype)
    net[1].freeze()
    net[2].evalMode().p = 0.25
    net[3].particles = gpuarray.ones((6, 2), dtype)
    W = net.getVar("in.W")
    W.gradReq, W.lrMult, W.wdMult = "add", 0.5, 0
    loaded = again(net, path)
    assert [(x.train, x.calctype) for x in loaded] == [(x.train, x.calctype) for x in net]
    described = [[(v.gradReq, v.lrMult, v.wdMult, v.isFrozen, type(v)) for v in x.vars.values()] for x in (net, loaded)]
    assert described[0] == described[1] and loaded[2].p == 0.25
    assertSame(loaded[3].particles, net[3].particles)
    assert loaded.unfreeze().getVar("1.scale").isTrained
    x = gpuarray.to_gpu(X).astype(dtype)
    assertSame(loaded.freeze()(x), net(x))


def test_shared_layers_and_variables_stay_shared_and_load_reads_the_file(device, path):
    def build():
        twice = Linear(3, 3)
        net = Sequential([twice, Activation("tanh"), twice, Linear(3, 3)])
        net.setVar("3.W", twice.getVar("W"))
        return net

    net = build()
    loaded = again(net, path)
    assert loaded[0] is loaded[2] and loaded.getVar("3.W") is loaded.getVar("0.W")
    assert sorted(load_file(path)) == ["0.W", "0.b", "3.b"]
    assertSame(build().load(path)(gpuarray.to_gpu(X)), net(gpuarray.to_gpu(X)))


def test_replaced_children_keep_their_keys_and_a_graph_its_nodes(device, path):
    start = Split(1, (1, 2), name="cut").node()
    left, right = Linear(1, 2, name="left").node((start, 0)), Linear(2, 2).node((start, -1))
    net = Graph(start, [Add().node(left, right), (start, 1)])
    net["left"] = Sequential([Linear(1, 2), Activation("relu")], name="other")
    block = TransformerBlock(4, 2)
    block.attention.causal, block.up = True, Linear(4, 16, useBias=False)
    loaded = again(net, path)
    assert loaded["left"].name == "other" and loaded.inputs.module is loaded["cut"]
    nested(assertSame, loaded(gpuarray.to_gpu(X)), net(gpuarray.to_gpu(X)))
    x = gpuarray.to_gpu(sample((2, 3, 4)))
    assertSame(again(block, path)(x), block(x))


def test_a_layer_that_awaits_its_size_and_a_sparse_table_come_back(device, path):
    loaded = again(Sequential([Embedder(9, 4, sparse=True, padIndex=2), Linear(None, 2)]), path)
    assert loaded(gpuarray.to_gpu(np.array([1, 2]))).shape == (2, 2)
    assert loaded[0].padIndex == 2 and loaded[0].getVar("W")._usedRows


class Side(enum.Enum):
    left = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Config:
    size: int
    side: Side


class Mine(Composite):
    made = 0

    def __init__(self, size):
        super().__init__()
        Mine.made += 1
        self.parts, self._teacher = {"a": [Linear(size, size)], 2: Product(size)}, Linear(size, size).freeze()
        self.gain, self.count = Variable(gpuarray.ones(size)), Buffer(gpuarray.zeros(2, "int64"))
        self.mask, self.squash, self.noise = gpuarray.to_gpu(sample(size)), gpublas.tanh, random.Generator(3)
        self.plain = [Config(size, Side.left), (1, "a", None), {1.5}, -np.inf, np.float32(0.1), np.dtype("int8")]
        self.table, self.sameMask = np.arange(3.0), self.mask

    def forward(self, x):
        y = self.parts[2](self.parts["a"][0](x)) * self.gain * self.mask
        return self.squash(y + self._teacher(x)) + self.noise.normal(0, 1, x.shape)


class Scaled(Linear):
    def __init__(self, factor):
        super().__init__(3, 3)
        self._factor, self.padIndex, self.shift = factor, "mine", Variable(gpuarray.ones(3))

    def updateData(self, data):
        super().updateData(data)
        self.data = self.data * self._factor + self.shift


class Stack(Sequential):
    def __init__(self):
        super().__init__([Scaled(2), Pair(Linear(3, 3), Product())])
        self.last = Mine(3)


def test_users_classes_come_back_without_their_constructors(device, path):
    net, x = Stack(), gpuarray.to_gpu(X)
    net(x)
    made = Mine.made
    loaded = again(net, path, gpublas.tanh, Config, Side)
    assert Mine.made == made and loaded.last is loaded["last"]
    mine = loaded.last
    assert mine.plain == net.last.plain and list(map(type, mine.plain)) == list(map(type, net.last.plain))
    assert mine.mask is mine.sameMask and type(mine.table) is np.ndarray and mine.table.tolist() == [0, 1, 2]
    assertSame(loaded(x), net(x))  # the Generator goes on from where it was
    assertSame(loaded.backward(x), net.backward(x))
    assertSame(Stack().load(path).getVar("0.W").data, net[0].W)


class Keep(Composite):
    def __init__(self, store):
        super().__init__()
        self.store = store

    def forward(self, x):
        self.store["skip"] = x
        return x * 2


class Skip(Keep):
    def forward(self, x):
        return x + self.store["skip"]


def test_a_dict_that_layers_share_stays_shared(device, path):
    store = {"config": Config(1, Side.left)}
    net = Sequential([Keep(store), Skip(store)])
    net.config, net.equal = store["config"], [[1], [1]]
    net(gpuarray.zeros(X.shape))
    loaded = again(net, path, Config, Side)
    assertSame(loaded(gpuarray.to_gpu(X)), X * 2 + X)
    assert loaded.config is loaded[1].store["config"] and loaded.equal[0] is not loaded.equal[1]


def test_a_model_that_has_been_trained_and_used_comes_back(path):
    net, ids = GPT(9, 8, 1, 1, 4), np.ones((4, 3), np.int32)
    trainer = layers.Trainer(net, layers.CrossEntropy(axis=-1), layers.Adam(), 1, progress=False, keepResults=False)
    trainer.trainFromHost(ids, ids, 2)
    text = net.generate([1], 4)
    assert again(net, path).generate([1], 4) == text


class WithKernel(Product):
    def __init__(self):
        super().__init__()
        self.kernel = object()

    def __getstate__(self):
        return {name: value for name, value in super().__getstate__().items() if name != "kernel"}

    def __setstate__(self, state):
        super().__setstate__(state | {"kernel": "made again"})


def test_getstate_and_setstate_are_followed(path):
    assert again(WithKernel(), path).kernel == "made again"


def cyclic(net):
    net[0]._parent = net


def endless(net):
    net.items = []
    net.items.append(net.items)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda net: setattr(net[0], "log", sys.stderr), r"model\.0\.log is a \w+, which a model file cannot hold"),
        (lambda net: setattr(net[0], "method", net[0].save), "method is a method"),
        (lambda net: setattr(net[0], "rows", net[0].W[:2]), r"0\.rows shares its memory with model\.0\.W"),
        (lambda net: setattr(net, "both", [lambda: 1, lambda: 2]), "second class or function called '<lambda>'"),
        (lambda net: setattr(net, "words", np.array(["a"])), "words is a NumPy array of <U1"),
        (lambda net: setattr(net, "_words", ["a"]), r"model\._words is a private attribute of a built-in layer"),
        (lambda net: setattr(net, "flags", re.I | re.M), "flags is a RegexFlag, which a model file cannot hold"),
        (cyclic, r"0\._parent refers to a layer that holds it"),
        (endless, "contains itself"),
    ],
)
def test_what_a_file_cannot_hold_is_named_and_the_old_file_stays(spoil, message, path):
    path.write_text("old")
    spoil(net := Sequential([Product()]))
    with pytest.raises(ModuleError, match=message):
        saveModel(path, net)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("depth", [120, 400])
def test_a_model_that_could_not_be_loaded_is_not_saved(depth, path):
    net = Activation("relu")
    for _ in range(depth):
        net = Sequential([net])
    with pytest.raises(ModuleError, match="more than 100 deep|nests too deeply"):
        saveModel(path, net)
