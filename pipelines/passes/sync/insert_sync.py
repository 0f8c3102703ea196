from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.pipelines.analysis.hazards.finder import find_hazards
from tilewright.pipelines.analysis.hazards.in_flight import Hazard, InFlight, Scope, Sync
from tilewright.pipelines.analysis.hazards.messages import hazard_error
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import before, block_of
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.ASYNC)
def insert_sync(kernel: Kernel) -> None:
    """Inserts each wait, fence and barrier that ops' effects on placed bytes call for, as late as it can come."""
    find_hazards(kernel, _insert, hoists=True)


def _insert(op: ir.OpView, hazards: list[Hazard], state: InFlight) -> list[ir.OpView]:
    by_kind: dict[Sync, list[Hazard]] = {}
    for hazard in hazards:
        by_kind.setdefault(hazard.missing, []).append(hazard)
    if Sync.UNFIXABLE in by_kind:
        raise hazard_error(op, by_kind[Sync.UNFIXABLE])
    place = _ahead_of_waits(op) if list(by_kind) == [Sync.FENCE] else op
    # A loop, a role or a return touches nothing itself, so the line of the last cause says more.
    located_at = op if isinstance(op, tw.Op) else hazards[-1].cause.access.op
    with before(place, located_at):
        return [_build(kind, by_kind[kind], state) for kind in sorted(by_kind)]


def _ahead_of_waits(op: ir.OpView) -> ir.OpView:
    """A fence costs nothing while a wgmma runs, and after its wait it would hold up the next one."""
    statements = list(block_of(op))
    at = statements.index(op)
    while at and isinstance(statements[at - 1], tw.WgmmaWait):
        at -= 1
    return statements[at]


def _build(kind: Sync, hazards: list[Hazard], state: InFlight) -> ir.OpView:
    # A wait spares only the newest groups, so the newest cause sets the count.
    spared = max(0, min(hazard.cause.age for hazard in hazards))
    match kind:
        case Sync.STORE_COMMIT:
            return tw.StoreCommit()
        case Sync.STORE_READ | Sync.STORE_WRITTEN:
            return tw.StoreWait(spared, written=kind is Sync.STORE_WRITTEN)
        case Sync.WGMMA_WAIT:
            return tw.WgmmaWait(spared)
        case Sync.TMEM_LOADS | Sync.TMEM_STORES:
            return tw.TmemWait(stores=kind is Sync.TMEM_STORES)
        case Sync.FENCE:
            return tw.ProxyFence()
    return _barrier(hazards, state)


def _barrier(hazards: list[Hazard], state: InFlight) -> tw.Barrier:
    widest = max(hazard.scope for hazard in hazards)
    if widest is Scope.WARP:
        return tw.Barrier(warp=True)
    # The prologue's one barrier also serves what would otherwise ask for a second.
    prologue = [pending for pending in state if pending.access.place.space in ("ring", "address")]
    cluster = widest is Scope.CLUSTER or any(pending.access.remote for pending in prologue)
    served = [*prologue, *(hazard.cause for hazard in hazards)]
    return tw.Barrier(cluster, tmem=any(pending.involves_tmem for pending in served))
