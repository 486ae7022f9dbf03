"""DLPack and `asarray`, with NumPy and PyTorch on the CPU."""

import ctypes
import gc
import importlib.util
import threading
import weakref

import numpy as np
import pytest

import gpublas
from gpublas import Blas, MatVec, RecordError, Utils, bfloat16, gpuarray, memPool, random, record
from layers import SGD, Linear, Variable
from tests.support import DTYPES, assertSame, eachDtype, eachLayout, laidOut, python, sample


class Legacy:
    """A lender from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def frozen(host):
    host.flags.writeable = False
    return gpuarray.from_dlpack(host)


@eachLayout
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != bfloat16], ids=str)
def test_numpy_and_we_see_the_same_memory(layout, dtype):
    host = sample((3, 4), dtype)
    ours = laidOut(host, layout)
    for wrapper in (lambda x: x, Legacy):
        theirs = np.from_dlpack(wrapper(ours))
        assertSame(theirs, host)
        assert (theirs.ctypes.data, theirs.strides) == (ours.ptr, ours.strides)
    theirs = np.from_dlpack(ours)
    for back in (gpuarray.from_dlpack(theirs), gpuarray.from_dlpack(Legacy(theirs)), gpuarray.asarray(theirs)):
        assert (back.ptr, back.strides, back.shape, back.dtype) == (ours.ptr, ours.strides, ours.shape, dtype)
    back.fill(1)
    assertSame(ours, np.ones_like(host))


@eachDtype
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3)], ids=str)
@pytest.mark.parametrize("version", [None, (1, 0)], ids=str)
def test_capsules_round_trip(device, dtype, shape, version):
    ours = gpuarray.to_gpu(sample(shape, dtype))
    capsule = ours.__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == bool(version)
    back = gpuarray.from_dlpack(capsule)
    assert (back.ptr, back.device) == (ours.ptr, device)
    assertSame(back, ours)
    with pytest.raises(ValueError, match="only once"):
        gpuarray.from_dlpack(capsule)


def test_each_side_keeps_the_other_alive():
    host = sample((64,))
    alive = weakref.ref(host)
    view = gpuarray.from_dlpack(host)[::2]
    del host
    assert alive() is not None
    del view
    assert alive() is None

    gc.collect()
    before = memPool.getStats()["usedBytes"]
    holders = [np.from_dlpack(gpuarray.ones(64)), gpuarray.ones(64).__dlpack__()]
    gpuarray.zeros(64)
    assert holders[0].sum() == 64 and memPool.getStats()["usedBytes"] == before + 512
    holders.clear()
    assert memPool.getStats()["usedBytes"] == before


def test_the_deleter_runs_in_another_thread_without_the_gil(device):
    gc.collect()
    before = memPool.getStats()["usedBytes"]
    capsule = gpuarray.ones(64).__dlpack__(max_version=(1, 0))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    managed = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    pointer(("PyCapsule_SetName", ctypes.pythonapi))(capsule, used := b"used_dltensor_versioned")
    del capsule, used
    assert memPool.getStats()["usedBytes"] > before
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(ctypes.c_void_p.from_address(managed + 16).value)
    thread = threading.Thread(target=deleter, args=[managed])
    thread.start()
    thread.join()
    assert memPool.getStats()["usedBytes"] == before


def test_loans_may_outlive_the_interpreter(device):
    python("""
        import numpy as np
        from gpublas import gpuarray
        np.kept = [gpuarray.ones(3).__dlpack__(), gpuarray.from_dlpack(gpuarray.ones(3).__dlpack__())]
        np.kept += [np.from_dlpack(gpuarray.from_dlpack(np.ones(3))), np.kept]
    """)


def test_export_options(device):
    ours = gpuarray.arange(4.0)
    assert ours.__dlpack_device__() == ((1, 0) if device == "cpu" else (2, 0))
    copy = np.from_dlpack(ours, device="cpu", copy=True)
    assert copy.ctypes.data != ours.ptr and copy.tolist() == [0, 1, 2, 3]
    with pytest.raises(BufferError, match="not on DLPack's device"):
        ours.__dlpack__(dl_device=(2, 5))
    with pytest.raises(ValueError, match="stream 0"):
        ours.__dlpack__(stream=0)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y: x.fill(0),
        lambda x, y: x.set(np.zeros((3, 3))),
        lambda x, y: x.__setitem__(0, 1),
        lambda x, y: x.T[1:].__setitem__(..., y[1:]),
        lambda x, y: Utils.copy(x, y),
        lambda x, y: x.__iadd__(y),
        lambda x, y: gpublas.exp(y, out=x),
        lambda x, y: gpublas.matmul(y, y, out=x),
        lambda x, y: gpublas.softmax(y, out=x),
        lambda x, y: gpublas.sum(y, 0, out=x[0]),
        lambda x, y: gpublas.sort(y, out=x),
        lambda x, y: Utils.concatenate([y[:1], y[1:]], 0, out=x),
        lambda x, y: Blas.toVectorAddVector(x, y),
        lambda x, y: Blas.gemm(y, y, out=x),
        lambda x, y: Blas.dot(y[0], y[0], out=x[0, 0]),
        lambda x, y: Blas.sumOnMatrix(y, out=x[0]),
        lambda x, y: MatVec.addVecToMat(y[0], y, out=x),
        lambda x, y: random.normal(0, 1, (3, 3), out=x),
        lambda x, y: record(lambda x: x.fill(0))(x),
    ],
)
def test_writers_refuse_read_only_imports(write):
    host, other = sample((3, 3)), gpuarray.ones((3, 3))
    with pytest.raises(ValueError, match="read-only"):
        write(frozen(host), other)
    assertSame(host, sample((3, 3)))


def test_an_import_that_overlaps_itself_can_only_be_read():
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(5, dtype=np.float32), 3, writeable=True)
    ours = gpuarray.from_dlpack(windows)
    assertSame(Blas.gemm(ours, ours), windows @ windows)
    with pytest.raises(ValueError, match="overlaps itself"):
        Blas.gemm(ours.copy(), ours.copy(), out=ours)


def test_read_only_is_passed_on_and_a_variable_takes_a_copy():
    host = sample((3, 2))
    ours = frozen(host)
    assert not np.from_dlpack(ours[1:]).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        ours.__dlpack__()

    layer = Linear(3, 2)
    layer.setVar("W", Variable(ours))
    optimizer = SGD(1).setupOn(layer)
    layer.backward(layer(frozen(sample((4, 3)))))
    optimizer.update()
    assertSame(host, sample((3, 2)))
    assert (layer.W.get() != host).all()


def test_asarray_copies_only_when_it_must(device):
    ours, host = gpuarray.ones(3), sample((3, 2), bfloat16)[::-1]
    assert gpuarray.asarray(ours) is ours and gpuarray.asarray(ours, np.float32, device=device, copy=False) is ours
    assert gpuarray.asarray(ours, copy=True).ptr != ours.ptr
    assertSame(gpuarray.asarray(ours, np.int32), np.ones(3, np.int32))
    assertSame(gpuarray.asarray([[1, 2]], np.float32), np.float32([[1, 2]]))
    assertSame(gpuarray.asarray(np.arange(3, dtype=">i4")), np.arange(3, dtype=np.int32))
    taken = gpuarray.asarray(host)
    assertSame(taken, host)
    assert taken.device == device and (taken.ptr == host.ctypes.data) == (device == "cpu")
    assert gpuarray.asarray(host, copy=True).ptr != host.ctypes.data
    assert gpuarray.asarray(Legacy(np.ones(2))).device == device
    assert gpuarray.from_dlpack(np.ones(2)).device == "cpu"
    for value, dtype in [(ours, np.float64), ([1.0], None), (host, np.float32)]:
        with pytest.raises(ValueError, match="copy=False"):
            gpuarray.asarray(value, dtype, copy=False)


def test_misaligned_memory_is_copied():
    shifted = np.zeros(25, np.uint8)[1:].view(np.float64)
    records = np.zeros(3, [("tag", "u1"), ("value", "f8")])["value"]
    for take, host in [(gpuarray.from_dlpack, shifted), (gpuarray.asarray, records[::-1])]:
        host[:] = [1, 2, 3]
        assert take(host).ptr % 8 == 0 and take(host).get().tolist() == [1, 2, 3]
        with pytest.raises(ValueError, match="not aligned"):
            take(host, copy=False)


class Copying:
    """A lender that can only hand out copies on the host. Its data is on DLPack's device `place`."""

    def __init__(self, place):
        self.place = place

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy is False or stream is not None or (dl_device or self.place) != (1, 0):
            raise BufferError("the lender refuses")
        return np.arange(3.0).__dlpack__(max_version=max_version)

    def __dlpack_device__(self):
        return self.place


