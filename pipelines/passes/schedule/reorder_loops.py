from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.attributes import INT
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import error_at, note_at
from tilewright.pipelines.analysis.dependences import Dependences, awaited_products
from tilewright.pipelines.analysis.flow import is_loop
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_of, body_of, operands_within, terminator
from tilewright.pipelines.ir.rotation import rotate
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify


@kernel_pass(on=Stage.TILE)
def reorder_loops(kernel: Kernel) -> None:
    """Puts the statements of each loop in the order of their `tw.place`, and counts what each wait leaves running.

    If some are `tw.late`, the first iteration's other statements go before the loop, and the last's late ones after it.
    A plan that breaks a dependence is an error.
    """
    planned = [loop for loop in filter(is_loop, kernel.walk()) if any(map(_has_place, body_of(loop)))]
    tensors = GlobalAccesses(kernel) if planned else None
    plans = [(loop, *_read_plan(kernel, loop, tensors)) for loop in planned if tensors]
    # Inner loops come first, since rotating one replaces it. A loop around a planned one is never rotated.
    for loop, order, late in plans:
        if not late:
            _reorder(body_of(loop), order)
    for loop, order, late in reversed(plans):
        for block in rotate(loop, order, late) if late else ():
            _count_pending(block)
    if planned:
        simplify(kernel)


def _has_place(op: ir.OpView) -> bool:
    return "tw.place" in op.attributes


def _read_plan(kernel: Kernel, loop: ir.OpView, tensors: GlobalAccesses) -> tuple[list[ir.OpView], set[ir.OpView]]:
    """The statements in their new order, and the late ones. The attributes that said so are removed."""
    if not awaited_products(loop):
        raise error_at(loop, "only a loop that awaits each of its wgmmas can have a plan")
    graph = Dependences(kernel, loop, tensors)
    for op in graph.ops:
        if not _has_place(op) or not INT.accepts(op.attributes["tw.place"]):
            raise error_at(op, "this statement needs an integer tw.place, like the others of its loop")
    places = {op: (op.attributes["tw.place"].value, number) for number, op in enumerate(graph.ops)}
    late = {op for op in graph.ops if "tw.late" in op.attributes}
    if late and not graph.may_rotate:
        raise error_at(loop, "only a plain scf.for, with no rings or dots in inner regions, can have late statements")
    for op, step in zip(graph.ops, graph.steps, strict=True):
        for source, distance in step.reads + step.follows:
            other = graph.ops[source]
            if (distance + (op in late), places[op]) < (other in late, places[other]):
                raise error_at(op, "the plan puts this before something that it depends on", note_at(other, "on this"))
        for other in (graph.ops[number] for number in step.tied):
            if (other in late) != (op in late):
                raise error_at(op, "this must be late if and only if another statement is", note_at(other, "this one"))
    for op in body_of(loop):
        for name in (name for name in ("tw.place", "tw.late") if name in op.attributes):
            del op.attributes[name]
    return sorted(graph.ops, key=places.__getitem__), late


def _reorder(body: ir.Block, order: list[ir.OpView]) -> None:
    end, placed = terminator(body), set[ir.OpView]()

    def place(op: ir.OpView) -> None:
        placed.add(op)
        for owner in (value.owner for value in operands_within(op)):
            if not isinstance(owner, ir.Block) and owner not in placed and block_of(owner) == body:
                place(owner)
        if op != end:
            op.move_before(end)

    for op in (*order, end):
        place(op)
    for op in reversed([op for op in body if op not in placed]):
        op.erase()
    _count_pending(body)


def _count_pending(block: ir.Block) -> None:
    started: list[ir.OpView] = []
    for op in block:
        if isinstance(op, tw.Wgmma):
            started.insert(0, op)
        elif isinstance(op, tw.WgmmaWait) and op.acc is not None and op.acc.owner in started:
            op.pending = started.index(op.acc.owner)
