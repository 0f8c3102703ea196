"""Notices Python objects that change in a run-time loop or branch, whose body Python runs only once."""

import contextlib
import operator
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from tilewright.core.dtypes import DType
from tilewright.language.builder import Traced, fail
from tilewright.language.scope import Closure, Scope, Unavailable

_OPAQUE = (Traced, DType, Unavailable, int, float, str, type, types.ModuleType, types.FunctionType, type(None))
_CONTAINERS = (list, set, deque, dict)
_MOST_WATCHED_MEMBERS = 1024


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value if isinstance(value, (tuple, *_CONTAINERS)) else vars(value).values())


def reachable(scope: Scope) -> Iterator[tuple[str, Any]]:
    """Each stand-in, container and object that the scope's names lead to, with the name."""
    seen: set[int] = set()
    pending: list[tuple[str, Any]] = [("", scope)]
    while pending:
        name, value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Scope):
            pending += [*value.names.items(), ("", value.parent), *_cell_contents(value)]
        elif isinstance(value, Closure):
            pending.append((name, value.scope))
        elif isinstance(value, Traced):
            yield name, value
        elif isinstance(value, (tuple, *_CONTAINERS)) or _is_plain_object(value):
            yield name, value
            pending += [(name, member) for member in _members(value)[:_MOST_WATCHED_MEMBERS]]


def _is_plain_object(value: object) -> bool:
    return not isinstance(value, _OPAQUE) and hasattr(value, "__dict__") and not hasattr(value, "__wrapped__")


def _cell_contents(scope: Scope) -> Iterator[tuple[str, Any]]:
    for name, cell in scope.cells.items():
        with contextlib.suppress(ValueError):  # The cell is still empty.
            yield name, cell.cell_contents


class Watch:
    """What every mutable object in reach held when a run-time region began."""

    def __init__(self, scope: Scope) -> None:
        mutable = [(name, value) for name, value in reachable(scope) if not isinstance(value, Traced | tuple)]
        self._held = [(name, value, _members(value)) for name, value in mutable]

    def check(self) -> None:
        for name, value, before in self._held:
            now = _members(value)
            # An object may gain attributes, as a cached property makes it do.
            resized = len(now) != len(before) and isinstance(value, _CONTAINERS)
            if resized or not all(map(operator.is_, now, before)):
                fail(
                    f"a {type(value).__name__} in `{name}` is changed inside a run-time loop or branch, "
                    "whose body Python runs only once",
                    help="assign a new tuple to the name instead, or unroll the loop with `tw.static_range`",
                )
