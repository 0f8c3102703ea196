"""How an op is declared. One class gives its builder, accessors, IRDL, effects, verifier and reference text."""

import enum
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypeVar, get_args, overload

from mlir import ir
from mlir.dialects import _ods_common

from tilewright.dialect import attributes, identity  # noqa: F401
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import Constraint

# IRDL binds all members of a variadic group to one type, so a group of mixed types is this many optional operands.
MOST_MIXED = 8


class Stage(enum.IntEnum):
    """The forms that a module passes through, in order."""

    TILE = 0
    ASYNC = 1
    PLACED = 2
    NVVM = 3

    def __str__(self) -> str:
        return self.name.lower()


class Agent(enum.Enum):
    """Who touches memory. That decides when the access is over, and which fence makes data visible to it."""

    THREADS = "the role's threads"
    TMA_LOAD = "TMA, until the slot has been waited for"
    TMA_STORE = "TMA, until a `tw.store_wait` covers it"
    WGMMA = "the tensor cores, until a `tw.wgmma_wait` covers it"
    MMA = "the tensor cores, until a slot signalled `after_mma` has been waited for"


@dataclass(frozen=True)
class Effect:
    """An access to the memory that an operand names."""

    writes: bool
    agent: Agent


def reads(agent: Agent = Agent.THREADS) -> Effect:
    return Effect(False, agent)


def writes(agent: Agent = Agent.THREADS) -> Effect:
    return Effect(True, agent)


class Count(enum.Enum):
    ONE = "single"
    OPTIONAL = "optional"
    MANY = "variadic"
    MIXED = "mixed"


class Field:
    name: str

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


_T = TypeVar("_T")


class Values(Field, Generic[_T]):
    """Operands or results. An op has at most one field whose count varies, and it comes last."""

    constraint: Constraint
    effect: Effect | None = None
    count: Count
    position = 0

    def among(self, op: "Op") -> ir.OpOperandList | ir.OpResultList:
        raise NotImplementedError

    def of(self, op: "Op") -> list[ir.Value]:
        values = self.among(op)
        return [values[self.position]] if self.count is Count.ONE else list(values)[self.position :]

    @overload
    def __get__(self, op: None, owner: type) -> Self: ...
    @overload
    def __get__(self, op: "Op", owner: type) -> _T: ...
    def __get__(self, op: "Op | None", owner: type) -> object:
        if op is None:
            return self
        if self.count is Count.ONE:
            return self.among(op)[self.position]
        return next(iter(self.of(op)), None) if self.count is Count.OPTIONAL else self.of(op)


_Optional = Literal[Count.OPTIONAL]
_Several = Literal[Count.MANY, Count.MIXED]


class Operand(Values[_T]):
    """Reads as a value. If it is optional it may read as None, and if there are several, as a list."""

    @overload
    def __init__(self: "Operand[ir.Value]", constraint: Constraint, effect: Effect | None = None) -> None: ...
    @overload
    def __init__(
        self: "Operand[ir.Value | None]", constraint: Constraint, effect: Effect | None = None, *, count: _Optional
    ) -> None: ...
    @overload
    def __init__(
        self: "Operand[list[ir.Value]]", constraint: Constraint, effect: Effect | None = None, *, count: _Several
    ) -> None: ...
    def __init__(self, constraint: Constraint, effect: Effect | None = None, *, count: Count = Count.ONE) -> None:
        self.constraint, self.effect, self.count = constraint, effect, count

    def among(self, op: "Op") -> ir.OpOperandList:
        return op.operands

    def __set__(self, op: "Op", value: ir.Value) -> None:
        op.operands[self.position] = value


class Result(Values[_T]):
    """Reads as an operand does."""

    @overload
    def __init__(self: "Result[ir.Value]", constraint: Constraint) -> None: ...
    @overload
    def __init__(self: "Result[ir.Value | None]", constraint: Constraint, *, count: _Optional) -> None: ...
    @overload
    def __init__(self: "Result[list[ir.Value]]", constraint: Constraint, *, count: _Several) -> None: ...
    def __init__(self, constraint: Constraint, *, count: Count = Count.ONE) -> None:
        self.constraint, self.count = constraint, count

    def among(self, op: "Op") -> ir.OpResultList:
        return op.results


