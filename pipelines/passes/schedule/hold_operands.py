from collections import defaultdict

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage, present
from tilewright.dialect.types import bits_of, element_of, is_tile, shape_of, tile_type
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.buffers import as_declared, buffer_effects, declarations, slot_of
from tilewright.pipelines.analysis.costs import OTHER_REGISTERS, timeline_of
from tilewright.pipelines.analysis.dependences import awaited_products
from tilewright.pipelines.analysis.flow import serial_loops
from tilewright.pipelines.hardware.units import register_mma_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import before, block_of, is_defined_in, load_whole, statement_in, users
from tilewright.pipelines.lowering.roles import crowding, register_shares
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.planning.timeline import Unit

# The plan counts only tiles, and a spill would cost more than this pass gains.
_SPARE_REGISTERS = 16


@kernel_pass(on=Stage.TILE)
def hold_operands(kernel: Kernel) -> None:
    """Loads a left operand that a planned loop never changes into registers, once, if the plan leaves enough of them.

    Its wgmmas then read only their right operand from shared memory. That pays only where the tensor cores bound the
    loop. If it frees a slot, that is released at once.
    """
    # Without shares, the registers that a block leaves go to another block, which gains more from them.
    if not kernel.decision("tile_registers", 0) or not (shares := register_shares(kernel)):
        return
    room = shares[0] - OTHER_REGISTERS - _SPARE_REGISTERS - crowding(kernel)
    for (buffer, kind), products in _by_left_operand(kernel).items():
        unit = register_mma_of(kernel.target, products[0])
        layout = unit.operand_layouts(products[0], kernel.warps)[tw.Wgmma.a.position]
        needed = layout.register_count * bits_of(buffer) // 32
        first = present(statement_in(block_of(buffer.owner), products[0]))
        if needed > room or not _is_worth_holding(kernel, buffer, products) or _is_written_from(first, buffer):
            continue
        room -= needed
        with before(first, products[0]):
            view = buffer if buffer.type == kind else tw.Reinterpret(buffer, kind).view
            held = load_whole(view, tile_type(shape_of(view), element_of(view), layout))
        for product in products:
            product.operands[tw.Wgmma.a.position] = held
        if (slot := slot_of(buffer)) is not None:
            _release_early(slot, first)


def _by_left_operand(kernel: Kernel) -> dict[tuple[ir.Value, ir.Type], list[tw.Wgmma]]:
    """The products of each buffer, by the type in which they see it."""
    found = defaultdict(list)
    for product in kernel.walk(tw.Wgmma):
        if not is_tile(product.a) and not isinstance((buffer := as_declared(product.a)).owner, ir.Block):
            found[buffer, product.a.type].append(product)
    return found


def _is_worth_holding(kernel: Kernel, buffer: ir.Value, products: list[tw.Wgmma]) -> bool:
    repeated = [(product, loops[0]) for product in products if (loops := serial_loops(product))]
    # A padded buffer has rows that nothing has written.
    is_padded = any(shape_of(product.a)[0] != shape_of(product.acc)[0] for product in products)
    if is_padded or any(product not in awaited_products(loop) for product, loop in repeated):
        return False
    reusing = dict.fromkeys(loop for _, loop in repeated if not is_defined_in(buffer, loop))
    return any(max(Unit, key=timeline_of(kernel, loop).load) is Unit.TENSOR for loop in reusing)


def _from(statement: ir.OpView) -> list[ir.OpView]:
    """All the ops from a statement to the end of its block."""
    statements = list(block_of(statement))
    return [op for each in statements[statements.index(statement) :] for op in (each, *walk(each))]


def _is_written_from(statement: ir.OpView, buffer: ir.Value) -> bool:
    written = (each for op in _from(statement) for each, effect in buffer_effects(op) if effect.writes)
    return not set(declarations(buffer)).isdisjoint(holder for each in written for holder in declarations(each))


def _release_early(slot: ir.Value, statement: ir.OpView) -> None:
    """The next tile's operands can then arrive while the loop runs."""
    releases = [op for op in users(slot) if isinstance(op, tw.Release)]
    is_needed = any(slot_of(buffer) == slot for op in _from(statement) for buffer, _ in buffer_effects(op))
    if not is_needed and [block_of(op) for op in releases] == [block_of(statement)]:
        releases[0].move_before(statement)
