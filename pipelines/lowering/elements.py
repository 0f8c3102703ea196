"""Lowers accesses to single elements, and atomic updates."""

from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, llvm, nvvm

from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import steps
from tilewright.dialect.types import bytes_of, element_of, int_type, is_tile, layout_of, memory_of, shape_of, space_of
from tilewright.pipelines.ir.integer import Condition, Index, Int, all_of, choose, less, truth, value_of, within
from tilewright.pipelines.ir.rewrite import constant, emit, only_if
from tilewright.pipelines.lowering.context import Lowering, lowers, storage_type
from tilewright.pipelines.lowering.predicated import add_by_swapping, load_words
from tilewright.pipelines.lowering.registers import assembly, bitcast, elements, from_words, joined
from tilewright.pipelines.lowering.views import window_of

# The kinds of update that have a form without a result.
_REDUCTIONS = ("add", "max", "min", "and", "or", "xor", "count")


class _Element(NamedTuple):
    """What one register of a thread reaches. In shared memory the pointer is valid even if it is not `inside`."""

    pointer: ir.Value
    inside: Condition


def _elements_of(lowering: Lowering, op: tw.ElementAccess, allowed: Condition = True) -> Iterator[_Element]:
    along_axes = [[*map(Int, elements(lowering.get(index)))] for index in op.indices]
    for register, is_real in enumerate(_real_registers(lowering, op.value)):
        positions: list[Index] = [along[register] for along in along_axes]
        if space_of(op.memory) == "global":
            window = window_of(lowering, op.memory)
            inside = all_of(window.exists, *map(within, positions, map(window.size, window.axes)))
            pointer = window.pointer(positions, element_of(op.memory))
        else:
            layout = memory_of(op.memory).layout
            inside = all_of(*map(within, positions, layout.shape))
            at: list[Index] = [Int(value_of(choose(inside, position, 0))) for position in positions]
            offset = layout.offset(layout.row_of(at), at[layout.dense])
            pointer = lowering.shared(lowering.address(op.memory) + offset)
        yield _Element(pointer, all_of(allowed, is_real, inside))


def _real_registers(lowering: Lowering, value: ir.Value) -> list[Condition]:
    """For each of a thread's registers, whether it is no padding of the layout."""
    if not is_tile(value):
        return [True]
    layout, shape = layout_of(value), shape_of(value)
    thread, reached = lowering.coordinates(layout, len(shape)), layout.farthest_start(len(shape))

    def is_real(axis: int, step: int) -> Condition:
        return bool(reached[axis] + step < shape[axis]) or less(thread[axis], shape[axis] - step)

    return [
        all_of(*(is_real(*each) for each in enumerate(step))) for step in steps(layout.registers, len(shape)).tolist()
    ]


def _is_writer(lowering: Lowering, op: tw.ElementAccess) -> Condition:
    if not is_tile(op.value):
        return lowering.is_issuer
    return lowering.is_first_copy(layout_of(op.value), across_blocks=space_of(op.memory) == "global")


def _as_result(parts: list[ir.Value], like: ir.Value) -> ir.Value:
    return joined(parts) if is_tile(like) else parts[0]


def _address(op: tw.ElementAccess, pointer: ir.Value) -> ir.Value:
    return pointer if space_of(op.memory) == "global" else emit("llvm.ptrtoint", [pointer], int_type())


def _qualifiers(op: tw.ElementAccess, order: str) -> str:
    return f"{order}.gpu.global" if space_of(op.memory) == "global" else "relaxed.cta.shared"


def _bits_of(lowering: Lowering, value: ir.Value) -> list[ir.Value]:
    return [bitcast(part, int_type(part.type.width)) for part in elements(lowering.get(value))]


@lowers(tw.LoadElements)
def _load_elements(lowering: Lowering, op: tw.LoadElements) -> ir.Value:
    element, parts = storage_type(element_of(op.value)), []
    for pointer, inside in _elements_of(lowering, op):
        if space_of(op.memory) == "global":
            words = load_words(pointer, 0, bytes_of(element), inside, lowering.is_constant(op))
            parts.append(from_words(words, element)[0])
        else:
            parts.append(arith.select(truth(inside), llvm.LoadOp(element, pointer).result, constant(0, element)))
    return _as_result(parts, op.value)


