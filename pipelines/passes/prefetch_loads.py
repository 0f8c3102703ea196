import math

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.targets import WARP_SIZE
from tilewright.dialect import ops as tw
from tilewright.dialect.types import bytes_of, is_tile
from tilewright.pipelines.analysis.flow import has_effect, is_tile_loop
from tilewright.pipelines.analysis.views import GlobalAccesses, is_global_access
from tilewright.pipelines.kernel import Kernel
from tilewright.pipelines.pruning import remove_dead_code
from tilewright.pipelines.rewrite import before, carry_also, clone_all, is_defined_in, statement_in, users

_READS = (tw.Load, tw.Gather, tw.LoadScalar)
# What the tiles that a loop carries may take of an SM's registers, and of one thread's.
_BLOCK_BYTES = 176 * 1024
_THREAD_BYTES = 176 * 4


def prefetch_loads(kernel: Kernel) -> None:
    """Starts the loads that TMA cannot make one iteration early, while the tensor cores work on the iteration before.

    A change of layout between such a load and a product moves too, and puts the load a further iteration ahead. Loads
    past the last iteration are harmless, since every load is clipped to its tensor.
    """
    room = min(_BLOCK_BYTES, _THREAD_BYTES * WARP_SIZE * kernel.warps)
    loops = [loop for loop in kernel.walk(scf.ForOp) if any(isinstance(op, tw.Product) for op in loop.body)]
    for loop in reversed([loop for loop in loops if not is_tile_loop(loop)]):
        for kind in (tw.Convert, (tw.Load, tw.Gather)):
            tensors = GlobalAccesses(kernel)
            for op in [op for op in loop.body if isinstance(op, kind) and _is_worth_moving(op)]:
                held = math.fsum(bytes_of(tile) for tile in (*loop.results, op.tile) if is_tile(tile))
                if held <= room and (steps := _steps_to(op, loop, tensors)) and (wait := _wait_after(op, loop)):
                    kernel.remark(op, "this is done one iteration early, while the tensor cores are busy")
                    loop = _advance(loop, steps, wait)
            remove_dead_code(kernel)


def _is_worth_moving(op: ir.OpView) -> bool:
    if isinstance(op, tw.Convert):
        return is_global_access(op.source.owner) and any(isinstance(user, tw.Product) for user in users(op.tile))
    return is_global_access(op)


def _steps_to(last: ir.OpView, loop: scf.ForOp, tensors: GlobalAccesses) -> list[ir.OpView] | None:
    """The ops of the loop that compute `last`, in order, if they need only its counter and tensors that never change."""
    found, pending = set(), [last]
    while pending:
        if (op := pending.pop()) in found:
            continue
        if isinstance(op, ir.Block) or op.regions or has_effect(op):
            return None
        if isinstance(op, _READS) and not (is_global_access(op) and tensors.is_constant(op)):
            return None
        found.add(op)
        pending += [v.owner for v in op.operands if v != loop.induction_variable and is_defined_in(v, loop)]
    return [op for op in loop.body if op in found]


def _wait_after(op: ir.OpView, loop: scf.ForOp) -> ir.OpView | None:
    """The wait for the first product that starts once a tile has been used, and so has freed its registers."""
    statements = list(loop.body)
    rest = statements[max((statements.index(statement_in(loop.body, user)) for user in users(op.tile)), default=-1) :]
    started = next((at for at, other in enumerate(rest) if isinstance(other, tw.Product)), len(rest))
    return next((other for other in rest[started:] if isinstance(other, tw.WgmmaWait | tw.Wait)), None)


def _advance(loop: scf.ForOp, steps: list[ir.OpView], wait: ir.OpView) -> scf.ForOp:
    tile, first = steps[-1].tile, {loop.induction_variable: loop.lowerBound}
    with before(loop):
        clone_all(steps, first)
    with before(wait, steps[-1]):
        following = {loop.induction_variable: arith.addi(loop.induction_variable, loop.step)}
        clone_all(steps, following)
    loop = carry_also(loop, [first[tile]], [following[tile]])
    tile.replace_all_uses_with(list(loop.inner_iter_args)[-1])
    return loop