@pytest.mark.parametrize("take", [np.from_dlpack, gpuarray.from_dlpack, gpuarray.asarray])
@pytest.mark.parametrize("place", [(1, 0), (8, 0), (2, 99)], ids=["host", "Metal", "a GPU that we cannot open"])
def test_a_lender_is_told_of_copy_and_the_device_as_by_numpy(take, place):
    for copy in (None, True):
        assertSame(take(Copying(place), device="cpu", copy=copy), np.arange(3.0))
    with pytest.raises(BufferError, match="the lender refuses"):
        take(Copying(place), device="cpu", copy=False)


def test_a_foreign_device_needs_a_device_to_come_to(device):
    taken = gpuarray.from_dlpack(Copying((8, 0)), device=device)
    assert (taken.device, taken.get().tolist()) == (device, [0, 1, 2])
    with pytest.raises(BufferError, match="device type 8"):
        gpuarray.from_dlpack(Copying((8, 0)))


def test_copy_false_with_lenders_that_do_not_heed_it():
    host = np.ones(3)
    assert gpuarray.from_dlpack(Legacy(host), copy=False).ptr == host.ctypes.data
    heedless = Legacy(host)
    heedless.__dlpack__ = lambda max_version: host.__dlpack__(max_version=max_version, copy=True)
    with pytest.raises(ValueError, match="copy=False, but the lender"):
        gpuarray.from_dlpack(heedless, copy=False)


