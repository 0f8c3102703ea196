"""Keeps a left operand in its registers for as long as a loop multiplies by it.

ptxas 13.0 gives those registers to a later wgmma's operand if nothing further down reads them. It overlooks that the
loop goes round, so the second iteration multiplies by the wrong tile. A read after the loop prevents that.
"""

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.types import is_tile
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.flow import is_invariant, is_loop, sources_inside
from tilewright.pipelines.hardware.wgmma.layouts import FRAGMENT_WORDS
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, ancestors, is_defined_in
from tilewright.pipelines.lowering.context import Lowering
from tilewright.pipelines.lowering.registers import assembly, elements, operand_list, to_words


def hoist_operands(kernel: Kernel) -> None:
    """LLVM would take an unchanging operand out of its loop. If that is done here, it can be read afterwards."""
    for op in kernel.walk(tw.Wgmma):
        for loop in _loops_around(op):
            if is_defined_in(op.a, loop) and is_invariant(op.a, loop) and _has_rival(op, loop):
                _hoist(op.a, loop)


def read_after_loop(lowering: Lowering, op: tw.Wgmma) -> None:
    """The stores never happen, since a grid has blocks. ptxas cannot tell."""
    loops = [loop for loop in _loops_around(op) if not is_defined_in(op.a, loop)]
    if not loops or not _has_rival(op, loops[-1]):
        return
    with after(loops[-1], op):
        words = to_words(elements(lowering.get(op.a)))
        fragments = (operand_list(first, FRAGMENT_WORDS) for first in range(0, len(words), FRAGMENT_WORDS))
        test = ".reg .pred never; .reg .b32 blocks; mov.u32 blocks, %nctaid.x; setp.eq.u32 never, blocks, 0;"
        stores = "".join(f" @never st.shared.v4.b32 [blocks], {fragment};" for fragment in fragments)
        assembly(f"{{ {test}{stores} }}", inputs=words)


def _loops_around(op: tw.Wgmma) -> list[ir.OpView]:
    """Innermost first, if its operand is in registers."""
    return list(filter(is_loop, ancestors(op))) if is_tile(op.a) else []


def _has_rival(op: tw.Wgmma, loop: ir.OpView) -> bool:
    return any(isinstance(other, tw.Wgmma) and is_tile(other.a) and other.a != op.a for other in walk(loop))


def _hoist(value: ir.Value, loop: ir.OpView) -> None:
    steps = {each.owner for each in sources_inside(value, loop)}
    # A list's member is read from memory, and its index may be in range only where it stands.
    if not any(isinstance(step, tw.ListGet) for step in steps):
        for step in [op for op in walk(loop) if op in steps]:
            step.move_before(loop)
