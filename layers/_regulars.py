"""Which of a server's many shapes are worth a recording."""

from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")

_MEMORY = 2048  # visits after which the counts are halved, so that they follow a change in the traffic


class Regulars(Generic[Value]):
    """A value for each of the few keys that come most often. One displaces another only if it is far more common."""

    def __init__(self, room: int) -> None:
        self._room, self._visits = room, 0
        self._values: dict[Hashable, Value] = {}
        self._counts = Counter[Hashable]()

    def visit(self, key: Hashable) -> Value | None:
        """Counts the key, and gives its value if it has one."""
        self._counts[key] += 1
        self._visits += 1
        if self._visits % _MEMORY == 0:
            self._counts = Counter({each: count // 2 for each, count in self._counts.items() if count > 1})
        return self._values.get(key)

    def hasEarnedPlace(self, key: Hashable) -> bool:
        return len(self._values) < self._room or self._counts[key] > 2 * self._counts[self._rarest()] + 4

    def admit(self, key: Hashable, value: Value) -> None:
        if len(self._values) >= self._room:
            del self._values[self._rarest()]
        self._values[key] = value

    def _rarest(self) -> Hashable:
        return min(self._values, key=self._counts.__getitem__)
