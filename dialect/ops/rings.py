"""Ops for rings, by which one role passes buffers to another."""

from tilewright.dialect.attributes import FLAG, INT
from tilewright.dialect.declare import Attribute, Op, Operand, Result, Stage, rule
from tilewright.dialect.interfaces import (
    BufferView,
    End,
    RingStep,
    RunsOn,
    TopLevel,
)
from tilewright.dialect.ops.buffers import is_unset_or_aligned
from tilewright.dialect.types import (
    ANY_TMEM,
    RING,
    SHARED,
    SLOT,
)


class NewRing(Op, name="new_ring", stage=Stage.ASYNC):
    """A queue of `stages` slots. A producer acquires and commits each in turn; a consumer waits and releases.

    What the producer did before its commit happens before what the consumer does after its wait, and likewise from
    release to the next acquire. A `paired` ring spans a cluster: a slot is free only once all the blocks that share its
    loads have released it. If shared memory is short, placement lowers `stages` as far as `least`. It sets `offset`,
    where the ring's mbarriers lie.

    Several roles may each wait for and release every slot, which is then free once all have. They may only read it.

    With `overlap`, the ring has one TMem buffer, whose two copies share that many columns. See `tw.release_overlap`.
    """

    stages = Attribute(INT)
    ring = Result(RING)
    paired = Attribute(FLAG, False)
    least = Attribute(INT, None)
    offset = Attribute(INT, None)
    overlap = Attribute(INT, 0)

    top_level = TopLevel()

    @rule("there must be 1 to 32 stages and no fewer than `least`, and the offset must be a non-negative multiple of 8")
    def stages_are_in_range(self) -> bool:
        return 1 <= (self.least or 1) <= self.stages <= 32 and is_unset_or_aligned(self.offset, 8)

    @rule("an overlap must be a positive multiple of 16 columns, in a ring of two stages")
    def overlap_has_two_stages(self) -> bool:
        return not self.overlap or (self.stages == 2 and is_unset_or_aligned(self.overlap, 16))

    def keep_stages(self, count: int) -> None:
        """Forbids placement to go below so many. A ring without `least` loses none anyway."""
        self.least = self.least and max(self.least, count)


class Take(Op):
    """An op that blocks until the next slot of a ring is its role's to use."""

    ring = Operand(RING)
    slot = Result(SLOT)


class Acquire(Take, name="acquire", stage=Stage.ASYNC):
    """Waits until the ring's next slot is free."""

    ring_step = RingStep(End.PRODUCER)


class Wait(Take, name="wait", stage=Stage.ASYNC):
    """Waits until the ring's next slot is full."""

    ring_step = RingStep(End.CONSUMER)


class Skip(Op, name="skip", stage=Stage.ASYNC):
    """Passes over the ring's next slot, which another consumer takes.

    Before this role next waits, the other must have waited for the skipped slots and said so through another ring.
    """

    ring = Operand(RING)


class Give(Op):
    """An op that hands a slot to the other end of its ring.

    With `after_mma`, the slot is handed over once the role's earlier `tw.mma` ops have finished, without waiting.
    """

    ring = Operand(RING)
    slot = Operand(SLOT)
    after_mma = Attribute(FLAG, False)

    @RunsOn.computed
    def runs_on(self) -> RunsOn | None:
        return RunsOn("tcgen05") if self.after_mma else None


class Commit(Give, name="commit", stage=Stage.ASYNC):
    """Marks a slot as full, once the TMA loads and gathers issued into it have landed."""

    ring_step = RingStep(End.PRODUCER)


class Release(Give, name="release", stage=Stage.ASYNC):
    """Marks a slot as free."""

    ring_step = RingStep(End.CONSUMER)


class ReleaseOverlap(Op, name="release_overlap", stage=Stage.ASYNC):
    """Lets the producer have the other slot of a ring with an `overlap`.

    The consumer must have read the first and the last `overlap` columns of this slot's buffer, since either may be the
    shared ones. It reads the rest meanwhile, and then releases the slot.
    """

    ring = Operand(RING)
    slot = Operand(SLOT)

    runs_on = RunsOn("tcgen05")


class NoSlot(Op, name="no_slot", stage=Stage.ASYNC):
    """A slot whose release does nothing. It starts a loop that releases the previous iteration's slot."""

    slot = Result(SLOT)


class StageOf(BufferView, name="stage", stage=Stage.ASYNC, pure=True):
    """The copy of a ring's buffer that belongs to a slot."""

    source = Operand(SHARED | ANY_TMEM)
    slot = Operand(SLOT)
    view = Result(SHARED | ANY_TMEM)

    @rule("the source must be declared with a ring, and the view must have its type")
    def source_is_ring_buffer(self) -> bool:
        return getattr(self.source.owner, "ring", None) is not None and self.view.type == self.source.type

    @rule("the slot must be one of the buffer's own ring")
    def slot_is_of_same_ring(self) -> bool:
        return not isinstance(self.slot.owner, Take) or self.slot.owner.ring == self.source.owner.ring
