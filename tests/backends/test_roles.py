"""Each kernel does with its arrays what its launch says: the roles are held to the bytes that it changes and needs."""

import importlib
import pkgutil
from collections import defaultdict

import numpy as np
import pytest

import gpublas
import layers
from bench.case import Scale
from bench.cases import allCases
from bench.check import outcome
from bench.systems import GpublasEager
from gpublas import gpuarray
from gpublas._backends.base import Loop, Role
from gpublas._backends.sources import declarations
from gpublas._core import tape
from gpublas._core.device import deviceOf
from gpublas._core.launch import AddressTable, forgetPlans
from gpublas._core.pool import Block
from gpublas._ops.kernels import Rows, _Functor
from gpublas._record.passes.filters import pack
from gpublas.nn._convolve import tiled, winograd
from gpublas.nn._windows import strided
from tests.support import everyObject

POISON = 0xFF  # NaN in every float type, and -1 in the integers


class WrongRole(AssertionError):
    pass


class Memory:
    """An allocation, as bytes, with a mark on each that the launch may read or write."""

    def __init__(self, block, device):
        self.address, self.backend = block.address, device.backend
        self.before = self.download(block.size)
        self.marks = {role: np.zeros(block.size, bool) for role in (Role.READ, Role.WRITE)}

    def download(self, size):
        host = np.empty(size, np.uint8)
        self.backend.download(host, self.address)
        return host

    def part(self, host, array):
        """The array's bytes in `host`, which has an element for each byte of the allocation."""
        width = array.dtype.itemsize
        strides = [stride * width for stride in array._layout.strides]
        return np.ndarray((*array.shape, width), host.dtype, host, array._ptr - self.address, (*strides, 1))


def blockOf(array):
    owner = array._owner
    return blockOf(owner.table) if type(owner) is AddressTable else owner


class Auditor(tape.Watcher):
    """Spoils what a launch says that it overwrites, and objects if the launch changes anything else.

    A kernel that needed what was spoiled shows in the results.
    """

    def __init__(self):
        self.kernels = set()
        self.changed = defaultdict(bool)  # whether each array that may be written ever was

    def launch(self, launch, head, arrays):
        operands = [x for x in launch.operands(head, arrays) if x.array.size and type(blockOf(x.array)) is Block]
        # A table's columns are all looked at, also those that the launch does not name.
        tables = [x.array._owner for x in operands if type(x.array._owner) is AddressTable]
        reached = [x.array for x in operands] + [x for t in tables for column in t.columns.values() for x in column]
        memories = {blockOf(x): Memory(blockOf(x), launch.device) for x in reached if x.size}
        for _, array, role in operands:
            memory = memories[blockOf(array)]
            for each in role:
                memory.part(memory.marks[each], array)[...] = True
        for memory in memories.values():
            memory.before[memory.marks[Role.WRITE] & ~memory.marks[Role.READ]] = POISON
            memory.backend.upload(memory.address, memory.before)

        launch.command(head)

        changes = {block: memory.download(block.size) != memory.before for block, memory in memories.items()}
        for block, memory in memories.items():
            if (changes[block] & ~memory.marks[Role.WRITE]).any():
                names = [name for name, array, _ in operands if blockOf(array) is block]
                raise WrongRole(f"{launch.name} wrote to {names or 'a column of its table'}, where it may not")
        for name, array, role in operands:
            if Role.WRITE in role:
                block = blockOf(array)
                self.changed[launch.name, name] |= bool(memories[block].part(changes[block], array).any())
        if type(launch.descriptor) is Loop:
            self.kernels.add((launch.descriptor.kernel.source, launch.descriptor.kernel.functor))

    def check(self, name, work):
        """`work` returns host arrays, which must be the same bits whether or not it is audited."""
        gpublas.random.seed(1)
        expected = work()
        gpublas.random.seed(1)
        with tape.watchedBy(self):
            got = work()
        if [np.asarray(x).tobytes() for x in got] != [np.asarray(x).tobytes() for x in expected]:
            raise WrongRole(f"{name}: a kernel needs what an array held, which its handle does not say it `updates`")

    def idle(self):
        """The arrays that are said to be written, but never were. A library may leave its workspace unused, and only a
        bad index writes the other two."""
        idle = {key for key, changed in self.changed.items() if not changed and key[1] not in ("workspace", "fault")}
        return sorted(idle - {("CtcLinks", "spans")})


def normal(*shape, dtype=np.float32):
    return gpublas.random.normal(size=shape, dtype=dtype)


def trained(net, x, optimizer=None, **options):
    """Three steps whose gradients accumulate, as the benchmarks' do not."""
    optimizer = optimizer or layers.MomentumSGD(0.1)
    optimizer.setupOn(net)
    for _ in range(3):
        y = net(x, **options)
        net.backward(normal(*y.shape, dtype=y.dtype), momentum=0.5)
        optimizer.update()
    return [y.get(), *(var.data.get() for var in net.vars.values())]


def recurrent(mode):
    net = layers.RNN(3, 4, mode=mode, direction="bi", getSequences=True)
    return trained(net, normal(5, 2, 3), lengths=gpuarray.to_gpu(np.int32([5, 3])))


