"""For `explain()`: how an iteration of each innermost loop of products uses the units, and what bounds it."""

import itertools
from collections.abc import Iterator

from mlir import ir

from tilewright.core.binary import LoopUse, UnitUse
from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.locations import span_of
from tilewright.dialect.types import bytes_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.costs import timeline_of
from tilewright.pipelines.analysis.flow import is_loop
from tilewright.pipelines.hardware.latency import load_latency
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import body_of, users
from tilewright.pipelines.planning.timeline import Timeline, Unit


def steady_states(kernel: Kernel) -> Iterator[LoopUse]:
    loops = [loop for loop in filter(is_loop, kernel.walk()) if not any(map(is_loop, walk(loop)))]
    # Each role has its own copy of a loop, and all have the source's location.
    for location in dict.fromkeys(loop.location for loop in filter(_multiplies, loops)):
        yield _use(kernel, [loop for loop in loops if loop.location == location], location)


def _multiplies(loop: ir.OpView) -> bool:
    return any(isinstance(op, tw.Product) for statement in body_of(loop) for op in (statement, *walk(statement)))


def _use(kernel: Kernel, copies: list[ir.OpView], location: ir.Location) -> LoopUse:
    """Warpgroups are drawn evenly out of step, as they come to be unless a barrier joins them."""
    # Of a loop that was split, the first part with products stands for all.
    in_order = sorted(copies, key=_multiplies, reverse=True)
    by_role = {kernel.role_around(loop): loop for loop in reversed(in_order)}
    lanes: list[tuple[str, Unit, Timeline]] = []
    for role, loop in by_role.items():
        groups, times = max(role.warps // WARPGROUP_WARPS, 1), timeline_of(kernel, loop)
        names = [f"{role.name} {group}" if groups > 1 else role.name for group in range(groups)]
        lanes += [(name, unit, times) for name in names for unit in Unit if times.load(unit)]
    loaded = sum(bytes_of(op.view) for loop in by_role.values() for op in walk(loop) if _is_being_loaded(op))
    loading = load_latency(1, 1, loaded).busy

    bounds = {f"the {unit.value}": sum(times.load(unit) for _, own, times in lanes if own is unit) for unit in Unit}
    bounds |= {"loads from L2": loading, "each warp's own chain of steps": max(times.cycles for *_, times in lanes)}
    bound = max(bounds, key=bounds.__getitem__)
    cycles, names = bounds[bound], list(dict.fromkeys(name for name, *_ in lanes))
    units = [
        UnitUse(f"{name}: {unit.value}", _spans(times, unit, names.index(name) * cycles // len(names), cycles))
        for name, unit, times in lanes
    ]
    return LoopUse(span_of(location), cycles, bound, (*units, *[UnitUse("loads", ((0, loading),))] * bool(loading)))


def _is_being_loaded(op: ir.OpView) -> bool:
    return isinstance(op, tw.StageOf) and any(
        isinstance(user, tw.TmaLoad | tw.AsyncLoad | tw.AsyncGather) for user in users(op.view)
    )


def _spans(times: Timeline, unit: Unit, delay: int, cycles: int) -> tuple[tuple[int, int], ...]:
    """What runs past the end of an iteration is drawn at its start."""
    starts = (((busy.start + delay) % cycles, busy.stop - busy.start) for busy in times.busy if busy.unit is unit)
    pieces = (((start, min(start + length, cycles)), (0, start + length - cycles)) for start, length in starts)
    return tuple((start, stop) for start, stop in itertools.chain.from_iterable(pieces) if start < stop)
