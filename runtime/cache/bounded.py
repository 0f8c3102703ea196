"""A cache that cannot grow without end."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_PATIENCE = 16


class BoundedCache(dict[K, V]):
    """A dict that starts afresh when it is full. A hit does no bookkeeping, and threads need no lock."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity
        self._load = 0
        self._sighted: set[int] = set()

    def is_worth_keeping(self, key: K) -> bool:
        """Whether this key has missed before. Many come only once, and keeping those would cost them page faults."""
        if (number := hash(key)) in self._sighted:
            return True
        if len(self._sighted) > self._capacity:
            self._sighted.clear()
        self._sighted.add(number)
        return False

    def put(self, key: K, value: V, weight: int = 1) -> V:
        self._load += weight
        if self._load > self._capacity:
            self.clear()
            self._load = weight
        self[key] = value
        return value


class Misses:
    """Counts one user's lookups since a key last came again. While all are new, only a sample is worth making."""

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0

    def allow_lookup(self) -> bool:
        self.count += 1
        return self.count < _PATIENCE or not self.count % _PATIENCE
