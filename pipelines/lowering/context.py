"""The state that all lowerings share: thread numbers, kernel parameters, and the values behind `tw` types.

A tile becomes one vector in each thread, a buffer its address, and a slot its index. Until every op is lowered the
old ops and types stay, joined to the new by casts, so that each lowering can still ask the analyses about them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from tilewright.core.launch import MapRecipe, Parameter
from tilewright.core.targets import WARP_SIZE, Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.layouts.registers import Digits, Layout
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import element_of, int_type, is_tile, layout_of, space_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.buffers import rings_of
from tilewright.pipelines.analysis.implied import converged_releases, tmem_fences
from tilewright.pipelines.analysis.phases import is_dependent
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.hardware.protocol import LateArrivals
from tilewright.pipelines.hardware.units import unit_of
from tilewright.pipelines.ir.integer import Condition, Index, Int, all_of, equal, index, value_of
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.ir.rewrite import at_start, block_arguments, emit, keep_rolled
from tilewright.pipelines.lowering.carried import add_before_branches, carry_as_structs, carry_as_words
from tilewright.pipelines.lowering.registers import pinned
from tilewright.pipelines.plugins import OUTSIDE_LOWERINGS, blamed_on

GENERIC, GLOBAL, SHARED, TMEM, CLUSTER = 0, 1, 3, 6, 7
ARENA_SYMBOL = "tw_arena"
# The mask of a multicast to a pair.
BOTH_BLOCKS = 0b11
# Ops of other dialects were built by a lowering, with their final types.
_RETYPED = ("arith.", "math.", "scf.", "ub.", "builtin.")
_DYNAMIC_INDEX = -(2**31)

Handler = Callable[["Lowering", Any], Any]
HANDLERS: dict[str, Handler] = {}
_HandlerT = TypeVar("_HandlerT", bound=Handler)
# What a handler returns to leave an upstream op as it is.
KEEP = object()


def lowers(*ops: Any) -> Callable[[_HandlerT], _HandlerT]:
    """Registers a function that builds an op's replacement and returns its results: None, one value or a list."""

    def register(handler: _HandlerT) -> _HandlerT:
        is_ours = handler.__module__.startswith("tilewright.")
        for name in (op.OPERATION_NAME for op in ops):
            HANDLERS[name] = handler if is_ours else blamed_on(f"the lowering of {name}")(handler)
        OUTSIDE_LOWERINGS.extend([] if is_ours else [handler])
        return handler

    return register


def pointer_type(space: int) -> ir.Type:
    return llvm.PointerType.get(space)


def storage_type(element: ir.Type) -> ir.Type:
    """LLVM has no fp8, so it travels as i8."""
    return int_type(8) if isinstance(element, ir.FloatType) and element.width == 8 else element


def lowered_type(old: ir.Type) -> ir.Type:
    if is_tile(old):
        return ir.VectorType.get([layout_of(old).register_count], storage_type(element_of(old)))
    return int_type() if space_of(old) in ("shared", "tmem") or str(old) == "!tw.slot" else storage_type(old)


def cast(value: ir.Value, to: ir.Type) -> ir.Value:
    return value if value.type == to else emit("builtin.unrealized_conversion_cast", [value], to)


def as_result(number: Index, result: ir.Value) -> ir.Value:
    """A number in the width of the result that it replaces."""
    return value_of(number, result.type.width)


def advance(pointer: ir.Value, distance: Index, element: ir.Type | None = None) -> ir.Value:
    """A pointer moved by a number of elements, or of bytes."""
    if isinstance(distance, int) and distance == 0:
        return pointer
    step = value_of(distance, distance.value.type.width if isinstance(distance, Int) else 64)
    return llvm.GEPOp(pointer.type, pointer, [step], [_DYNAMIC_INDEX], element or int_type(8), None).result


@contextlib.contextmanager
def rolled_loop(start: Index, stop: Index, step: int) -> Iterator[Int]:
    """Builds a loop that is too rarely run to be worth unrolling."""
    loop = scf.ForOp(value_of(start), value_of(stop), value_of(step))
    keep_rolled(loop)
    with ir.InsertionPoint(loop.body):
        yield Int(loop.induction_variable)
        scf.YieldOp([])


def special_register(name: str) -> Int:
    return Int(emit(f"nvvm.read.ptx.sreg.{name}", [], int_type()))


def shuffle(word: ir.Value, lane: Index, kind: nvvm.ShflKind) -> ir.Value:
    farthest = 0 if kind is nvvm.ShflKind.up else WARP_SIZE - 1
    return nvvm.ShflOp(word.type, value_of(-1), word, value_of(lane), value_of(farthest), kind).result


def digit_coordinates(number: Index, digits: Digits, rank: int) -> list[Index]:
    coordinates: list[Index] = [0] * rank
    for position, digit in enumerate(digits):
        if digit.axis is not None:
            coordinates[digit.axis] += (number if position == len(digits) - 1 else number % digit.size) * digit.stride
        number = number // digit.size
    return coordinates


