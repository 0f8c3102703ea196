"""`Symbol`: a number that notes what is computed from it, and which way each test of it went.

It is no subclass of `int`, so code in C cannot read it unseen. Such code asks for a plain number, which *pins* the
symbol: the path then serves only that value. That is slow for a size that keeps changing, but never wrong.
"""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tilewright.runtime.symbolic.expressions import Node, call, constant, expression, tuple_of
from tilewright.runtime.symbolic.integers import Range
from tilewright.runtime.symbolic.path import Path

P = ParamSpec("P")
R = TypeVar("R")

_NUMBERS = (int, float, np.number, np.bool_)
# An operand that leaves an integer as it is.
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1, "|": 0}
_COMMUTING = ("+", "*", "|")

# Without it, nothing needs to look for symbols.
_in_use = ContextVar("symbols_in_use", default=False)


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    token = _in_use.set(True)
    try:
        yield
    finally:
        _in_use.reset(token)


class Symbol:
    """`value` is what it stands for in the call being traced."""

    __slots__ = ("node", "path", "value")
    # NumPy's operators then leave the work to ours.
    __array_ufunc__ = None

    def __init__(self, path: Path, node: Node, value: Any) -> None:
        self.path = path
        self.node = node
        self.value = value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. A path fixes the type of each of its numbers."""
        return type(self.value)

    def __bool__(self) -> bool:
        if type(self.value) is int:
            return bool(_operation("!=", operator.ne, self, 0))
        self.path.assume(self.node, outcome := bool(self.value))
        return outcome

    def __neg__(self) -> Any:
        return (
            _operation("-", operator.sub, 0, self) if type(self.value) is int else apply(operator.neg, _settled(self))
        )

    def __pos__(self) -> Any:
        return apply(operator.pos, _settled(self))

    def __invert__(self) -> Any:
        return apply(operator.invert, _settled(self))

    def __abs__(self) -> Any:
        known = self.path.integers.range_of(node_of(self))
        return self if known and known.low >= 0 else apply(abs, _settled(self))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def bit_length(self) -> int:
        """A plain int: sizes of one bit length share a path."""
        self.path.pin(expression("{}.bit_length()", self.node), length := self.value.bit_length(), is_few=True)
        return int(length)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        return found if name == "dtype" else getattr(pinned(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(pinned(self), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (pinned(self),)


def _operation(sign: str, compute: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    path = (left if type(left) is Symbol else right).path
    left, right = _settled(left), _settled(right)
    first, second = _value_of(left), _value_of(right)
    if not isinstance(first, _NUMBERS) or not isinstance(second, _NUMBERS):
        # A number equals no other kind of object, such as None. Anything else, such as `n * [0]`, needs its value.
        is_unlike = sign in ("==", "!=") and any(isinstance(each, str | tuple | None) for each in (left, right))
        return sign == "!=" if is_unlike else compute(pinned(left), pinned(right))
    if sign in ("/", "//", "%"):
        bool(right)  # generated code may leave the division out, and must not lose its error
    value = compute(first, second)
    if not is_symbol(left) and not is_symbol(right):
        return value
    if type(value) is int:
        if sign in _COMMUTING and type(left) is int:
            left, right = right, left
        if type(right) is int and type(_value_of(left)) is int and _NEUTRAL.get(sign) == right:
            return left
    nodes = [each.node if type(each) is Symbol else constant(each) for each in (left, right)]
    return _settled(Symbol(path, path.integers.operation(sign, *nodes), value))


def is_symbol(value: object) -> bool:
    return type(value) is Symbol


def _value_of(number: Any) -> Any:
    return number.value if type(number) is Symbol else number


def _settled(value: Any) -> Any:
    """The plain number, if the path has left a symbol only one value."""
    if type(value) is not Symbol:
        return value
    return value.value if value.path.integers.is_settled(value.node) else value


def _add_operators() -> None:
    def forward(sign: str, compute: Callable[[Any, Any], Any]) -> Callable[[Symbol, Any], Any]:
        return lambda self, other: _operation(sign, compute, self, other)

    def reflected(sign: str, compute: Callable[[Any, Any], Any]) -> Callable[[Symbol, Any], Any]:
        return lambda self, other: _operation(sign, compute, other, self)

    def plainly(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: function(*map(pinned, operands))

    arithmetic = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
    for name, sign in {**arithmetic, "and": "&", "or": "|", "xor": "^", "rshift": ">>", "lshift": "<<"}.items():
        setattr(Symbol, f"__{name}__", forward(sign, getattr(operator, f"__{name}__")))
        setattr(Symbol, f"__r{name}__", reflected(sign, getattr(operator, f"__{name}__")))
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        setattr(Symbol, f"__{name}__", forward(sign, getattr(operator, name)))
    for function in (
        operator.index,
        int,
        float,
        hash,
        repr,
        str,
        format,
        round,
        pow,
        math.floor,
        math.ceil,
        math.trunc,
    ):
        setattr(Symbol, f"__{function.__name__}__", plainly(function))
    setattr(Symbol, "__rpow__", plainly(lambda exponent, base: base**exponent))  # noqa: B010


_add_operators()


def symbol(path: Path, node: Node, value: Any, known: Range | None = None) -> Any:
    """An input of a path. An integer is known to lie in a range."""
    if known:
        path.integers.ranges[node] = known
    return Symbol(path, node, value)


def _changed(value: Any, change: Callable[[Symbol], Any]) -> Any:
    """`value` with each symbol in it changed. Whatever holds none stays the same object."""
    kind = type(value)
    if kind is Symbol or kind is int:
        return value if kind is int else change(value)
    if hasattr(kind, "_recipe"):
        make, *parts = value._recipe()
        return value if (new := _changed(parts, change)) is parts else make(*new)
    if isinstance(value, tuple | list):
        members = [_changed(member, change) for member in value]
        is_same = all(map(operator.is_, members, value))
        return value if is_same else getattr(kind, "_make", kind)(members)
    if kind is dict:
        old = list(value.values())
        return value if (new := _changed(old, change)) is old else dict(zip(value, new, strict=True))
    if dataclasses.is_dataclass(kind):
        fields = fields_of(value)
        return value if (new := _changed(fields, change)) is fields else with_fields(kind, new)
    return value


def fields_of(record: Any) -> dict[str, Any]:
    """All that an instance of a dataclass holds."""
    if hasattr(record, "__dict__"):
        return vars(record)  # type: ignore[no-any-return]
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def with_fields(kind: type, fields: dict[str, Any]) -> Any:
    """A new record, made without `__init__`, whose checks may need real values. A copy could be the same object."""
    made: Any = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


def example(value: Any) -> Any:
    """The value in the call being traced, with no condition. It may serve in a message, but not in a decision."""
    return _changed(value, _value_of) if _in_use.get() else value


def pinned(value: Any) -> Any:
    """The same with plain numbers, which the path now depends on."""

    def pin(each: Symbol) -> Any:
        if _settled(each) is each:
            each.path.pin(each.node, each.value, is_few=type(each.value) is bool)
        return each.value

    return _changed(value, pin) if type(value) is Symbol or _in_use.get() else value


def node_of(value: Any) -> Node:
    """An expression that builds the value. An object may say how, by a `_recipe` that gives a function and operands."""
    value = _settled(value)
    kind = type(value)
    if kind is Symbol:
        return value.path.integers.simplest(value.node)  # type: ignore[no-any-return]
    if kind is int or _path_in(value) is None:
        return constant(value)
    if hasattr(kind, "_recipe"):
        make, *parts = map(node_of, value._recipe())
        return call(make, parts)
    if not isinstance(value, tuple | list):
        return constant(pinned(value))
    members = tuple_of(map(node_of, value))
    return members if kind is tuple else call(constant(getattr(kind, "_make", kind)), [members])


def _path_in(value: Any) -> Path | None:
    paths: list[Path] = []

    def note(each: Symbol) -> Symbol:
        paths.append(each.path)
        return each

    _changed(value, note)
    return paths[0] if paths else None


def apply(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`. With symbols among them, generated code calls it too, and so must get the same type back."""
    if not _in_use.get() or (path := _path_in(args)) is None:
        return function(*args)
    node, plain = call(constant(function), map(node_of, args)), example(args)
    return Symbol(path, node, function(*plain))


