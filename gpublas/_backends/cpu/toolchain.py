"""Compiles the extensions for setup.py, in parallel and through a cache keyed by content.

CXX, CXXFLAGS, LDFLAGS     as usual; the flags come after ours
ARCHFLAGS                  on macOS, the processors to build for: "-arch arm64 -arch x86_64" is a universal build
MACOSX_DEPLOYMENT_TARGET   the oldest macOS to build for; by default Python's own, or OLDEST_MACOS if that is newer
GPUBLAS_BUILD_CACHE        the cache's folder, which checkouts can share; build/objects by default
GPUBLAS_PORTABLE_WIDTHS=1  every vector width without its instructions, so that any machine can test them all
GPUBLAS_BUILD_ISA          only this instruction set, which the processor must have: a third of the work
"""

import hashlib
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

# Paths are relative to the project's root, where setup.py runs, so that keys do not depend on where that is.
NATIVE = Path("gpublas/_backends/cpu/native")
KERNELS = Path("cu")
INCLUDES = (KERNELS / "include", NATIVE, KERNELS)
PER_ISA = ("gemm/*.cpp", "fused/*.cpp", "operands.cpp", "chain.cpp", "reduction.cpp")
UNIT = NATIVE / "unit.cpp"  # compiled round each cu/*.cu
DISPATCH = Path("gpublas/_core")  # its C++ files are a small extension of their own, which serves both backends
PYTHON_HEADERS = tuple(sorted({f"-I{sysconfig.get_path(name)}" for name in ("include", "platinclude")}))

