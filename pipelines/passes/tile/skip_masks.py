import math
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.types import is_tile, shape_of
from tilewright.pipelines.analysis.flow import reachable, serial_loops
from tilewright.pipelines.analysis.ranges import range_of
from tilewright.pipelines.ir.integer import Condition, Index, Int, all_of, any_of, less, widened
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.pruning import remove_dead_code
from tilewright.pipelines.ir.rewrite import before, block_of, clone_all, constant_of, is_defined_in, replace
from tilewright.pipelines.passes.registry import kernel_pass

# A smaller mask costs less than the test and the branch.
_LEAST_ELEMENTS = 4096
_DEEPEST = 12
# Numbers that may lie further apart are no positions.
_WIDEST_SPAN = 1 << 16
_Predicate = arith.CmpIPredicate
# For each ordering: whether it swaps its operands, and whether they may be equal.
_ORDERINGS = {
    _Predicate.slt: (False, False),
    _Predicate.sle: (False, True),
    _Predicate.sgt: (True, False),
    _Predicate.sge: (True, True),
}
_Moving = tw.Broadcast | tw.Reshape | tw.Permute


@kernel_pass(on=Stage.TILE)
def skip_masks(kernel: Kernel) -> None:
    """In a loop with dots, skips a `tw.where` in those iterations in which its mask hides nothing.

    The mask must compare positions: sums of scalars and of tiles with a known range, such as `tw.arange(n) // 4`. The
    ends of those ranges then decide for all of it.
    """
    loops = {loop for dot in kernel.walk(tw.Dot) for loop in serial_loops(dot)}
    masks = [op for op in kernel.walk(arith.SelectOp) if op.parent.opview in loops and _is_large(op.condition)]
    for select in masks:
        hides_where_true = constant_of(select.true_value) is not None
        filling = select.true_value if hides_where_true else select.false_value
        if constant_of(filling) is not None and _changes_in(select.condition, select.parent.opview):
            with before(select):
                is_needless = _is_everywhere(select.condition, not hides_where_true)
            if not isinstance(is_needless, bool):
                _branch(select, is_needless, select.false_value if hides_where_true else select.true_value)
    if masks:
        remove_dead_code(kernel)


def _is_large(mask: ir.Value) -> bool:
    return is_tile(mask) and math.prod(shape_of(mask)) >= _LEAST_ELEMENTS


def _changes_in(mask: ir.Value, loop: ir.OpView) -> bool:
    sources = reachable([mask], lambda value: () if isinstance(value.owner, ir.Block) else value.owner.operands)
    return any(isinstance(value.owner, ir.Block) and is_defined_in(value, loop) for value in sources)


def _branch(select: arith.SelectOp, is_needless: ir.Value, unmasked: ir.Value) -> None:
    """The mask is made only in the arm that needs it."""

    def sources(value: ir.Value) -> list[ir.Value]:
        return [each for each in value.owner.operands if _is_position(each)]

    tiles = {value.owner for value in reachable([select.condition], sources)}
    mapping: dict[ir.Value, ir.Value] = {}
    with before(select):
        branch = scf.IfOp(is_needless, [select.result.type], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.YieldOp([unmasked])
        with ir.InsertionPoint(branch.else_block):
            clone_all([op for op in block_of(select) if op in tiles or op == select], mapping)
            scf.YieldOp([mapping[select.result]])
    replace(select, branch.results[0])


def _is_position(value: ir.Value) -> bool:
    kinds = _Moving | tw.Splat | tw.Iota | arith.AddIOp | arith.SubIOp | arith.CmpIOp | arith.AndIOp | arith.OrIOp
    return is_tile(value) and isinstance(value.owner, kinds)


def _is_everywhere(mask: ir.Value, wanted: bool, depth: int = 0) -> Condition:
    """Holds only if every element of a mask is `wanted`."""
    op = mask.owner
    if isinstance(op, ir.Block) or depth > _DEEPEST:
        return False
    if isinstance(op, _Moving):
        return _is_everywhere(op.source, wanted, depth + 1)
    if isinstance(op, arith.AndIOp | arith.OrIOp):
        needs_both = isinstance(op, arith.AndIOp) == wanted
        return (all_of if needs_both else any_of)(*(_is_everywhere(each, wanted, depth + 1) for each in op.operands))
    if not isinstance(op, arith.CmpIOp) or (ordering := _ORDERINGS.get(_Predicate(op.predicate.value))) is None:
        return False
    left, right = _span(op.lhs), _span(op.rhs)
    if left is None or right is None or op.lhs.type.element_type.width != 32:
        return False
    swaps, may_equal = ordering if wanted else (not ordering[0], not ordering[1])
    lower, upper = (right, left) if swaps else (left, right)
    return all_of(lower.fits, upper.fits, less(lower.first + lower.width, upper.first + may_equal))


class _Span(NamedTuple):
    """A tile's elements, before they wrap to 32 bits, lie from `first` to `first + width`. `first` has 64 bits."""

    first: Index
    width: int

    @property
    def fits(self) -> Condition:
        return all_of(less(-(2**31) - 1, self.first), less(self.first, 2**31 - self.width))


def _span(tile: ir.Value, depth: int = 0) -> _Span | None:
    op = tile.owner
    if isinstance(op, ir.Block) or depth > _DEEPEST:
        return None
    if isinstance(op, tw.Splat):
        return _Span(widened(Int(op.value), 64), 0)
    if isinstance(op, _Moving):
        return _span(op.source, depth + 1)
    if not isinstance(op, arith.AddIOp | arith.SubIOp):
        low, high = range_of(tile, is_signed=True)
        return _Span(low, high - low) if high - low < _WIDEST_SPAN else None
    left, right = (_span(each, depth + 1) for each in op.operands)
    if left is None or right is None:
        return None
    first = left.first + right.first if isinstance(op, arith.AddIOp) else left.first - (right.first + right.width)
    return _Span(first, left.width + right.width)
