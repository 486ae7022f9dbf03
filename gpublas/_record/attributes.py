"""The arrays that objects hold. A recording that uses one is right only while the object still holds that array."""

from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from gpublas._core.array import GPUArray

_PLAIN = {bool, int, float, str, type(None)}

Step = tuple[bool, Any]
"""One step of a path: (True, key) for `value[key]`, or (False, name) for an attribute."""


class Held(NamedTuple):
    """Where an object held an array. It does not keep the array alive."""

    root: object
    path: tuple[Step, ...]
    owner: int  # the id of the array's owner
    view: tuple[int, object]  # its address and layout

    @property
    def array(self) -> object:
        """What the path leads to now, or None if it leads nowhere."""
        value: Any = self.root
        with suppress(LookupError, AttributeError, TypeError):
            for isItem, key in self.path:
                value = value[key] if isItem else getattr(value, key)
            return value
        return None

    @property
    def moved(self) -> bool:
        now = self.array
        return not isinstance(now, GPUArray) or (now._ptr, now._layout) != self.view


def attributesOf(value: object) -> dict[str, Any]:
    """An object's attributes by name, including those in slots."""
    state: Any = object.__getstate__(value)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}


def heldBy(root: object, deep: bool) -> Iterator[Held]:
    """The arrays in public attributes, and in lists, tuples and dicts there. If `deep`, those of objects there too."""
    seen: set[int] = set()
    waiting: list[tuple[Any, tuple[Step, ...]]] = [(root, ())]
    for value, path in waiting:
        if type(value) is GPUArray:
            yield Held(root, path, id(value._owner), (value._ptr, value._layout))
        elif id(value) not in seen:
            seen.add(id(value))
            waiting += [(item, (*path, step)) for step, item in _steps(value, deep or not path)]


def arraysHeldBy(root: object) -> list[GPUArray]:
    return [array for held in heldBy(root, deep=False) if type(array := held.array) is GPUArray]


def _steps(value: Any, intoObjects: bool) -> list[tuple[Step, Any]]:
    if isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [((True, key), item) for key, item in items if type(item) not in _PLAIN]
    if not intoObjects or isinstance(value, (type, ModuleType, FunctionType)):
        return []
    items = attributesOf(value).items()
    return [((False, name), item) for name, item in items if name[:1] != "_" and type(item) not in _PLAIN]