FLAGS = (
    *("-std=c++17", "-O3", "-fPIC", "-pthread", "-fvisibility=hidden", "-fwrapv", "-Wall", "-Wno-psabi"),
    *("-fno-trapping-math", "-fno-math-errno", "-ffp-contract=fast", "-fopenmp-simd"),
)
# GCC's partial redundancy elimination turns chained clamps into branches, and log(exp(x)) then does not vectorise.
GCC_KERNEL_FLAGS = ("-fno-tree-pre",)
# These passes of GCC's take a sixth of the build, and gain the kernels next to nothing.
GCC_FLAGS = (
    *("-fno-schedule-insns2", "-fno-gcse", "-fno-gcse-after-reload", "-fno-rerun-cse-after-loop"),
    *("-fno-loop-unroll-and-jam", "-fno-loop-interchange", "-fno-split-loops", "-fno-predictive-commoning"),
    *("-fno-split-paths", "-fno-tree-partial-pre", "-fno-ipa-cp-clone"),
)
GCC_BASELINE_FLAGS = ("--param=vect-epilogues-nomask=0",)  # a further loop for half a vector of 16 bytes
# The CPU has forms of its own for these files of cu/, which run there only in tests that compare the two.
STANDBY = ("convolution", "padding", "rnn")
GCC_STANDBY_FLAGS = ("-Og",)
CLANG_FLAGS = (
    # Formulas join conditions with & and | on purpose: && and || would branch, and the loop would not vectorise.
    *("-Wno-unknown-warning-option", "-Wno-bitwise-instead-of-logical", "-Wno-bitwise-conditional-parentheses"),
    "-Wno-pass-failed",  # the loops allow vectors for every functor, though some cannot use them
)
AVX2 = ("-mavx2", "-mfma", "-mf16c")
AVX512 = (*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512")
ISAS = {"baseline": (16, ()), "avx2": (32, AVX2), "avx512": (64, AVX512)}  # bytes in a vector, and flags

OLDEST_MACOS = "10.15"  # its C++ library has all of C++17
UNUSED_SECONDS = 14 * 24 * 3600  # how long the cache keeps what no build asks for


class Unit(NamedTuple):
    """One run of the compiler."""

    source: Path
    flags: tuple[str, ...]
    macroIncludes: tuple[Path, ...] = ()  # files that `source` includes through a macro


def isaFlags(isa: str, portable: bool) -> tuple[str, ...]:
    width, instructions = ISAS[isa]
    return f"-DGB_ISA={isa}", f"-DGB_VECTOR_BYTES={width}", *(() if portable else instructions)


def tuning(compilerVersion: bytes, unit: Unit) -> tuple[str, ...]:
    """The flags that only this compiler knows."""
    if b"Free Software Foundation" not in compilerVersion:
        return CLANG_FLAGS if b"clang" in compilerVersion else ()
    return (
        *GCC_FLAGS,
        *(GCC_KERNEL_FLAGS if unit.source == UNIT else ()),
        *(GCC_BASELINE_FLAGS if "-DGB_ISA=baseline" in unit.flags else ()),
        *(GCC_STANDBY_FLAGS if any(path.stem in STANDBY for path in unit.macroIncludes) else ()),
    )


def machines() -> list[str]:
    """The kinds of processor to build for."""
    flags = words("ARCHFLAGS") if sys.platform == "darwin" else []
    named = {name for flag, name in itertools.pairwise(flags) if flag == "-arch"}
    return sorted(named) or [platform.machine()]


def targetFlags(machine: str) -> tuple[str, ...]:
    """Apple's compiler builds for any Mac, and must be told which."""
    if sys.platform != "darwin":
        return ()
    pythons = str(sysconfig.get_config_var("MACOSX_DEPLOYMENT_TARGET") or OLDEST_MACOS)
    default = max(pythons, OLDEST_MACOS, key=lambda version: [int(part) for part in version.split(".")])
    return "-arch", machine, f"-mmacosx-version-min={os.environ.get('MACOSX_DEPLOYMENT_TARGET') or default}"


def units(portable: bool, onlyIsa: str = "", machine: str = platform.machine()) -> list[Unit]:
    """Everything to compile."""
    perIsa = [path for pattern in PER_ISA for path in sorted(NATIVE.glob(pattern))]
    kernels = sorted(KERNELS.glob("*.cu")) if UNIT.exists() else []
    wide = portable or machine.lower() in ("x86_64", "amd64")
    found = []
    isas = list(ISAS) if wide else ["baseline"]
    if onlyIsa and onlyIsa not in isas:
        raise SystemExit(f"GPUBLAS_BUILD_ISA is {onlyIsa!r}, not one of {', '.join(isas)}")
    for isa in [onlyIsa] if onlyIsa else isas:
        flags = isaFlags(isa, portable)
        found += [Unit(path, flags) for path in perIsa]
        found += [
            Unit(UNIT, (*flags, f'-DGB_SOURCE="{path.name}"', f"-DGB_UNIT={path.stem}Unit"), (path,))
            for path in kernels
        ]
    once = (f"-DGB_PORTABLE_WIDTHS={int(portable)}", *([f'-DGB_ONLY_ISA="{onlyIsa}"'] if onlyIsa else []))
    return found + [Unit(path, once) for path in sorted(NATIVE.glob("*.cpp")) if path not in (*perIsa, UNIT)]


def contents(unit: Unit) -> list[bytes]:
    """The text of a unit's source and of every header of ours that it can reach."""
    texts: dict[Path, bytes] = {}
    waiting = [unit.source, *unit.macroIncludes]
    while waiting:
        path = waiting.pop().resolve()
        if path not in texts:
            texts[path] = path.read_bytes()
            for name in re.findall(rb'^\s*#\s*include\s*["<](.+?)[">]', texts[path], re.MULTILINE):
                places = (folder / name.decode() for folder in (path.parent, *INCLUDES))
                waiting += [place for place in places if place.is_file()]
    return list(texts.values())


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write, which then becomes `target` in one step."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial") as folder:
        yield Path(folder, target.name)
        Path(folder, target.name).replace(target)


def install(source: Path, target: Path) -> None:
    """Copy a file so that no reader sees half of it."""
    with replacing(target) as partial:
        shutil.copy(source, partial)


