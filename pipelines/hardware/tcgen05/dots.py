"""Lowers a `tw.dot` for Blackwell, whose accumulators live in tensor memory."""

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.targets import TCGEN05
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.tmem import TmemLayout
from tilewright.dialect.locations import name_of, renamed
from tilewright.dialect.types import bits_of, element_of, int_type, memory_of, shape_of, tmem_type, token_type
from tilewright.pipelines.analysis.accumulators import Accumulation, accumulations
from tilewright.pipelines.analysis.flow import serial_loops
from tilewright.pipelines.analysis.origins import crosses_accumulator, dense_axis, is_loaded
from tilewright.pipelines.hardware.operands import SharedOperands, widest_divisor
from tilewright.pipelines.hardware.tcgen05.scales import scales_in_tmem
from tilewright.pipelines.ir.integer import equal, index, less, truth
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import (
    after,
    after_definition,
    at_start,
    before,
    block_of,
    constant,
    constant_of,
    load_whole,
    precedes,
    replace,
    statement_in,
    store_whole,
    terminator,
    transposed,
    users,
)
from tilewright.pipelines.ir.threading import thread


def lower_to_mma(kernel: Kernel, dot: tw.Dot, operands: SharedOperands) -> None:
    """A loaded left operand goes to shared memory, and a computed one to TMem, if it fits there as it is."""
    (rows, columns), depth = shape_of(dot.tile), shape_of(dot.a)[1]
    lanes = TmemLayout((rows, columns), bits_of(dot.tile)).lanes
    step = TCGEN05.column_step
    rows, columns = -(-rows // lanes) * lanes, -(-columns // step) * step
    b_dense = dense_axis(kernel, dot.b, depth_axis=0)
    width = widest_divisor(columns, step, TCGEN05.most_columns)
    b = operands.buffer(dot.b, (depth, columns), b_dense, width if b_dense else depth, dot)
    kind = tmem_type((shape_of(dot.tile)[0], columns), element_of(dot.tile))
    left = tmem_type(shape_of(dot.a), element_of(dot.a))
    fits_beside = sum(memory_of(each).cells.columns for each in (kind, left)) <= kernel.target.tmem_columns
    if is_loaded(dot.a) or crosses_accumulator(dot.a) or isinstance(dot, tw.ScaledDot) or not fits_beside:
        a_dense = dense_axis(kernel, dot.a, depth_axis=1)
        a = operands.buffer(dot.a, (rows, depth), a_dense, depth if a_dense else lanes, dot)
    else:
        with before(dot, None if isinstance(dot.a.owner, ir.Block) else dot.a.owner):
            a = tw.Alloc(left).buffer
            store_whole(a, dot.a)

    acc, accumulate = _accumulator(dot, kind)
    # The end of an MMA can be learnt only through an mbarrier, which a ring of one slot provides.
    with at_start(kernel.body, dot):
        finished = tw.NewRing(1, token_type("ring")).ring
    scales = _scales(dot) if isinstance(dot, tw.ScaledDot) else {}
    with before(dot):
        slot = tw.Acquire(finished, token_type("slot")).slot
        (tw.ScaledMma if scales else tw.Mma)(a, b, acc, accumulate, **scales)
        tw.Commit(finished, slot, after_mma=True)
        tw.Release(finished, tw.Wait(finished, token_type("slot")).slot)
        replace(dot, load_whole(acc, dot.tile.type))


def _scales(dot: tw.ScaledDot) -> dict[str, ir.Value]:
    with after_definition(dot.b_scale, dot):
        sides = {"a_scale": dot.a_scale, "b_scale": transposed(dot.b_scale)}
    return {name: scales_in_tmem(dot, scales, name) for name, scales in sides.items()}


def _accumulator(dot: tw.Dot, kind: ir.Type) -> tuple[ir.Value, ir.Value]:
    """The dot's buffer, and whether the MMA must add to what it holds."""
    for loop in reversed(serial_loops(dot)):
        is_direct = isinstance(loop, scf.ForOp) and dot.parent == loop
        for accumulation in () if is_direct else accumulations(loop, lambda product: product.result):
            if accumulation.products == [dot] and not isinstance(terminator(block_of(dot)), scf.ConditionOp):
                return _resident_in_nest(dot, kind, loop, accumulation)
    position = _carried_position(dot)
    return _fresh(dot, kind) if position is None else _resident(dot, kind, position)


def _resident_in_nest(dot: tw.Dot, kind: ir.Type, loop: ir.OpView, sums: Accumulation) -> tuple[ir.Value, ir.Value]:
    """Keeps a sum in TMem through loops and branches. A flag passes through them, and says whether it has begun."""
    position, starts_at_zero = ir.OpResult(sums.result).result_number, constant_of(sums.initial) == 0
    with before(loop, dot):
        acc = _new_accumulator(dot, kind)
        if not starts_at_zero:
            store_whole(acc, sums.initial)
        at_first, afterwards = (constant(begun, int_type(1)) for begun in (not starts_at_zero, True))
    flags: list[ir.Value] = []

    def begin(previous: list[ir.Value]) -> list[ir.Value]:
        flags.extend(previous)
        return [afterwards]

    loop = thread(loop, [at_first], dot, begin)
    with after(loop, dot):
        *_, has_begun = loop.results
        total = arith.select(has_begun, load_whole(acc, sums.initial.type), sums.initial)
        loop.results[position].replace_all_uses_with(total)
    return acc, flags[0]


def _new_accumulator(dot: tw.Dot, kind: ir.Type) -> ir.Value:
    with renamed(dot.location, name_of(dot.location) or "accumulator"):
        return tw.Alloc(kind).buffer


def _continued(dot: tw.Dot, kind: ir.Type) -> tw.Alloc | None:
    """The buffer of an earlier dot in the same block, if this one takes that result as its accumulator, and alone."""
    load = dot.acc.owner
    if not isinstance(load, tw.Load) or len(list(load.tile.uses)) > 1 or load.memory.type != kind:
        return None
    is_accumulator = any(isinstance(user, tw.Mma) and user.acc == load.memory for user in users(load.memory))
    in_block = is_accumulator and block_of(load.memory.owner) == block_of(load) == block_of(dot)
    return load.memory.owner if in_block else None


def _fresh(dot: tw.Dot, kind: ir.Type) -> tuple[ir.Value, ir.Value]:
    """An accumulator for one dot, and whether the MMA must add to what it holds."""
    with before(dot):
        if earlier := _continued(dot, kind):
            return earlier.buffer, constant(1, int_type(1))
        acc, starts_at_zero = _new_accumulator(dot, kind), constant_of(dot.acc) == 0
        if not starts_at_zero:
            store_whole(acc, dot.acc)
        return acc, constant(not starts_at_zero, int_type(1))


def _carried_position(dot: tw.Dot) -> int | None:
    """Which of its loop's carried values the dot produces, if that value can stay in TMem between iterations."""
    loop, uses = dot.parent.opview, list(dot.tile.uses)
    if not (isinstance(loop, scf.ForOp) and len(uses) == 1 and isinstance(uses[0].owner, scf.YieldOp)):
        return None
    if block_of(uses[0].owner) != loop.body:
        return None
    position = int(uses[0].operand_number)
    readers = users(loop.inner_iter_args[position])
    return position if all(reader == dot or precedes(reader, dot) for reader in readers) else None


def _resident(dot: tw.Dot, kind: ir.Type, position: int) -> tuple[ir.Value, ir.Value]:
    """Moves a carried value into TMem for the whole loop. Registers hold it only while something reads it."""
    loop = dot.parent.opview
    carried, initial, final = loop.inner_iter_args[position], loop.initArgs[position], loop.results[position]
    earlier = _continued(dot, kind)
    only_accumulates = dot.acc == carried and len(list(carried.uses)) == 1
    overwrites_first = only_accumulates and constant_of(initial) == 0
    with before(loop, dot):
        acc = _new_accumulator(dot, kind)
        if not overwrites_first:
            store_whole(acc, initial)
    with after(loop, dot):
        result = load_whole(acc, final.type)
        if overwrites_first:
            # A loop that never runs leaves the buffer unwritten.
            has_run = truth(less(index(loop.lowerBound), index(loop.upperBound)))
            result = arith.select(has_run, result, initial)
        final.replace_all_uses_with(result)
    with before(dot):
        if dot.acc != carried and not earlier:
            store_whole(acc, dot.acc)
        is_first = equal(index(loop.induction_variable), index(loop.lowerBound)) if overwrites_first else False
        accumulate = arith.xori(truth(is_first), constant(1, int_type(1)))
    if readers := [statement_in(loop.body, user) for user in users(carried) if user != dot]:
        first = next(op for op in loop.body if op in readers or op == earlier)
        with before(first, dot):
            carried.replace_all_uses_with(load_whole(acc, carried.type))
    if earlier:
        replace(earlier, acc)
    return acc, accumulate
