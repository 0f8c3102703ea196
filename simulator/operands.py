"""Operands, and the closures that read and write them for a group of threads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tilewright.simulator.threads import Threads

Array = np.ndarray[Any, Any]
Reader = Callable[["Threads"], Array]
Writer = Callable[["Threads", Array], None]

MAX_THREADS = 1024
RANK_SHIFT = 24  # a shared address holds its block's cluster rank from this bit up

# Floats that NumPy cannot compute in are carried as their bits.
TYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(bool),
    **{
        f"{kind}{8 * size}": np.dtype(f"{'i' if kind == 's' else 'u'}{size}") for kind in "bus" for size in (1, 2, 4, 8)
    },
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
    "e2m1x2": np.dtype("u1"),
    **dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "ue8m0x2"), np.dtype("u2")),
    **dict.fromkeys(("f16x2", "bf16x2", "tf32", "u16x2", "s16x2"), np.dtype("u4")),
    "f32x2": np.dtype("u8"),
}


@dataclass(frozen=True, slots=True)
class Register:
    """Row `index` of the register file that holds values of `bits` bits."""

    bits: int
    index: int

    @property
    def key(self) -> int:
        return self.index << 8 | self.bits


@dataclass(frozen=True, slots=True)
class Immediate:
    value: int | float
    float_bits: int = 0  # the width of a hexadecimal float literal, whose `value` is its bit pattern


@dataclass(frozen=True, slots=True)
class Symbol:
    """The address of a variable. `name` is set where the address is known only at launch."""

    space: str
    offset: int
    name: str = ""


@dataclass(frozen=True, slots=True)
class Special:
    name: str


@dataclass(frozen=True, slots=True)
class Negated:
    predicate: Operand


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}` or `a|b`."""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Address:
    base: Operand
    offset: int = 0
    coordinates: tuple[Operand, ...] = ()


@dataclass(slots=True)
class Target:
    """Where a label is, or the labels of a `.branchtargets` list."""

    pc: int = -1
    choices: tuple[Target, ...] = ()


@dataclass(frozen=True, slots=True)
class Sink:
    """The `_` that discards a result."""


Operand = Register | Immediate | Symbol | Special | Negated | Vector | Address | Target | Sink


class Unsupported(Exception):
    """An instruction cannot be decoded. The program adds which one, and where."""


def registers_in(operand: Operand | None) -> list[Register]:
    match operand:
        case Register():
            return [operand]
        case Vector(items):
            return [register for item in items for register in registers_in(item)]
        case Address(base, _, coordinates):
            return registers_in(Vector((base, *coordinates)))
        case Negated(predicate):
            return registers_in(predicate)
    return []


def items_of(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Vector) else (operand,)


def unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return TYPES[f"u{8 * dtype.itemsize}"]


@lru_cache(maxsize=4096)
def _constant(value: int | float, float_bits: int, type: str) -> Array:
    dtype = TYPES[type]
    if type == "pred":
        scalar = np.array(bool(value))
    elif float_bits and float_bits != 8 * dtype.itemsize and dtype.kind == "f":
        scalar = np.array(value, f"u{float_bits // 8}").view(f"f{float_bits // 8}").astype(dtype)
    elif isinstance(value, float) or (dtype.kind == "f" and not float_bits):
        scalar = np.array(value, f"f{dtype.itemsize}").view(dtype)
    else:
        scalar = np.array(value % (1 << 8 * dtype.itemsize), unsigned(dtype)).view(dtype)
    return np.broadcast_to(scalar, MAX_THREADS)


def reader(operand: Operand, type: str) -> Reader:
    """Reads one value a thread. The result may alias the register file, so copy it to keep it."""
    dtype = TYPES[type]
    match operand:
        case Register(bits, index) if (bits == 1) == (type == "pred") and bits >= _bits(type):
            if bits == _bits(type):
                file = dtype.char
                return lambda threads: threads.files[file][index, threads.select]
            file, narrow = TYPES[f"u{bits}"].char, unsigned(dtype)
            return lambda threads: threads.files[file][index, threads.select].astype(narrow).view(dtype)
        case Immediate(value, float_bits):
            constant = _constant(value, float_bits, type)
            return lambda threads: constant[: threads.count]
        case Negated(predicate):
            read = reader(predicate, "pred")
            return lambda threads: ~read(threads)
        case Special(name):
            return lambda threads: threads.block.special(name)[threads.select].astype(dtype)
        case Symbol():
            return lambda threads: np.full(threads.count, threads.block.address_of(operand)).astype(dtype)
    raise Unsupported(f"an operand cannot be read as .{type}")


def writer(operand: Operand, type: str) -> Writer:
    """Writes one value a thread, extended to the register's width as `type` says."""
    dtype = TYPES[type]
    if isinstance(operand, Sink):
        return lambda threads, values: None
    if not isinstance(operand, Register) or (operand.bits == 1) != (type == "pred") or operand.bits < _bits(type):
        raise Unsupported(f"an operand cannot be written as .{type}")
    index = operand.index
    if operand.bits == _bits(type):
        file = dtype.char

        def write(threads: Threads, values: Array) -> None:
            threads.files[file][index, threads.select] = values

        return write
    wide, narrow = TYPES[f"u{operand.bits}"].char, dtype if dtype.kind == "i" else unsigned(dtype)

    def extend(threads: Threads, values: Array) -> None:
        threads.files[wide][index, threads.select] = values.astype(dtype, copy=False).view(narrow)

    return extend


def vector_reader(operand: Operand, type: str) -> Reader:
    """Reads a vector as a new array of shape (items, threads)."""
    if (rows := _rows(operand, type)) is not None:
        file = TYPES[type].char
        return lambda threads: threads.files[file][threads.index(rows)]
    readers = [reader(item, type) for item in items_of(operand)]
    return lambda threads: np.array([read(threads) for read in readers])


def vector_writer(operand: Operand, type: str) -> Writer:
    if (rows := _rows(operand, type)) is not None:
        file = TYPES[type].char

        def write_rows(threads: Threads, values: Array) -> None:
            threads.files[file][threads.index(rows)] = values

        return write_rows
    writers = [writer(item, type) for item in items_of(operand)]

    def write_each(threads: Threads, values: Array) -> None:
        for write, row in zip(writers, values, strict=True):
            write(threads, row)

    return write_each


def address_reader(operand: Operand) -> Reader:
    """Reads `[base + offset]` as a new int64 array."""
    if not isinstance(operand, Address):
        raise Unsupported("an operand should be an address in brackets")
    offset = operand.offset
    if isinstance(operand.base, Register) and operand.base.bits == 32:
        read, wrapped = reader(operand.base, "u32"), np.uint32(offset % 2**32)
        return lambda threads: (read(threads) + wrapped).astype(np.int64)
    read = reader(operand.base, "s64")
    return lambda threads: read(threads) + offset


def _bits(type: str) -> int:
    return 1 if type == "pred" else 8 * TYPES[type].itemsize


def _rows(operand: Operand, type: str) -> Array | None:
    items, bits = items_of(operand), _bits(type)
    rows = [item.index for item in items if isinstance(item, Register) and item.bits == bits]
    return np.array(rows) if len(rows) == len(items) else None
