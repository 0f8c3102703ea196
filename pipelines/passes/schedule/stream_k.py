from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import MOST_MIXED, Stage
from tilewright.dialect.types import bits_of, element_of, int_type, is_tile
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.budget import Frugality
from tilewright.pipelines.analysis.flow import dependencies, has_effect, is_tile_loop
from tilewright.pipelines.analysis.phases import needs_one_block
from tilewright.pipelines.ir.folds import Fold
from tilewright.pipelines.ir.integer import (
    Condition,
    Index,
    Int,
    any_of,
    choose,
    equal,
    index,
    less,
    maximum,
    minimum,
    truth,
    value_of,
    widened,
)
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import (
    after,
    before,
    clone_all,
    constant,
    constant_of,
    emit,
    only_if,
    only_user,
    terminator,
    users,
)
from tilewright.pipelines.passes.registry import kernel_pass

# A part of fewer steps does not repay its trip through memory, and the last of many parts takes long to add them.
_LEAST_STEPS, _MOST_PARTS = 2, 32
# Parts of equal length keep tiles in step in L2. That is worth leaving one program in so many idle.
_IDLE_SHARE = 7
# Up to this many, the steps of all shared tiles can be counted in 32 bits, whose division is quick.
_MOST_STEPS = 1 << 20


@kernel_pass(on=Stage.TILE)
def stream_k(kernel: Kernel) -> None:
    """Under `stream_k=True`, shares the steps of the tiles that do not fill a last wave evenly among all programs.

    The last program to finish its part of a tile adds the parts, always in the same order, and runs the epilogue.

    With a `cluster`, its blocks share the steps of every tile, and hand their parts to the first through shared memory.
    If there is a step for each block, the loop may combine their results in any way that involves no dot.
    """
    if not kernel.options.stream_k or kernel.walk((tw.JoinParts, tw.HandIn)):
        return
    outer = [loop for loop in kernel.walk((scf.ForOp, scf.WhileOp)) if is_tile_loop(loop)]
    inner = [op for op in outer[0].regions[0].blocks[0] if _has_dots(op)] if len(outer) == 1 else []
    blocks, reason = _sharing_blocks(kernel), _obstacle(kernel, outer, inner)
    fold = None if reason or blocks == 1 else Fold.of(inner[0], blocks)
    if reason := reason or (None if fold else _obstacle_to_sums(inner[0])):
        kernel.remark(kernel.function, f"each program takes whole tiles, because {reason}")
    elif blocks == 1:
        _share_steps(outer[0], inner[0])
    else:
        kernel.remark(inner[0], f"a cluster of {blocks} blocks shares the steps of each tile")
        _fold_in_cluster(outer[0], fold) if fold else _sum_in_cluster(outer[0], inner[0], blocks)


def _sharing_blocks(kernel: Kernel) -> int:
    blocks = kernel.options.cluster or 1
    if blocks == 1 or not kernel.target.has(Feature.CLUSTERS) or needs_one_block(kernel):
        return 1
    if Frugality.of(kernel) >= Frugality.DIRECT_STORES:
        kernel.remark(
            kernel.function, f"no cluster shares a tile's steps: there is no room for {blocks - 1} more parts"
        )
        return 1
    return blocks


def _has_dots(op: ir.OpView) -> bool:
    return isinstance(op, scf.ForOp) and any(isinstance(inner, tw.Dot) for inner in walk(op))


def _obstacle(kernel: Kernel, outer: Sequence[ir.OpView], inner: Sequence[ir.OpView]) -> str | None:
    if not inner or outer[0].results or outer[0].parent != kernel.function:
        return "the kernel is not one plain loop over tw.tiles with a range of dots in it"
    tiles, loop = outer[0], inner[0]
    ahead = [each for op in tiles.body if op == loop or op.is_before_in_block(loop) for each in (op, *walk(op))]
    needed_ops, needed_values = dependencies([loop])
    if any(map(has_effect, ahead)) or any(isinstance(op, tw.MemoryAccess) for op in needed_ops):
        return "it writes before its dots have ended, or reads how many there are from memory"
    if tiles.induction_variable in needed_values or constant_of(loop.step) is None:
        return "its tiles may take different numbers of steps"
    return None


def _obstacle_to_sums(loop: scf.ForOp) -> str | None:
    are_sums = 0 < len(loop.results) <= MOST_MIXED and all(_is_sum(loop, at) for at in range(len(loop.results)))
    return None if are_sums else "its loop of dots carries something other than their sums"


def _is_sum(loop: scf.ForOp, position: int) -> bool:
    """Whether a carried tile only has things added to it, and nothing else reads it."""
    value, end = loop.inner_iter_args[position], terminator(loop.body)
    if not is_tile(value) or bits_of(value) != 32:
        return False
    while (user := only_user(value)) != end:
        adds = isinstance(user, arith.AddFOp | arith.AddIOp) or (isinstance(user, tw.Dot) and user.acc == value)
        if user is None or not adds or len(list(value.uses)) > 1:
            return False
        value = user.result
    return [use.operand_number for use in value.uses] == [position]


