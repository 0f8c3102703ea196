from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import MOST_MIXED, Stage
from tilewright.dialect.types import bits_of, int_type, is_tile
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.flow import dependencies, has_effect, is_tile_loop
from tilewright.pipelines.ir.integer import (
    Condition,
    Index,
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
from tilewright.pipelines.ir.rewrite import after, before, constant, constant_of, only_user, terminator, users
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
    """
    if not kernel.options.stream_k or kernel.walk(tw.JoinParts):
        return
    outer = [loop for loop in kernel.walk((scf.ForOp, scf.WhileOp)) if is_tile_loop(loop)]
    inner = [op for op in outer[0].regions[0].blocks[0] if _has_dots(op)] if len(outer) == 1 else []
    if reason := _obstacle(kernel, outer, inner):
        kernel.remark(kernel.function, f"each program takes whole tiles, because {reason}")
    else:
        _share_steps(outer[0], inner[0])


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
    if not 0 < len(loop.results) <= MOST_MIXED or not all(_is_sum(loop, at) for at in range(len(loop.results))):
        return "its loop of dots carries something other than their sums"
    return None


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
        lower, upper, step = (index(each) for each in (loop.lowerBound, loop.upperBound, loop.step))
        steps = maximum((widened(maximum(upper, lower), 64) - lower + (step - 1)) // step, 1)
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
        _narrow(loop, is_whole, start - tile * steps, stop - tile * steps)
    with after(loop):
        first = tile * steps // run
        parts = choose(is_whole, 1, ((tile + 1) * steps - 1) // run + 1 - first)
        # Along the steps, either the program or the tile grows, so their sum tells the parts apart.
        place = [value_of(each) for each in (tile, first + tile, own - first, parts)]
    _join(tiles, loop, place)


def _cut(tiles: Index, steps: Index, programs: Index) -> tuple[Index, Index]:
    """The steps of a tile, with empty ones added if its parts are to be equal, and the steps of a run."""
    most, even = maximum(minimum(steps // _LEAST_STEPS, _MOST_PARTS), 1), programs // tiles
    is_even = any_of(less(most, even + 1), less((programs - even * tiles) * _IDLE_SHARE, programs))
    parts = minimum(most, even)
    cut, among = choose(is_even, steps, tiles * steps), choose(is_even, parts, programs)
    run = (cut + among - 1) // among
    return choose(is_even, run * parts, steps), run


def _narrow(loop: scf.ForOp, is_whole: Condition, begin: Index, end: Index) -> None:
    """Keeps a loop to those of its steps that lie in a range. Only the first part starts from the initial values."""
    bits, begin = loop.induction_variable.type.width, maximum(choose(is_whole, 0, begin), 0)
    lower, upper, step = (index(each) for each in (loop.lowerBound, loop.upperBound, loop.step))
    loop.operands[0] = value_of(lower + widened(begin, bits) * step, bits)
    loop.operands[1] = value_of(choose(is_whole, upper, minimum(widened(end, 64) * step + lower, upper)), bits)
    for position, initial in enumerate(list(loop.initArgs), len(loop.operands) - len(loop.results)):
        if constant_of(initial) != 0:
            loop.operands[position] = arith.select(truth(equal(begin, 0)), initial, constant(0, initial.type))


def _join(tiles: scf.ForOp, loop: scf.ForOp, place: list[ir.Value]) -> None:
    end, placing = terminator(tiles.body), dependencies(value.owner for value in place)[0]
    epilogue = [op for op in tiles.body if loop.is_before_in_block(op) and op not in placing and op != end]
    with before(end, loop):
        join = tw.JoinParts(*place, list(loop.results), int_type(1), [result.type for result in loop.results])
        branch = scf.IfOp(join.is_last)
        with ir.InsertionPoint(branch.then_block):
            scf.YieldOp([])
    for part, total in zip(loop.results, join.sums, strict=True):
        part.replace_all_uses_except(total, join.operation)
    for op in epilogue:
        op.move_before(terminator(branch.then_block))
