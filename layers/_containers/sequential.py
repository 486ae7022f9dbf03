"""Layers in a row."""

from typing import Any

from layers._containers.container import ModuleList, Through


class Sequential(ModuleList):
    """Runs layers in order, and gives each the output of the one before it.

    `net[key]` is a child, by position or by name, and a slice is a Sequential of the same layers. A keyword option of a
    call, such as `lengths`, goes to the children that take it.
    """

    def __getitem__(self, key: int | str | slice) -> Any:
        return Sequential(list(self)[key]) if isinstance(key, slice) else super().__getitem__(key)

    def _flow(self, given: Any, through: Through) -> Any:
        for key in self._children:
            given = through(key, given)
        return given
