"""Layers side by side."""

from typing import Any

from layers._containers.container import ModuleList, Through
from layers._lists import checkList


class Parallel(ModuleList):
    """Runs layers side by side: it takes a list with an input for each layer, and returns a list of their outputs.

    `net[key]` is a child, by position or by name, and a slice is a Parallel of the same layers.
    """

    def __getitem__(self, key: int | str | slice) -> Any:
        return Parallel(list(self)[key]) if isinstance(key, slice) else super().__getitem__(key)

    def _flow(self, given: Any, through: Through) -> list[Any]:
        entries = checkList(self._label, given, len(self))
        return [through(key, entry) for key, entry in zip(self._children, entries, strict=True)]
