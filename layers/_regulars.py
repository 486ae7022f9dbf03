"""Which of a server's many shapes are worth a recording."""

from collections import Counter
from collections.abc import Hashable

_MEMORY = 2048  # visits after which the counts are halved, so that they follow a change in the traffic


class Regulars:
    """The few keys that come most often. One displaces another only if it is far more common."""

    def __init__(self, room: int) -> None:
        self._room, self._visits = room, 0
        self._members: dict[Hashable, None] = {}  # the oldest first
        self._counts = Counter[Hashable]()

    def visit(self, key: Hashable) -> bool:
        """Counts the key, and says whether it was a member already. If it has earned a place, it now becomes one."""
        self._counts[key] += 1
        self._visits += 1
        if self._visits % _MEMORY == 0:
            self._counts = Counter({each: count // 2 for each, count in self._counts.items() if count > 1})
        if key in self._members:
            return True
        if len(self._members) >= self._room:
            rarest = min(self._members, key=self._counts.__getitem__)
            if self._counts[key] <= 2 * self._counts[rarest] + 4:
                return False
            del self._members[rarest]
        self._members[key] = None
        return False
