"""What passes may ask of an op, so that they need not know it by name.

An op declares an interface in one of two ways. The bindings allow an op one base class, so it can join one *family*,
which promises fields, and it can carry any number of *traits*, which are values:

    class Wgmma(Product, name="wgmma", stage=Stage.ASYNC):     # a family
        runs_on = RunsOn("wgmma")                              # a trait

    class StoreWait(GroupWait, name="store_wait", stage=Stage.ASYNC):
        @Awaits.computed                                       # a trait that depends on the op's fields
        def awaits(self) -> Awaits:
            return Awaits(Agent.TMA_STORE, self.pending, writes=self.written)

A pass asks for a family with `isinstance(op, Product)`, and for a trait with `Awaits.of(op)`, which takes any op and
gives None if it lacks the trait.
"""

import enum
from dataclasses import dataclass

from mlir import ir

from tilewright.dialect.attributes import INT
from tilewright.dialect.declare import Agent, Attribute, Effect, Op, Operand, Result, Trait, rule
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.types import bits_of, element_of, is_tile, shape_of

# Where an op may stand


@dataclass(frozen=True)
class RunsOn(Trait):
    """The op needs a unit that only some targets have: `wgmma`, `tcgen05`, `tma` or `cp_async`."""

    unit: str


@dataclass(frozen=True)
class TopLevel(Trait):
    """The op stands directly in the kernel's body, outside every loop, branch and role."""


@dataclass(frozen=True)
class TileStageOnly(Trait):
    """A pass must replace the op before the `async` stage."""


@dataclass(frozen=True)
class OneBlock(Trait):
    """The op acts once for a whole program, which must therefore be one block and not a cluster."""


# Asynchronous work, and how it ends


class Completion(enum.Enum):
    """How a role learns that an asynchronous access is over."""

    GROUP = "the op is a group of its own, and a wait counts groups"
    COMMITTED_GROUP = "a later op closes a group around it, and a wait counts groups"
    SLOT = "the slot that it fills becomes full only once it has landed"
    SIGNAL = "a slot that is handed over `after_mma` arrives only once it has finished"


COMPLETIONS = {
    Agent.WGMMA: Completion.GROUP,
    Agent.TMA_STORE: Completion.COMMITTED_GROUP,
    Agent.TMA_LOAD: Completion.SLOT,
    Agent.MMA: Completion.SIGNAL,
}


@dataclass(frozen=True)
class Asynchronous(Trait):
    """The op only starts its work, which `agent` carries on. `RunsOn` names the unit."""

    agent: Agent

    @property
    def completion(self) -> Completion:
        return COMPLETIONS[self.agent]


@dataclass(frozen=True)
class ClosesGroup(Trait):
    """The op ends a group of `agent`'s accesses, so that all earlier groups become one older."""

    agent: Agent


@dataclass(frozen=True)
class Awaits(Trait):
    """The op waits for the `reads` and the `writes` of `agent`, except those in the newest `pending` groups."""

    agent: Agent
    pending: int = 0
    reads: bool = True
    writes: bool = True

    def covers(self, agent: Agent, writes: bool, age: int) -> bool:
        """Whether an access is over after the wait, if `age` groups have been closed since its own."""
        return agent is self.agent and age >= self.pending and (self.writes if writes else self.reads)


class GroupWait(Op):
    """An op that waits until no more than the newest `pending` groups are unfinished."""

    pending = Attribute(INT)

    @rule("`pending` must be from 0 to 7")
    def pending_is_in_range(self) -> bool:
        return self.pending in range(8)


class End(enum.Enum):
    PRODUCER = "producer"
    CONSUMER = "consumer"


@dataclass(frozen=True)
class RingStep(Trait):
    """The op takes a slot at one `end` of its `ring`, if it is a `Take`, or hands one over, if it is a `Give`."""

    end: End


# Memory


class MemoryAccess(Op):
    """An op that reads or writes a box of `memory`, which begins at `offsets`."""

    memory: Operand[ir.Value]
    offsets: Operand[list[ir.Value]]

    @property
    def box(self) -> tuple[int, ...]:
        """The extents of what is touched. If there are fewer offsets, they are those of the last axes."""
        raise NotImplementedError

    @property
    def effect(self) -> Effect:
        """What the op does to `memory`."""
        return next(effect for memory, effect in self.effects() if memory == self.memory)

    @property
    def is_atomic(self) -> bool:
        """Whether the op updates memory so that its order among other atomic accesses does not matter."""
        return False

    @property
    def updates(self) -> bool:
        """Whether what the op leaves in memory depends on what was there."""
        return self.is_atomic

    @property
    def only_reads(self) -> bool:
        """Whether the op may be dropped if nothing uses its results."""
        return not any(effect.writes for _, effect in self.effects())


