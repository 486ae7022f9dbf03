import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import gpublas
from gpublas import gpuarray, random
from layers import (
    MSE,
    RBM,
    SGD,
    Activation,
    Adam,
    Dropout,
    Embedder,
    Linear,
    Module,
    ModuleError,
    MomentumSGD,
    Sequential,
    Trainer,
    loadCheckpoint,
    saveCheckpoint,
)
from layers._storage import snapshot, tensorfile
from tests.support import ROOT

X = np.sin(np.arange(60.0)).reshape(20, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def network(insize=3, dtype="float32", tied=True):
    net = Sequential([Linear(insize, 4), Dropout(0.25), Linear(4, 4), Activation("tanh"), Linear(4, 4), Linear(4, 3)])
    if tied:
        net.setVar("4.W", net.getVar("2.W"))
    return net.calcMode(dtype)


def train(net, optimizer):
    return Trainer(net, MSE(), optimizer, 4).trainFromHost(X, X)


def bits(net):
    return {name: var.data.get().tobytes() for name, var in net.vars.items()}


def rewrite(path, tensors=None, **notes):
    """Changes a file through the library. None drops a tensor."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | {f"gpublas.{key}": text for key, text in notes.items()}
    merged = safetensors.numpy.load_file(path) | (tensors or {})
    safetensors.numpy.save_file({name: x for name, x in merged.items() if x is not None}, path, metadata)


def test_the_library_reads_our_files_with_shared_variables_once_and_we_read_its(device, path):
    net = network()
    net.save(path)
    stored = {name: x.tobytes() for name, x in safetensors.numpy.load_file(path).items()}
    assert stored == {name: x for name, x in bits(net).items() if name != "4.W"}
    assert bits(network().load(path)) == bits(network(tied=False).load(str(path))) == bits(net)

    safetensors.numpy.save_file({"W": np.eye(2), "b": np.ones(2)}, path)
    np.testing.assert_array_equal(Linear(2, 2).load(path).W.get(), np.eye(2))


@pytest.mark.parametrize("saved", ["float64", "float16", "bfloat16"])
@pytest.mark.parametrize("loaded", ["float32", "float16", "bfloat16"])
def test_weights_load_across_dtypes(path, saved, loaded):
    net = network(dtype=saved)
    net.save(path)
    assert bits(network(dtype=loaded).load(path)) == bits(net.calcMode(loaded))


def test_weights_that_would_overflow_are_refused(path):
    Linear(2, 2, wscale=1e9).save(path)
    with pytest.raises(ModuleError, match="'W' that are too large for float16"):
        Linear(2, 2).calcMode("float16").load(path)


@pytest.mark.parametrize("transpose", [False, True])
def test_a_load_infers_the_input_size(path, transpose):
    saved, lazy = Linear(5, 2, transpose=transpose), Linear(None, 3, transpose=transpose)
    saved.save(path)
    with pytest.raises(ModuleError, match="shape .* for 'W'"):
        lazy.load(path)
    assert lazy.insize is None
    assert bits(Linear(None, 2, transpose=transpose).load(path)) == bits(saved)


@pytest.mark.parametrize(("insize", "dtype"), [(3, "bfloat16"), (None, "float32")])
def test_resuming_continues_bit_for_bit(device, path, insize, dtype):
    net, optimizer = network(dtype=dtype), Adam(0.01)
    train(net, optimizer)
    optimizer.learnRate = 0.02
    saveCheckpoint(path, net, optimizer)
    errors = train(net, optimizer)

    random.seed(99)
    resumed, fresh = network(insize, dtype), Adam(5)
    loadCheckpoint(path, resumed, fresh)
    assert fresh.learnRate == 0.02
    assert train(resumed, fresh) == errors
    assert bits(resumed) == bits(net)


def test_a_checkpoint_moves_between_backends_with_its_random_state(cuda, path):
    net, optimizer = network(), Adam(0.01)
    train(net, optimizer)
    saveCheckpoint(path, net, optimizer)
    errors = train(net, optimizer)
    for device in (cuda, "cpu"):
        random.seed(99)
        net, optimizer = network().to(device), Adam()
        loadCheckpoint(path, net, optimizer)
        saveCheckpoint(path, net, optimizer)
        assert train(net, optimizer) == pytest.approx(errors, rel=1e-5)


def test_other_devices_and_layers_generators_resume_too(cuda, path):
    net = Module()
    net.noise = random.Generator(1)

    def draws():
        return [float(source.uniform(device=device)) for source in (random, net.noise) for device in ("cpu", cuda)]

    draws()
    saveCheckpoint(path, net)
    expected = draws()
    net.noise = random.Generator(2)
    loadCheckpoint(path, net)
    assert draws() == expected
    with pytest.raises(ModuleError, match="Generator 'noise'"):
        loadCheckpoint(path, Module())


def test_recordings_stay_live_through_loads(device, path):
    rbm, x, runs = RBM(3, 4), gpuarray.to_gpu(np.float32(X > 0)), []
    optimizer = MomentumSGD(0.01).setupOn(rbm)

    @gpublas.record
    def step():
        runs.append(None)
        rbm.calcPCDGrad(x)
        optimizer.update()

    def after(steps):
        for _ in range(steps):
            step()
        return bits(rbm), rbm.particles.get().tobytes()

    start = after(4)
    saveCheckpoint(path, rbm, optimizer)
    expected, recorded = after(3), len(runs)
    assert bits(rbm.load(path)) == start[0]
    loadCheckpoint(path, rbm, optimizer)
    assert after(3) == expected
    assert len(runs) == recorded


def test_particles_are_made_and_dropped_by_a_load(path):
    rbm, other = RBM(3, 4), RBM(3, 4)
    rbm.calcPCDGrad(gpuarray.ones((5, 3)))
    saveCheckpoint(path, rbm)
    loadCheckpoint(path, other)
    np.testing.assert_array_equal(other.particles.get(), rbm.particles.get())
    saveCheckpoint(path, RBM(3, 4))
    loadCheckpoint(path, other)
    assert other.particles is None


@pytest.mark.parametrize("insize", [3, None])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "cut short"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: rewrite(path, version="2"), "version 2"),
        (lambda path: rewrite(path, version="new"), "damaged"),
        (lambda path: rewrite(path, random='{"": [-1, {}]}'), "damaged"),
        (lambda path: rewrite(path, shared='{"4.W": 1}'), "damaged"),
        (lambda path: rewrite(path, {"5.b": None}), "no tensor '5.b'"),
        (lambda path: rewrite(path, {"5.b": np.ones(4, np.float32)}), r"shape \(4,\) for '5.b', needs \(3,\)"),
        (lambda path: rewrite(path, {"5.b": np.ones(3, np.int32)}), "int32 for '5.b'"),
        (lambda path: rewrite(path, {"6.b": np.ones(3)}), "tensor '6.b'"),
        (lambda path: rewrite(path, {".state.0.particles": np.ones(3)}), "tensor '.state.0.particles'"),
        (lambda path: rewrite(path, {".optimizer.state1.0.W": None}), "no tensor '.optimizer.state1.0.W'"),
        (lambda path: rewrite(path, {".optimizer.more": np.ones(1)}), "tensor '.optimizer.more'"),
        (lambda path: saveCheckpoint(path, network(tied=False), Adam()), "'2.W' and '4.W'"),
        (lambda path: saveCheckpoint(path, network(), SGD(1)), "state of SGD, needs that of Adam"),
        (lambda path: network().save(path), "no checkpoint"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(path, spoil, message, insize):
    saveCheckpoint(path, network(), Adam(0.5))
    spoil(path)
    net = network(insize)
    optimizer = Adam().setupOn(net)
    saveCheckpoint(before := path.with_name("before"), net, optimizer)
    with pytest.raises(ModuleError, match=f"model.safetensors.* {message}"):
        loadCheckpoint(path, net, optimizer)
    saveCheckpoint(after := path.with_name("after"), net, optimizer)
    assert after.read_bytes() == before.read_bytes()


def test_no_flipped_bit_changes_what_a_checkpoint_loads(device, path):
    def start():
        net = Sequential([RBM(1, 1)])
        return net, MomentumSGD(0.5).setupOn(net)

    def saved(*parts):
        saveCheckpoint(copy := path.with_name("copy"), *parts)
        return copy.read_bytes()

    net, optimizer = start()
    net[0].calcPCDGrad(gpuarray.ones((2, 1)))
    optimizer.update()
    good, target = saved(net, optimizer), start()
    values, before = 8 + int.from_bytes(good[:8], "little"), saved(*target)
    for place in range(0 if device == "cpu" else values, len(good)):  # the header is the same on any device
        path.write_bytes(good[:place] + bytes([good[place] ^ 1 << place % 8]) + good[place + 1 :])
        try:
            loadCheckpoint(path, *target)
        except ModuleError as error:
            assert place < values or "does not match its checksum" in str(error)
        else:  # such as a flip in the word "checksums"
            assert place < values and saved(*target) == good
            path.write_bytes(before)
            loadCheckpoint(path, *target)
    assert saved(*target) == before


def test_weights_are_verified_too_and_an_edited_file_loads_without_its_checksums(path):
    saveCheckpoint(path, net := network(), Adam())
    rewrite(path, {".optimizer.step": np.ones(())})
    assert bits(network().load(path)) == bits(net)
    rewrite(path, {"5.b": np.ones(3, np.float32)})
    with pytest.raises(ModuleError, match="'5.b' does not match its checksum.*drop gpublas.checksums"):
        net.load(path)
    with safetensors.safe_open(path, "numpy") as file:
        metadata = {key: text for key, text in file.metadata().items() if key != "gpublas.checksums"}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata)
    assert net.load(path)[5].b.get().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "header",
    [
        [],
        {"__metadata__": {"a": 1}},
        {"W": None},
        {"W": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 4]}},
        {"W": {"dtype": "F32", "shape": [-1, -1], "data_offsets": [0, 4]}},
        {"W": {"dtype": "float64", "shape": [1, 1], "data_offsets": [0, 4]}},
        {"W": {"dtype": "F16", "shape": [1, 1], "data_offsets": [2, 4]}},
        {"W": {"dtype": "F16", "shape": [1, 1], "data_offsets": [0, 2]}},
        {name: {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]} for name in "Wb"},
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_a_header_that_does_not_describe_the_file_is_refused(path, header):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(4))
    with pytest.raises(ModuleError, match="not a safetensors file"):
        Linear(1, 1, useBias=False).load(path)


def test_a_dtype_that_arrays_cannot_have_is_named(path):
    safetensors.numpy.save_file({"W": np.ones((1, 1), np.uint32)}, path)
    with pytest.raises(ModuleError, match="has U32 for 'W'"):
        Linear(1, 1, useBias=False).load(path)


@pytest.mark.parametrize("whole", [False, True], ids=["begun", "finished"])
@pytest.mark.parametrize("moment", ["read", "applied"])
def test_a_file_that_is_overwritten_during_a_load(device, path, monkeypatch, moment, whole):
    def write(net):
        safetensors.numpy.save_file({name: var.data.get() for name, var in net.vars.items()}, path)
        return path.read_bytes()

    def overwriting(function):
        def call(*args):
            path.write_bytes(later if whole else b"")  # in place, as cp does
            return function(*args)

        return call

    net, saved, later = Linear(200, 200), Linear(200, 200), write(Linear(200, 200))
    before = bits(net)
    write(saved)
    os.utime(path, (0, 0))
    if moment == "read":
        monkeypatch.setattr(snapshot, "_filled", overwriting(snapshot._filled))
        with pytest.raises(ModuleError, match="changed while it was being read"):
            net.load(path)
        assert bits(net) == before
    else:
        monkeypatch.setattr(tensorfile.TensorFile, "read", overwriting(tensorfile.TensorFile.read))
        assert bits(net.load(path)) == bits(saved)


def test_a_load_needs_no_temporary_folder(path, monkeypatch):
    (net := network()).save(path)
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent / "missing"))
    assert bits(network().load(path)) == bits(net)


@pytest.mark.parametrize(
    ("names", "metadata"),
    [(["0.W"], {"1.W": "0.W"}), (["1.W"], {"0.W": "1.W", "format": "pt"}), (["0.W", "1.W"], {"best": "0.W"})],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tied_pair_loads_as_other_programs_write_it(device, path, names, metadata, dtype):
    net = Sequential([Linear(1, 2, useBias=False), Linear(2, 1, useBias=False, transpose=True)])
    net.setVar("1.W", net.getVar("0.W"))
    values = gpuarray.to_gpu([[3, np.nan]]).astype(dtype).get()
    safetensors.numpy.save_file({name: values.copy() for name in names}, path, metadata)
    np.testing.assert_array_equal(net.load(path)[1].W.get(), [[3, np.nan]])


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    for spelling in ("new/", "new/.", "missing/../new"):
        with pytest.raises((IsADirectoryError, FileNotFoundError), match="new"):
            Linear(1, 1).save(f"{tmp_path}/{spelling}")
    (reserved := Module()).setVar("__metadata__", Linear(1, 1).getVar("W"))
    for net in (Sequential([Linear(1, 1, name="caf\udce9")]), reserved):
        with pytest.raises(ModuleError, match="got the name .*UTF-8"):
            saveCheckpoint(tmp_path / "file", net)
    assert not list(tmp_path.iterdir())

    Sequential([Linear(1, 1, name="café𝄞")]).save(tmp_path / "file")
    assert set(safetensors.numpy.load_file(tmp_path / "file")) == {"café𝄞.W", "café𝄞.b"}


def test_bad_paths_are_named(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for method in (Linear(1, 1).save, Linear(1, 1).load):
        with pytest.raises(FileNotFoundError, match="missing"):
            method(tmp_path / "missing" / "x")
        with pytest.raises(IsADirectoryError):
            method(tmp_path)
        with pytest.raises(TypeError, match="needs a path"):
            method(3)
    with pytest.raises(OSError, match="Not a regular file"):
        Linear(1, 1).save(pipe)
    assert list(tmp_path.iterdir()) == [pipe]


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_bytes(b"old")
    monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space.*model.safetensors"):
        network().save(path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


def test_a_kill_in_the_middle_leaves_the_old_file(path):
    script = """if True:
        import os, signal, sys, gpublas, layers
        get = gpublas.GPUArray.get
        gpublas.GPUArray.get = lambda x: get(x) if x.ndim == 2 else os.kill(os.getpid(), signal.SIGKILL)
        assert "safetensors" not in sys.modules and "tqdm" not in sys.modules
        layers.Linear(100, 100).save(sys.argv[1])
    """
    path.write_bytes(b"old")
    assert subprocess.run([sys.executable, "-c", script, path], cwd=ROOT).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"
    assert [part.stat().st_size > 30_000 for part in path.parent.glob("*.part")] == [True]


def test_a_save_keeps_links_and_permissions(path):
    path.write_bytes(b"old")
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    (net := network()).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert bits(network().load(path)) == bits(net)


def test_the_host_holds_one_tensor_at_a_time(path):
    net = Sequential([Linear(256, 256) for _ in range(16)])
    net.save(path)
    net.load(path)
    tracemalloc.start()
    try:
        net.save(path)
        net.load(path)
        assert tracemalloc.get_traced_memory()[1] < 3 * net[0].W.nbytes
    finally:
        tracemalloc.stop()


def test_sparse_rows_and_the_loss_scale_resume(path):
    def start():
        net, cost = Sequential([Embedder(20, 3, sparse=True), Linear(3, 3)]).calcMode("float16"), MSE()
        return net, Trainer(net, cost, Adam(0.01).scaleLoss(cost, initial=2**20, growAfter=3), 4)

    net, trainer = start()
    trainer.trainFromHost(np.arange(20), X, 2)
    saveCheckpoint(path, net, trainer.optimizer)
    errors, weights = trainer.trainFromHost(np.arange(20), X, 2), bits(net)
    for other, resumed in (start(), (net, trainer)):
        loadCheckpoint(path, other, resumed.optimizer)
        assert resumed.trainFromHost(np.arange(20), X, 2) == errors
        assert bits(other) == weights
    with pytest.raises(ModuleError, match="'.optimizer.goodSteps' and 1 more"):
        loadCheckpoint(path, net, Adam())
