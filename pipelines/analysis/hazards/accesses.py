"""What each op touches once memory is placed, and whether two such accesses can collide."""

import itertools
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass

from mlir import ir

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent
from tilewright.dialect.interfaces import MemoryAccess, Ordering, Product
from tilewright.dialect.types import is_tile, layout_of, shape_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.buffers import buffer_effects, declarations, slot_of
from tilewright.pipelines.analysis.coalescing import warp_patch
from tilewright.pipelines.analysis.places import Place, place_of
from tilewright.pipelines.analysis.views import GlobalAccesses, are_apart, is_global_access, may_follow
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import constant_of

# Stands for the other blocks of a cluster, until a barrier shows that they have started.
STARTING = Place("starting")
# Stands for the other roles, until a barrier shows that they have finished.
OTHER_ROLES = Place("roles")
# Stands for what other programs have released, until a barrier passes an acquire on to all the threads.
ACQUIRED = Place("acquired")
# The ops in which each thread moves the elements that it holds, within its own block.
_BoxLoad = tw.TmaLoad | tw.AsyncLoad
_Transfer = tw.Load | tw.Store


@dataclass(frozen=True, eq=False)
class PlacedAccess:
    """One effect of an op on one place."""

    op: ir.OpView
    place: Place
    writes: bool
    agent: Agent = Agent.THREADS
    slot: ir.Value | None = None
    # It reaches, or must be seen by, the other blocks of the cluster.
    remote: bool = False
    # The other blocks must be running by now.
    needs_peers: bool = False
    # Later accesses must be ordered after it.
    lingers: bool = True


class KernelAccesses:
    """The accesses of each op of a kernel. `rank` numbers them in program order."""

    def __init__(self, kernel: Kernel, paired: bool) -> None:
        self.tensors = GlobalAccesses(kernel)
        # The blocks of a pair work on different tiles, and of those that hand in parts only the first writes.
        self.cluster_shares_tensors = kernel.cluster > 1 and not paired and not kernel.walk(tw.HandIn)
        self._has_phases = bool(kernel.walk(tw.GridWait))
        self._pair_shares_tmem = any(op.paired for op in kernel.walk(tw.Mma))

        self._by_op: dict[ir.OpView, list[PlacedAccess]] = {}
        if self.cluster_shares_tensors or paired:
            self._by_op[kernel.function] = [PlacedAccess(kernel.function, STARTING, writes=True, remote=True)]
        last_role = next((role.block.owner for role in reversed(kernel.roles)), None)
        for op in kernel.walk():
            if isinstance(op, tw.Op):
                self._by_op[op] = [*self._to_data(op), *self._to_controls(op)]
            elif op == last_role:
                self._by_op[op] = _left_by_roles(kernel, op, paired)

        everything = list(itertools.chain.from_iterable(self._by_op.values()))
        self.rank = {access: rank for rank, access in enumerate(everything)}
        used_by_units = {a.place for a in everything if a.agent is not Agent.THREADS and a.place.space == "shared"}
        self._feeding_hardware = {a for a in everything if a.writes and any(map(a.place.overlaps, used_by_units))}
        self._by_loop: dict[ir.OpView, Collection[PlacedAccess]] = {}

    def of(self, op: ir.OpView) -> list[PlacedAccess]:
        return self._by_op.get(op, [])

    def inside(self, loop: ir.OpView) -> Collection[PlacedAccess]:
        if loop not in self._by_loop:
            self._by_loop[loop] = dict.fromkeys(access for op in walk(loop) for access in self.of(op))
        return self._by_loop[loop]

    def feeds_hardware(self, access: PlacedAccess) -> bool:
        """Whether it writes shared bytes that TMA or the tensor cores also access."""
        return access in self._feeding_hardware

    def _to_data(self, op: tw.Op) -> Iterator[PlacedAccess]:
        remote = isinstance(op, tw.Share)
        for buffer, effect in buffer_effects(op):
            slot = slot_of(buffer)
            for place in map(place_of, declarations(buffer)):
                yield PlacedAccess(op, place, effect.writes, effect.agent, slot, remote, needs_peers=remote)
        if isinstance(op, MemoryAccess) and is_global_access(op) and self._may_need_order(op):
            place, effect = Place("global", self.tensors.tensor_of(op)), op.effect
            yield PlacedAccess(op, place, effect.writes, effect.agent, remote=self.cluster_shares_tensors)
        if (ordering := Ordering.of(op)) and ordering.acquires:
            yield PlacedAccess(op, ACQUIRED, writes=True)
        elif isinstance(op, tw.GridArrive):
            yield PlacedAccess(op, Place("global", "workspace"), writes=True, lingers=False)

    def _may_need_order(self, op: MemoryAccess) -> bool:
        is_between_phases = self._has_phases and not self.tensors.is_constant(op)
        return is_between_phases or Ordering.of(op) is not None or self.tensors.has_rivals(op)

    def _to_controls(self, op: tw.Op) -> Iterator[PlacedAccess]:
        """One warp sets up a ring's mbarriers or a region's address, and every warp then reads them."""
        remote = self._pair_shares_tmem
        match op:
            case tw.NewRing():
                yield PlacedAccess(op, Place("ring", op.ring), writes=True, remote=op.paired)
            case tw.Take():
                yield PlacedAccess(op, Place("ring", op.ring), writes=False, remote=op.ring.owner.paired, lingers=False)
            case tw.RegionAlloc():
                # https://docs.nvidia.com/cuda/parallel-thread-execution/#tcgen05-instructions-tcgen05-alloc-dealloc-relinquish-alloc-permit
                yield PlacedAccess(op, Place("address", op.region), writes=True, remote=remote, needs_peers=remote)
            case tw.Carve() | tw.RegionFree():
                yield PlacedAccess(op, Place("address", op.region), writes=False, remote=remote, lingers=False)
        if isinstance(op, tw.RegionFree):
            yield PlacedAccess(op, _whole_region(op.region), writes=True, remote=remote, lingers=False)


