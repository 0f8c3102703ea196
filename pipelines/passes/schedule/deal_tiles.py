from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.launch import GRID_COUNTERS
from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.pipelines.analysis.flow import is_tile_loop, serial_loops
from tilewright.pipelines.analysis.host_work import work_of
from tilewright.pipelines.analysis.phases import programs_wait
from tilewright.pipelines.analysis.views import is_global_access
from tilewright.pipelines.ir.integer import Index, Int, less, truth, value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import ancestors, before, block_of, constant, replace, terminator
from tilewright.pipelines.ir.threading import carry_also
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.TILE)
def deal_tiles(kernel: Kernel) -> None:
    """Under `dynamic=True`, lets each program take its next tile from a counter, in place of every so many-th.

    A program that starts late, or whose tiles take long, then takes fewer. With cluster launch control, each tile of a
    kernel's only loop has a program, and those that run cancel the others and take their tiles. That needs no counter,
    and lets the GPU start programs on SMs that come free.

    On Hopper it is the default if a loop of dots adds to global memory, which slows some SMs more than others.
    """
    is_wanted = _adds_at_every_step(kernel) if kernel.options.dynamic is None else kernel.options.dynamic
    if not is_wanted or kernel.walk((tw.JoinParts, tw.HandIn)):
        return
    loops = [op for op in kernel.walk(scf.ForOp) if is_tile_loop(op)]
    can_cancel = kernel.target.has(Feature.LAUNCH_CONTROL) and not programs_wait(kernel) and work_of(kernel) is not None
    if can_cancel and len(loops) == 1 and block_of(loops[0]) == kernel.body and not loops[0].results:
        _take_by_cancelling(loops[0])
        return
    # The first counter of the workspace is for waits.
    for counter, loop in enumerate(loops, 1):
        around = list(ancestors(loop))
        if counter >= GRID_COUNTERS:
            kernel.remark(loop, "tiles are dealt out in turn, because no counter is left for this loop")
        elif not around and not loop.results:
            _take_from_counter(loop, counter, earlier=0)
        elif len(around) == len(loop.results) == 1 and isinstance(around[0], scf.ForOp):
            _take_from_counter(loop, counter, _count_earlier_tiles(around[0], loop))
        else:
            kernel.remark(loop, "tiles are dealt out in turn, because this loop has no form that tw.tiles gives")


def _adds_at_every_step(kernel: Kernel) -> bool:
    mma, options = kernel.target.mma, kernel.options
    if mma is None or not mma.is_asynchronous or mma.accumulator != "registers":
        return False
    if options.cluster or options.pingpong or options.persistent is not None:
        return False
    with_dots = {loop for dot in kernel.walk(tw.Dot) for loop in serial_loops(dot)[:1]}
    additions = filter(is_global_access, kernel.walk(tw.AtomicAdd))
    return any(with_dots.intersection(serial_loops(op)) for op in additions)


def _count_earlier_tiles(groups: scf.ForOp, loop: scf.ForOp) -> Index:
    """Makes the loop over groups carry how many tiles came before the group, from which its own are numbered."""
    with before(groups):
        none = constant(0, loop.upperBound.type)
    groups = carry_also(groups, [none], [none])
    earlier, end = list(groups.inner_iter_args)[-1], terminator(groups.body)
    with before(end):
        end.operands[len(end.operands) - 1] = arith.addi(earlier, loop.upperBound)
    return Int(earlier)


def _take_from_counter(loop: scf.ForOp, counter: int, earlier: Index) -> None:
    def following(number: Int) -> Index:
        return Int(tw.NextTile(number.value.type, counter).number) - earlier

    _as_while(loop, following)


def _take_by_cancelling(loop: scf.ForOp) -> None:
    """In a grid of the author's with fewer programs than tiles, each still has every so many-th."""

    def following(number: Int) -> Index:
        step, kind = Int(loop.step), number.value.type
        branch = scf.IfOp(truth(less(step, Int(loop.upperBound) - number)), [kind], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.YieldOp([value_of(number + step, kind.width)])
        with ir.InsertionPoint(branch.else_block):
            scf.YieldOp([tw.NextTile(kind).number])
        return Int(branch.results[0])

    _as_while(loop, following)


def _as_while(loop: scf.ForOp, following: Callable[[Int], Index]) -> None:
    kind, (*work, _) = loop.induction_variable.type, loop.body
    with before(loop):
        dealt = scf.WhileOp([kind], [loop.lowerBound])
        with ir.InsertionPoint(test := dealt.before.blocks.append(kind)):
            scf.ConditionOp(truth(less(Int(test.arguments[0]), Int(loop.upperBound))), list(test.arguments))
        with ir.InsertionPoint(body := dealt.after.blocks.append(kind)):
            scf.YieldOp([value_of(following(Int(body.arguments[0])), kind.width)])
    taking = body.operations[0]
    for op in work:
        op.move_before(taking)
    loop.induction_variable.replace_all_uses_with(body.arguments[0])
    replace(loop, *list(dealt.results)[: len(loop.results)])
