"""Kernels compile side by side, and nothing else shows that work was held back meanwhile."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpublas
from gpublas import Blas, DeviceError, ElementwiseKernel, RawKernel, gpuarray, memPool, record
from gpublas._backends import cache
from gpublas._backends.cuda import backlog, compiler
from gpublas._core.device import deviceOf
from gpublas._core.launch import forgetPlans
from tests.faults.training import Training, history
from tests.support import assertSame, python


class SlowCompiler:
    """Acts as if the disk cache were empty. Other threads than the test's compile only once `finish` is set."""

    def __init__(self, monkeypatch):
        self.finish, self.started, self.error = threading.Event(), threading.Semaphore(0), None
        self.stalled = False
        self._compileFor = compiler.compileFor
        monkeypatch.setenv("GPUBLAS_COMPILE_THREADS", "16")
        monkeypatch.setattr(compiler, "compileFor", self._compile)
        monkeypatch.setattr(cache, "ifStored", lambda fetching: None)
        monkeypatch.setattr(deviceOf(None).backend._context, "_exposed", False)
        monkeypatch.setattr(deviceOf(None).backend._kernels, "_functions", {})
        forgetPlans()

    def _compile(self, *arguments):
        if threading.current_thread().name.startswith("gpublas"):
            self.started.release()
            self.stalled |= not self.finish.wait(60)
        if self.error:
            raise self.error
        return self._compileFor(*arguments)


@pytest.fixture
def slowCompiler(cuda, monkeypatch):
    """Call it to make the device forget its kernels."""
    gpublas.setDevice(cuda)
    memPool.freeHeld()  # reusing a block that an earlier test has lent out would wait for the device
    gpublas.synchronize()
    made = []
    yield lambda: made.append(SlowCompiler(monkeypatch)) or made[0]
    for slow in made:
        slow.error = None
        slow.finish.set()
    gpublas.synchronize()
    assert not any(slow.stalled for slow in made), "the test waited for a kernel that it had held back"


def heldBack():
    return len(deviceOf(None).backend._context._backlog.steps)


@pytest.mark.parametrize("recorded", [False, True])
def testAStepsKernelsCompileAtOnceAndGiveTheSameBits(slowCompiler, recorded):
    expected, slow = history(5)[-1], slowCompiler()
    training = Training(recorded).steps(2)
    assert all(slow.started.acquire(timeout=60) for _ in range(8))
    slow.finish.set()
    assert training.steps(3).state() == expected
    assert not heldBack() and not any(thread.name.startswith("gpublas-compiler") for thread in threading.enumerate())


def testUploadsProductsAndFreesKeepTheirPlaces(slowCompiler):
    slow, host = slowCompiler(), np.full((2, 2), 3, np.float32)
    x, doomed = gpuarray.full((2, 2), 2), gpuarray.empty(12345)
    first = Blas.gemm(x, x)
    x.set(host)
    host[:] = 0
    doomed.fill(7)
    kept = doomed[:2].copy()
    del doomed
    memPool.freeHeld()
    second = Blas.gemm(x, x)
    assert heldBack() > 5
    slow.finish.set()
    assert [array.get().ravel()[-1] for array in (first, second, kept)] == [8, 18, 7]


def testMemoryFreedBehindHeldBackWorkServesTheNextAllocation(slowCompiler, sim):
    slow, backend = slowCompiler(), deviceOf(None).backend
    address = backend.allocate(1 << 20)
    gpuarray.full(3, 1)
    backend.free(address)
    sim.configure(memoryBytes=sim.value("bytesInUse0"))
    slow.finish.set()
    backend.free(backend.allocate(1 << 20))
    assert not heldBack()


def testAUsersCompileErrorIsRaisedByItsOwnCall(slowCompiler):
    slowCompiler()
    x = gpuarray.full(3, 1)
    with pytest.raises(DeviceError, match="nonsense"):
        ElementwiseKernel("float* x", "x[i] = nonsense")(x)
    with pytest.raises(DeviceError, match="nonsense"):
        RawKernel('extern "C" __global__ void f(float* x) { nonsense; }', "f")(x, grid=1, block=1)
    assert heldBack()


def testNoResultIsGivenWithoutAKernelThatFailed(slowCompiler):
    slow = slowCompiler()
    x = gpuarray.full(3, 2) * 3
    slow.error = DeviceError("nvrtcCompileProgram failed")
    slow.finish.set()
    for _ in range(2):
        with pytest.raises(DeviceError, match="nvrtcCompileProgram"):
            x.get()
    slow.error = None
    assertSame(x, np.float32([6, 6, 6]))


@pytest.mark.parametrize("function", ["cuModuleLoadData", "cuLaunchKernel"])
def testAStepThatIsRefusedIsTakenOnceLater(slowCompiler, sim, function):
    slow, x = slowCompiler(), gpuarray.to_gpu(np.float32([1]))
    x += x
    x *= 3
    x += x
    sim.failCall(function, 2, nth=2)
    slow.finish.set()
    with pytest.raises(MemoryError, match=function):
        x.get()
    assert x.item() == 12


