"""What passes, analyses and shared lowerings may ask of a unit."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from mlir import ir

from tilewright.core.dtypes import DTYPES, DType
from tilewright.core.targets import MmaUnit, Target
from tilewright.core.widths import elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import BlockScaled
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.types import bits_of, element_of, shape_of
from tilewright.pipelines.ir.integer import Index
from tilewright.pipelines.ir.kernel import Kernel, Role

if TYPE_CHECKING:
    from tilewright.dialect.layouts.shared import SharedLayout
    from tilewright.pipelines.analysis.views import GlobalAccesses
    from tilewright.pipelines.hardware.operands import SharedOperands
    from tilewright.pipelines.lowering.context import Lowering

GlobalRead = tw.Load | tw.Gather


class Latency(NamedTuple):
    """An estimate for one operation on one SM.

    Warps issue so many `instructions`. The unit is then `busy` for some cycles, in which it can start nothing else.
    A reader can have the result once it is `ready`, in cycles from the start.
    """

    instructions: int
    busy: int
    ready: int


class Unit(ABC):
    """One unit of one target. Importing its module registers the lowerings of the ops that run on it."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def problem(self, kernel: Kernel, op: tw.Op, role: Role) -> str | None:
        """Why the unit cannot run one of its own ops as it stands, or None."""

    def check(self, kernel: Kernel) -> None:  # noqa: B027  (most units have no such rule)
        """Raises if the kernel breaks a rule that spans several ops."""

    def prepare(self, kernel: Kernel) -> None:  # noqa: B027  (most units need nothing)
        """Rewrites a verified kernel before any of its ops is lowered."""

    def around_role(self, lowering: Lowering) -> contextlib.AbstractContextManager[None]:
        """Builds what the unit needs before and after the ops of the role that is about to be lowered."""
        return contextlib.nullcontext()

    def prologue(self, lowering: Lowering) -> None:  # noqa: B027  (most units need none)
        """Builds what the unit needs at the start of a kernel whose other ops have been lowered."""


class MmaFamily(Unit):
    """A family of tensor-core instructions. `facts` is its part of the target's description."""

    # The fewest rows of an accumulator that are worth a group of warps of their own.
    group_rows: ClassVar[int]

    def __init__(self, target: Target, facts: MmaUnit) -> None:
        super().__init__(target)
        self.facts = facts
        self._elements = {DTYPES[name].mlir for name in self.facts.dtypes}

    def obstacle(self, op: tw.Product, warps: int) -> str | None:
        """Why so many warps must compute a product with ordinary arithmetic, or None."""
        element, depth = str(element_of(op.a)), shape_of(op.a)[1]
        if element == "f32" and isinstance(op, tw.Dot) and not op.tf32:
            return "f32 keeps full precision unless tf32=True"
        if scaled := BlockScaled.of(op):
            if not self.facts.has_block_scales:
                return f"the tensor cores of {self.target} take no block scales"
            if scaled.block == 16 and not scaled.is_fp4:
                return "the tensor cores take blocks of 16 only with fp4"
        elif element not in self._elements:
            return f"the tensor cores of {self.target} do not take {element}"
        if depth % (step := self.depth_step(op)):
            each = 2 if scaled and scaled.is_fp4 else 1
            return f"K is {depth * each}, and the tensor cores take multiples of {step * each}"
        if warps % self.facts.warps:
            return f"the tensor cores need a multiple of {self.facts.warps} warps"
        return None

    def depth_step(self, op: tw.Product) -> int:
        """How much of K one instruction takes."""
        return elements_in(self.facts.depth_bytes, bits_of(op.a))

    def is_better_swapped(self, kernel: Kernel, dot: tw.Dot) -> bool:
        """Whether the transposed product would spare an operand a trip through shared memory."""
        return False

    @abstractmethod
    def lower_dot(self, kernel: Kernel, dot: tw.Dot, operands: SharedOperands, tensors: GlobalAccesses) -> None:
        """Replaces a dot that has no obstacle with the family's own ops, awaited at once."""

    @abstractmethod
    def latency(self, rows: int, columns: int, depth: int, dtype: DType, left_in_shared: bool = True) -> Latency:
        """Of a product of `rows` by `depth` and `depth` by `columns`, in a dtype that the family takes."""