_REQUIRED: Any = object()
_Held = TypeVar("_Held")


class Attribute(Field, Generic[_T]):
    """An attribute that reads and writes as a Python value. It is left out of the IR while it equals its default."""

    @overload
    def __init__(self: "Attribute[_Held | None]", kind: attributes.Kind[_Held], default: None) -> None: ...
    @overload
    def __init__(self, kind: attributes.Kind[_T], default: _T = ...) -> None: ...
    def __init__(self, kind: attributes.Kind[Any], default: Any = _REQUIRED) -> None:
        self.kind, self.default, self.required = kind, default, default is _REQUIRED

    @overload
    def __get__(self, op: None, owner: type) -> Self: ...
    @overload
    def __get__(self, op: "Op", owner: type) -> _T: ...
    def __get__(self, op: "Op | None", owner: type) -> object:
        if op is None:
            return self
        return self.kind.decode(op.attributes[self.name]) if self.name in op.attributes else self.default

    def __set__(self, op: "Op", value: _T) -> None:
        if value != self.default:
            op.attributes[self.name] = self.kind.encode(value)
        elif self.name in op.attributes:
            del op.attributes[self.name]


def present(field: _T | None) -> _T:
    """An optional field that must be there by now, such as an offset once memory is placed."""
    assert field is not None, "the op lacks an optional field that is needed here"
    return field


class Trait:
    """A fact that an op declares for passes to read. `dialect/interfaces.py` has them all."""

    @classmethod
    def of(cls, op: object) -> Self | None:
        """The op's trait of this kind, or None. The op may be of any dialect, or be the block that owns a value."""
        name = op.traits.get(cls) if isinstance(op, Op) else None
        return getattr(op, name) if name else None

    @classmethod
    def computed(cls, method: Callable[[Any], _T]) -> "ComputedTrait[_T]":
        """Declares the trait as a method, which gives None for the ops of its class that lack it."""
        return ComputedTrait(cls, method)


@dataclass(frozen=True)
class ComputedTrait(Generic[_T]):
    kind: type[Trait]
    method: Callable[[Any], _T]

    @property
    def may_be_absent(self) -> bool:
        return type(None) in get_args(self.method.__annotations__.get("return"))

    @overload
    def __get__(self, op: None, owner: type) -> Self: ...
    @overload
    def __get__(self, op: "Op", owner: type) -> _T: ...
    def __get__(self, op: "Op | None", owner: type) -> object:
        return self if op is None else self.method(op)


_Check = TypeVar("_Check", bound=Callable[[Any], bool])


def rule(text: str) -> Callable[[_Check], _Check]:
    """Marks a method as a rule of its op. `text` states the rule, in the reference and when it is broken."""

    def mark(check: _Check) -> _Check:
        check.__doc__ = text
        check.is_rule = True  # type: ignore[attr-defined]
        return check

    return mark


@_ods_common._cext.register_dialect
class _Dialect(ir.Dialect):  # type: ignore[misc]
    DIALECT_NAMESPACE = "tw"


# The bindings use our op classes only once they believe that the dialect's module is loaded.
sys.modules.setdefault("mlir.dialects.tw", types.ModuleType("mlir.dialects.tw"))

OPS: dict[str, type["Op"]] = {}


if TYPE_CHECKING:
    from mlir.ir import ClosedOpView as _OpView
else:
    _OpView = ir.OpView


