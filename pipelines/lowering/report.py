"""Gathers what `explain()` shows from a placed kernel."""

from collections.abc import Iterator
from typing import Literal

from tilewright.core.binary import PlacedBuffer, Report, RingUse, WarpRole
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.locations import span_of
from tilewright.dialect.types import memory_of
from tilewright.pipelines.analysis.buffers import RingEnds, buffer_name, copies_of, rings_of
from tilewright.pipelines.analysis.footprint import Control, control_bytes, controls_of
from tilewright.pipelines.analysis.liveness import Lifetime, Liveness
from tilewright.pipelines.analysis.places import Place, place_of, stride_of
from tilewright.pipelines.analysis.steady_state import steady_states
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.lowering.roles import is_helper, register_shares


def report_on(kernel: Kernel) -> Report:
    shares = register_shares(kernel)
    roles = [
        WarpRole(role.name, role.first_warp, role.warps, shares[is_helper(role)] if shares else None)
        for role in kernel.roles or [kernel.whole]
    ]
    rings = [_ring_use(kernel, ends) for ends in rings_of(kernel).values() if ends.buffers and ends.producing]
    return Report(
        remarks=tuple(kernel.remarks),
        buffers=tuple(_buffers(kernel)),
        tmem_regions=tuple(region.columns for region in kernel.walk(tw.NewRegion)),
        roles=tuple(roles),
        rings=tuple(rings),
        barriers=len(kernel.walk(tw.Barrier)),
        loops=tuple(steady_states(kernel)),
    )


def _ring_use(kernel: Kernel, ends: RingEnds) -> RingUse:
    producer, consumers = ends.role(kernel, producer=True), ", ".join(role.name for role in ends.consumers(kernel))
    names = tuple(map(buffer_name, ends.buffers))
    places = list(map(place_of, ends.buffers))
    sizes = _covered(places, "shared"), _covered(places, "tmem")
    return RingUse(producer.name, consumers, ends.ring.stages, names, *sizes, ends.ring.overlap)


def _covered(places: list[Place], space: str) -> int:
    """How much of a memory the places take together. The buffers of different acquires may overlap."""
    covered, reached = 0, dict[object, int]()
    for place in sorted((place for place in places if place.space == space), key=lambda place: place.start):
        start = max(place.start, reached.get(place.owner, 0))
        covered += max(0, place.stop - start)
        reached[place.owner] = max(start, place.stop)
    return covered


def _buffers(kernel: Kernel) -> Iterator[PlacedBuffer]:
    liveness = Liveness(kernel)
    regions = [op.region for op in kernel.walk(tw.NewRegion)]
    for op in kernel.walk((tw.Alloc, tw.Carve)):
        memory, place, stages = memory_of(op.buffer), place_of(op), copies_of(op)
        size = place.stop - place.start
        for stage in range(stages):
            description = f"{memory}, stage {stage + 1} of {stages}" if op.ring else str(memory)
            label = (buffer_name(op), description, span_of(op.location))
            offset = place.start + stage * stride_of(op)
            if isinstance(op, tw.Alloc):
                yield PlacedBuffer(*label, "shared", offset, size, *liveness[op])
            else:
                yield PlacedBuffer(*label, "tmem", offset, size, *liveness[op], regions.index(op.region), _lanes_of(op))
    for control in controls_of(kernel):
        yield _control(control, liveness.always)


def _lanes_of(carve: tw.Carve) -> Literal["all", "lower", "upper"]:
    if not memory_of(carve.buffer).cells.half:
        return "all"
    return "upper" if carve.lane else "lower"


def _control(op: Control, lifetime: Lifetime) -> PlacedBuffer:
    names = {tw.NewRing: "mbarriers", tw.NewRegion: "TMem address", tw.NextTile: "next tile"}
    name = names.get(type(op), "cluster mailbox")
    stages = op.stages if isinstance(op, tw.NewRing) else 1
    holds = f"2 for each of {stages} stages" if stages > 1 else ""
    return PlacedBuffer(name, holds, span_of(op.location), "shared", present(op.offset), control_bytes(op), *lifetime)
