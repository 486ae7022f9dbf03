"""Where the kernel sources are, and which kernels they declare."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).resolve().parents[1]

# A wheel holds the folder as gpublas/cu; a checkout keeps it at the top.
FOLDER = _PACKAGE / "cu" if (_PACKAGE / "cu").is_dir() else _PACKAGE.parent / "cu"


def pathOf(source: str, skeleton: str) -> Path:
    """The file of a kernel. CUDA's `Fused` kernels are in cu/fused, and the CPU's are with its backend."""
    if skeleton == "Fused" and not source.startswith("fused/"):
        return _PACKAGE / "_backends" / "cpu" / "native" / "fused" / f"{source}.cpp"
    return FOLDER / f"{source}.cu"


class Declaration(NamedTuple):
    """One `KERNEL(skeleton, functor, types)` line of `cu/<source>.cu`."""

    source: str
    skeleton: str
    functor: str
    types: str


_KERNEL_LINE = re.compile(r"^KERNEL\((\w+), (\w+), (\w+)\)", re.MULTILINE)


@cache
def typeListsIn(path: Path) -> dict[str, str]:
    """For each functor of one file, the name of the list of types that it is compiled for."""
    return {functor: types for _, functor, types in _KERNEL_LINE.findall(path.read_text(encoding="utf-8"))}


def declarations(folder: str = "") -> list[Declaration]:
    """Every kernel in `cu/`, which both backends compile, or in one of its folders: "fused" holds CUDA's own."""
    return [
        Declaration(Path(folder, path.stem).as_posix(), *found)
        for path in sorted((FOLDER / folder).glob("*.cu"))
        for found in _KERNEL_LINE.findall(path.read_text(encoding="utf-8"))
    ]