@dataclass(frozen=True)
class Ordering(Trait):
    """The op orders its role's accesses to global memory with those of other programs.

    If it `releases`, all earlier ones come before it. If it `acquires`, all later ones come after it.
    """

    acquires: bool
    releases: bool


class TensorView(Op):
    """An op whose `view` is part of the tensor `source`, or of a list of tensors."""

    source: Operand[ir.Value]
    view: Result[ir.Value]

    def view_axes(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """Given something for each axis of the source, the same for each axis of the view."""
        return axes

    @property
    def narrowed_axes(self) -> tuple[int, ...]:
        """The axes of the source along which the view may begin later or end sooner."""
        return ()

    @property
    def stepped_axes(self) -> dict[int, tuple[ir.Value, ir.Value]]:
        """The axes of the source along which the view skips elements, each with its start and its step."""
        return {}

    @property
    def new_extents(self) -> list[ir.Value] | None:
        """The view's extents, if its axes are not among those of the source."""
        return None


class BufferView(Op):
    """An op whose `view` names memory of its `source`."""

    source: Operand[ir.Value]
    view: Result[ir.Value]


class BufferDeclaration(Op):
    """An op that declares a `buffer` on the chip. With a `ring`, the buffer has one copy for each stage."""

    buffer: Result[ir.Value]
    ring: Operand[ir.Value | None]


# Arithmetic


class Product(Op):
    """An op that adds the matrix product of `a` and `b` to `acc`."""

    a: Operand[ir.Value]
    b: Operand[ir.Value]
    acc: Operand[ir.Value]

    @rule("the shapes must be MxK, KxN and MxN")
    def shapes_agree(self) -> bool:
        a, b, acc = shape_of(self.a), shape_of(self.b), shape_of(self.acc)
        if not (len(a) == len(b) == len(acc) == 2 and a[1] == b[0]):
            return False
        # A buffer may be padded, and in a pair each block holds half of b.
        return (a[0] == acc[0] or not is_tile(self.a)) and (b[1] == acc[1] or not is_tile(self.b))

    @rule("the operands must have one type, or both be fp8; f64 accumulates in f64, other floats in f32, i8 in i32")
    def types_agree(self) -> bool:
        a, b, acc = (str(element_of(value)) for value in (self.a, self.b, self.acc))
        alike = a == b or (a.startswith("f8") and b.startswith("f8"))
        if a.startswith("i"):
            return alike and a in ("i8", "i32") and acc == "i32"
        return alike and acc == ("f64" if a == "f64" else "f32")

    def is_like(self, other: "Product") -> bool:
        """Whether one kind of instruction computes both."""
        return bits_of(self.a) == bits_of(other.a) and BlockScaled.of(self) == BlockScaled.of(other)


@dataclass(frozen=True)
class BlockScaled(Trait):
    """The product multiplies each `block` of elements along K by a scale. With `is_fp4`, a byte holds two elements."""

    block: int
    is_fp4: bool

    def scales_for(self, operand_bytes: int) -> int:
        return operand_bytes * (1 + self.is_fp4) // self.block


@dataclass(frozen=True)
class NonNegative(Trait):
    """The op's results are integers that are never below zero."""


@dataclass(frozen=True)
class MultiplesOf(Trait):
    """Each of the op's results is a multiple of its one of the `divisors`."""

    divisors: tuple[int, ...]


# Register layouts. An op that changes the shape of its tiles declares a `LayoutTransfer`, from layouts/transfers.py.


@dataclass(frozen=True)
class Elementwise(Trait):
    """Each element of a result comes from the same element of the operands, so all the op's tiles have one layout.

    A thread must hold `pack` neighbours along the last axis together.
    """

    pack: int = 1

    def suits(self, layout: Layout, shape: tuple[int, ...]) -> bool:
        return layout.contiguous(len(shape) - 1) % self.pack == 0


@dataclass(frozen=True)
class SameLayout(Trait):
    """The tiles within each of the op's `groups` must have one layout.

    If `spreads`, they are computed in that layout; if not, they are converted for this op alone. `lean` refuses a
    layout in which threads hold many copies, since each would repeat much work. `along` is an axis whose elements are
    combined in order.
    """

    groups: list[list[ir.Value]]
    spreads: bool = True
    lean: bool = False
    along: int | None = None


@dataclass(frozen=True)
class ProjectedLayout(Trait):
    """An `operand` must be laid out as the first `axes` of `tile` are, with copies in threads that differ otherwise."""

    operand: Operand[ir.Value]
    tile: ir.Value
    axes: int

    def given(self, layout: Layout) -> Layout:
        """The operand's layout, from the tile's."""
        return layout.renumbered({axis: axis for axis in range(self.axes)})


@dataclass(frozen=True)
class Recomputable(Trait):
    """The op is cheap, and can give its result in any layout. If its operands can too, no conversion is needed."""
