"""What Python's builtins do when they are given run-time values."""

import builtins
import functools
from collections.abc import Callable
from typing import Any

from tilewright.core.dtypes import bool_, float32, int32
from tilewright.language import arithmetic, escapes
from tilewright.language.buffers import Buffer
from tilewright.language.builder import Traced, builder, fail
from tilewright.language.loops import Range
from tilewright.language.tensors import Tensor, TensorList
from tilewright.language.tile import Tile, as_tuple


def truth(value: object) -> Tile | bool:
    """A value as a condition: a run-time bool scalar, or a Python one."""
    return value.to(bool_) if isinstance(value, Tile) and not value.shape else bool(value)


def _any_traced(values: Any) -> bool:
    return any(isinstance(value, Traced) for value in values)


def _extreme(native: Callable[..., Any], pairwise: Callable[..., Tile], *arguments: Any, **named: Any) -> Any:
    if len(arguments) == 1 and isinstance(arguments[0], Tile):
        fail(f"`{native.__name__}` cannot reduce a tile", help=f"use `tw.{native.__name__}(x, axis)`")
    values = list(arguments[0] if len(arguments) == 1 else arguments)
    if "key" in named or not _any_traced(values):
        return native(values, **named)
    return functools.reduce(pairwise, values)


def _quantifier(native: Callable[..., bool], symbol: str, values: Any) -> Any:
    if isinstance(values, Tile):
        fail(f"`{native.__name__}` cannot reduce a tile", help=f"use `tw.{native.__name__}(x)`")
    decisive, pending = native is any, []
    for condition in map(truth, values):
        if condition is decisive:
            return decisive
        pending += [condition] if isinstance(condition, Tile) else []
    return functools.reduce(functools.partial(arithmetic.bitwise, symbol), pending) if pending else not decisive


def _sum(values: Any, start: Any = 0) -> Any:
    if isinstance(values, Tile):
        fail("`sum` cannot reduce a tile", help="use `tw.sum(x, axis)`")
    return sum(values, start)


def _range(*arguments: Any) -> Any:
    return Range.of(*arguments) if _any_traced(arguments) else range(*arguments)


def _reversed(values: Any) -> Any:
    return values[::-1] if isinstance(values, range) else reversed(values)


def _enumerate(values: Any, start: Any = 0) -> Any:
    if isinstance(values, TensorList):
        return Range(0, values.length, 1, lambda at: (at + start, values[at]))
    if isinstance(values, Range):
        first, stop, step = values.start, values.stop, values.step
        return Range(first, stop, step, lambda at: ((at - first) // step + start, values.item(at)))
    return enumerate(values, start)


def _len(value: Any) -> Any:
    if isinstance(value, TensorList):
        return value.length
    return value.shape[0] if isinstance(value, Tensor | Buffer) else len(value)


def _conversion(native: type, convert: Callable[[Tile], Tile], *arguments: Any, **named: Any) -> Any:
    is_scalar = len(arguments) == 1 and isinstance(arguments[0], Tile) and not arguments[0].shape
    return convert(arguments[0]) if is_scalar else native(*arguments, **named)


def _print(*values: Any, **named: Any) -> None:
    if any(isinstance(member, Tile) for value in values for member in as_tuple(value)):
        escapes.print(*values)
    else:
        print(*values, **named)


def _map(function: Callable[..., Any], *iterables: Any) -> Any:
    return map(functools.partial(builder().call, function), *iterables)


def _reduce(function: Callable[..., Any], *arguments: Any) -> Any:
    return functools.reduce(functools.partial(builder().call, function), *arguments)


_OVERRIDES: dict[Any, Callable[..., Any]] = {
    builtins.min: functools.partial(_extreme, min, arithmetic.minimum),
    builtins.max: functools.partial(_extreme, max, arithmetic.maximum),
    builtins.any: functools.partial(_quantifier, any, "|"),
    builtins.all: functools.partial(_quantifier, all, "&"),
    builtins.int: functools.partial(_conversion, int, lambda x: x if "int" in x.dtype.kind else x.to(int32)),
    builtins.float: functools.partial(_conversion, float, lambda x: x if x.dtype.is_float else x.to(float32)),
    builtins.bool: functools.partial(_conversion, bool, lambda x: x.to(bool_)),
    builtins.sum: _sum,
    builtins.range: _range,
    builtins.reversed: _reversed,
    builtins.enumerate: _enumerate,
    builtins.len: _len,
    builtins.print: _print,
    builtins.map: _map,
    functools.reduce: _reduce,
}
_BY_IDENTITY = {id(native): override for native, override in _OVERRIDES.items()}


def override_of(function: Callable[..., Any]) -> Callable[..., Any]:
    return _BY_IDENTITY.get(id(function), function)
