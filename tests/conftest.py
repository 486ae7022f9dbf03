import ctypes
import gc
import os
import platform
import sys

import pytest

import gpublas

pytest_plugins = ["tests.cudasim.plugin"]

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

# Without bytecode, each of the tests' hundreds of processes would compile the package again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The references' products are small, and OpenBLAS's idle threads would spin on the core of another worker.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_configure():
    gc.set_threshold(20_000)
    if platform.libc_ver()[0] == "glibc":  # or NVRTC and the references fault the same pages in again and again
        for option, value in {M_TRIM_THRESHOLD: 256 << 20, M_MMAP_THRESHOLD: 32 << 20}.items():
            ctypes.CDLL(None).mallopt(option, value)


def pytest_runtest_setup():
    """Many tests collect garbage, and need not walk the modules and all that earlier tests have left."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _freshDefaults(monkeypatch):
    """A test that does not ask for a device, and its subprocesses, get the CPU."""
    monkeypatch.setenv("GPUBLAS_DEVICE", "cpu")
    gpublas.setDevice("cpu")
    gpublas.random.seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch, _freshDefaults):
    """Runs the test on each backend, as the default device."""
    name = request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
    monkeypatch.setenv("GPUBLAS_DEVICE", name)
    gpublas.setDevice(name)
    yield name
    gpublas.memPool.setLimit(None, device=name)
    gpublas.synchronize(device=name)


@pytest.fixture
def onSim(sim, cuda, _freshDefaults):
    """The stand-in's controls, with it as the default device."""
    gpublas.setDevice(cuda)
    return sim
