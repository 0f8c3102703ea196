"""Which reads of global memory can run ahead of their use, and which of them share a slot of a ring."""

from collections import defaultdict
from dataclasses import dataclass, field

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.layouts.shared import LINE_BYTES
from tilewright.dialect.types import element_of, memory_of, shape_of, shared_type, space_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.buffers import is_mma_work, users_through_views
from tilewright.pipelines.analysis.flow import serial_loops
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.hardware.protocol import CopyMethod, GlobalRead
from tilewright.pipelines.hardware.staging import staging_layout
from tilewright.pipelines.hardware.units import copy_method_for, has_register_mmas
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import ancestors, block_of, constant_of, precedes, statement_in, users

# What `lower-dots` puts after a product to await it.
_AWAITING = (tw.WgmmaWait, tw.Commit, tw.Wait, tw.Release)
# A load may join the operands of a product in their slot if they are at least this many times its size.
_SMALL_RATIO = 4


@dataclass(eq=False)
class EarlyLoad:
    """A read that `method` can make ahead of its use.

    It is statement `position` of its block, and its data is needed from statement `first` to statement `last`.
    An operand of a dot has `filling`, the store that would put it in shared memory.
    """

    op: GlobalRead
    method: CopyMethod
    buffer_type: ir.Type
    filling: tw.Store | None
    position: int
    first: int
    last: int

    @property
    def corner(self) -> tuple[int, ...]:
        """Where it lands in its buffer, which several loads may fill between them."""
        return tuple(map(constant_of, self.filling.offsets)) if self.filling else ()

    @property
    def size(self) -> int:
        return 0 if any(self.corner) else -(-memory_of(self.buffer_type).layout.size // LINE_BYTES) * LINE_BYTES

    @property
    def feeds_tmem_mma(self) -> bool:
        return any(map(is_mma_work, users_through_views(self.filling.memory) if self.filling else []))


@dataclass
class LoadGroup:
    """Loads of one block that share a slot. A `held` group is still in use while later groups come and go."""

    statements: list[ir.OpView]
    loads: list[EarlyLoad] = field(default_factory=list)
    held: bool = False

    @property
    def leader(self) -> GlobalRead:
        return self.loads[0].op

    @property
    def first(self) -> int:
        return min(load.first for load in self.loads)

    @property
    def last(self) -> int:
        return max(load.last for load in self.loads)

    @property
    def size(self) -> int:
        return sum(load.size for load in self.loads)

    @property
    def has_operands(self) -> bool:
        return any(load.filling for load in self.loads)

    @property
    def repeats(self) -> bool:
        return bool(serial_loops(self.leader))


def find_early_loads(kernel: Kernel) -> tuple[list[EarlyLoad], dict[GlobalRead, str]]:
    """The reads that can run ahead, and for each of the others, why not."""
    tensors, loads, reasons = GlobalAccesses(kernel), [], {}
    positions: dict[ir.Block, dict[ir.OpView, int]] = {}
    for read in _candidates(kernel, tensors):
        method = copy_method_for(kernel.target, read)
        if method is None:
            reasons[read] = f"{kernel.target} has no such unit"
            continue
        filling = _filling(read)
        if filling and method.can_fill(kernel, read, filling) and _all_parts_come(kernel, filling, method, tensors):
            buffer_type = filling.memory.type
        else:
            filling = None
            buffer_type = shared_type(shape_of(read.tile), element_of(read.tile), staging_layout(kernel, read))
        if reason := method.load_obstacle(kernel, read, memory_of(buffer_type).layout, tensors):
            reasons[read] = reason
            continue
        block = block_of(read)
        if block not in positions:
            positions[block] = {op: position for position, op in enumerate(block)}
        position = positions[block][read]
        first, last = _use_of(filling, positions[block]) if filling else (position, position)
        if not tensors.is_constant(read):
            # The data must have arrived before a later statement can overwrite its source.
            first = position
        loads.append(EarlyLoad(read, method, buffer_type, filling, position, first, last))
    return loads, reasons


def _candidates(kernel: Kernel, tensors: GlobalAccesses) -> list[GlobalRead]:
    # Gathers take a whole warpgroup. One is idle only beside MMAs that the compute warps issue themselves.
    gathers = kernel.walk(tw.Gather) if has_register_mmas(kernel) else []
    gathers = [op for op in gathers if _filling(op) or serial_loops(op)]
    # That warpgroup loads the row numbers for itself.
    recomputed = set()
    for gather in gathers:
        method = copy_method_for(kernel.target, gather)
        if method and not method.load_obstacle(kernel, gather, staging_layout(kernel, gather), tensors):
            recomputed |= method.recomputed(gather)
    reads = [op for op in kernel.walk((tw.Load, tw.Gather)) if space_of(op.memory) == "global"]
    if kernel.target.compute_warps_copy:
        # Other loads would gain nothing, as the threads that wait for them are those that would copy them.
        reads = [op for op in reads if _filling(op) or serial_loops(op)] if kernel.walk(tw.Product) else []
    return [op for op in reads if op not in recomputed and (isinstance(op, tw.Load) or op in gathers)]


def _filling(read: GlobalRead) -> tw.Store | None:
    """The store that alone takes a read's tile, into a buffer that is only read from then on."""
    store, *others = users(read.tile) or [None]
    # A load is transposed by its view, and a gather by its buffer.
    if isinstance(read, tw.Gather) and isinstance(store, tw.Permute) and store.order == (1, 0) and not others:
        store, *others = users(store.tile) or [None]
    if others or not isinstance(store, tw.Store) or not isinstance(store.memory.owner, tw.Alloc):
        return None
    if space_of(store.memory) != "shared" or block_of(store) != block_of(read):
        return None
    readers = _readers(store)
    of_the_tile = [reader for reader in readers if _reads_back(reader, store)]
    if any(map(_feeds_a_product, readers)) and all(_feeds_a_product(each) or each in of_the_tile for each in readers):
        return store
    if readers and serial_loops(read) and all(isinstance(reader, tw.Load) for reader in readers):
        return store if _is_only_store(store) and all(precedes(store, reader) for reader in readers) else None
    return None


def _feeds_a_product(reader: ir.OpView) -> bool:
    """Such a reader makes no use of the buffer's padding."""
    if not isinstance(reader, tw.Load):
        return isinstance(reader, tw.Product | tw.CopyScales | tw.Reinterpret)
    return all(isinstance(user, tw.MmaSync) and user.acc != reader.tile for user in users(reader.tile))


def _reads_back(reader: ir.OpView, store: tw.Store) -> bool:
    if not isinstance(reader, tw.Load) or reader.memory != store.memory or not precedes(store, reader):
        return False
    return reader.box == store.box and all(constant_of(offset) == 0 for offset in (*reader.offsets, *store.offsets))


def _is_only_store(store: tw.Store) -> bool:
    is_whole = store.box == shape_of(store.memory) and all(constant_of(offset) == 0 for offset in store.offsets)
    return is_whole and _stores_beside(store) == [store] and block_of(store.memory.owner) == block_of(store)


def _stores_beside(filling: tw.Store) -> list[tw.Store]:
    return [op for op in users(filling.memory) if isinstance(op, tw.Store)]


def _readers(filling: tw.Store) -> list[ir.OpView]:
    stores = _stores_beside(filling)
    return [user for user in users_through_views(filling.memory) if user not in stores]


def _all_parts_come(kernel: Kernel, filling: tw.Store, method: CopyMethod, tensors: GlobalAccesses) -> bool:
    """Whether one slot could bring all that is stored in a buffer."""
    stores, layout = _stores_beside(filling), memory_of(filling.memory).layout
    if len(stores) == 1:
        return True
    reads = [store.tile.owner for store in stores]
    if not all(isinstance(read, tw.Load) and _filling(read) and tensors.is_constant(read) for read in reads):
        return False
    statements = list(block_of(filling))
    span = statements[statements.index(filling.memory.owner) : max(map(statements.index, reads))]
    is_straight = not any(isinstance(inner, GlobalRead) for op in span for inner in walk(op))
    return is_straight and not any(method.load_obstacle(kernel, read, layout, tensors) for read in reads)


def _use_of(filling: tw.Store, positions: dict[ir.OpView, int]) -> tuple[int, int]:
    """From the first product that reads a buffer to the end of the wait for the last."""
    readers = _readers(filling)
    # A copy of scales is awaited with the MMA that follows it.
    readers += [user for reader in readers if isinstance(reader, tw.CopyScales) for user in users(reader.scales)]
    uses = [positions[present(statement_in(block_of(filling), reader))] for reader in readers]
    statements, last = list(positions), max(uses)
    while isinstance(statements[last + 1], _AWAITING):
        last += 1
    return min(uses), last


def group_loads(loads: list[EarlyLoad], slot_bytes: int | None) -> list[LoadGroup]:
    """Groups the loads that are needed together, and neighbours that fit a slot of `slot_bytes` between them."""
    by_block: dict[ir.Block, list[EarlyLoad]] = defaultdict(list)
    for load in loads:
        by_block[block_of(load.op)].append(load)
    enclosing = {around for load in loads for around in ancestors(load.op)}
    groups = []
    for block, members in by_block.items():
        statements = list(block)
        # The loops and branches of this block that have loads of their own.
        nests = [position for position, op in enumerate(statements) if op in enclosing]
        local: list[LoadGroup] = []
        for load in sorted(members, key=lambda load: (load.first, load.position)):
            if not local or not _joins(local[-1], load, nests, slot_bytes):
                local.append(LoadGroup(statements))
            local[-1].loads.append(load)
        for group in local:
            other_waits = nests + [other.first for other in local if other is not group]
            group.held = any(group.first <= position <= group.last for position in other_waits)
        groups += local
    return groups


def _joins(group: LoadGroup, load: EarlyLoad, nests: list[int], slot_bytes: int | None) -> bool:
    # The producer fills a slot at the last of its loads, which must not lie beyond a loop that waits for other slots.
    if any(group.first <= position < load.position for position in nests):
        return False
    # A role that copies for itself must have begun to before it waits.
    if load.method.target.compute_warps_copy and load.position > group.first:
        return False
    if load.first <= group.last:
        return True
    if any(group.first <= position <= load.last for position in nests):
        return False
    if group.repeats:
        return not group.has_operands or _SMALL_RATIO * load.size <= group.size
    fits = not slot_bytes or group.size + load.size <= slot_bytes
    return fits and not group.has_operands