def extreme(choose: Callable[[int, int], int], first: Any, second: Any) -> Any:
    """`min` or `max` of two integers. The built-in ones would make a path for each outcome."""
    if not is_symbol(first) and not is_symbol(second):
        return choose(first, second)
    path, value = (first if is_symbol(first) else second).path, choose(_value_of(first), _value_of(second))
    return _settled(Symbol(path, path.integers.extreme(choose, node_of(first), node_of(second)), value))


def opaque(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a function of sizes, such as a cost model, that a dynamic launcher calls and does not look into.

    It gets plain numbers, and runs again for each call with new sizes, so it should be quick and have no effects.
    Numbers in its result, or in a tuple that it returns, may differ from call to call at no cost. Anything else there
    must be hashable, and the launcher is traced again for each new value.
    """

    @functools.wraps(function)
    def calling(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            return _followed(apply(_call_with_keywords, function, args, tuple(kwargs.items())))
        return _followed(apply(function, *args))

    return calling


def _call_with_keywords(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    return function(*args, **dict(keywords))


def _followed(result: Any) -> Any:
    """What a function gave, with symbols for its numbers and conditions on the rest."""
    if type(result) is not Symbol:
        return result
    path, node, value = result.path, result.node, result.value
    kind = type(value)
    if not isinstance(value, (tuple, *_NUMBERS)):
        path.choose(node, value)
        return value
    path.assume(expression("type({}) is {}", node, constant(kind)))
    if not isinstance(value, tuple):
        return result
    if not hasattr(kind, "_make"):
        path.assume(expression("len({}) == {}", node, constant(len(value))))
    members = [_followed(item(result, index)) for index in range(len(value))]
    return getattr(kind, "_make", kind)(members)


def item(sequence: Any, index: int) -> Any:
    if type(sequence) is not Symbol:
        return sequence[index]
    return Symbol(sequence.path, expression(f"{{}}[{index}]", sequence.node), sequence.value[index])


def as_integer(value: Any) -> Any:
    """`operator.index`, which leaves a symbol as it is."""
    return value if type(value) is Symbol and type(value.value) is int else operator.index(value)


def parameter(path: Path, name: str, inputs: int, value: Any) -> Any:
    """A parameter of the generated functions."""
    return Symbol(path, expression(name, inputs=inputs), value)
