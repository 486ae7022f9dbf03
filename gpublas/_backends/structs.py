"""Reads the fields of a kernel's struct from its C++ source, so that Python does not repeat them.

It understands the forms that cu/include/functor.h allows: 8-byte fields, nested structs, one base, `using` aliases, and
macros that make structs from their first argument. tests/backends/test_structs.py holds it to the compiler.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from gpublas._backends.base import Field, Role
from gpublas._backends.sources import FOLDER

_LETTERS = {"i64": "q", "u64": "Q", "f64": "d"}
_REAL_OR_WHOLE = "Choose<isReal<T>, f64, i64>"
_NO_FIELD = re.compile(r"\(|^(static|using|template|struct|enum|Extent)\b")  # the backend appends the Extent


@cache
def fieldsOf(path: Path, struct: str, real: bool = True) -> tuple[Field, ...]:
    """In order, those of a nested struct as "outer.inner". `real` says whether the template argument is a float type.

    A pointer to const is read, and any other is written.
    """
    return tuple(_fields(path, struct, real))


@cache
def inputsOf(path: Path, struct: str) -> list[str]:
    """The names of the parameters of a functor's `operator()`. One that has no name is numbered."""
    base, body = _definition(path, struct)
    if not (found := re.search(r"operator\(\)\(([^()]*)\)", body)):
        return inputsOf(path, base)
    parameters = [part.split() for part in found[1].split(",") if part]
    return [words[-1] if len(words) > 1 else f"input{k}" for k, words in enumerate(parameters)]


def _fields(path: Path, struct: str, real: bool) -> Iterator[Field]:
    base, body = _definition(path, struct)
    if base:
        yield from fieldsOf(path, base, real)
    for statement in body.replace(_REAL_OR_WHOLE, "f64" if real else "i64").split(";"):
        if not (statement := statement.strip()) or _NO_FIELD.search(statement):
            continue
        if not (found := re.fullmatch(r"(const )?(\w+)(?:<.*>)?((?:[\s*,]+\w+)+)", statement)):
            raise ValueError(f"{path.name}: {struct} has the member {statement!r}, needs the form 'const S *x, *y'")
        const, kind, names = found.groups()
        for star, name in re.findall(r"(\*?)\s*(\w+)", names):
            if star:
                yield Field(name, "P", Role.READ if const else Role.UPDATE if kind == "Fault" else Role.WRITE)
            elif kind in _LETTERS:
                yield Field(name, _LETTERS[kind])
            else:
                yield from (inner._replace(name=f"{name}.{inner.name}") for inner in fieldsOf(path, kind, real))


def _definition(path: Path, struct: str) -> tuple[str, str]:
    """The name of a struct's base, or "", and its body, in which a semicolon stands for each pair of braces."""
    for text in map(_code, _withIncludes(path)):
        if found := re.search(rf"struct {struct}\b *(?:: *(\w+)[^{{;]*)?\{{", text):
            return found[1] or "", _outermost(text, found.end())
        if found := re.search(rf"> using {struct} = (\w+)<", text):
            return _definition(path, found[1])
    raise ValueError(
        f"{path.name} defines no struct {struct}; a kernel's fields are pointers, i64, u64, f64 or structs"
    )


def _outermost(text: str, start: int) -> str:
    parts, depth = [], 1
    for brace in re.compile("[{}]").finditer(text, start):
        if depth == 1:
            parts.append(text[start : brace.start()])
        depth, start = depth + (1 if brace[0] == "{" else -1), brace.end()
        if not depth:
            break
    return ";".join(parts)


def _withIncludes(path: Path) -> Iterator[Path]:
    """The file, and then the headers beside it or in cu/include that it needs, nearest first."""
    paths = [path, FOLDER / "include" / "functor.h"]  # the loops include that for every file
    for each in paths:
        yield each
        names = re.findall(r'#include "(.+)"', _code(each))
        headers = (folder / name for name in names for folder in (each.parent, FOLDER / "include"))
        paths += [header for header in headers if header not in paths and header.is_file()]


@cache
def _code(path: Path) -> str:
    """A file without its comments and the braces of `T{}`, and with the structs that its macros make."""
    text = re.sub(r"//.*|\\\n|\b\{\}", "", path.read_text(encoding="utf-8"))
    for macro, first, body in re.findall(r"#define (\w+)\((\w+)[^)]*\)(.*struct.*)", text):
        for name in re.findall(rf"^{macro}\((\w+)", text, re.MULTILINE):
            text += re.sub(rf"\b{first}\b(##)?", name, body)
    return text