def _left_by_roles(kernel: Kernel, last_role: ir.OpView, paired: bool) -> list[PlacedAccess]:
    """What a role that has ended must assume of the others: that they still run, and may write any TMem."""
    running = PlacedAccess(last_role, OTHER_ROLES, writes=True, remote=paired)
    regions = [_whole_region(op.region) for op in kernel.walk(tw.NewRegion)]
    return [running, *(PlacedAccess(last_role, region, writes=True) for region in regions)]


def _whole_region(region: ir.Value) -> Place:
    return Place("tmem", region, 0, region.owner.columns)


def likeness(access: PlacedAccess) -> Hashable:
    """What decides how an access collides with others. Of those with the same likeness, one can stand for all."""
    op = access.op
    if access.place.space != "shared":
        return access
    if isinstance(op, tw.TmaStore):
        return access.place, op.buffer, op.band, op.across
    if isinstance(op, _Transfer):
        return access.place, op.memory, access.writes, op.tile.type, _corner(op)
    return access


def collide(earlier: PlacedAccess, later: PlacedAccess, tensors: GlobalAccesses) -> bool:
    """Whether the order of two accesses by one role matters, given that they are not to different slots."""
    if not (earlier.writes or later.writes) or not earlier.place.overlaps(later.place):
        return False
    first, second = earlier.op, later.op
    if earlier.place is ACQUIRED:
        return False
    if earlier.place.space == "global":
        return tensors.are_rivals(first, second) and may_follow(first, second)
    if isinstance(first, Product) and isinstance(second, Product):
        # The hardware keeps the order of MMAs that have the same accumulator, and are of one kind.
        return not (earlier.writes and later.writes and first.acc == second.acc and first.is_like(second))
    if isinstance(first, tw.CopyScales) and isinstance(second, tw.Mma):
        # It also keeps an MMA behind a copy. The PTX ISA does not promise the reverse.
        return False
    return not _are_disjoint_parts(first, second)


