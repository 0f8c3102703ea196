"""How the values that a name has on two paths become one.

A template describes a Python value whose run-time parts flow through an `scf` op: a `Slot` for each of those, inside
the `Group`s and beside the `Fixed` values that are the same on every path.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from tilewright.core.dtypes import DType
from tilewright.language.builder import Shape, Traced, builder
from tilewright.language.casts import coerce
from tilewright.language.promotion import common_dtype
from tilewright.language.tile import Tile, describe, describe_type, operand

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


@dataclass(frozen=True)
class Slot:
    """A run-time value. It is `loose` if it began as a Python number, which can take any dtype and shape."""

    dtype: DType
    shape: Shape
    loose: bool = False


@dataclass(frozen=True, eq=False)
class Fixed:
    value: Any


@dataclass(frozen=True)
class Group:
    kind: type
    keys: tuple[Any, ...]
    members: tuple["Template", ...]


Template: TypeAlias = Slot | Fixed | Group


class Mismatch(Exception):
    """Two values that no template covers."""

    def __init__(self, first: str, second: object) -> None:
        self.first, self.second = first, describe(second)
        self.help = "make the two agree, with `.to`, `tw.zeros` or `tw.broadcast_to`"
        if isinstance(second, Traced) and not isinstance(second, Tile):
            self.help = "views and buffers cannot be chosen at run time; choose an offset or an index, or load first"


def _keys(value: object) -> tuple[Any, ...] | None:
    if type(value) is dict:
        return tuple(value)
    is_sequence = type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make"))
    return tuple(range(len(value))) if is_sequence else None  # type: ignore[arg-type]


def template_of(value: Any, numbers: bool = False) -> Template:
    """A template with a slot for each tile, and if asked, for each Python number."""
    if isinstance(value, Tile):
        return Slot(value.dtype, value.shape)
    if numbers and isinstance(value, _NUMBERS):
        return Slot(common_dtype([], [operand(value)]), (), loose=True)  # type: ignore[list-item]
    keys = _keys(value) or ()
    members = tuple(template_of(value[key], numbers) for key in keys)
    return Fixed(value) if all(isinstance(m, Fixed) for m in members) else Group(type(value), keys, members)


def unify(template: Template, value: Any) -> Template:
    """The least general template that covers both."""
    if isinstance(template, Fixed):
        old = template.value
        if old is value or (
            type(old) is type(value) and isinstance(old, (*_NUMBERS, str)) and repr(old) == repr(value)
        ):
            return template
        if isinstance(old, _NUMBERS) and isinstance(value, (Tile, *_NUMBERS)):
            return _unify_number(old, value)
        keys = _keys(old)
        if keys is None:
            raise Mismatch(describe(old), value)
        group = Group(type(old), keys, tuple(Fixed(old[key]) for key in keys))
        merged = unify(group, value)
        return template if merged == group else merged
    if isinstance(template, Group):
        if (type(value), _keys(value)) != (template.kind, template.keys):
            raise Mismatch(f"a {template.kind.__name__} of {len(template.keys)}", value)
        members = zip(template.members, template.keys, strict=True)
        return Group(template.kind, template.keys, tuple(unify(member, value[key]) for member, key in members))
    if isinstance(value, (Tile, *_NUMBERS)):
        given = operand(value)
        if isinstance(given, Tile):
            dtype, shape = common_dtype([template.dtype, given.dtype], []), given.shape or template.shape
            exact = (given.dtype, given.shape) == (template.dtype, template.shape)
        else:
            dtype, shape = common_dtype([template.dtype], [given]), template.shape
            exact = dtype == template.dtype
        if exact or not shape or (template.loose and not template.shape):
            return Slot(dtype, shape, template.loose)
    raise Mismatch(describe_type(template.dtype, template.shape), value)


def _unify_number(number: Any, value: Any) -> Slot:
    if isinstance(value, Tile):
        return Slot(common_dtype([value.dtype], [operand(number)]), value.shape, loose=True)  # type: ignore[list-item]
    return Slot(common_dtype([], [operand(number), operand(value)]), (), loose=True)  # type: ignore[list-item]


def _slots(template: Template, value: Any = None) -> Iterator[tuple[Slot, Any]]:
    if isinstance(template, Slot):
        yield template, value
    elif isinstance(template, Group):
        for member, key in zip(template.members, template.keys, strict=True):
            if not isinstance(member, Fixed):
                yield from _slots(member, None if value is None else value[key])


def types_of(template: Template) -> list[ir.Type]:
    return [builder().type_of(slot.dtype, slot.shape) for slot, _ in _slots(template)]


def flatten(template: Template, value: Any) -> list[ir.Value]:
    """What `value` has in each slot, converted to the slot's type."""
    return [coerce(operand(leaf), slot.dtype, slot.shape).ir_value for slot, leaf in _slots(template, value)]


def rebuild(template: Template, values: Iterator[ir.Value]) -> Any:
    if isinstance(template, Slot):
        return Tile(next(values), template.dtype, template.shape)
    if isinstance(template, Fixed):
        return template.value
    members = [rebuild(member, values) for member in template.members]
    if template.kind is dict:
        return dict(zip(template.keys, members, strict=True))
    return getattr(template.kind, "_make", template.kind)(members)
