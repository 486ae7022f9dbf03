"""A checkpoint's config.json, whose values are checked as they are read."""

import json
import math
from collections.abc import Mapping
from typing import Any

from layers import ModuleError

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "geluTanh",
    "gelu_fast": "geluTanh",
    "gelu_pytorch_tanh": "geluTanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "tanh": "tanh",
}


class Config:
    """Each reader takes the key, and the value that transformers uses where the key is missing or null.

    `classes` is the size of a new head, if one was asked for.
    """

    def __init__(self, label: str, values: Mapping[str, Any], classes: int | None = None, within: str = "") -> None:
        self._label, self._values, self.classes, self._within = label, dict(values), classes, within

    def error(self, key: str, problem: str) -> ModuleError:
        value = json.dumps(self.get(key))[:200]
        return ModuleError(f"{self._label} has {self._within}{key}={value} in its config.json, {problem}")

    def get(self, key: str, default: Any = None) -> Any:
        return default if self._values.get(key) is None else self._values[key]

    def rename(self, **keys: str) -> None:
        """Lets each of these other names for a key stand for it."""
        self._values |= {key: self._values[other] for other, key in keys.items() if other in self._values}

    def section(self, key: str) -> "Config":
        if not isinstance(values := self.get(key, {}), dict):
            raise self.error(key, "needs an object")
        return Config(self._label, values, within=f"{key}.")

    def require(self, key: str, *allowed: Any) -> Any:
        """For an option of which only these values are implemented. The first is the default."""
        if (value := self.get(key, allowed[0])) not in allowed:
            raise self.error(key, f"which is not implemented; it needs {' or '.join(map(json.dumps, allowed))}")
        return value

    def count(self, key: str, default: int | None = None) -> int:
        if not _isCount(value := self.get(key, default)):
            raise self.error(key, "needs a positive integer")
        return int(value)

    def counts(self, key: str, default: list[int]) -> list[int]:
        if not (isinstance(values := self.get(key, default), list) and values and all(map(_isCount, values))):
            raise self.error(key, "needs a list of positive integers")
        return values

    def pair(self, key: str, default: int) -> tuple[int, int]:
        """A height and a width, which one number may stand for."""
        sizes = self.counts(key, []) if isinstance(self.get(key), list) else [self.count(key, default)] * 2
        if len(sizes) != 2:
            raise self.error(key, "needs one size or two")
        return sizes[0], sizes[1]

    def number(self, key: str, default: float | None = None, *, positive: bool = False) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 <= value < math.inf or (positive and not value):
            raise self.error(key, "needs a positive number" if positive else "needs a number of at least 0")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        if (value := self._values.get(key, default)) not in (True, False, None):
            raise self.error(key, "needs true or false")
        return bool(value)

    def activation(self, key: str, default: str) -> str:
        return _ACTIVATIONS[self.require(key, default, *(name for name in _ACTIVATIONS if name != default))]

    def tokens(self, key: str, default: int | None = None) -> list[int]:
        """One id, a list of them, or null for none."""
        value = self._values.get(key, default)
        ids = [] if value is None else value if isinstance(value, list) else [value]
        if not all(type(each) is int for each in ids):
            raise self.error(key, "needs an id, or a list of ids")
        return ids

    def padToken(self, default: int | None = None) -> int | None:
        return next(iter(self.tokens("pad_token_id", default)), None)

    def labels(self) -> tuple[str, ...] | None:
        """The names of the classes that the checkpoint's own head tells apart."""
        if self.classes or not (names := self.section("id2label")._values):
            return None
        return tuple(str(names.get(str(index), index)) for index in range(len(names)))

    def classCount(self) -> int:
        return self.classes or self.count("num_labels", len(self.labels() or ()) or 2)


def _isCount(value: Any) -> bool:
    return type(value) is int and value > 0