class Op(_OpView):
    """The base of every `tw` op. Calling a subclass builds the op from its fields, given in order or by name.

    A result field takes a type. An op is `pure` if it may be merged with its like, and dropped when unused.
    """

    stage: ClassVar[Stage]
    pure: ClassVar[bool]
    fields: ClassVar[dict[str, Field]] = {}
    operand_fields: ClassVar[list[Operand[Any]]]
    result_fields: ClassVar[list[Result[Any]]]
    attribute_fields: ClassVar[list[Attribute[Any]]]
    rules: ClassVar[list[Callable[[Any], bool]]] = []
    # For each kind of trait that the op may have, the name of the attribute that holds it.
    traits: ClassVar[dict[type[Trait], str]] = {}

    def __init_subclass__(cls, name: str | None = None, stage: Stage = Stage.TILE, pure: bool = False) -> None:
        cls.fields = cls.fields | {key: value for key, value in vars(cls).items() if isinstance(value, Field)}
        inherited = [each for each in cls.rules if each.__name__ not in vars(cls)]
        cls.rules = inherited + [value for value in vars(cls).values() if hasattr(value, "is_rule")]
        cls.traits = cls.traits | {
            value.kind if isinstance(value, ComputedTrait) else type(value): key
            for key, value in vars(cls).items()
            if isinstance(value, Trait | ComputedTrait)
        }
        cls.operand_fields = [field for field in cls.fields.values() if isinstance(field, Operand)]
        cls.result_fields = [field for field in cls.fields.values() if isinstance(field, Result)]
        cls.attribute_fields = [field for field in cls.fields.values() if isinstance(field, Attribute)]
        for group in (cls.operand_fields, cls.result_fields):
            for position, field in enumerate(group):
                field.position = position
        if name:
            cls.OPERATION_NAME, cls.stage, cls.pure = f"tw.{name}", stage, pure
            OPS[cls.OPERATION_NAME] = cls
            _ods_common._cext.register_operation(_Dialect)(cls)

    def __init__(self, *arguments: Any, **named: Any) -> None:
        given = dict(zip(self.fields, arguments, strict=False)) | named
        encoded = {
            field.name: field.kind.encode(given[field.name])
            for field in self.attribute_fields
            if given.get(field.name, field.default) != field.default
        }
        operands = _gather(self.operand_fields, given, encoded, "operandSegmentSizes")
        results = _gather(self.result_fields, given, encoded, "resultSegmentSizes")
        super().__init__(ir.Operation.create(self.OPERATION_NAME, results, operands, encoded))

    def effects(self) -> Iterator[tuple[ir.Value, Effect]]:
        """Each operand that the op may read or write through, with how."""
        for field in self.operand_fields:
            if field.effect:
                yield from ((value, field.effect) for value in field.of(self))

    def check(self) -> None:
        """Raises a CompileError if a type, an attribute or a rule of the op is violated."""
        for values in (*self.operand_fields, *self.result_fields):
            for value in values.of(self):
                if not values.constraint.accepts(value.type):
                    raise error_at(self, f"{self.name}: {values.name} must be {values.constraint}, not {value.type}")
        for field in self.attribute_fields:
            present = field.name in self.attributes
            if not (field.kind.accepts(self.attributes[field.name]) if present else not field.required):
                raise error_at(self, f"{self.name}: needs the attribute {field.name} to be {field.kind.description}")
        for holds in self.rules:
            if not holds(self):
                found = ", ".join(str(value.type) for value in (*self.operands, *self.results))
                raise error_at(self, f"{self.name}: {holds.__doc__}", f"the types are {found}")


def _gather(fields: Sequence[Values[Any]], given: dict[str, Any], encoded: dict[str, Any], segments: str) -> list[Any]:
    values: list[Any] = []
    for field in fields:
        if field.count is Count.ONE:
            values.append(given[field.name])
        elif field.count is Count.OPTIONAL:
            values += [given[field.name]] if given.get(field.name) is not None else []
        else:
            values += given.get(field.name, ())
    if (sizes := segment_sizes(fields, len(values))) is not None:
        encoded[segments] = sizes
    return values


def segment_sizes(fields: Sequence[Values[Any]], count: int) -> ir.Attribute | None:
    """What tells IRDL which of an op's operands or results are there, if they end in a mixed group."""
    if not fields or fields[-1].count is not Count.MIXED:
        return None
    return ir.DenseI32ArrayAttr.get([i < count for i in range(len(fields) - 1 + MOST_MIXED)])
