"""The build's cache, and the C++ interfaces that kernels use: the pool, scratch memory and packed products."""

import ctypes
import itertools
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from gpublas._backends.cpu import toolchain

PROBE = Path(__file__).with_name("test_cpu_probe.cpp")


@pytest.fixture(scope="module")
def call():
    """Calls a function of the probe, with arrays and integers."""
    wanted = {"threads.cpp", "memory.cpp", "pack.cpp", "tiles.cpp", "dots.cpp", "stream.cpp", "gemm.cpp"}
    baseline = ("-DGB_ISA=baseline", "-DGB_VECTOR_BYTES=16")
    with chdir(PROBE.parents[2]):
        units = [unit for unit in toolchain.units(portable=False) if unit.source.name in wanted]
        units = [unit for unit in units if unit.source.parent == toolchain.NATIVE or unit.flags == baseline]
        compiler = toolchain.Compiler()
        objects = [compiler.compile(unit) for unit in [*units, toolchain.Unit(PROBE, baseline)]]
        library = ctypes.CDLL(str(compiler.link(objects).resolve()))
    library.reportsScratchFailure.restype = ctypes.c_bool

    def call(name, *args):
        return getattr(library, name)(*(x.ctypes if isinstance(x, np.ndarray) else ctypes.c_int64(x) for x in args))

    return call


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("shape", [(0, 3), (1, 7), (2, 1), (3, 4), (1000, 3), (200_003, 1)])
def testEveryTaskRunsOnce(call, threads, shape):
    call("setThreadCount", threads)
    visits = np.zeros(shape, np.int64)
    for _ in range(20):
        call("countNestedVisits", visits, *shape)
    assert (visits == 20).all()


@pytest.mark.parametrize("threads", [1, 3])
def testAScratchFailureReachesTheCallerAndNoLaterOne(call, threads):
    call("setThreadCount", threads)
    for greedyTask in range(0, 3000, 100):
        assert call("reportsScratchFailure", 3000, greedyTask)
        assert not call("reportsScratchFailure", 3000, -1)


def testNestedScratchIsAlignedAndSeparate(call):
    addresses = np.zeros(5, np.int64)
    call("nestScratch", addresses, len(addresses), 1000)
    assert (addresses % 64 == 0).all()
    assert (np.diff(np.sort(addresses)) >= 1000).all()


@pytest.mark.parametrize(("m", "n", "k"), [(1, 70, 1), (1, 67, 30), (16, 64, 64), (33, 203, 700)])
def testPackedColumnsCanBeMultipliedInAnyRanges(call, m, n, k):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((n, k)).astype(np.float16)
    results = np.full((3, m, n), np.nan, np.float32)
    for result, panels in zip(results, [1, 3, 1000], strict=True):
        call("multiplyByPacked", result, a, b, m, n, k, panels)
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert (abs(results[0] - a @ b.T) < 16 * np.finfo(np.float32).eps * (abs(a) @ abs(b.T))).all()
    assert (results == results[0]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [
        (1, 131, 601, 300),
        (3, 700, 20, 9),
        (2, 1, 403, 700),
        (2, 403, 1, 700),
        (1, 3, 9000, 40),
        (2, 21, 35, 2500),
        (70, 5, 6, 7),
    ],
)
def testAnEpilogueMeetsEachFinishedResultOnce(call, dtype, batch, m, n, k):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-2, 3, (batch, m, k)).astype(np.float64), rng.integers(-2, 3, (batch, k, n)).astype(np.float64)
    for threads, transA, transB in itertools.product([1, 3], [0, 1], [0, 1]):
        call("setThreadCount", threads)
        stored = [np.ascontiguousarray(x.swapaxes(1, 2) if t else x, dtype) for x, t in [(a, transA), (b, transB)]]
        c = np.full((batch, m, n), np.nan, dtype)
        call("negatedProducts", c, *stored, dtype is np.float16, batch, m, n, k, transA, transB)
        assert (c == -(a @ b)).all()


def testTheCacheFollowsContentsAndFlagsButNotTheCheckoutsPath(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUBLAS_BUILD_CACHE", str(tmp_path / "cache"))
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    (first / "main.cpp").write_text('#include "outer.h"\nint answer() { return VALUE; }\n')
    (first / "outer.h").write_text('#include "inner.h"\n')
    (first / "inner.h").write_text("#define VALUE 1\n")
    shutil.copytree(first, second)

    def compiled(folder, *flags):
        with chdir(folder):
            return toolchain.Compiler().compile(toolchain.Unit(Path("main.cpp"), flags)).stat().st_ino

    original = compiled(first)
    assert compiled(second) == original
    assert compiled(second, "-O1") != original
    (second / "inner.h").write_text("#define VALUE 2\n")
    assert compiled(second) != original

    entries = set((tmp_path / "cache").iterdir())
    (second / "inner.h").write_text("#error broken\n")
    with pytest.raises(SystemExit, match=r"main\.cpp"):
        compiled(second)
    assert set((tmp_path / "cache").iterdir()) == entries


@pytest.mark.parametrize(("text", "entries"), [("int answer;", 1), ("#include <Python.h>", 2)])
def testOnlyAUnitThatIncludesPythonIsKeyedByItsVersion(tmp_path, monkeypatch, text, entries):
    monkeypatch.setenv("GPUBLAS_BUILD_CACHE", str(tmp_path / "cache"))
    (tmp_path / "main.cpp").write_text(text)
    for version in ("3.11", "3.12"):
        monkeypatch.setattr("sys.version", version)
        toolchain.Compiler().compile(toolchain.Unit(tmp_path / "main.cpp", ()))
    assert len(list((tmp_path / "cache").iterdir())) == entries
