"""Compiles a user's kernel with the host's compiler, through the disk cache, and loads it."""

import functools
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import gpublas._backends.cpu._native as _native
from gpublas._backends import cache, sources
from gpublas._backends.cpu import toolchain
from gpublas._errors import DeviceError

_NATIVE = Path(__file__).resolve().parent / "native"
_INCLUDES = (sources.FOLDER / "include", _NATIVE)


@functools.cache
def library(text: str, isa: str) -> int:
    """The handle of a library with the kernels that `text` declares, as a file in cu/ would. It is never unloaded."""
    flags = [*toolchain.FLAGS, "-w", *toolchain.isaFlags(isa, bool(_native.PORTABLE_WIDTHS))]
    flags += toolchain.targetFlags(platform.machine())
    key = (
        text,
        _headers(),
        *flags,
        *toolchain.words("CXX"),
        platform.system(),
        platform.machine(),
        *platform.libc_ver(),
    )
    with tempfile.TemporaryDirectory(prefix="gpublas-") as name:
        path = Path(name, "kernel.so")
        path.write_bytes(cache.fetch("cpu", key, lambda: _compile(text, flags, path)))
        try:
            return _native.load(os.fspath(path), isa)
        except OSError as error:
            raise DeviceError(
                f"the compiled kernel did not load ({error}); TMPDIR must allow programs to run"
            ) from None


@functools.cache
def _headers() -> str:
    paths = [path for folder in _INCLUDES for path in sorted(folder.rglob("*.h"))]
    return "".join(path.read_text(encoding="utf-8") for path in (*paths, _NATIVE / "unit.cpp"))


def _compile(text: str, flags: list[str], target: Path) -> bytes:
    compiler = toolchain.words("CXX") or ["c++"]
    if (program := shutil.which(compiler[0])) is None:
        raise DeviceError(f"on the CPU it needs a C++17 compiler, and {compiler[0]!r} was not found: set CXX to one")
    command = [os.path.abspath(program), *compiler[1:]]
    version = subprocess.run([*command, "--version"], capture_output=True).stdout

    target.with_name("kernel.h").write_text(text, encoding="utf-8")
    tuning = toolchain.tuning(version, toolchain.Unit(toolchain.UNIT, tuple(flags)))
    command += [*flags, *tuning, '-DGB_SOURCE="kernel.h"', "-DGB_UNIT=loaded"]
    command += [word for folder in (*_INCLUDES, ".") for word in ("-iquote", str(folder))]
    command += ["-shared", "-include", str(_NATIVE / "loaded.h"), str(_NATIVE / "unit.cpp"), "-o", target.name]
    environment = os.environ | {"LC_ALL": "C"}  # messages are searched for the failing line
    done = subprocess.run(command, cwd=target.parent, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise DeviceError(f"{compiler[0]} failed:\n{done.stderr.decode(errors='replace')}")
    return target.read_bytes()