def halfEmbedder():
    net = layers.Embedder(5, 4)
    net.calcMode(np.float16)
    return trained(net, gpuarray.to_gpu(np.arange(200, dtype=np.int32) % 3), layers.Adam(0.1))


def sorts():
    rows = normal(2, 80_000)
    results = [gpublas.sort(normal(140_000)), gpublas.argsort(rows), *gpublas.topk(rows, 5), gpublas.topkMask(rows, 5)]
    short = normal(3, 50)
    return [x.get() for x in (*results, *gpublas.topk(short, 5), gpublas.topkMask(short, 5))]


def convolution():
    return trained(layers.Conv2D(2, 3, 3, pad=1), normal(2, 2, 6, 6))


def servedConvolution():
    x, W, slide = normal(1, 32, 10, 10), normal(32, 32, 3, 3), strided(10, 3, 1, 1)
    way, y = winograd.Winograd(1, 32, 32, 1, slide, slide, (1, 1)), x.copy()
    way.forward(y, x, W, None)
    return [y.get(), *(pack(packer, way.fields, 0, W).get() for packer in (tiled.PACK, winograd.PACK))]


class Arithmetic(layers.Composite):
    """The operations whose gradients have kernels of their own."""

    def forward(self, x):
        y = gpublas.sqrt(gpublas.log1p(abs(x) ** 2) + 1)
        y = gpublas.maximum(y**x / y, x) + gpublas.logSoftmax(x) + gpublas.sort(x)
        y = y + gpublas.take(x, gpuarray.full(len(x), -1, np.int32), axis=0)
        return y * y.max() / gpublas.norm(y)


def arithmetic():
    net = Arithmetic()
    return [net(normal(3, 4)).get(), net.backward(normal(3, 4)).get()]


RNN_MODES = "relu", "tanh", "lstm", "gru"
BRANCHES = {
    "arithmetic": arithmetic,
    **{mode: lambda mode=mode: recurrent(mode) for mode in RNN_MODES},
    "half embedder": halfEmbedder,
    "batch norm": lambda: trained(layers.BatchNorm(3), normal(4, 3)),
    "convolution": convolution,
    "unfolded convolution": lambda: trained(layers.Conv2D(2, 8, 3), normal(2, 2, 3, 4)),
    "served convolution": servedConvolution,
    "tiled convolution": lambda: trained(layers.Conv2D(30, 30, 3, pad=1), normal(2, 30, 4, 4)),
    "sorts": sorts,
}


def handles():
    for module in pkgutil.walk_packages(gpublas.__path__, "gpublas."):
        if not module.name.startswith(("gpublas._backends", "gpublas.__main__")):
            importlib.import_module(module.name)
    return {(x.source, x.functor) for x in everyObject() if issubclass(type(x), _Functor)}


@pytest.fixture
def replanning():
    forgetPlans()
    yield
    forgetPlans()


def test_every_kernel_keeps_to_its_roles(device, monkeypatch, replanning):
    """The CPU runs every kernel in cu/ and its own fused ones; CUDA adds its own, and its libraries' launches."""
    auditor, backend = Auditor(), deviceOf(device).backend
    known = handles() | {(kernel.source, kernel.functor) for kernel in (*declarations(), *declarations("fused"))}
    if device == "cpu":
        monkeypatch.setattr("gpublas.nn._convolve.sizes.WORKSPACE", 256)  # so that a sample is cut into bands
        for fused in (backend.fused, frozenset({"sort"})):
            monkeypatch.setattr(backend, "fused", fused)
            forgetPlans()
            for case in allCases(Scale(tiny=True)):
                auditor.check(case.name, lambda case=case: outcome(GpublasEager(device), case)[1])
            for name, work in BRANCHES.items():
                auditor.check(name, work)
    else:
        for name in ("sorts", "convolution", *RNN_MODES):
            auditor.check(name, BRANCHES[name])

    unchecked = {key for key in known - auditor.kernels if key[0].startswith("fused/") == (device != "cpu")}
    assert not unchecked, "give these kernels a case in bench/cases, or work in BRANCHES"
    assert not auditor.idle(), "these arrays were never written: name them in their handles' `reads`"


def scaleRows(**roles):
    """Doubles row 1 of a table, by a handle that may say the wrong things."""
    table, listing = gpuarray.ones((3, 4)), gpuarray.to_gpu(np.int64([1, 1]))
    Rows("embedding", "ScaleListedRows", **roles)(1, 4, table, listing, 1, 2.0)
    return [table.get()]


def test_a_wrong_role_is_found(device):
    Auditor().check("right", lambda: scaleRows(updates="table"))
    with pytest.raises(WrongRole, match="needs what an array held"):
        Auditor().check("said to be overwritten", scaleRows)
    with pytest.raises(WrongRole, match=r"ScaleListedRows wrote to \['table'\]"):
        Auditor().check("said to be read", lambda: scaleRows(reads="table"))
    auditor = Auditor()
    auditor.check("said to be written", lambda: scaleRows(updates="table list"))
    assert auditor.idle() == [("ScaleListedRows", "list")]
