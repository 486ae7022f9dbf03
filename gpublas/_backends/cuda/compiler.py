"""CUDA C++ to device code, through NVRTC and the disk cache. It needs neither a GPU nor pycuda.

An architecture is 10·major + minor of the compute capability: 90 for sm_90.
"""

import functools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._errors import DeviceError
from .. import cache, sources
from .probe import needing

# Functions need no __device__. Division and square roots are IEEE and subnormals are kept, as on the CPU.
OPTIONS = ("--std=c++17", "-default-device", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")

_MAIN_FILE = "kernel.cu"
_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
_PRAGMA_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
_LINE = re.compile(r'#line (\d+) "(\w+)"$')
_CUDA_HEADER = re.compile(r'^\s*#\s*include\s*[<"]cuda', re.MULTILINE)
_CONDITIONAL = re.compile(r"\s*#\s*(if|el|endif)")


def compileCubin(source: str, arch: int) -> bytes:
    """Machine code for `arch`. A compile error is a `DeviceError` that holds the compiler's log."""
    return _compile(source, f"sm_{arch}", "CUBIN")


def compilePtx(source: str, arch: int) -> str:
    """PTX, which the driver can compile for `arch` or any later one."""
    return _compile(source, f"compute_{arch}", "PTX").rstrip(b"\0").decode()


def compileFor(source: str, arch: int) -> bytes:
    """An image that a device of `arch` loads: machine code, or PTX for a device that this NVRTC does not know."""
    nearest = max(known for known in architectures() if known <= arch)
    return compileCubin(source, arch) if nearest == arch else compilePtx(source, nearest).encode() + b"\0"


@functools.cache
def version() -> str:
    """NVRTC's version. The first call loads it."""
    with needing("nvidia-cuda-nvrtc"):
        return "{}.{}".format(*_call("nvrtcVersion"))


def architectures() -> list[int]:
    """Those that NVRTC compiles for."""
    return list(_call("nvrtcGetSupportedArchs")[0])


def flatten(source: str) -> str:
    """`source` with the text of each `#include "..."` in its place, and `#line` directives to keep errors readable.

    Every file counts as `#pragma once`. One that is not found stays an `#include`, for the compiler to judge.
    """
    lines: list[str] = []

    def expand(text: str, name: str, folder: Path, seen: set[Path]) -> None:
        scopes = [seen]  # a file included under an #if may not have been read by the time its branch ends
        lines.append(f'#line 1 "{name}"')
        number = 0
        for line in text.split("\n"):
            number += 1
            if renamed := _LINE.match(line):
                number, name = int(renamed[1]) - 1, renamed[2]
            include = _INCLUDE.match(line)
            path = _find(include[1], folder) if include else None
            if path is None:
                lines.append("" if _PRAGMA_ONCE.match(line) else line)
                if _trackBranch(line, scopes):
                    lines.append(f'#line {number + 1} "{name}"')  # a skipped branch skips its #line directives too
                continue
            if path not in scopes[-1]:
                scopes[-1].add(path)
                included = Path(os.path.relpath(path, sources.FOLDER)).as_posix()
                guard = "INCLUDED_" + re.sub(r"\W", "_", included)
                lines.extend((f"#ifndef {guard}", f"#define {guard}"))
                expand(_read(path), included, path.parent, scopes[-1])
                lines.append("#endif")
            lines.append(f'#line {number + 1} "{name}"')

    expand(source, _MAIN_FILE, sources.FOLDER, set())
    return "\n".join(lines) + "\n"


def _trackBranch(line: str, scopes: list[set[Path]]) -> bool:
    """Keep one set of included files for each open conditional branch. True if `line` ends a branch."""
    found = _CONDITIONAL.match(line)
    if found is None:
        return False
    ends = found[1] != "if"
    if ends and len(scopes) > 1:
        scopes.pop()
    if found[1] != "endif":
        scopes.append(set(scopes[-1]))
    return ends


def _find(name: str, folder: Path) -> Path | None:
    places = (folder, sources.FOLDER, sources.FOLDER / "include")
    return next(((place / name).resolve() for place in places if (place / name).is_file()), None)


@functools.cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _compile(source: str, target: str, product: str) -> bytes:
    text = flatten(source)
    options = (*OPTIONS, f"--gpu-architecture={target}", *(_cudaHeaders() if _CUDA_HEADER.search(text) else ()))
    return cache.fetch("cuda", (text, *options, version()), lambda: _compileQuickly(text, options, product))


def _compileQuickly(text: str, options: tuple[str, ...], product: str) -> bytes:
    """From 12.4 on, NVRTC can leave out textures and the runtime's API, which saves about 20 ms a kernel and changes no
    code. A user's kernel may need them, so whatever fails that way is compiled again in full."""
    with suppress(DeviceError):
        return _runCompiler(text, (*options, "--minimal"), product)
    return _runCompiler(text, options, product)


def _cudaHeaders() -> tuple[str, ...]:
    """The option with which a user's kernel finds cuda_fp16.h and its like."""
    with needing("cuda-pathfinder"):
        from cuda.pathfinder import find_nvidia_header_directory

    folder = find_nvidia_header_directory("cudart")
    return (f"--include-path={folder}",) if folder else ()


def _runCompiler(text: str, options: tuple[str, ...], product: str) -> bytes:
    (program,) = _call("nvrtcCreateProgram", text.encode(), _MAIN_FILE.encode(), 0, [], [])
    try:
        try:
            _call("nvrtcCompileProgram", program, len(options), [option.encode() for option in options])
        except DeviceError as error:
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"{error}\n{log}") from None
        return _output(program, product)
    finally:
        _call("nvrtcDestroyProgram", program)


def _output(program: object, product: str) -> bytes:
    buffer = bytearray(_call(f"nvrtcGet{product}Size", program)[0])
    _call(f"nvrtcGet{product}", program, buffer)
    return bytes(buffer)


def _call(name: str, *arguments: object) -> list[Any]:
    """What an NVRTC function returns after its status."""
    with needing("cuda-bindings"):
        from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, name)(*arguments)
    if status:
        raise DeviceError(f"{name} failed: {status.name}")
    return list(results)
