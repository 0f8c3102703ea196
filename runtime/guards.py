"""A quicker form of a fingerprint's guards, for those that are checked at every launch."""

import functools
import types
from collections.abc import Callable, Iterable

from tilewright.runtime.fingerprint import Guard, read_attribute, still_hold


def _global_behind(read: Callable[[], object]) -> tuple[dict[str, object], str] | None:
    if not isinstance(read, functools.partial):
        return None
    if read.func is read_attribute and type(read.args[0]) is types.ModuleType:
        return vars(read.args[0]), read.args[1]
    return (read.args[0], read.args[1]) if read.func is dict.get else None


class Guards:
    """Most guards watch a module's global, which is quicker to look up in place."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self._all = list(guards)
        self._globals: list[tuple[dict[str, object], str, object]] = []
        self._others: list[Guard] = []
        for guard in self._all:
            read, value, _ = guard
            if (place := _global_behind(read)) and place[1] in place[0] and place[0][place[1]] is value:
                self._globals.append((*place, value))
            else:
                self._others.append(guard)

    def hold(self) -> bool:
        try:
            for namespace, name, value in self._globals:
                if namespace[name] is not value:
                    return still_hold(self._all)
        except KeyError:
            return still_hold(self._all)
        return still_hold(self._others)
