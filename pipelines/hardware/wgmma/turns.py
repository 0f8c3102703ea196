"""Checks and lowers the turns that warpgroups take. Each warpgroup waits at a named barrier of its own."""

import contextlib
from collections.abc import Iterator

from mlir.dialects import llvm

from tilewright.core.targets import WARP_SIZE, WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.locations import error_at
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.turns import joins_warpgroups
from tilewright.pipelines.ir.integer import Index, choose, equal, value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_of, only_if
from tilewright.pipelines.lowering.context import Lowering, lowers

_NAMED_BARRIERS = 16


def check_turns(kernel: Kernel) -> None:
    """A warpgroup that holds the turn must not wait for the others, which are waiting for the turn."""
    for block in dict.fromkeys(map(block_of, kernel.walk((tw.TakeTurn, tw.PassTurn)))):
        taken = None
        for op in block:
            if isinstance(op, tw.TakeTurn | tw.PassTurn) and isinstance(op, tw.TakeTurn) == (taken is None):
                taken = None if taken else op
                _check_role(kernel, op)
            elif isinstance(op, tw.PassTurn):
                raise error_at(op, "this passes a turn that its block has not taken")
            elif taken and any(map(joins_warpgroups, (op, *walk(op)))):
                raise error_at(op, "this waits for the other warpgroups while they wait for their turn")
        if taken:
            raise error_at(taken, "this turn is not passed on in its block")


def _check_role(kernel: Kernel, op: tw.Op) -> None:
    role = kernel.role_around(op)
    is_whole = role.first_warp % WARPGROUP_WARPS == role.warps % WARPGROUP_WARPS == 0
    if role.block == kernel.body or not is_whole or role.warps == WARPGROUP_WARPS:
        raise error_at(op, "only a role of several whole warpgroups can take turns")
    if len(kernel.roles) + (role.first_warp + role.warps) // WARPGROUP_WARPS >= _NAMED_BARRIERS:
        raise error_at(op, "the roles leave too few named barriers for turns")


def _meet(lowering: Lowering, action: str, group: Index) -> None:
    # The block and each role have a barrier before these.
    first = 1 + len(lowering.roles) + lowering.role.first_warp // WARPGROUP_WARPS
    operands = [value_of(group + first), value_of(2 * WARPGROUP_WARPS * WARP_SIZE)]
    llvm.CallIntrinsicOp(None, f"llvm.nvvm.barrier.cta.{action}.aligned.count", operands, [], [])


def _group(lowering: Lowering) -> Index:
    return lowering.warp // WARPGROUP_WARPS


def _last_group(lowering: Lowering) -> int:
    return lowering.role.warps // WARPGROUP_WARPS - 1


@lowers(tw.TakeTurn)
def _take(lowering: Lowering, op: tw.TakeTurn) -> None:
    _meet(lowering, "sync", _group(lowering))


@lowers(tw.PassTurn)
def _pass(lowering: Lowering, op: tw.PassTurn) -> None:
    group = _group(lowering)
    _meet(lowering, "arrive", choose(equal(group, _last_group(lowering)), 0, group + 1))


@contextlib.contextmanager
def first_and_last_turn(lowering: Lowering) -> Iterator[None]:
    """Around a role: gives the first warpgroup its first turn, and lets it take the one that is left over."""
    has_turns = any(isinstance(op, tw.TakeTurn) for op in walk(lowering.role.block))
    if has_turns:
        with only_if(equal(_group(lowering), _last_group(lowering))):
            _meet(lowering, "arrive", 0)
    yield
    if has_turns:
        with only_if(equal(_group(lowering), 0)):
            _meet(lowering, "sync", 0)