class RegisterMma(MmaFamily):
    """A family that accumulates in registers, so the compute warps issue its instructions themselves."""

    @abstractmethod
    def accumulator_layout(self, op: tw.Product, warps: int) -> Layout: ...

    @abstractmethod
    def operand_layouts(self, op: tw.Product, warps: int) -> dict[int, Layout]:
        """For the operands that may be in registers, by their positions."""


class TmemMma(MmaFamily):
    """A family that accumulates in tensor memory. It owns that memory, and any one thread can issue its MMAs."""

    @abstractmethod
    def can_join(self, op: tw.Product) -> bool:
        """Whether one instruction could compute this product for both blocks of a pair."""

    @abstractmethod
    def access_layout(self, access: tw.Access, warps: int) -> Layout:
        """The layout in which a tile moves to or from tensor memory."""

    @abstractmethod
    def is_direct(self, access: tw.Access, warps: int) -> bool:
        """Whether the warps can make an access to tensor memory without a detour through shared memory."""

    @abstractmethod
    def lower_load(self, lowering: Lowering, op: tw.Load) -> ir.Value: ...

    @abstractmethod
    def lower_store(self, lowering: Lowering, op: tw.Store) -> None: ...

    @abstractmethod
    def fence(self, after_sync: bool) -> None:
        """Builds the fence that orders tensor memory with the synchronisation next to it."""

    @abstractmethod
    def arrive_when_done(self, lowering: Lowering, barrier: ir.Value, in_both_blocks: bool) -> None:
        """Builds an arrival at an mbarrier, which happens once this thread's earlier MMAs have finished."""


class LateArrivals(ABC):
    """Reports to a slot's barrier that a role's copies have landed, where the hardware does not."""

    @abstractmethod
    def defer(self, barrier_offset: Index) -> None:
        """Ends the copies into one slot, whose barrier is then owed an arrival from each warp."""

    @abstractmethod
    def settle(self) -> None:
        """Waits for the copies, and makes the arrival that is owed."""

    @abstractmethod
    def settle_unless_complete(self, barrier: ir.Value, parity: ir.Value) -> None:
        """Settles before the role blocks on a barrier, since whoever would unblock it may be waiting for the copies."""


class CopyMethod(Unit):
    """A way to copy between global and shared memory while the threads do something else."""

    # How many warps issue its loads.
    issuing_warps: ClassVar[int]

    @abstractmethod
    def serves(self, read: GlobalRead) -> bool:
        """Whether this is the kind of read that the unit makes."""

    @abstractmethod
    def load_obstacle(
        self, kernel: Kernel, read: GlobalRead, layout: SharedLayout, tensors: GlobalAccesses
    ) -> str | None:
        """Why other warps cannot make a read ahead of its use, into a buffer of this layout, or None."""

    @abstractmethod
    def can_fill(self, kernel: Kernel, read: GlobalRead, filling: tw.Store) -> bool:
        """Whether the unit can put a read's tile straight where `filling` stores it."""

    def recomputed(self, read: GlobalRead) -> set[ir.OpView]:
        """The ops on tiles that the issuing warps repeat for themselves, to learn what a read asks for."""
        return set()

    @abstractmethod
    def start_load(self, kernel: Kernel, read: GlobalRead, buffer: ir.Value, corner: tuple[int, ...]) -> None:
        """Builds the op that starts a read into one stage of a ring's buffer, at the corner of `filling`, if any."""

    def can_multicast(self, copy: tw.MemoryAccess, blocks: int = 2) -> bool:
        """Whether so many blocks could each fetch a share of one of the unit's loads, for all."""
        return False

    def late_arrivals(self, lowering: Lowering) -> LateArrivals | None:
        """None if the hardware tells a slot's barrier when the bytes have landed."""
        return None

    @abstractmethod
    def latency(self, rows: int, columns: int, dtype: DType) -> Latency:
        """Of a load of `rows` dense runs of `columns` elements."""
