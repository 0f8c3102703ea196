from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.flow import dependencies, has_effect, is_tile_loop
from tilewright.pipelines.analysis.phases import is_dependent
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.ir.integer import Int, index, truth, value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.pruning import prune
from tilewright.pipelines.ir.rewrite import before, clone_all, constant, terminator
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify

# About what a ring holds. From then on, the loads themselves run ahead.
_STEPS = 4


@kernel_pass(on=Stage.TILE)
def prefetch_before_waits(kernel: Kernel) -> None:
    """Lets a load warp ask L2 for the first steps of its first tile before it waits for other programs.

    That applies to tensors that the kernel does not write, such as weights, at offsets that come from no memory. It
    is done before a wait for the grid, and under `prefetch=True` also before a `dependent` kernel's wait.
    """
    if kernel.options.prefetch == 0:
        return
    is_at_start, count = bool(kernel.options.prefetch) and is_dependent(kernel), 0
    for role in kernel.roles:
        statements = list(role.block)[:-1]
        waits = [at for at, op in enumerate(statements) if isinstance(op, tw.GridWait)]
        for start, stop in zip([0, *waits], [*waits, len(statements)], strict=True):
            if (phase := statements[start:stop]) and (is_at_start or isinstance(phase[0], tw.GridWait)):
                count += _prefetch(kernel, phase)
    if count:
        simplify(kernel)
    elif kernel.options.prefetch:
        kernel.remark(kernel.function, "nothing is prefetched: no TMA load at known offsets follows a wait")


def _prefetch(kernel: Kernel, phase: list[ir.OpView]) -> int:
    """Puts a copy of a phase before it, cut down to prefetches. Gives how many there are."""
    tensors = GlobalAccesses(kernel)
    loading = [at for at, op in enumerate(phase) if any(isinstance(each, tw.TmaLoad) for each in (op, *walk(op)))]
    if not loading:
        return 0
    # Whatever follows the first loop is a long way off.
    last = next((at for at in loading if phase[at].regions), loading[-1])
    with before(phase[0]):
        block = scf.IfOp(truth(True)).then_block
        with ir.InsertionPoint(block):
            scf.YieldOp([])
    with before(terminator(block), phase[0]):
        copies = clone_all(phase[: last + 1], {})
    prefetches = []
    for load in (copy for op, copy in copies.items() if isinstance(op, tw.TmaLoad) and tensors.is_constant(op)):
        with before(load):
            prefetches.append(tw.TmaPrefetch(load.memory, load.buffer.owner.source, load.offsets, load.shape))
    kept = list(filter(_needs_only_arguments, prefetches))
    prune(block, kept)
    if not kept:
        block.owner.erase()
        return 0
    for loop in [op for op in walk(block) if isinstance(op, scf.ForOp)]:
        _shorten(loop)
    return len(kept)


def _needs_only_arguments(prefetch: tw.TmaPrefetch) -> bool:
    needed, _ = dependencies([prefetch])
    others = (op for op in needed if not isinstance(op, tw.TmaPrefetch | tw.Alloc | tw.NewRing))
    return not any(has_effect(op) or isinstance(op, tw.MemoryAccess | tw.ListGet | scf.WhileOp) for op in others)


def _shorten(loop: scf.ForOp) -> None:
    """To the program's first tile, or to the first steps of another loop."""
    steps, kind = 1 if is_tile_loop(loop) else _STEPS, loop.step.type
    with before(loop):
        if is_tile_loop(loop):
            loop.operands[2] = constant(1, kind)
        stop = value_of(Int(loop.lowerBound) + index(loop.step) * steps, kind.width)
        loop.operands[1] = arith.minsi(loop.upperBound, stop)
