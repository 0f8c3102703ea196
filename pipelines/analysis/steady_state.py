"""How an iteration of each innermost loop of products uses the units, and what bounds it."""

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

_LOADS, _CHAIN = "loads from L2", "each warp's own chain of steps"
_Lane = tuple[str, Unit, Timeline]


def steady_states(kernel: Kernel) -> Iterator[LoopUse]:
    for location, copies in _loops_of_products(kernel).items():
        yield _use(location, *_lanes_and_bounds(kernel, copies))


def idleness(kernel: Kernel) -> float:
    """How many times longer the loops' iterations take than their busiest units need. Others could use the rest."""
    bounds = [_lanes_and_bounds(kernel, copies)[1] for copies in _loops_of_products(kernel).values()]
    busiest = sum(max(cycles for name, cycles in each.items() if name != _CHAIN) for each in bounds)
    return sum(max(each.values()) for each in bounds) / max(busiest, 1)


def _loops_of_products(kernel: Kernel) -> dict[ir.Location, list[ir.OpView]]:
    """Each role has its own copy of a loop, and all have the source's location."""
    loops = [loop for loop in filter(is_loop, kernel.walk()) if not any(map(is_loop, walk(loop)))]
    locations = dict.fromkeys(loop.location for loop in filter(_multiplies, loops))
    return {location: [loop for loop in loops if loop.location == location] for location in locations}


def _multiplies(loop: ir.OpView) -> bool:
    return any(isinstance(op, tw.Product) for statement in body_of(loop) for op in (statement, *walk(statement)))


def _lanes_and_bounds(kernel: Kernel, copies: list[ir.OpView]) -> tuple[list[_Lane], dict[str, int]]:
    """Each warpgroup's use of each unit, and the fewest cycles that each unit, and a warp by itself, would allow."""
    # Of a loop that was split, the first part with products stands for all.
    in_order = sorted(copies, key=_multiplies, reverse=True)
    by_role = {kernel.role_around(loop): loop for loop in reversed(in_order)}
    lanes: list[_Lane] = []
    for role, loop in by_role.items():
        groups, times = max(role.warps // WARPGROUP_WARPS, 1), timeline_of(kernel, loop)
        names = [f"{role.name} {group}" if groups > 1 else role.name for group in range(groups)]
        lanes += [(name, unit, times) for name in names for unit in Unit if times.load(unit)]
    loaded = sum(bytes_of(op.view) for loop in by_role.values() for op in walk(loop) if _is_being_loaded(op))
    bounds = {f"the {unit.value}": sum(times.load(unit) for _, own, times in lanes if own is unit) for unit in Unit}
    bounds |= {_LOADS: load_latency(1, 1, loaded).busy, _CHAIN: max(times.cycles for *_, times in lanes)}
    return lanes, bounds


def _use(location: ir.Location, lanes: list[_Lane], bounds: dict[str, int]) -> LoopUse:
    """Warpgroups are drawn evenly out of step, as they come to be unless a barrier joins them."""
    bound, loading = max(bounds, key=bounds.__getitem__), bounds[_LOADS]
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
