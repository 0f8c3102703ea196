"""Lowers rings. A ring is a full and an empty mbarrier for each stage."""

import itertools

from mlir import ir
from mlir.dialects import nvvm

from tilewright.core.targets import WARP_SIZE
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent, present
from tilewright.dialect.interfaces import Asynchronous, Completion
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import int_type
from tilewright.pipelines.analysis.footprint import MBARRIER_BYTES
from tilewright.pipelines.analysis.legality import is_solo
from tilewright.pipelines.hardware.units import copy_method_of, tmem_mma_of
from tilewright.pipelines.ir.integer import Condition, Index, Int, all_of, choose, equal, less, value_of
from tilewright.pipelines.ir.kernel import Role
from tilewright.pipelines.ir.rewrite import emit, only_if, users
from tilewright.pipelines.lowering.barriers import sync_role, sync_warp, wait_for_phase
from tilewright.pipelines.lowering.context import Lowering, Variable, lowers
from tilewright.pipelines.lowering.shared_access import in_block


class _End:
    """One end of a ring: the barriers that it waits on, and the stage and the lap that it has come to."""

    def __init__(self, lowering: Lowering, barriers: int) -> None:
        self.barriers, self.stage, self.lap = barriers, Variable(lowering), Variable(lowering)

    def advance(self, stages: int) -> None:
        stage, lap = self.stage.get(), self.lap.get()
        wraps = equal(stage, stages - 1)
        self.stage.set(choose(wraps, 0, stage + 1))
        self.lap.set(choose(wraps, lap ^ 1, lap))


def _copies_into(acquire: tw.Acquire) -> list[tw.Op]:
    """The asynchronous copies that fill a slot."""
    stages = [user for user in users(acquire.slot) if isinstance(user, tw.StageOf)]
    accesses = [(user, Asynchronous.of(user)) for stage in stages for user in users(stage.view)]
    return [op for op, work in accesses if work and work.completion is Completion.SLOT]


def _senders(acquire: tw.Acquire) -> set[int]:
    """The other blocks whose multicasts fill a slot, each as the bits in which its rank differs."""
    return {rank for copy in _copies_into(acquire) if isinstance(copy, tw.TmaLoad) for rank in copy.receivers[1:]}


def _hands_over_after_mma(steps: list[ir.OpView]) -> bool:
    return any(isinstance(step, tw.Give) and step.after_mma for step in steps)