def testCtrlCDuringTheWaitLosesNothing(slowCompiler):
    slow, x = slowCompiler(), gpuarray.to_gpu(np.float32([1]))
    x += x
    deviceOf(None).backend._context.queue("", signal.raise_signal, signal.SIGINT)
    x += x
    slow.finish.set()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            x.get()
    finally:
        signal.signal(signal.SIGINT, before)
    assert x.item() == 4


def testADestructorCannotJumpTheQueue(slowCompiler):
    slow, errors = slowCompiler(), []
    x = gpuarray.full(1, 2)

    def destructor():
        with pytest.raises(DeviceError, match="destructor or a signal handler") as caught:
            x.get()
        errors.append(caught)

    deviceOf(None).backend._context.queue("", destructor)
    x += x
    slow.finish.set()
    assert x.item() == 4 and len(errors) == 1


def testAnotherThreadSeesHeldBackWork(slowCompiler):
    slow = slowCompiler()
    x = gpuarray.full(3, 2)
    with ThreadPoolExecutor(1) as pool:
        doubled = pool.submit(lambda: x + x).result()
        slow.finish.set()
        assert pool.submit(doubled.get).result().tolist() == [4, 4, 4]


def testACaptureTakesInNoneOfAnotherThreadsHeldBackWork(slowCompiler):
    slow, x = slowCompiler(), gpuarray.to_gpu(np.float32([1]))
    step = record(lambda: Blas.toVectorAddVector(x, x))
    step(), step()
    slow.finish.set()
    gpublas.synchronize()
    slow.finish.clear()
    context = deviceOf(None).backend._context
    x *= 3
    # As if that had come between the capture's look at the backlog and its taking the lock.
    with pytest.MonkeyPatch.context() as patch:
        looks = iter([bool, *[context.catchUp] * 9])
        patch.setattr(context, "catchUp", lambda: next(looks)())
        slow.finish.set()
        step()
    step()
    assert x.item() == 48


@pytest.mark.parametrize("stream", [-1, None])
def testNothingIsHeldBackOnceMemoryIsShared(slowCompiler, stream):
    slow = slowCompiler()
    x = gpuarray.full(3, 2)
    slow.finish.set()
    x.__dlpack__(stream=stream)
    assert not heldBack()
    slow.finish.clear()
    x *= 3
    assert not heldBack()


def testABareAddressMayBeReadAfterAWaitForTheDevice(slowCompiler):
    from cuda.bindings import driver

    slow, host = slowCompiler(), np.zeros(4, np.float32)
    x = gpuarray.to_gpu(host + 1)
    x *= 3
    assert heldBack()
    slow.finish.set()
    address = x.ptr
    assert not driver.cuCtxSynchronize()[0]
    assert not driver.cuMemcpyDtoHAsync(host.ctypes.data, address, host.nbytes, 0)[0]
    assert not driver.cuCtxSynchronize()[0]
    assert (host == 3).all()


def testTheBacklogIsBounded(slowCompiler, monkeypatch):
    slow = slowCompiler()
    monkeypatch.setattr(backlog, "MOST_STEPS", 5)
    x = gpuarray.full(1, 0)
    threading.Timer(0.2, slow.finish.set).start()
    for value in range(20):
        x.fill(value)
        assert heldBack() <= 5


@pytest.mark.parametrize("setting", [("GPUBLAS_COMPILE_THREADS", "1"), ("CUDA_LAUNCH_BLOCKING", "1")])
def testCompilingCanBeLeftToEachCall(slowCompiler, monkeypatch, setting):
    slowCompiler()
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(4))
    monkeypatch.delenv("GPUBLAS_COMPILE_THREADS")
    assert backlog.compileThreads() == 4
    monkeypatch.setenv(*setting)
    gpuarray.full(3, 2)
    assert not heldBack()
    monkeypatch.setenv("GPUBLAS_COMPILE_THREADS", "0")
    with pytest.raises(ValueError, match="GPUBLAS_COMPILE_THREADS"):
        backlog.compileThreads()


def testAKernelOnDiskHoldsNothingBack(cuda):
    script = """
        import threading
        from gpublas import gpuarray
        x = gpuarray.full(3, 2)
        print(threading.active_count(), x.get())
    """
    python(script, GPUBLAS_DEVICE=cuda)
    assert python(script, GPUBLAS_DEVICE=cuda, GPUBLAS_COMPILE_THREADS="2").stdout == "1 [2. 2. 2.]\n"


def testForkingAndExitingWhileKernelsCompile(cuda, tmp_path):
    script = """
        import atexit, os, sys, warnings
        from gpublas import DeviceError, gpuarray

        warnings.simplefilter("ignore", DeprecationWarning)
        x = gpuarray.full(3, 2)
        if os.fork() == 0:
            for use in (x.get, lambda: x.fill(1), lambda: x + x):
                try:
                    use()
                except DeviceError as error:
                    print("spawn" in str(error), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
        atexit.register(lambda: print((x + x).get()))  # no thread can be started by then
        x *= 3
    """
    settings = {"GPUBLAS_DEVICE": cuda, "GPUBLAS_CACHE_DIR": str(tmp_path), "GPUBLAS_COMPILE_THREADS": "2"}
    assert python(script, **settings).stdout == "True\n" * 3 + "[12. 12. 12.]\n"