@lowers(tw.StoreElements)
def _store_elements(lowering: Lowering, op: tw.StoreElements) -> None:
    """The stores are relaxed, since plain ones to one element would be a race."""
    reached = _elements_of(lowering, op, _is_writer(lowering, op))
    for (pointer, inside), bits in zip(reached, _bits_of(lowering, op.value), strict=True):
        # PTX has no 8-bit registers.
        held = arith.extui(int_type(16), bits) if bits.type.width == 8 else bits
        text = f"@$1 st.{_qualifiers(op, 'relaxed')}.b{bits.type.width} [$0], $2;"
        assembly(text, inputs=[_address(op, pointer), truth(inside), held])


@lowers(tw.Atomic, tw.CompareAndSwap)
def _update(lowering: Lowering, op: tw.Atomic | tw.CompareAndSwap) -> ir.Value:
    element, is_writer = element_of(op.value), _is_writer(lowering, op)
    adds_bf16 = isinstance(op, tw.Atomic) and op.kind == "add" and isinstance(element, ir.BF16Type)
    given = [op.expected, op.value] if isinstance(op, tw.CompareAndSwap) else [op.value]
    operands = zip(*[_bits_of(lowering, value) for value in given], strict=True)
    olds = []
    for (pointer, inside), held in zip(_elements_of(lowering, op, is_writer), operands, strict=True):
        old = constant(0, held[0].type)
        for operation, applies, values in _instructions(op, list(held)):
            address, condition = _address(op, pointer), truth(all_of(inside, applies))
            if adds_bf16 and not lowering.target.has(Feature.BF16_ATOMICS):
                old = add_by_swapping(address, condition, held[0], *(_qualifiers(op, o) for o in ("relaxed", op.order)))
            else:
                old = _issue(op, operation, [address, condition, *values], old)
        olds.append(bitcast(old, element))
    if op.ordering and op.ordering.acquires:
        show_to_copy_units(lowering, is_writer)
    return _as_result(olds, op.old)


def show_to_copy_units(lowering: Lowering, is_acquirer: Condition) -> None:
    """After an acquire: TMA sees what other programs' threads wrote only through a fence."""
    if lowering.role in lowering.roles_with_copies:
        with only_if(is_acquirer):
            nvvm.FenceProxyOp(nvvm.ProxyKind.async_global)


def _instructions(op: tw.Update, held: list[ir.Value]) -> list[tuple[str, Condition, list[ir.Value]]]:
    """The operations that make an update, each with when it applies and its operands."""
    element, width = element_of(op.value), held[0].type.width
    if not isinstance(op, tw.Atomic):
        return [(f"cas.b{width}", True, held)]
    if isinstance(element, ir.FloatType) and op.kind in ("max", "min"):
        return _extreme_of_floats(op.kind, held[0], element)
    if op.kind == "add":
        kind = f"u{width}" if isinstance(element, ir.IntegerType) else f"{'noftz.' * (width == 16)}{element}"
    else:
        kind = f"{'u' if op.unsigned else 's'}{width}" if op.kind in ("max", "min") else f"b{width}"
    return [({"exchange": f"exch.{kind}", "count": "inc.u32"}.get(op.kind, f"{op.kind}.{kind}"), True, held)]


def _extreme_of_floats(kind: str, bits: ir.Value, element: ir.Type) -> list[tuple[str, Condition, list[ir.Value]]]:
    """Floats without a sign are ordered as their bits are, and negative ones the other way round."""
    width, value = bits.type.width, bitcast(bits, element)
    winning_nan = constant(2 ** (width - 1) - 1 if kind == "max" else -1, bits.type)
    bits = arith.select(arith.cmpf(arith.CmpFPredicate.UNO, value, value), winning_nan, bits)
    opposite = "min" if kind == "max" else "max"
    return [(f"{kind}.s{width}", less(-1, Int(bits)), [bits]), (f"{opposite}.u{width}", less(Int(bits), 0), [bits])]


def _issue(op: tw.Update, operation: str, inputs: list[ir.Value], otherwise: ir.Value) -> ir.Value:
    """`inputs` are the address, the predicate and the operands. Gives the old bits, or else `otherwise`."""
    qualified = f"{_qualifiers(op, op.order)}.{operation}"
    acquires = op.ordering is not None and op.ordering.acquires
    if isinstance(op, tw.Atomic) and op.kind in _REDUCTIONS and not op.is_used and not acquires:
        assembly(f"@$1 red.{qualified} [$0], $2;", inputs=inputs)
        return otherwise
    operands = ", ".join(f"${position}" for position in range(3, len(inputs) + 1))
    return assembly(f"@$2 atom.{qualified} $0, [$1], {operands};", [otherwise.type], inputs, tied=[otherwise])[0]