class RingState:
    """In a ring that feeds a two-block MMA, only the first block consumes; in the MMA's own, only it produces."""

    def __init__(self, lowering: Lowering, op: tw.NewRing) -> None:
        self._lowering, self.ends = lowering, lowering.rings[op.ring]
        # Copies that overlap have one pair of barriers, whose phases they take in turn.
        self.overlaps = bool(op.overlap)
        self.stages, self.paired = 1 if self.overlaps else op.stages, op.paired
        offset = present(op.offset)
        self.consumer = _End(lowering, offset)
        self.producer = _End(lowering, offset + op.stages * MBARRIER_BYTES)
        self.expected_bytes = Variable(lowering)
        acquires = {step for step in self.ends.producing if isinstance(step, tw.Acquire)}
        copies = [copy for acquire in acquires for copy in _copies_into(acquire)]
        # A block may release a slot to its peer only after the peer has acquired it. A multicast implies that;
        # where some slot has none, each producer arrives at all its peers.
        senders = [_senders(acquire) for acquire in acquires]
        self.peers = sorted({0, *itertools.chain(*senders)}) if any(senders) else [0, 1]
        self.in_step = bool(self.paired and any(senders) and min(map(len, senders)) < len(self.peers) - 1)
        self.producer_role = self.ends.role(lowering.kernel, producer=True)
        # A ring with several consumers is of none of the special kinds below.
        self._consumers = self.ends.consumers(lowering.kernel)
        self.consumer_role = next(iter(self._consumers))
        # Whether each thread's own copies arrive for it.
        self.follows_threads = any(isinstance(copy, tw.AsyncLoad) for copy in copies)
        # If those threads also use the slots, a barrier frees one. On Ampere, an arrival is a fence and an atomic.
        self.is_private = self.follows_threads and self.producer_role == self.consumer_role
        # One thread need not tell itself that a slot is full.
        is_one_role = self.producer_role == self.consumer_role
        self.is_always_full = self.ends.only_paces_mmas and is_one_role and is_solo(self.producer_role)
        # Whether the producer must itself report that some of its copies have landed.
        self.has_late_arrivals = False
        for method in {copy_method_of(lowering.target, copy) for copy in copies}:
            if arrivals := method.late_arrivals(lowering):
                lowering.late_arrivals.setdefault(self.producer_role.block, arrivals)
                self.has_late_arrivals = True

    @property
    def is_joint(self) -> bool:
        """Whether both blocks' loads complete on the first block's barriers."""
        return bool(self.paired and self.consumer_role.leader)

    @property
    def is_filled_by_both_blocks(self) -> bool:
        """Whether the threads of both blocks write a slot, for the first block's MMAs."""
        return self.is_joint and Agent.TMA_LOAD not in self.ends.agents and not self.producer_role.leader

    def expect(self, size: Index) -> None:
        self.expected_bytes.set(self.expected_bytes.get() + size)

    def barrier(self, end: _End, stage: Index) -> ir.Value:
        return self._lowering.shared(end.barriers if self.overlaps else stage * MBARRIER_BYTES + end.barriers)

    def arrival_barrier(self, end: _End, stage: Index) -> ir.Value:
        """For one lane of a warp. With one stage its address is a constant, which would name the arena."""
        is_constant = self.stages == 1 and not self._lowering.solo
        return self._lowering.shared_for_one_lane(end.barriers) if is_constant else self.barrier(end, stage)

    def arrivals(self, producing: bool) -> int:
        """How many arrivals complete a phase: one from each warp, or one from the tensor cores, of each block.

        A warp that reports its own copies arrives again when they have landed.
        """
        roles = {self.producer_role: self.ends.producing} if producing else self._consumers
        return sum(self._arrivals_from(role, ops, producing) for role, ops in roles.items())

    def _arrivals_from(self, role: Role, ops: list[ir.OpView], producing: bool) -> int:
        by_mma = {op.after_mma for op in ops if isinstance(op, tw.Give)}
        if len(by_mma) > 1:
            raise error_at(
                self.ends.ring, "at each end of a ring, either all slots are handed over after_mma or none is"
            )
        both_produce = self.in_step or self.is_filled_by_both_blocks
        from_both_blocks = both_produce if producing else self.paired and not role.leader
        blocks = len(self.peers) if from_both_blocks else 1
        arrivers = 1 if True in by_mma else role.warps * (WARP_SIZE if producing and self.follows_threads else 1)
        times = 2 if producing and self.has_late_arrivals else 1
        return blocks * arrivers * times


def ring_state(lowering: Lowering, ring: ir.Value) -> RingState:
    return lowering.objects[ring]


@lowers(tw.NewRing)
def _new_ring(lowering: Lowering, op: tw.NewRing) -> None:
    if not lowering.rings[op.ring].producing:
        return
    ring = lowering.objects[op.ring] = RingState(lowering, op)
    with only_if(lowering.is_issuer):
        for stage in range(ring.stages):
            nvvm.MBarrierInitOp(ring.barrier(ring.consumer, stage), value_of(ring.arrivals(producing=True)))
            nvvm.MBarrierInitOp(ring.barrier(ring.producer, stage), value_of(ring.arrivals(producing=False)))
        # TMA and the tensor cores reach an mbarrier in the generic proxy, so within a block a barrier is enough.
        if lowering.cluster > 1 and op == [ends.ring for ends in lowering.rings.values() if ends.producing][-1]:
            nvvm.FenceMbarrierInitOp()


@lowers(tw.Acquire, tw.Wait)
def _take(lowering: Lowering, op: tw.Take) -> ir.Value:
    return _next_stage(lowering, ring_state(lowering, op.ring), isinstance(op, tw.Acquire))


def _next_stage(lowering: Lowering, ring: RingState, producing: bool) -> ir.Value:
    end = ring.producer if producing else ring.consumer
    stage, lap = end.stage.get(), end.lap.get()
    # A fresh barrier counts as having completed phase 1, so the producer's first lap does not wait.
    barrier, parity = ring.barrier(end, stage), value_of(lap ^ int(producing))
    if arrivals := lowering.late_arrivals.get(lowering.role.block):
        arrivals.settle_unless_complete(barrier, parity)
    if producing and ring.is_private:
        sync_role(lowering)
    elif producing or not ring.is_always_full:
        wait_for_phase(lowering, barrier, parity, acquires_cluster=not producing and ring.is_filled_by_both_blocks)
    end.advance(ring.stages)
    follows_mma = not producing and _hands_over_after_mma(ring.ends.producing)
    if ring.ends.holds_tmem or follows_mma:
        tmem_mma_of(lowering.target, ring.ends.ring).fence(after_sync=True)
    return (lap if ring.overlaps else stage).value


