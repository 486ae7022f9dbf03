import gc
import os
import sys

import pytest

import gpublas

pytest_plugins = ["tests.cudasim.plugin"]

# Without bytecode, each of the tests' hundreds of processes would compile the package again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The references' products are small, and OpenBLAS's idle threads would spin on the core of another worker.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """Later collections of garbage then need not walk the modules and the tests themselves."""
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
