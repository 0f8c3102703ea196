"""Lowers what programs do together: waiting for one another, and taking tiles."""

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from tilewright.core.launch import COUNTER_BYTES, GRID_COUNTERS, WORKSPACE_BYTES, Parameter
from tilewright.core.targets import WARP_SIZE, Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.types import int_type
from tilewright.pipelines.analysis.footprint import ANSWER_BYTES, MBARRIER_BYTES, whole_chunks
from tilewright.pipelines.ir.integer import Int, all_of, equal, less, truth, value_of
from tilewright.pipelines.ir.rewrite import constant, only_if
from tilewright.pipelines.lowering.barriers import fence_proxies, wait_for_phase
from tilewright.pipelines.lowering.context import Lowering, Variable, advance, as_result, lowers, special_register
from tilewright.pipelines.lowering.elements import show_to_copy_units
from tilewright.pipelines.lowering.registers import assembly

_NO_PROGRAM = 2**31 - 1
# A failed cancellation has no program to ask for, and LLVM would ask before it tested.
_QUERY = """{
.reg .b128 answer;
.reg .pred cancelled;
mov.b128 answer, {$1, $2};
clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 cancelled, answer;
@cancelled clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 $0, answer;
}"""


@lowers(tw.GridArrive)
def _grid_arrive(lowering: Lowering, op: tw.GridArrive) -> None:
    """The workspace's first counter only rises until the kernel ends."""
    assembly("@$1 red.release.gpu.global.add.u32 [$0], 1;", inputs=[lowering.workspace, truth(lowering.is_issuer)])


@lowers(tw.GridWait)
def _grid_wait(lowering: Lowering, op: tw.GridWait) -> None:
    lowering.settle_arrivals()
    with only_if(lowering.is_issuer):
        wanted = special_register("nctaid.x") * op.phase
        loop = scf.WhileOp([], [])
        with ir.InsertionPoint(loop.before.blocks.append()):
            (arrived,) = assembly("ld.acquire.gpu.global.u32 $0, [$1];", [int_type()], [lowering.workspace])
            scf.ConditionOp(truth(less(Int(arrived), wanted)), [])
        with ir.InsertionPoint(loop.after.blocks.append()):
            scf.YieldOp([])
        show_to_copy_units(lowering, True)
    if op in lowering.final_waits:
        # The answer is needed only at the role's end, and by then it has come.
        lowering.final_waits[op] = _count_out(lowering)


@lowers(tw.NextTile)
def _next_tile(lowering: Lowering, op: tw.NextTile) -> ir.Value:
    if op.counter is None:
        return _cancel(lowering, op)
    kind, offset = op.number.type, COUNTER_BYTES * op.counter
    text = f"@$2 atom.relaxed.gpu.global.add.u{kind.width} $0, [$1+{offset}], 1;"
    (taken,) = assembly(text, [kind], [lowering.workspace, truth(lowering.is_issuer)], tied=[constant(0, kind)])
    return value_of(Int(taken) + special_register("nctaid.x"), kind.width)


def _cancel(lowering: Lowering, op: tw.NextTile) -> ir.Value:
    """One thread asks and waits, at an mbarrier that lives no longer than this.

    https://docs.nvidia.com/cuda/parallel-thread-execution/#parallel-synchronization-and-communication-instructions-clusterlaunchcontrol-try-cancel
    """
    lowering.require(Feature.LAUNCH_CONTROL, op)
    offset, number = present(op.offset), Variable(lowering)
    barrier, answer = lowering.shared(offset), lowering.shared(whole_chunks(offset + MBARRIER_BYTES))
    with only_if(lowering.is_issuer):
        nvvm.MBarrierInitOp(barrier, value_of(1))
        # This also puts the new answer after this thread's read of the last.
        fence_proxies()
        nvvm.MBarrierArriveExpectTxOp(None, barrier, value_of(ANSWER_BYTES))
        nvvm.ClusterLaunchControlTryCancelOp(answer, barrier)
        wait_for_phase(lowering, barrier, value_of(0))
        nvvm.MBarrierInvalOp(barrier)
        halves = [llvm.LoadOp(int_type(64), advance(answer, at)).result for at in (0, ANSWER_BYTES // 2)]
        number.set(Int(*assembly(_QUERY, [int_type()], halves, tied=[value_of(_NO_PROGRAM)])))
    return as_result(number.get(), op.number)


def prefetch_counters(lowering: Lowering) -> None:
    """Programs tend to reach a counter together, and would then all wait for DRAM."""
    if Parameter("workspace", 0) in lowering.parameters:
        line = advance(lowering.workspace, lowering.lane * (WORKSPACE_BYTES // WARP_SIZE))
        assembly("@$1 prefetch.global.L2 [$0];", inputs=[line, truth(equal(lowering.block_warp, 0))])


def _count_out(lowering: Lowering) -> ir.Value:
    """Says that this role is done with the grid's counters. True in one thread, if it is the last role to be."""
    others, is_issuer = special_register("nctaid.x") * len(lowering.last_counting) - 1, truth(lowering.is_issuer)
    text = f"@$2 atom.relaxed.gpu.global.inc.u32 $0, [$1+{COUNTER_BYTES * GRID_COUNTERS}], $3;"
    (earlier,) = assembly(text, [int_type()], [lowering.workspace, is_issuer, value_of(others)], tied=[value_of(0)])
    return truth(all_of(is_issuer, equal(Int(earlier), others)))


def leave_workspace(lowering: Lowering) -> None:
    """Ends a role that uses the grid's counters. The last such role of all programs sets them back to zero."""
    if lowering.role not in lowering.last_counting:
        return
    is_last = lowering.final_waits.get(lowering.last_counting[lowering.role]) or _count_out(lowering)
    for counter, bits in lowering.counters.items():
        text = f"@$1 st.relaxed.gpu.global.u{bits} [$0+{COUNTER_BYTES * counter}], 0;"
        assembly(text, inputs=[lowering.workspace, is_last])