def _is_first_copy(number: Index, digits: Digits) -> Condition:
    conditions = []
    for digit in digits:
        conditions.append(digit.axis is not None or equal(number % digit.size, 0))
        number = number // digit.size
    return all_of(*conditions)


class Lowering:
    """`role` is the one being lowered. In a `solo` role a single thread runs everything."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.target = kernel, kernel.target
        self.tensors, self.rings = GlobalAccesses(kernel), rings_of(kernel)
        self.tmem_fences, self.converged_releases = tmem_fences(kernel), converged_releases(kernel)
        self.whole, self.roles, self.cluster = kernel.whole, kernel.roles, kernel.cluster
        # The roles in which TMA reaches a tensor that the kernel writes.
        copies = [op for op in kernel.walk(tw.TmaCopy) if not self.tensors.is_constant(op)]
        self.roles_with_copies = {kernel.role_around(op) for op in copies}
        # Each role's last use of the workspace's counters for the grid, and the bits of each such counter.
        counting = kernel.walk((tw.GridArrive, tw.GridWait, tw.NextTile))
        counting = [op for op in counting if not isinstance(op, tw.NextTile) or op.counter]
        self.last_counting = {kernel.role_around(op): op for op in counting}
        # Those that are waits outside any loop or branch. Each gets whether its role was the last to be done.
        self.final_waits: dict[ir.OpView, ir.Value | None] = {
            op: None for role, op in self.last_counting.items() if isinstance(op, tw.GridWait) and op in [*role.block]
        }
        self.counters = dict(
            (present(op.counter), op.number.type.width) if isinstance(op, tw.NextTile) else (0, 32) for op in counting
        )
        self.role: Role = self.whole
        self.solo = False
        self.dependent = is_dependent(kernel)
        self.parameters: dict[Parameter, ir.Value] = {}
        # What is not a single value: each view, ring and region, and the operand behind a wgmma's result.
        self.objects: dict[ir.Value, Any] = {}
        # For the block of each role that must itself report the end of its copies.
        self.late_arrivals: dict[ir.Block, LateArrivals] = {}
        self._values: dict[ir.Value, ir.Value] = {}
        self._lowered: list[ir.OpView] = []
        acting = (op for op in kernel.body if op.regions or (isinstance(op, tw.Op) and not op.pure))
        self.barrier_after_rings = next((op for op in acting if not isinstance(op, tw.NewRing | tw.Alloc)), None)
        paired = any(op.paired for op in kernel.walk(tw.Mma))
        self.cta_group = nvvm.CTAGroupKind.CTA_2 if paired else nvvm.CTAGroupKind.CTA_1
        with at_start(kernel.body, kernel.function):
            self.block_thread = special_register("tid.x")
            self.lane = self.block_thread % WARP_SIZE
            # The shuffle tells ptxas that the number is the same across the warp, so it can use uniform registers.
            self.block_warp = Int(shuffle(value_of(self.block_thread // WARP_SIZE), 0, nvvm.ShflKind.idx))
            self._arena = llvm.AddressOfOp(pointer_type(SHARED), ARENA_SYMBOL).result

    def lower(self, ops: Iterable[ir.OpView]) -> None:
        """Lowers ops where they stand. They are erased later, all together."""
        for op in ops:
            handler = HANDLERS.get(op.operation.name)
            if handler is None and isinstance(op, tw.Op):
                # A unit's lowerings are loaded only for targets that have it, so this says which op cannot run.
                unit_of(self.target, op)
                raise error_at(
                    op, f"{op.name} has no lowering", help="give it one with @lowers, or replace it in a pass"
                )
            if handler is None:
                for region in op.regions:
                    for block in region:
                        self.lower(list(block))
                continue
            with ir.InsertionPoint(op), op.location:
                built = handler(self, op)
                if built is KEEP:
                    continue
            if built is not None:
                self._values.update(zip(op.results, built if isinstance(built, list) else [built], strict=True))
            self._lowered.append(op)

    def finish(self) -> None:
        """Erases the lowered ops, and gives every remaining value its new type."""
        for old, new in self._values.items():
            while new in self._values:
                new = self._values[new]
            old.replace_all_uses_with(new)
        for op in reversed(self._lowered):
            op.erase()
        retyped: dict[ir.Type, ir.Type] = {}
        upstream = [op for op in walk(self.kernel.body) if op.operation.name.startswith(_RETYPED)]
        for op in upstream:
            values = [*op.results, *block_arguments(op)] if op.regions else op.results
            for value in values:
                kind = value.type
                if kind not in retyped:
                    retyped[kind] = lowered_type(kind)
                value.set_type(retyped[kind])
        add_before_branches(upstream)
        carry_as_words(upstream)
        carry_as_structs(upstream)

    def require(self, feature: Feature, op: ir.OpView) -> None:
        """Refuses an op that has no lowering without a feature, if the target lacks it."""
        if not self.target.has(feature):
            raise error_at(op, f"{op.operation.name} cannot run on {self.target}, which has no {feature.value}")

    def get(self, value: ir.Value) -> ir.Value:
        """The lowered form of a tile, a buffer, a slot or a scalar."""
        return self._values.get(value) or cast(value, lowered_type(value.type))

    def address(self, buffer: ir.Value) -> Index:
        """A buffer's offset in the arena or its address in TMem, or a slot's index."""
        return index(self.get(buffer))

    def is_constant(self, access: tw.MemoryAccess) -> bool:
        """Whether nothing writes a tensor while this kernel is resident. Its predecessor might, if it is dependent."""
        return self.tensors.is_constant(access) and not self.dependent

    def shared(self, offset: Index) -> ir.Value:
        return advance(self._arena, offset)

    def shared_for_one_lane(self, offset: Index) -> ir.Value:
        """Call it ahead of the branch. If one lane alone names the arena, the loops around lose uniform registers."""
        return advance(pinned([self._arena])[0], offset)

    def parameter(self, kind: Any, position: int, axis: int = 0, recipe: MapRecipe | None = None) -> ir.Value:
        key, argument = Parameter(kind, position, axis, recipe), self.kernel.arguments[position]
        if key not in self.parameters:
            types = {
                "pointer": pointer_type(GLOBAL),
                "table": pointer_type(GLOBAL),
                "map": pointer_type(GENERIC),
                "length": int_type(),
                "scalar": storage_type(ir.Type.parse(argument.dtype.mlir)),
            }
            of_type = types.get(kind, int_type(64 if argument.wide else 32))
            self.parameters[key] = self.kernel.body.add_argument(of_type, self.kernel.function.location)
        return self.parameters[key]

    def settle_arrivals(self) -> None:
        """Before the role blocks or ends, it reports its copies, since a consumer may be waiting for them."""
        if arrivals := self.late_arrivals.get(self.role.block):
            arrivals.settle()

    @property
    def workspace(self) -> ir.Value:
        if (key := Parameter("workspace", 0)) not in self.parameters:
            self.parameters[key] = self.kernel.body.add_argument(pointer_type(GLOBAL), self.kernel.function.location)
        return self.parameters[key]

    @property
    def warp(self) -> Index:
        return 0 if self.role.warps == 1 else self.block_warp - self.role.first_warp

    @property
    def thread(self) -> Index:
        return 0 if self.solo else self.block_thread - self.role.first_warp * WARP_SIZE

    @property
    def threads(self) -> int:
        return 1 if self.solo else self.role.warps * WARP_SIZE

    @property
    def rank(self) -> Index:
        return special_register("cluster.ctarank") if self.cluster > 1 else 0

    @property
    def is_issuer(self) -> Condition:
        """Whether this is the one thread of the role that issues TMA copies and MMAs."""
        return equal(self.thread, 0)

    @property
    def is_elected(self) -> Condition:
        """Whether this is the one thread that acts for its warp. It is the same one each time."""
        return self.solo or self.elect()

    def elect(self) -> Condition:
        """Chooses one lane of a converged warp."""
        if not self.target.has(Feature.ELECTION):
            return equal(self.lane, 0)
        elected: ir.Value = nvvm.ElectSyncOp(int_type(1)).result
        return elected

    def _numbers(self, layout: Layout) -> list[tuple[Index, Digits]]:
        return [
            (self.lane, layout.lanes),
            (self.warp, layout.warps),
            (self.rank if layout.blocks else 0, layout.blocks),
        ]

    def coordinates(self, layout: Layout, rank: int) -> list[Index]:
        """The coordinates of this thread's first register."""
        parts = [digit_coordinates(number, digits, rank) for number, digits in self._numbers(layout)]
        return [functools.reduce(lambda a, b: a + b, along) for along in zip(*parts, strict=True)]

    def is_first_copy(self, layout: Layout, across_blocks: bool) -> Condition:
        """Of threads that hold the same elements, whether this is the one that writes them."""
        return all_of(*(_is_first_copy(*level) for level in self._numbers(layout)[: 2 + across_blocks]))


class Variable:
    """A number that each thread keeps for itself. LLVM makes it a register only if it is declared before any branch."""

    def __init__(self, lowering: Lowering) -> None:
        with at_start(lowering.kernel.body, lowering.kernel.function):
            self._place = llvm.AllocaOp(pointer_type(GENERIC), value_of(1), ir.TypeAttr.get(int_type())).result
            self.set(0)

    def get(self) -> Int:
        return Int(llvm.LoadOp(int_type(), self._place).result)

    def set(self, number: Index) -> None:
        llvm.StoreOp(value_of(number), self._place)
