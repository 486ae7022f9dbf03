"""The CPU backend's settings, memory, commands and exit."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from gpublas._backends.base import GEMM_HEAD, Extent, Gemm, Kernel
from gpublas._backends.cpu import CpuBackend
from gpublas._backends.cpu.cores import allowance, usableCores
from gpublas._errors import DeviceError
from tests.support import python

SCALAR_PRODUCT = Gemm("f64", 1, 1, 1, False, False, 1, 1, 1, 1, 0, 0, 0, False)


@pytest.fixture
def cpu():
    return CpuBackend()


def testSettingsAreObeyed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("GPUBLAS_ISA", "baseline")
        patch.setenv("GPUBLAS_NUM_THREADS", "3")
        assert CpuBackend().describe() == {"instruction set": "baseline", "threads": "3"}
    CpuBackend()  # the pool is the process's, so give it its size back


@pytest.mark.parametrize(
    ("name", "value"),
    [("GPUBLAS_ISA", "mmx"), *(("GPUBLAS_NUM_THREADS", value) for value in ["0", "-1", "1.5", "many", "99999", "²"])],
)
def testABadSettingIsNamed(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(DeviceError, match=f"{name} is '{value}'"):
        CpuBackend()


def controlGroups(root, membership, files):
    for name, text in [("proc/self/cgroup", membership), *((f"sys/fs/cgroup/{k}", v) for k, v in files.items())]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("1:cpu,cpuacct:/unmounted", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("1:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 3),
        ("1:cpuacct,cpu:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "200", "cpu,cpuacct/a/cpu.cfs_period_us": "100"}, 2),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def testQuotasCapTheAffinityMask(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert usableCores(controlGroups(tmp_path, membership, files)) == cores


@pytest.mark.parametrize(("job", "cores"), [("max", 3), ("800", 3), ("400", 2)])
def testOnlyTheRanksInAGroupDivideItsQuota(tmp_path, monkeypatch, job, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    files = {"job/cpu.max": f"{job} 100", "job/0/cpu.max": "300 100", "job/1/cpu.max": "300 100"}
    ranks = [allowance(controlGroups(tmp_path, f"0::/job/{rank}", files)) for rank in range(2)]
    assert usableCores(tmp_path, ranks) == cores

    containers = [controlGroups(tmp_path / name, "0::/", {"cpu.max": "300 100"}) for name in "ab"]
    assert usableCores(containers[0], [allowance(root) for root in containers]) == 3


@pytest.mark.parametrize(("value", "cores"), [("1", 1), (" 3 ", 3), ("4,2", 4), ("64", 8), ("", 8), ("0", 8), ("x", 8)])
def testOpenMpsVariableCapsTheCores(tmp_path, monkeypatch, value, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert usableCores(tmp_path) == cores


@pytest.mark.parametrize(("own", "threads"), [("", "1"), ("3", "3")])
def testOurVariableComesBeforeOpenMps(own, threads):
    script = "from gpublas._backends.cpu import CpuBackend; print(CpuBackend().describe()['threads'])"
    assert python(script, OMP_NUM_THREADS="1", GPUBLAS_NUM_THREADS=own).stdout.strip() == threads


@pytest.mark.parametrize("size", [1, 1000, 3_000_001])
def testDataSurvivesARoundTrip(cpu, size):
    sent = np.random.default_rng(0).random(size).astype(ml_dtypes.bfloat16)
    received = np.zeros_like(sent)
    address = cpu.allocate(sent.nbytes)
    cpu.upload(address, sent)
    cpu.download(received, address)
    cpu.free(address)
    assert address % 64 == 0
    assert received.tobytes() == sent.tobytes()


@pytest.mark.parametrize("nbytes", [2**60, 2**80])
def testAnImpossibleAllocationIsAMemoryError(cpu, nbytes):
    with pytest.raises(MemoryError, match=str(nbytes)):
        cpu.allocate(nbytes)


def testCapturedCommandsRunInOrderAndOnlyWhenCalled(cpu):
    total, one = np.zeros(1), np.ones(1)
    heads = [GEMM_HEAD.pack(total.ctypes.data, one.ctypes.data, one.ctypes.data, 0, digit, 10) for digit in (1, 2, 3)]
    replay = cpu.capture([(cpu.prepareGemm(SCALAR_PRODUCT), head) for head in heads])
    cpu.capture([])()
    assert total == 0
    replay()
    replay()
    assert total == 123123


def testAHeadOfTheWrongSizeIsRefused(cpu):
    command = cpu.prepareGemm(SCALAR_PRODUCT)
    for use in (command, lambda head: cpu.capture([(command, head)])):
        with pytest.raises(ValueError, match="head of 48 bytes"):
            use(bytes(40))
    with pytest.raises(TypeError):
        cpu.capture([(print, bytes(48))])


@pytest.mark.parametrize(("functor", "message"), [("Missing", "no kernel .*Missing_f32"), ("gemm", r"not 8 \+ 16")])
def testAKernelThatTheExtensionDoesNotMatchIsRefused(cpu, functor, message):
    with pytest.raises(DeviceError, match=message):
        cpu.prepareKernel(Kernel("any", "Each", functor, "f32", (), 8), Extent(1, 1))


def testExitIsQuietWhileThreadsMultiply():
    script = """
import threading
from gpublas._backends.base import GEMM_HEAD, Gemm
from gpublas._backends.cpu import CpuBackend
import numpy as np

cpu, n = CpuBackend(), 200
command = cpu.prepareGemm(Gemm("f32", n, n, n, False, True, n, n, n, 1, 0, 0, 0, False))

def multiply(times):
    a, c = cpu.allocate(4 * n * n), cpu.allocate(4 * n * n)
    cpu.upload(a, np.ones(n * n, np.float32))
    for _ in range(times):
        command(GEMM_HEAD.pack(c, a, a, 0, 1, 0))

threading.Thread(target=multiply, args=[10**9], daemon=True).start()
for _ in range(4):
    threading.Thread(target=multiply, args=[10]).start()
"""
    environment = {**os.environ, "GPUBLAS_NUM_THREADS": "3"}
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], cwd=root, env=environment, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