def words(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


class Compiler:
    """The C++ compiler for one kind of processor, behind the cache."""

    def __init__(self, machine: str = platform.machine()) -> None:
        self.command = words("CXX") or ["c++"]
        if shutil.which(self.command[0]) is None:
            raise SystemExit(f"gpublas needs a C++17 compiler, and {self.command[0]!r} was not found: set CXX to one")
        self.version = subprocess.run([*self.command, "--version"], capture_output=True, check=True).stdout
        self.command += targetFlags(machine)
        self.cache = Path(os.environ.get("GPUBLAS_BUILD_CACHE") or "build/objects")

    def entry(self, *inputs: object) -> Path:
        key = (self.command, self.version, platform.machine(), inputs)
        return self.cache / f"gpublas-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.o"

    def run(self, arguments: list[str], output: Path) -> None:
        if subprocess.run([*self.command, *arguments, "-o", str(output)]).returncode:
            raise SystemExit(f"failed: {shlex.join([*self.command, *arguments])}")

    def compile(self, unit: Unit) -> Path:
        # -iquote, because our memory.h and threads.h must not hide the system's.
        search = [word for folder in INCLUDES for word in ("-iquote", str(folder))]
        texts = contents(unit)
        python = any(b"<Python.h>" in text for text in texts)  # the other objects serve every version of Python
        search += PYTHON_HEADERS if python else ()
        arguments = [
            *FLAGS,
            *tuning(self.version, unit),
            *search,
            *unit.flags,
            *words("CXXFLAGS"),
            "-c",
            str(unit.source),
        ]
        entry = self.entry(arguments, texts, python and sys.version)
        if not self.reuse(entry):
            with replacing(entry) as partial:
                self.run(arguments, partial)
                if contents(unit) != texts:
                    raise SystemExit(f"{unit.source} or one of its headers changed while it compiled: build again")
        return entry

    def link(self, objects: list[Path]) -> Path:
        kind = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
        flags = [*kind, "-pthread", "-ldl", *words("CXXFLAGS"), *words("LDFLAGS")]
        entry = self.entry(flags, [path.name for path in objects]).with_suffix(".so")
        if not self.reuse(entry):
            with replacing(entry) as partial:
                self.run([*map(str, objects), *flags], partial)
        return entry

    @staticmethod
    def reuse(entry: Path) -> bool:
        """Whether the cache has `entry`, which is then marked as used."""
        with suppress(OSError):
            os.utime(entry)
        return entry.exists()

    def prune(self) -> None:
        for entry in self.cache.glob("gpublas-" + "[0-9a-f]" * 32 + ".*"):
            with suppress(OSError):  # another build may be pruning too
                if entry.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    entry.unlink()


def buildExtension(target: Path, unitsFor: Callable[[str], list[Unit]]) -> None:
    """Compile and link the units of each kind of processor, and join the libraries as `target`."""
    jobs = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    libraries = []
    for machine in machines():
        compiler = Compiler(machine)
        with ThreadPoolExecutor(jobs) as pool:
            libraries.append(compiler.link(list(pool.map(compiler.compile, unitsFor(machine)))))
    if len(libraries) == 1:
        install(libraries[0], target)
    else:
        with replacing(target) as partial:
            subprocess.run(["lipo", "-create", *libraries, "-output", partial], check=True)


def buildDispatch(target: Path) -> None:
    buildExtension(target, lambda machine: [Unit(path, ()) for path in sorted(DISPATCH.glob("*.cpp"))])


def build(target: Path) -> None:
    """Build the CPU backend's extension as `target`."""
    portable, onlyIsa = os.environ.get("GPUBLAS_PORTABLE_WIDTHS") == "1", os.environ.get("GPUBLAS_BUILD_ISA", "")
    buildExtension(target, lambda machine: units(portable, onlyIsa, machine))
    Compiler().prune()
