"""Checks that the Python state which a trace read is still as it was."""

import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from tilewright.core.state.objects import MISSING, shallow_key


class Guards:
    """They run at every launch, so the two commonest kinds are data and the rest are functions.

    `obstacle` names something that was read and cannot be checked. With one, the guards never hold.
    """

    def __init__(self) -> None:
        self.obstacle: str | None = None
        self._entries: dict[Hashable, tuple[Mapping[Any, Any], Any, object]] = {}
        self._functions: dict[types.FunctionType, tuple[types.FunctionType, object, object, object]] = {}
        self._checks: dict[Hashable, Callable[[], bool]] = {}

    @staticmethod
    def of(parts: Iterable["Guards"]) -> "Guards":
        joined = Guards()
        for part in dict.fromkeys(parts):
            joined.update(part)
        return joined

    def count(self) -> int:
        return len(self._entries) + len(self._functions) + len(self._checks)

    def add_entry(self, holder: object, mapping: Mapping[Any, Any], key: Hashable, value: object) -> None:
        """`mapping[key]` must stay `value`, or stay missing. `holder` is the mapping or what it belongs to."""
        self._entries.setdefault((id(holder), key), (mapping, key, value))

    def add_function(self, function: types.FunctionType) -> None:
        parts = function, function.__code__, function.__defaults__, function.__kwdefaults__
        self._functions.setdefault(function, parts)

    def add_check(self, key: Hashable, check: Callable[[], bool]) -> None:
        self._checks.setdefault(key, check)

    def update(self, other: "Guards") -> None:
        self.obstacle = self.obstacle or other.obstacle
        self._entries = other._entries | self._entries
        self._functions = other._functions | self._functions
        self._checks = other._checks | self._checks

    def hold(self) -> bool:
        # Even a loop over nothing shows in the time of a launch.
        if self._entries:
            for mapping, key, value in self._entries.values():
                if (now := mapping.get(key, MISSING)) is not value and shallow_key(now) != shallow_key(value):
                    return False
        for function, code, defaults, named in self._functions.values():
            if function.__code__ is not code or function.__defaults__ is not defaults:
                return False
            if function.__kwdefaults__ is not named:
                return False
        return self.obstacle is None and (not self._checks or self._checks_pass())

    def _checks_pass(self) -> bool:
        try:
            for check in self._checks.values():
                if not check():
                    return False
        except Exception:  # tracing again reports it at the line that reads it
            return False
        return True

    def still_holding(self) -> "Guards":
        """Those of the guards that can be checked and hold now."""
        kept = Guards()
        kept._functions = dict(self._functions)
        kept._checks = {key: check for key, check in self._checks.items() if check()}
        for place, (mapping, key, value) in self._entries.items():
            if mapping.get(key, MISSING) is value:
                kept._entries[place] = mapping, key, value
        return kept
