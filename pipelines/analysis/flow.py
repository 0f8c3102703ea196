"""Where values come from, through loops and branches, and what an op depends on."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import MemoryAccess
from tilewright.dialect.verify import walk
from tilewright.pipelines.ir.rewrite import ancestors, is_defined_in, is_elementwise, terminator

T = TypeVar("T")

# The bounds and the step come before an `scf.for`'s initial values.
_FOR_CONTROLS = 3


def _terminator_of(region: ir.Region) -> ir.OpView:
    return terminator(region.blocks[0])


def inflows(value: ir.Value) -> list[tuple[ir.OpView, int]]:
    """The operands, as (op, position), that a loop or a branch forwards to one of its arguments or results."""
    is_argument = isinstance(value.owner, ir.Block)
    op = value.owner.owner if is_argument else value.owner
    position = ir.BlockArgument(value).arg_number if is_argument else ir.OpResult(value).result_number
    if isinstance(op, scf.ForOp):
        # The first argument is the counter.
        carried = position - 1 if is_argument else position
        return [(op, _FOR_CONTROLS + carried), (_terminator_of(op.regions[0]), carried)] if carried >= 0 else []
    if isinstance(op, scf.IfOp):
        return [(_terminator_of(region), position) for region in op.regions]
    if isinstance(op, scf.WhileOp):
        if is_argument and value.owner == op.regions[0].blocks[0]:
            return [(op, position), (_terminator_of(op.regions[1]), position)]
        # The first operand of `scf.condition` is the condition.
        return [(_terminator_of(op.regions[0]), 1 + position)]
    return []


def forwarded(value: ir.Value) -> list[ir.Value]:
    """The values that this one may be a copy of."""
    if isinstance(value.owner, arith.SelectOp):
        return [value.owner.true_value, value.owner.false_value]
    return [op.operands[position] for op, position in inflows(value)]


def reachable(values: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[T]:
    """The values, their sources, the sources of those and so on, each once."""
    found: dict[T, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if value not in found:
            found[value] = None
            pending += sources(value)
    return list(found)


def _sources_inside(value: ir.Value, loop: ir.OpView) -> list[ir.Value]:
    """The values of a loop from which pure ops compute this one. It is among them, if the loop defines it."""

    def sources(each: ir.Value) -> Iterable[ir.Value]:
        return each.owner.operands if is_defined_in(each, loop) and _is_pure(each.owner) else ()

    return [each for each in reachable([value], sources) if is_defined_in(each, loop)]


def is_invariant(value: ir.Value, loop: ir.OpView) -> bool:
    """Whether every iteration has the same value, even if each computes it again."""
    return all(_is_pure(each.owner) for each in _sources_inside(value, loop))


def _is_pure(op: ir.OpView | ir.Block) -> bool:
    return not isinstance(op, ir.Block) and (op.pure if isinstance(op, tw.Op) else is_elementwise(op))


def _controls(op: ir.OpView) -> list[ir.Value]:
    """The operands that an op needs in order to run at all."""
    if isinstance(op, scf.ForOp):
        return list(op.operands)[:_FOR_CONTROLS]
    if isinstance(op, scf.WhileOp):
        return [_terminator_of(op.regions[0]).operands[0]]
    return list(op.operands)


def dependencies(ops: Iterable[ir.OpView]) -> tuple[set[ir.OpView], set[ir.Value]]:
    """The ops and values without which the given ops could not run as they do. The ops themselves are included."""
    needed_ops: set[ir.OpView] = set()
    needed_values: set[ir.Value] = set()
    pending_ops, pending_values = list(ops), list[ir.Value]()
    while pending_ops or pending_values:
        if pending_ops:
            op = pending_ops.pop()
            if op not in needed_ops and op.operation.name != "func.func":
                needed_ops.add(op)
                pending_ops.append(op.parent.opview)
                pending_values += _controls(op)
        elif (value := pending_values.pop()) not in needed_values:
            needed_values.add(value)
            pending_ops.append(value.owner.owner if isinstance(value.owner, ir.Block) else value.owner)
            pending_values += [op.operands[position] for op, position in inflows(value)]
    return needed_ops, needed_values


def has_effect(op: ir.OpView) -> bool:
    """Whether an op must run even if nothing uses its results."""
    if not isinstance(op, tw.Op) or op.pure:
        return False
    return not (isinstance(op, MemoryAccess) and op.only_reads)


def is_tile_loop(op: ir.OpView) -> bool:
    if isinstance(op, scf.WhileOp):
        statements = list(op.after.blocks[0])
        # The next tile may be taken in a last branch.
        last = [inner for branch in statements[-2:] if isinstance(branch, scf.IfOp) for inner in walk(branch)]
        return any(isinstance(inner, tw.NextTile | tw.TileOffsets) for inner in (*statements, *last))
    return isinstance(op, scf.ForOp) and isinstance(op.step.owner, tw.Worker)


def is_loop(op: ir.OpView) -> bool:
    return isinstance(op, scf.ForOp | scf.WhileOp)


def serial_loops(op: ir.OpView) -> list[ir.OpView]:
    """The loops around an op whose iterations may depend on one another, innermost first."""
    loops = []
    for around in ancestors(op):
        if is_tile_loop(around):
            break
        if is_loop(around):
            loops.append(around)
    return loops
