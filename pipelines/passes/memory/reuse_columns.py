from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.types import memory_of, space_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, block_of, precedes, replace, users
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.TILE)
def reuse_columns(kernel: Kernel) -> None:
    """Where two tiles share tensor memory, puts a computed operand in the columns of a result that has been read.

    In attention, the weights then overwrite the scores that they came from.
    """
    mmas = kernel.walk(tw.Mma) if kernel.interleaves else []
    results = list(dict.fromkeys(mma.acc.owner for mma in mmas))
    for operand in dict.fromkeys(mma.a.owner for mma in mmas if space_of(mma.a) == "tmem"):
        if result := next((each for each in reversed(results) if _can_hold(each, operand)), None):
            kernel.remark(operand, "this operand takes the columns of a result that has been read")
            _store_early(operand, result)
            with after(result, operand):
                replace(operand, tw.Reinterpret(result.buffer, operand.buffer.type).view)
            results.remove(result)


def _can_hold(result: tw.Alloc, operand: tw.Alloc) -> bool:
    """Both begin anew each time that their block runs, and the result is finished with before the operand begins."""
    old, new = memory_of(result.buffer).cells, memory_of(operand.buffer).cells
    if block_of(result) != block_of(operand) or old.shape[0] != new.shape[0] or old.columns < new.columns:
        return False
    uses = users(result.buffer)
    return all(
        block_of(one) == block_of(result) and precedes(one, other) for one in uses for other in users(operand.buffer)
    )


def _store_early(operand: tw.Alloc, result: tw.Alloc) -> None:
    """Frees the operand's registers for what comes between, such as the rescaling of an accumulator."""
    for store in (op for op in users(operand.buffer) if isinstance(op, tw.Store)):
        earlier = [*users(result.buffer), *(each.owner for each in store.operands)]
        if last := next((op for op in reversed(list(block_of(store))) if op in earlier and op != operand), None):
            store.move_after(last)
