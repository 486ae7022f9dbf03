"""The table of benchmarks. Each module here has `cases(scale)`, and is found by being here."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib import import_module
from pkgutil import iter_modules

from bench.case import Case, Scale


def allCases(scale: Scale) -> list[Case]:
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    return [case for module in modules for case in module.cases(scale)]


def _matches(pattern: str, name: str, group: str) -> bool:
    return pattern == group or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern} *")


def chosen(patterns: Sequence[str], groups: dict[str, str]) -> set[str]:
    """The names that any pattern matches, given each name's group."""
    names = set()
    for pattern in patterns or ["*"]:
        if not (found := [name for name, group in groups.items() if _matches(pattern, name, group)]):
            raise ValueError(f"no benchmark matches {pattern!r}; --list names them")
        names.update(found)
    return names
