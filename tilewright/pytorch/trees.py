"""A call's nested arguments, or its results, as a flat list of leaves and a way to put new ones in their places."""

import dataclasses
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.runtime.arrays.array import Array
from tilewright.runtime.symbolic.symbols import with_fields

Fill = Callable[[Sequence[Any]], Any]

_UNNESTED = frozenset({bool, int, float, str, type(None), types.FunctionType})


def members(value: Any) -> tuple[list[Any], Callable[[list[Any]], Any]] | None:
    """What a tuple, list, dict, dataclass or `Array` holds, and how to make another like it. None for anything else."""
    kind = type(value)
    if isinstance(value, tuple | list):
        return list(value), getattr(kind, "_make", list if isinstance(value, list) else tuple)
    if kind is dict:
        keys = list(value)
        return list(value.values()), lambda items: dict(zip(keys, items, strict=True))
    if kind is Array:
        rest = value.dtype, value.gpu, value._owner, value._library, value.readonly
        return [value.address, value.shape, value.strides], lambda items: Array(items[0], items[1], items[2], *rest)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(value)]
        return [getattr(value, name) for name in names], lambda items: with_fields(
            kind, dict(zip(names, items, strict=True))
        )
    return None


def split(value: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Fill]:
    """The leaves of a value, each object once, and a function that rebuilds it around others. It holds no leaf."""
    found: dict[int, tuple[int, Any]] = {}
    fill = _filler(value, is_leaf, found)
    return [leaf for _, leaf in found.values()], fill or (lambda leaves: value)


def split_call(args: tuple[Any, ...], kwargs: dict[str, Any], leaf_types: Any) -> tuple[list[Any], Fill]:
    """`split` of a call's `(args, kwargs)`. Most calls nest nothing, and every one that needs a gradient comes here."""
    if not kwargs and len({id(each) for each in args if isinstance(each, leaf_types)}) == len(args):
        return [*args], _as_call
    blanks, leaves, places = [*args, *kwargs.values()], [], []
    for position, value in enumerate(blanks):
        if isinstance(value, leaf_types):
            leaves.append(value)
            places.append(position)
            blanks[position] = None
        elif type(value) not in _UNNESTED:
            break
    else:
        if len(set(map(id, leaves))) == len(leaves):
            return leaves, functools.partial(_filled, blanks, places, len(args), list(kwargs))
    return split((args, kwargs), lambda value: isinstance(value, leaf_types))


def _as_call(leaves: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    return leaves, {}


def _filled(blanks: list[Any], places: list[int], count: int, names: list[str], leaves: Sequence[Any]) -> Any:
    values = blanks[:]
    for position, leaf in zip(places, leaves, strict=True):
        values[position] = leaf
    return values[:count], dict(zip(names, values[count:], strict=True)) if names else {}


def _filler(value: Any, is_leaf: Callable[[Any], bool], found: dict[int, tuple[int, Any]]) -> Fill | None:
    if is_leaf(value):
        position = found.setdefault(id(value), (len(found), value))[0]
        return lambda leaves: leaves[position]
    if (opened := members(value)) is None:
        return None
    items, make = opened
    fills = [_filler(item, is_leaf, found) for item in items]
    if not any(fills):
        return None
    parts = [(fill, None if fill else item) for fill, item in zip(fills, items, strict=True)]
    return lambda leaves: make([fill(leaves) if fill else item for fill, item in parts])
