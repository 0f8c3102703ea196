from collections import Counter
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.attributes import INTS
from tilewright.dialect.declare import Agent, Stage
from tilewright.dialect.locations import span_of
from tilewright.dialect.types import bytes_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.budget import OneTileInstead
from tilewright.pipelines.analysis.buffers import rings_of
from tilewright.pipelines.analysis.flow import has_effect, is_tile_loop
from tilewright.pipelines.analysis.tmem_room import has_room
from tilewright.pipelines.analysis.variation import varies_with
from tilewright.pipelines.hardware.staging import ring_filled_by
from tilewright.pipelines.ir.integer import Int, choose, index, less, truth, value_of
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.ir.rewrite import after, ancestors, before, clone_all, operands_within
from tilewright.pipelines.ir.rotation import Iteration, rotate
from tilewright.pipelines.ir.tile_pairs import double_tiles, write_only_if
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify

_Copies = dict[ir.Value, ir.Value]


@kernel_pass(on=Stage.TILE)
def interleave_tiles(kernel: Kernel) -> None:
    """Gives a block two neighbouring tiles and a compute role for each, if `choose-interleaving` has decided so.

    One warp loads for both, and fetches what they share once. One thread issues the MMAs of both, with the second
    tile half a step behind. A tile sits out the steps that only the other's loop has.
    """
    if not kernel.interleaves:
        return
    if reason := _obstacle(kernel):
        raise OneTileInstead(reason, span_of(kernel.function.location), help="leave out --choose-interleaving")
    axis, shared = _sharing(kernel)
    for ring, count in _slots_held(kernel, shared).items():
        ring.keep_stages(count)
    compute, *helpers = kernel.roles
    second_rings = _copy_rings(kernel, shared)
    double_tiles(kernel, axis)
    _add_second_role(kernel, compute, second_rings, axis)
    for role in helpers:
        role.block.owner.attributes["tw.warps"] = INTS.encode((role.first_warp + compute.warps, role.warps))
        _Jam(shared, second_rings, axis, is_skewed=role.name == "mma").tile_loop(_tile_loop(role))
    kernel.decide("block_warps", 2 * compute.warps + WARPGROUP_WARPS)
    kernel.remark(kernel.walk(tw.TileOffsets)[0], f"a block works on two tiles at once, neighbours along axis {axis}")
    simplify(kernel)


def _tile_loop(role: Role) -> scf.ForOp:
    return next(filter(is_tile_loop, walk(role.block)))


def _acts(op: ir.OpView) -> bool:
    return any(has_effect(each) and not isinstance(each, tw.Alloc) for each in (op, *walk(op)))


def _obstacle(kernel: Kernel) -> str | None:
    if "mma" not in (role.name for role in kernel.roles):
        return "the MMAs have no warp of their own"
    leaves = (op for role in kernel.roles for op in walk(role.block) if not op.regions and _acts(op))
    if not all(any(map(is_tile_loop, ancestors(op))) for op in leaves):
        return "the kernel loads or stores outside its tile loop"
    for role in kernel.roles[1:]:
        for nest in (op for op in _tile_loop(role).body if op.regions and _acts(op)):
            if not isinstance(nest, scf.ForOp) or nest.results or any(op.regions and _acts(op) for op in nest.body):
                return "loads or MMAs stand in a nest of loops or branches"
    if not has_room(kernel, copies=lambda _: 2):
        return "tensor memory has no room for two"
    if not (shared := _sharing(kernel)[1]):
        return "neighbouring tiles have no ring of loads in common"
    is_shallow = any(ring.stages < count for ring, count in _slots_held(kernel, shared).items())
    return "the ring of loads has too few stages" if is_shallow else None


def _slots_held(kernel: Kernel, shared: set[ir.Value]) -> Counter[tw.NewRing]:
    """The MMA warp may hold a whole iteration's slots of a shared ring at once."""
    held = Counter[tw.NewRing]()
    for loop in (op for op in kernel.walk(scf.ForOp) if not is_tile_loop(op)):
        held |= Counter(op.ring.owner for op in loop.body if isinstance(op, tw.Wait) and op.ring in shared)
    return held


def _sharing(kernel: Kernel) -> tuple[int, set[ir.Value]]:
    """The axis along which neighbours have the most loads in common, and the rings that hold only such loads."""
    rings, loads = rings_of(kernel), kernel.walk(tw.TmaLoad)
    counters = [
        op.induction_variable for role in kernel.roles[1:] for op in _tile_loop(role).body if op.regions and _acts(op)
    ]
    tilings, options = kernel.walk(tw.TileOffsets), []
    for axis in reversed(range(len(tilings[0].tile))):
        offsets = [tiling.offsets[axis] for tiling in tilings]
        own = {ring_filled_by(op).ring for op in loads if any(varies_with(op.operands, at) for at in offsets)}
        shared = {ring for ring, ends in rings.items() if ends.agents == {Agent.TMA_LOAD, Agent.MMA}} - own
        are_in_step = not any(varies_with(counters, at) for at in offsets)
        options.append((axis, shared if are_in_step else set()))
    return max(options, key=lambda each: sum(bytes_of(op.buffer) for op in loads if ring_filled_by(op).ring in each[1]))


def _copy_rings(kernel: Kernel, shared: set[ir.Value]) -> _Copies:
    copies: _Copies = {}
    for op in [op for op in kernel.body if isinstance(op, tw.NewRing | tw.Alloc) and op.ring not in shared]:
        with after(op):
            clone_all([op], copies)
    return copies


