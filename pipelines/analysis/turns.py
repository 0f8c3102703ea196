"""Checks that the two ends of a ring take equally many slots, wherever their loops show that they do not."""

import functools
from collections import Counter
from collections.abc import Hashable

from mlir import ir
from mlir.dialects import scf

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.locations import error_at, note_at
from tilewright.pipelines.analysis.buffers import RingEnds
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import ancestors, constant_of

_DEEPEST = 40


def check_turns_agree(ends: RingEnds, consuming: list[ir.OpView]) -> None:
    """For one consumer. Each end's count is a sum of products of trip counts, and neither may lead in every term."""
    acquires, waits = ([op for op in ops if isinstance(op, tw.Take)] for ops in (ends.producing, consuming))
    around = [op for take in (*acquires, *waits) for op in ancestors(take)]
    if ends.skipping or not all(isinstance(op, scf.ForOp | scf.ExecuteRegionOp) for op in around):
        return
    surplus, names = Counter[tuple[int, ...]](), _Names()
    for takes, sign in (acquires, 1), (waits, -1):
        for take in takes:
            loops, times = names.trips_around(take)
            surplus[loops] += sign * times
    differences = [difference for difference in surplus.values() if difference]
    # A producer may end with its ring full.
    is_left_full = set(+surplus) == {()} and surplus[()] <= ends.ring.stages
    if differences and max(differences) < 0:
        message = "this waits for more slots than are ever filled, so its role would hang"
        raise error_at(waits[-1], message, note_at(acquires[-1], "they are filled here"))
    if differences and min(differences) > 0 and not is_left_full:
        message = "this fills more slots than are ever used, so its role would hang"
        raise error_at(acquires[-1], message, note_at(waits[-1], "they are used here"))


class _Names:
    """Numbers values so that those which each role computes alike get the same."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of = functools.cache(self._name)

    def trips_around(self, op: ir.OpView) -> tuple[tuple[int, ...], int]:
        """The loops around an op whose trip counts are unknown, and the product of the others'."""
        unknown, times = [], 1
        for loop in (each for each in ancestors(op) if isinstance(each, scf.ForOp)):
            bounds = [constant_of(each) for each in (loop.lowerBound, loop.upperBound, loop.step)]
            if None in bounds or bounds[2] <= 0:
                unknown.append(self._of(loop.induction_variable, 0))
            else:
                times *= len(range(*bounds))
        return tuple(unknown), times

    def _name(self, value: ir.Value, depth: int) -> int:
        op = value.owner
        loop = op.owner if isinstance(op, ir.Block) else None
        if isinstance(loop, scf.ForOp) and value == loop.induction_variable:
            return self._number(("counter", *(self._of(each, depth + 1) for each in list(loop.operands)[:3])))
        if loop is None and not op.regions and depth < _DEEPEST:
            attributes = tuple(op.attributes[name] for name in op.attributes)
            operands = (self._of(each, depth + 1) for each in op.operands)
            return self._number((op.operation.name, attributes, ir.OpResult(value).result_number, *operands))
        return self._number(value)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def joins_warpgroups(op: object) -> bool:
    """Whether an op makes a role's warpgroups wait for one another."""
    is_spread = isinstance(op, tw.Update | tw.NextTile) and op.spread
    return (
        is_spread
        or isinstance(op, tw.TakeTurn | tw.AllGather | tw.JoinParts | tw.HandIn)
        or (isinstance(op, tw.Barrier) and not op.warp)
    )


def may_take_turns(kernel: Kernel, loop: ir.OpView) -> bool:
    options = kernel.options
    is_allowed = options.turns != 0 and options.overlap != 0 and not options.pingpong
    return is_allowed and bool(kernel.roles) and kernel.role_around(loop).warps > WARPGROUP_WARPS
