"""Bounds on a description, so that a small file cannot keep a load busy. A save is held to them too."""

from collections.abc import Callable
from typing import Any

DEEPEST = 100  # layers inside each other, or lists inside each other; Python's stack allows few more
_MOST_PARTS = 200_000
_MOST_PLACES = 2_000_000


def checkLimits(parts: list[Any], error: Callable[[str], Exception]) -> None:
    """Raises `error(problem)` if the description is too large or too deep.

    A layer counts once for each place where it is held, since n containers that each hold the next twice make 2ⁿ.
    """
    if len(parts) > _MOST_PARTS:
        raise error(f"has {len(parts):,} layers and arrays, and the limit is {_MOST_PARTS:,}")
    depths: list[int] = []
    sizes: list[int] = []
    total = 0
    for part in parts:
        depth, size = 0, 0
        waiting = [(part, 0)]
        while waiting:
            value, nesting = waiting.pop()
            size += 1
            if nesting > 3 * DEEPEST or total + size > _MOST_PLACES:
                raise error("is too large: its attributes nest too deeply, or its layers are held in too many places")
            if type(value) is dict and type(index := value.get("part")) is int and 0 <= index < len(sizes):
                depth, size = max(depth, depths[index]), size + sizes[index]
            if type(value) in (dict, list):  # a dict of attributes may have one called "part" beside others
                items = value.values() if type(value) is dict else value
                waiting += [(item, nesting + 1) for item in items if type(item) in (dict, list)]
        if depth > DEEPEST:
            raise error(f"has layers inside each other more than {DEEPEST} deep")
        depths.append(depth + 1)
        sizes.append(size)
        total += size
    if total > _MOST_PLACES:
        raise error("is too large: its layers are held in too many places")