@lowers(tw.Skip)
def _skip(lowering: Lowering, op: tw.Skip) -> None:
    if ring := lowering.objects.get(op.ring):
        ring.consumer.advance(ring.stages)


@lowers(tw.NoSlot)
def _no_slot(lowering: Lowering, op: tw.NoSlot) -> ir.Value:
    return value_of(-1)


@lowers(tw.Commit, tw.Release, tw.ReleaseOverlap)
def _give(lowering: Lowering, op: tw.Give | tw.ReleaseOverlap) -> None:
    ring, stage = ring_state(lowering, op.ring), lowering.address(op.slot)
    producing = isinstance(op, tw.Commit)
    barrier = ring.arrival_barrier(ring.consumer if producing else ring.producer, stage)
    # A slot that a loop carries may be `tw.no_slot`.
    is_slot: Condition = isinstance(op.slot.owner, tw.Take) or less(-1, stage)
    if isinstance(op, tw.Give) and op.after_mma:
        with only_if(all_of(lowering.is_issuer, is_slot)):
            tmem_mma_of(lowering.target, op).arrive_when_done(lowering, barrier, in_both_blocks=ring.paired)
        return
    if ring.is_always_full if producing else ring.is_private:
        return
    if producing and ring.follows_threads:
        nvvm.CpAsyncMBarrierArriveOp(barrier, noinc=True)
        return
    if ring.ends.holds_tmem:
        tmem_mma_of(lowering.target, op).fence(after_sync=False)
    if ring.overlaps and isinstance(op, tw.Release):
        # The next slot's overlap is released only after this, and tells the producer of both.
        return
    if op not in lowering.converged_releases:
        sync_warp(lowering)
    lane = 0 if lowering.solo else lowering.lane
    if producing and Agent.TMA_LOAD in ring.ends.agents:
        _commit_bytes(lowering, ring, barrier, lane)
        if ring.has_late_arrivals:
            lowering.late_arrivals[lowering.role.block].defer(stage * MBARRIER_BYTES + ring.consumer.barriers)
    elif producing and ring.is_filled_by_both_blocks:
        with only_if(equal(lane, 0)):
            nvvm.MBarrierArriveOp(None, in_block(barrier, 0), scope=nvvm.MemScopeKind.CLUSTER)
    elif producing or not ring.paired:
        with only_if(all_of(equal(lane, 0), is_slot)):
            nvvm.MBarrierArriveOp(None, barrier)
    else:
        # The slot of a paired ring is released to each block that produces.
        blocks = 1 if ring.producer_role.leader else len(ring.peers)
        for peer in range(blocks) if lowering.solo else [lane]:
            with only_if(all_of(less(peer, blocks), is_slot)):
                nvvm.MBarrierArriveOp(None, in_block(barrier, _rank_of(lowering, ring, peer)))


def _rank_of(lowering: Lowering, ring: RingState, peer: Index) -> Index:
    if lowering.cluster == 2:
        return peer
    nibbles = sum(bits << 4 * at for at, bits in enumerate(ring.peers))
    return lowering.rank ^ (Int(emit("arith.shrui", [value_of(nibbles), value_of(peer * 4)], int_type())) & 7)


def _commit_bytes(lowering: Lowering, ring: RingState, barrier: ir.Value, lane: Index) -> None:
    """Bytes may land before they are expected, because the phase cannot end without this arrival."""
    expected = choose(lowering.is_issuer, ring.expected_bytes.get() * (1 + ring.is_joint), 0)
    with only_if(all_of(equal(lane, 0), not ring.is_joint or equal(lowering.rank, 0))):
        nvvm.MBarrierArriveExpectTxOp(None, barrier, value_of(expected))
        for bits in ring.peers[1:] if ring.in_step else ():
            nvvm.MBarrierArriveOp(None, in_block(barrier, lowering.rank ^ bits))
    ring.expected_bytes.set(0)


def drain_rings(lowering: Lowering) -> None:
    """Ends a producer by waiting for the releases that could otherwise arrive after its block has exited."""
    lowering.settle_arrivals()
    for ring in (state for state in lowering.objects.values() if isinstance(state, RingState)):
        outlives_block = ring.paired or _hands_over_after_mma(ring.ends.consuming)
        if outlives_block and ring.producer_role == lowering.role:
            for _ in range(ring.stages):
                _next_stage(lowering, ring, producing=True)