def _steps_of(loop: scf.ForOp) -> Index:
    """In 64 bits, and one at least."""
    lower, upper, step = (index(each) for each in (loop.lowerBound, loop.upperBound, loop.step))
    return maximum((widened(maximum(upper, lower), 64) - lower + (step - 1)) // step, 1)


def _sum_in_cluster(tiles: scf.ForOp, loop: scf.ForOp, blocks: int) -> None:
    with before(loop):
        rank, steps = Int(tw.BlockRank(int_type()).rank), _steps_of(loop)
        is_first = equal(rank, 0)
        _narrow(loop, False, steps * rank // blocks, steps * (rank + 1) // blocks, is_first)
    epilogue = _after(loop, tiles)
    with after(loop):
        own = totals = _handed(list(loop.results), blocks)
        with only_if(truth(is_first)):
            for other in range(1, blocks):
                totals = [_sum(total, _part_of(tile, other)) for total, tile in zip(totals, own, strict=True)]
            _finish(epilogue, loop, totals)


def _fold_in_cluster(tiles: scf.ForOp, fold: Fold) -> None:
    loop, epilogue = fold.loop, _after(fold.loop, tiles)
    with before(loop):
        rank = Int(tw.BlockRank(int_type()).rank)
        own = _handed(fold.make_parts(rank), fold.steps)
        with only_if(truth(equal(rank, 0))):
            carried = fold.combine(0, own, list(loop.initArgs))
            for other in range(1, fold.steps):
                carried = fold.combine(other, [_part_of(tile, other) for tile in own], carried)
            _finish(epilogue, loop, carried)
    loop.erase()


def _handed(parts: list[ir.Value], blocks: int) -> list[ir.Value]:
    return list(tw.HandIn(parts, blocks=blocks, tiles=[part.type for part in parts]).tiles)


def _part_of(own: ir.Value, rank: int) -> ir.Value:
    return tw.HandedIn(own, rank=rank, tile=own.type).tile


def _sum(a: ir.Value, b: ir.Value) -> ir.Value:
    return emit("arith.addf" if isinstance(element_of(a), ir.FloatType) else "arith.addi", [a, b], a.type)


def _share_steps(tiles: scf.ForOp, loop: scf.ForOp) -> None:
    """The steps of the last wave's tiles are laid end to end, and cut into a run for each program.

    A run touches at most two tiles. Each is one more turn of the program's tile loop.
    """
    needed = dependencies([loop])[0] - {loop}
    for op in [op for op in tiles.body if op in needed]:
        op.move_before(tiles)
    bits = tiles.induction_variable.type.width
    with before(tiles):
        own, programs, count = (index(each) for each in (tiles.lowerBound, tiles.step, tiles.upperBound))
        steps = _steps_of(loop)
        shared = widened(choose(less(steps, _MOST_STEPS), count % programs, 0), 32)
        whole, own = count - shared, widened(own, 32)
        steps, run = _cut(maximum(shared, 1), widened(minimum(steps, _MOST_STEPS), 32), widened(programs, 32))
        start, stop = own * run, minimum((own + 1) * run, shared * steps)
        first_tile = start // steps
        turns = choose(less(start, stop), choose(less((first_tile + 1) * steps, stop), 2, 1), 0)
        tiles.operands[1] = value_of(whole + turns * programs, bits)

    numbered = users(tiles.induction_variable)
    with before(tiles.body.operations[0], tiles):
        turn = index(tiles.induction_variable)
        is_whole = less(turn, whole)
        tile = first_tile + choose(less(turn, whole + programs), 0, 1)
        number = value_of(choose(is_whole, turn, whole + tile), bits)
    for op in numbered:
        op.operation.replace_uses_of_with(tiles.induction_variable, number)
    with before(loop):
        begin = maximum(choose(is_whole, 0, start - tile * steps), 0)
        _narrow(loop, is_whole, begin, stop - tile * steps, equal(begin, 0))
    epilogue = _after(loop, tiles)
    with after(loop):
        first = tile * steps // run
        parts = choose(is_whole, 1, ((tile + 1) * steps - 1) // run + 1 - first)
        # Along the steps, either the program or the tile grows, so their sum tells the parts apart.
        place = [value_of(each) for each in (tile, first + tile, own - first, parts)]
        join = tw.JoinParts(*place, list(loop.results), int_type(1), [result.type for result in loop.results])
        with only_if(join.is_last):
            _finish(epilogue, loop, list(join.sums))


def _cut(tiles: Index, steps: Index, programs: Index) -> tuple[Index, Index]:
    """The steps of a tile, with empty ones added if its parts are to be equal, and the steps of a run."""
    most, even = maximum(minimum(steps // _LEAST_STEPS, _MOST_PARTS), 1), programs // tiles
    is_even = any_of(less(most, even + 1), less((programs - even * tiles) * _IDLE_SHARE, programs))
    parts = minimum(most, even)
    cut, among = choose(is_even, steps, tiles * steps), choose(is_even, parts, programs)
    run = (cut + among - 1) // among
    return choose(is_even, run * parts, steps), run


def _narrow(loop: scf.ForOp, is_whole: Condition, begin: Index, end: Index, is_first: Condition) -> None:
    """Keeps a loop to those of its steps that lie in a range. Only the first part starts from the initial values."""
    bits = loop.induction_variable.type.width
    lower, upper, step = (index(each) for each in (loop.lowerBound, loop.upperBound, loop.step))
    loop.operands[0] = value_of(lower + widened(begin, bits) * step, bits)
    loop.operands[1] = value_of(choose(is_whole, upper, minimum(widened(end, 64) * step + lower, upper)), bits)
    for position, initial in enumerate(list(loop.initArgs), len(loop.operands) - len(loop.results)):
        if constant_of(initial) != 0:
            loop.operands[position] = arith.select(truth(is_first), initial, constant(0, initial.type))


def _after(loop: scf.ForOp, tiles: scf.ForOp) -> list[ir.OpView]:
    return [op for op in tiles.body if loop.is_before_in_block(op) and op != terminator(tiles.body)]


def _finish(epilogue: list[ir.OpView], loop: scf.ForOp, totals: list[ir.Value]) -> None:
    """Moves the epilogue to the insertion point, where it gets the totals in place of the loop's results."""
    clone_all(epilogue, dict(zip(loop.results, totals, strict=True)))
    for op in reversed(epilogue):
        op.erase()
