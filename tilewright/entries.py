"""What the PyTorch bridge knows of an entry, which is a kernel or a launcher that a user calls: a token, and rules.

`jit` provides them and `pytorch` reads them. They are here so that the bridge need not import `jit`.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, TypedDict

Rule = Callable[..., Any]

# A graph can hold a string but not an object, so whatever is called or passed under torch.compile has a token.
by_token: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_serials = itertools.count()


def new_token(value: object) -> str:
    by_token[token := f"#{next(_serials)}"] = value
    return token


class Entry:
    """An entry that is an object. A launcher is a function, and has the same token attribute."""

    # A kernel with a grid has the token of the one without.
    _grid: tuple[int, int, int] | None = None

    def __init__(self) -> None:
        self._tilewright_token = new_token(self)


class Rules(TypedDict, total=False):
    """The keywords of `launcher`."""

    dynamic: bool
    name: str | None
    shape: Rule | None
    forward: Rule | None
    backward: Rule | None
    no_backward: Rule | None
    on_call: Rule | None
    autocast: tuple[str, ...]


def rules_of(entry: object) -> Rules:
    """What a launcher has declared. A kernel declares nothing."""
    return getattr(entry, "_tilewright_rules", None) or Rules()
