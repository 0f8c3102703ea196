"""Small tools for reading and changing IR."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import Elementwise
from tilewright.dialect.types import element_of, int_type, is_tile, shape_of, tile_type
from tilewright.dialect.verify import walk

_Op = TypeVar("_Op")


@contextlib.contextmanager
def before(op: ir.OpView, located_at: ir.OpView | None = None) -> Iterator[None]:
    with ir.InsertionPoint(op), (located_at or op).location:
        yield


@contextlib.contextmanager
def after(op: ir.OpView, located_at: ir.OpView | None = None) -> Iterator[None]:
    with ir.InsertionPoint.after(op), (located_at or op).location:
        yield


@contextlib.contextmanager
def at_start(block: ir.Block, located_at: ir.OpView) -> Iterator[None]:
    with ir.InsertionPoint.at_block_begin(block), located_at.location:
        yield


def after_definition(value: ir.Value, located_at: ir.OpView) -> contextlib.AbstractContextManager[None]:
    return at_start(value.owner, located_at) if isinstance(value.owner, ir.Block) else after(value.owner, located_at)


@contextlib.contextmanager
def only_if(condition: ir.Value | bool) -> Iterator[None]:
    """Builds ops that run under a condition. A constant condition must be True."""
    if condition is True:
        yield
        return
    with ir.InsertionPoint(scf.IfOp(condition).then_block):
        yield
        scf.YieldOp([])


def keep_rolled(loop: scf.ForOp) -> None:
    """Tells LLVM not to unroll a loop."""
    loop.attributes["loop_annotation"] = ir.Attribute.parse("#llvm.loop_annotation<unroll=<disable=true>>")


def emit(name: str, operands: Sequence[ir.Value], result: ir.Type, **attributes: ir.Attribute) -> ir.Value:
    value: ir.Value = ir.Operation.create(name, [result], list(operands), attributes).result
    return value


def constant(value: float, of_type: ir.Type) -> ir.Value:
    """A constant scalar, or a tile or vector with that value everywhere."""
    element = element_of(of_type)
    if isinstance(element, ir.IntegerType):
        # MLIR wants the signed number with the same bits.
        half = 1 << (element.width - 1)
        attribute = ir.IntegerAttr.get(element, (int(value) + half) % (2 * half) - half)
    else:
        attribute = ir.FloatAttr.get(element, float(value))
    if element != of_type:
        attribute = ir.DenseElementsAttr.get_splat(of_type, attribute)
    return emit("arith.constant", [], of_type, value=attribute)


def constant_of(value: ir.Value) -> Any:
    """The number that a constant scalar or tile holds, or None."""
    if not isinstance(value.owner, arith.ConstantOp):
        return None
    attribute = value.owner.value
    return (attribute.get_splat_value() if isinstance(attribute, ir.DenseElementsAttr) else attribute).value


def origin(shaped: ir.Value) -> list[ir.Value]:
    """A zero offset for each axis."""
    return [constant(0, int_type())] * len(shape_of(shaped))


def store_whole(buffer: ir.Value, tile: ir.Value) -> tw.Store:
    return tw.Store(buffer, tile, origin(buffer))


def load_whole(buffer: ir.Value, of_type: ir.Type) -> ir.Value:
    return tw.Load(buffer, origin(buffer), of_type).tile


def transposed(matrix: ir.Value) -> ir.Value:
    if isinstance(matrix.owner, tw.Permute) and matrix.owner.order == (1, 0):
        return matrix.owner.source
    kind, known = tile_type(shape_of(matrix)[::-1], element_of(matrix)), constant_of(matrix)
    return tw.Permute(matrix, kind, (1, 0)).tile if known is None else constant(known, kind)


def users(value: ir.Value) -> list[ir.OpView]:
    return list(dict.fromkeys(use.owner for use in value.uses))


def operands_within(op: ir.OpView) -> list[ir.Value]:
    """An op's operands, and those of the ops inside it."""
    return [operand for each in (op, *walk(op)) for operand in each.operands]


def only_user(value: ir.Value) -> ir.OpView | None:
    """The op that uses a value, if exactly one does."""
    found = users(value)
    return found[0] if len(found) == 1 else None


def produced_by(value: ir.Value, kind: type[_Op]) -> _Op | None:
    """The op that makes a value, if it is of this kind."""
    return value.owner if isinstance(value.owner, kind) else None


def replace(op: ir.OpView, *values: ir.Value) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def rebuilt(op: ir.OpView, operands: Sequence[ir.Value], types: Sequence[ir.Type]) -> ir.OpView:
    """A copy of an op without regions, with other operands and result types."""
    if isinstance(op, arith.ConstantOp) and is_tile(op.result):
        splat = ir.DenseElementsAttr.get_splat(types[0], op.value.get_splat_value())
        return emit("arith.constant", [], types[0], value=splat).owner
    copy = op.clone().opview
    for position, operand in enumerate(operands):
        copy.operands[position] = operand
    for result, result_type in zip(copy.results, types, strict=True):
        result.set_type(result_type)
    return copy


def clone_all(ops: Iterable[ir.OpView], mapping: dict[ir.Value, ir.Value]) -> dict[ir.OpView, ir.OpView]:
    """Copies ops to the insertion point, extending `mapping` with their results. Returns each nested op's copy."""
    copies = {}
    for op in ops:
        copy = op.clone().opview
        for old, new in zip((op, *walk(op)), (copy, *walk(copy)), strict=True):
            copies[old] = new
            for position, operand in enumerate(new.operands):
                if operand in mapping:
                    new.operands[position] = mapping[operand]
        mapping.update(zip(op.results, copy.results, strict=True))
    return copies


def ancestors(op: ir.OpView) -> Iterator[ir.OpView]:
    """The ops around an op, innermost first, as far as its function."""
    while (op := op.parent.opview).operation.name not in ("func.func", "gpu.func"):
        yield op


def block_of(op: ir.OpView) -> ir.Block:
    return op.operation.block


def defining_block(value: ir.Value) -> ir.Block:
    return value.owner if isinstance(value.owner, ir.Block) else block_of(value.owner)


def body_of(loop: ir.OpView) -> ir.Block:
    return loop.regions[len(loop.regions) - 1].blocks[0]


def block_arguments(op: ir.OpView) -> list[ir.Value]:
    """The arguments of the blocks directly inside an op."""
    return [argument for region in op.regions for block in region for argument in block.arguments]


def statement_in(block: ir.Block, op: ir.OpView) -> ir.OpView | None:
    """The op of a block that is, or contains, an op."""
    return next((around for around in (op, *ancestors(op)) if block_of(around) == block), None)


def precedes(first: ir.OpView, second: ir.OpView) -> bool:
    """Whether one op can run before another without going round a loop."""
    for around in (first, *ancestors(first)):
        if (other := statement_in(block_of(around), second)) is not None:
            return around != other and bool(around.is_before_in_block(other))
    return False


def is_defined_in(value: ir.Value, op: ir.OpView) -> bool:
    owner = value.owner
    if isinstance(owner, ir.Block):
        holder = owner.owner
        is_kernel_argument = holder.operation.name == "func.func"
        return bool(holder == op or (not is_kernel_argument and op in ancestors(holder)))
    return op in ancestors(owner)


def terminator(block: ir.Block) -> ir.OpView:
    return block.operations[len(block.operations) - 1]


def is_elementwise(op: ir.OpView) -> bool:
    return op.operation.name.startswith(("arith.", "math.", "ub.")) or Elementwise.of(op) is not None