def test_what_cannot_be_taken_is_refused_and_let_go():
    host = np.zeros(3, np.complex64)
    alive = weakref.ref(host)
    with pytest.raises(BufferError, match="DLPack's type"):
        gpuarray.from_dlpack(host)
    del host
    gc.collect()
    assert alive() is None
    with pytest.raises(TypeError, match="got list"):
        gpuarray.from_dlpack([1])
    with pytest.raises(ValueError, match="at most 8"):
        gpuarray.from_dlpack(np.zeros((1,) * 9))
    for exchange in (np.from_dlpack, lambda x: gpuarray.asarray(np.ones(2))):
        with pytest.raises(RecordError, match="another library"):
            record(exchange)(gpuarray.ones(2))


@pytest.mark.parametrize("imported", ["argument", "closure", "both"])
@pytest.mark.parametrize("written", ["argument", "closure"])
@pytest.mark.parametrize("cleanCalls", [0, 3])
def test_record_sees_that_an_import_aliases_another_array(device, imported, written, cleanCalls):
    def run(wrapper):
        memory = gpuarray.to_gpu(sample((4,)))
        argument, closure = (
            gpuarray.from_dlpack(memory.__dlpack__()) if imported in (role, "both") else memory
            for role in ("argument", "closure")
        )

        @wrapper
        def step(x):
            Blas.toVectorAddVector(*((x, closure) if written == "argument" else (closure, x)))
            return Blas.addVectorToVector(x, closure)

        arguments = [gpuarray.ones(4) for _ in range(cleanCalls)] + [argument] * 4
        return [step(x).get() for x in arguments] + [memory.get()]

    assertSame(run(record), run(lambda fn: fn))


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_pytorch():
    python("""
        import torch
        from gpublas import gpuarray
        for name in "float32 float64 float16 bfloat16 int32 int64 uint8 bool".split():
            theirs = torch.zeros((3, 4), dtype=getattr(torch, name)).T[1:]
            ours = gpuarray.asarray(theirs)
            assert (ours.ptr, ours.shape, str(ours.dtype)) == (theirs.data_ptr(), (3, 3), name)
            ours[0].fill(1)
            back = torch.from_dlpack(ours.T)
            assert (back.data_ptr(), back.dtype) == (ours.ptr, theirs.dtype)
            assert back.tolist() == theirs.T.tolist() == [[1, 0, 0]] * 3
        kept = torch.from_dlpack(gpuarray.ones(64))
        gpuarray.zeros(64)
        assert kept.sum() == 64
    """)
