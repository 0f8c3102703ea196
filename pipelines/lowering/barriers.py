"""Lowers barriers and fences."""

from mlir import ir
from mlir.dialects import arith, llvm, nvvm, scf

from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.types import int_type
from tilewright.pipelines.hardware.units import tmem_mma_of
from tilewright.pipelines.ir.integer import truth, value_of
from tilewright.pipelines.lowering.context import Lowering, lowers

# How long the hardware may suspend a thread that waits on an mbarrier before it looks again, in nanoseconds.
PATIENCE = 10_000_000


def fence_proxies() -> None:
    nvvm.FenceProxyOp(nvvm.ProxyKind.async_shared, space=nvvm.SharedSpace.shared_cta)


def wait_for_phase(lowering: Lowering, barrier: ir.Value, parity: ir.Value, acquires_cluster: bool = False) -> None:
    if lowering.target.has(Feature.TRANSACTION_BARRIERS) and not acquires_cluster:
        nvvm.MBarrierTryWaitParityOp(barrier, parity, value_of(PATIENCE))
        return
    polling = scf.WhileOp([], [])
    with ir.InsertionPoint(polling.before.blocks.append()):
        if acquires_cluster:
            is_complete = nvvm.MBarrierTryWaitOp(int_type(1), barrier, parity, scope=nvvm.MemScopeKind.CLUSTER).result
        else:
            is_complete = nvvm.MBarrierTestWaitOp(int_type(1), barrier, parity).result
        scf.ConditionOp(arith.xori(is_complete, truth(True)), [])
    with ir.InsertionPoint(polling.after.blocks.append()):
        scf.YieldOp([])


def sync_warp(lowering: Lowering) -> None:
    if not lowering.solo:
        nvvm.SyncWarpOp(value_of(-1))


def sync_role(lowering: Lowering) -> None:
    if lowering.role.warps == 1:
        sync_warp(lowering)
    elif lowering.role == lowering.whole:
        nvvm.Barrier0Op()
    else:
        # The text of nvvm.barrier does not parse back when it has a location.
        operands = [value_of(barrier_number(lowering)), value_of(lowering.threads)]
        llvm.CallIntrinsicOp(None, "llvm.nvvm.barrier.cta.sync.aligned.count", operands, [], [])


def barrier_number(lowering: Lowering) -> int:
    """The named barrier of the role that is being lowered."""
    return 0 if lowering.role == lowering.whole else 1 + lowering.roles.index(lowering.role)


@lowers(tw.Barrier)
def _barrier(lowering: Lowering, op: tw.Barrier) -> None:
    fences_before, fences_after = lowering.tmem_fences.get(op, (False, False))
    if fences_before:
        tmem_mma_of(lowering.target, op).fence(after_sync=False)
    if op.cluster:
        lowering.require(Feature.CLUSTERS, op)
        # Where only the initialisation of mbarriers is at stake, its own fence is enough.
        is_relaxed = op == lowering.barrier_after_rings and not op.tmem
        (nvvm.ClusterArriveRelaxedOp if is_relaxed else nvvm.ClusterArriveOp)(aligned=True)
        nvvm.ClusterWaitOp(aligned=True)
    else:
        (sync_warp if op.warp else sync_role)(lowering)
    if fences_after:
        tmem_mma_of(lowering.target, op).fence(after_sync=True)


@lowers(tw.ProxyFence)
def _proxy_fence(lowering: Lowering, op: tw.ProxyFence) -> None:
    """A target without TMA has only one proxy."""
    if lowering.target.has(Feature.TRANSACTION_BARRIERS):
        fence_proxies()