def same_threads(earlier: PlacedAccess, later: PlacedAccess, warps: int) -> bool:
    """Whether each cell that two accesses share is touched by the same thread in both; in TMem, by the same warp."""
    first, second = earlier.op, later.op
    if by_first_thread(first) and by_first_thread(second):
        return True
    if earlier.place.space == "global" or not (isinstance(first, _Transfer) and isinstance(second, _Transfer)):
        return False
    # A warp reaches only its own quarter of the lanes, and shares it only with the warps of other warpgroups.
    if earlier.place.space == "tmem" and warps <= WARPGROUP_WARPS:
        return True
    if not _same_buffer(first, second) or first.tile.type != second.tile.type:
        return False
    corner = _corner(first)
    if None in corner or corner != _corner(second):
        return False
    # Of threads that hold copies of an element, the same one always writes it, but all of them read it.
    layout = layout_of(first.tile)
    has_copies = any(digit.axis is None for digit in layout.lanes + layout.warps)
    return (earlier.writes and later.writes) or not has_copies


def by_first_thread(op: ir.OpView) -> bool:
    """Whether the first thread of the role alone carries the op out."""
    is_scalar_write = isinstance(op, tw.ElementAccess) and not op.only_reads and not is_tile(op.value)
    return is_scalar_write or isinstance(op, tw.GridArrive | tw.GridWait)


def same_warps(earlier: PlacedAccess, later: PlacedAccess) -> bool:
    """Whether both accesses deal the rows of the same shared bytes out to the warps in the same bands."""
    if earlier.place.space != "shared" or earlier.place != later.place:
        return False
    bands = _bands(earlier.op)
    return bands is not None and bands == _bands(later.op)


def _bands(op: ir.OpView) -> tuple[ir.Type, int, int] | None:
    """The type of the buffer, how many of its rows each warp takes, and into how many parts they cut its columns."""
    if isinstance(op, tw.TmaStore) and op.band and len(declarations(op.buffer)) == 1:
        return (op.buffer.type, op.band, op.across) if op.across == 1 or not op.shape else None
    if isinstance(op, _Transfer) and op.offsets and constant_of(op.offsets[0]) == 0:
        is_whole_rows = constant_of(op.offsets[-1]) == 0 and op.box[-1] == shape_of(op.memory)[-1]
        patch = warp_patch(layout_of(op.tile), op.box[-1] if is_whole_rows and len(op.box) == 2 else 0)
        return (op.memory.type, *patch) if patch else None
    return None


def _same_buffer(first: tw.Access, second: tw.Access) -> bool:
    return first.memory == second.memory and len(declarations(first.memory)) == 1


def _are_disjoint_parts(first: ir.OpView, second: ir.OpView) -> bool:
    """Whether two ops touch boxes of one buffer that lie apart along some axis."""
    if isinstance(first, _BoxLoad) and isinstance(second, _BoxLoad) and first.buffer == second.buffer:
        return any(itertools.starmap(are_apart, zip(first.filled, second.filled, strict=True)))
    if not (isinstance(first, tw.Access) and isinstance(second, tw.Access) and _same_buffer(first, second)):
        return False
    spans = zip(_spans(first), _spans(second), strict=True)
    return any(one and other and are_apart(one, other) for one, other in spans)


def _corner(op: MemoryAccess) -> tuple[int | None, ...]:
    """Each offset that is a constant, and None for the others."""
    return tuple(map(constant_of, op.offsets))


def _spans(op: MemoryAccess) -> list[range | None]:
    """What an access covers along each axis whose offset is a constant."""
    return [None if at is None else range(at, at + size) for at, size in zip(_corner(op), op.box, strict=True)]