def _second_offset(tiling: tw.TileOffsets, axis: int) -> tuple[ir.Value, ir.Value]:
    """Where the second tile begins, and whether there is one. If not, the first is computed twice."""
    first = Int(tiling.offsets[axis])
    exists = less(tiling.tile[axis] // 2, index(tiling.extents[axis]) - first)
    return value_of(first + choose(exists, tiling.tile[axis] // 2, 0), first.value.type.width), truth(exists)


def _add_second_role(kernel: Kernel, first: Role, rings: _Copies, axis: int) -> None:
    with after(first.block.owner):
        copies = clone_all([first.block.owner], dict(rings))
    role = copies[first.block.owner]
    role.attributes["tw.role"] = ir.StringAttr.get(f"{first.name}_odd")
    role.attributes["tw.warps"] = INTS.encode((first.warps, first.warps))
    for tiling in (op for op in copies.values() if isinstance(op, tw.TileOffsets)):
        uses = [(use.owner, use.operand_number) for use in tiling.offsets[axis].uses]
        with after(tiling):
            offset, exists = _second_offset(tiling, axis)
        for user, position in uses:
            user.operands[position] = offset
        write_only_if(exists, walk(role))


class _Jam:
    """Makes a helper's tile loop serve both tiles. Ops on a shared ring run once, and all others for each tile."""

    def __init__(self, shared: set[ir.Value], second_rings: _Copies, axis: int, is_skewed: bool) -> None:
        self._shared, self._axis, self._is_skewed = shared, axis, is_skewed
        self._tiles: tuple[_Copies, _Copies] = {}, dict(second_rings)

    def tile_loop(self, loop: scf.ForOp) -> None:
        *statements, end = loop.body
        for op in statements:
            with before(end, op):
                self._statement(op)
        for position, value in enumerate(end.operands):
            end.operands[position] = self._tiles[0].get(value, value)
        for op in reversed(statements):
            op.erase()

    def _is_shared(self, op: ir.OpView) -> bool:
        ring = ring_filled_by(op).ring if isinstance(op, tw.TmaLoad) else getattr(op, "ring", None)
        return ring in self._shared

    def _statement(self, op: ir.OpView) -> None:
        first, second = self._tiles
        if op.regions and _acts(op):
            self._inner_loop(op)
        elif self._is_shared(op) or all(first.get(each) == second.get(each) for each in operands_within(op)):
            copy = clone_all([op], first)[op]
            second.update(zip(op.results, copy.results, strict=True))
            if isinstance(copy, tw.TileOffsets):
                second[op.offsets[self._axis]], _ = _second_offset(copy, self._axis)
        else:
            for tile in self._tiles:
                clone_all([op], tile)

    def _inner_loop(self, loop: scf.ForOp) -> None:
        start, step = (self._tiles[0].get(each, each) for each in (loop.lowerBound, loop.step))
        stops = [tile.get(loop.upperBound, loop.upperBound) for tile in self._tiles]
        joint = scf.ForOp(start, arith.maxsi(*stops), step)
        head, *others = _turns(loop.body)
        parts = [head, [op for turn in others for op in turn]] if self._is_skewed else [head, *others]
        with ir.InsertionPoint(joint.body):
            counter = Int(joint.induction_variable)
            tiles = [tile | {loop.induction_variable: counter.value} for tile in self._tiles]
            guards = [truth(stops[0] == stops[1] or less(counter, index(stop))) for stop in stops]
            built = [self._for_both(loop.body, part, tiles, guards) for part in parts if part]
            scf.YieldOp([])
        if self._is_skewed and len(built) == 2:
            (first_head, second_head), (first_tail, second_tail) = built
            rotate(joint, [*first_head, *second_tail, *second_head, *first_tail], late=set(second_tail))

    def _for_both(
        self, body: ir.Block, part: list[ir.OpView], tiles: list[_Copies], guards: list[ir.Value]
    ) -> list[list[ir.OpView]]:
        """The new statements: those that take shared slots and serve the first tile, and those that do the rest."""
        common = [op for op in part if self._is_shared(op)]
        opening = [self._once(body, op, tiles) for op in common if not isinstance(op, tw.Give)]
        branches = []
        for tile, guard in zip(tiles, guards, strict=True):
            branches.append(scf.IfOp(guard))
            with ir.InsertionPoint(branches[-1].then_block):
                iteration = _iteration(body, tile)
                for op in (op for op in part if op not in common):
                    iteration.run(op)
                scf.YieldOp([])
        closing = [self._once(body, op, tiles) for op in common if isinstance(op, tw.Give)]
        return [[*opening, branches[0]], [branches[1], *closing]]

    def _once(self, body: ir.Block, op: ir.OpView, tiles: list[_Copies]) -> ir.OpView:
        iteration = _iteration(body, tiles[0])
        copy = iteration.run(op)
        for tile in tiles:
            tile.update(zip(op.results, copy.results, strict=True))
        return copy


def _iteration(body: ir.Block, known: _Copies) -> Iteration:
    iteration = Iteration(body, body.arguments[0], list(body.arguments)[1:].__getitem__)
    iteration.values.update(known)
    return iteration


def _turns(body: ir.Block) -> Iterator[list[ir.OpView]]:
    """Cuts a loop's effects wherever no slot is held."""
    turn, held = [], 0
    for op in filter(has_effect, body):
        turn.append(op)
        held += isinstance(op, tw.Take) - isinstance(op, tw.Give)
        if not held:
            yield turn
            turn = []
