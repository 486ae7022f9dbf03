"""Include flattening and the real NVRTC, neither of which needs a device."""

import pytest

from gpublas._backends import sources
from gpublas._backends.cuda import compiler
from gpublas._errors import DeviceError

pytest.importorskip("cuda.bindings.nvrtc")

DIVIDE = 'extern "C" __global__ void divide(float* x) { x[0] = x[1] / x[2]; }'


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Writes a file into an empty folder of kernel sources. The cache is empty too."""
    monkeypatch.setenv("GPUBLAS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sources, "FOLDER", tmp_path / "cu")

    def write(name, text):
        (tmp_path / "cu" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cu" / name).write_text(f"#pragma once\n{text}\n")

    return write


def testIncludesAreFoundBesideTheFileThenInTheFoldersAndReadOnce(write):
    write("sub/a.h", '#include "b.h"\n#include "c.h"\n#include "d.h"\n#include "a.h"')
    for name in ("sub/b.h", "b.h", "c.h", "include/c.h", "include/d.h"):
        write(name, f"// text of {name}")
    text = compiler.flatten('#include "sub/a.h"\n#include "sub/../c.h"')
    assert [line[11:] for line in text.splitlines() if line.startswith("//")] == ["sub/b.h", "c.h", "include/d.h"]
    assert "#include" not in text and "#pragma" not in text


@pytest.mark.parametrize("condition", [0, 1])
def testAnIncludeUnderAConditionIsDefinedExactlyOnce(write, condition):
    write("a.h", "struct A {};")
    source = f'#if {condition}\n#include "a.h"\n#elif 0\n#include "absent.h"\n#endif\n#include "a.h"\n'
    assert ".entry f" in compiler.compilePtx(source + 'extern "C" __global__ void f(A) {}', 75)


def testACompileErrorNamesTheFileAndLine(write):
    write("a.h", "// two\n// three")
    write("b.h", '#if 0\n#include "a.h"\n#endif\nint x = undeclaredOne;')
    with pytest.raises(DeviceError, match=r"(?s)b\.h\(5\).*undeclaredOne.*kernel\.cu\(2\).*undeclaredTwo"):
        compiler.compileCubin('#include "b.h"\nint y = undeclaredTwo;', 80)
    with pytest.raises(DeviceError, match=r"absent\.h"):
        compiler.compileCubin('#include "absent.h"', 80)


def testArithmeticIsExact():
    ptx = compiler.compilePtx(DIVIDE, 90)
    assert ".target sm_90" in ptx and "div.rn.f32" in ptx and ".ftz" not in ptx


def testADeviceNewerThanTheCompilerGetsPtx():
    assert compiler.compileFor(DIVIDE, 86).startswith(b"\x7fELF")
    image = compiler.compileFor(DIVIDE, 990)
    assert b".entry divide" in image and image.endswith(b"\0")


def testAKernelMayUseWhatTheQuickModeLeavesOut():
    source = 'extern "C" __global__ void read(float* y, cudaTextureObject_t t) { *y = tex1Dfetch<float>(t, 0); }'
    assert "tex.1d" in compiler.compilePtx(source, 80)


def testTheCacheIsKeyedByAllThatShapesTheCode(write, monkeypatch):
    runs = []
    run = compiler._runCompiler
    monkeypatch.setattr(compiler, "_runCompiler", lambda *arguments: runs.append(1) or run(*arguments))

    def compiles(arch=80):
        runs.clear()
        assert compiler.compileCubin('#include "a.h"', arch).startswith(b"\x7fELF")
        return bool(runs)

    write("a.h", DIVIDE)
    assert compiles() and not compiles() and compiles(arch=90)
    write("a.h", DIVIDE.replace("/", "*"))
    compiler._read.cache_clear()  # as in a new process
    assert compiles()
    monkeypatch.setattr(compiler, "OPTIONS", (*compiler.OPTIONS, "--fmad=false"))
    assert compiles()
    monkeypatch.setattr(compiler, "version", lambda: "99.0")
    assert compiles() and not compiles()
