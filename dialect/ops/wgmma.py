"""Ops for Hopper's MMAs."""

from tilewright.dialect.declare import Agent, Count, Op, Operand, Result, Stage, reads, rule
from tilewright.dialect.interfaces import (
    Asynchronous,
    Awaits,
    ClosesGroup,
    GroupWait,
    Product,
    RunsOn,
    SameLayout,
)
from tilewright.dialect.types import BOOL, SHARED, TILE


class Wgmma(Product, name="wgmma", stage=Stage.ASYNC):
    """Starts `a @ b + acc` on Hopper's tensor cores, as one group. f32 operands are read as TF32.

    Until a `tw.wgmma_wait` returns the result, only another `tw.wgmma` may use it, as its accumulator. The buffers
    may be padded along M and N, to the extent of the accumulator's layout. Where `accumulate` is false, the value
    of `acc` is ignored.
    """

    a = Operand(SHARED | TILE, reads(Agent.WGMMA))
    b = Operand(SHARED, reads(Agent.WGMMA))
    acc = Operand(TILE)
    tile = Result(TILE)
    accumulate = Operand(BOOL, count=Count.OPTIONAL)

    runs_on = RunsOn("wgmma")
    asynchronous = Asynchronous(Agent.WGMMA)
    closes_group = ClosesGroup(Agent.WGMMA)

    @SameLayout.computed
    def same_layout(self) -> SameLayout:
        return SameLayout([[self.acc, self.tile]])

    @rule("the result must have the accumulator's type")
    def result_is_accumulator(self) -> bool:
        return bool(self.tile.type == self.acc.type)


class WgmmaWait(GroupWait, name="wgmma_wait", stage=Stage.ASYNC):
    """Waits until all but `pending` of the role's wgmmas have finished, and returns a finished accumulator."""

    acc = Operand(TILE, count=Count.OPTIONAL)
    tile = Result(TILE, count=Count.OPTIONAL)

    runs_on = RunsOn("wgmma")

    @Awaits.computed
    def awaits(self) -> Awaits:
        return Awaits(Agent.WGMMA, self.pending)

    @SameLayout.computed
    def same_layout(self) -> SameLayout:
        return SameLayout([[*self.operands, *self.results]])

    @rule("there must be a result of the accumulator's type, or neither")
    def result_is_accumulator(self) -> bool:
        return [value.type for value in self.operands] == [value.type for value in self.results]


class TakeTurn(Op, name="take_turn", stage=Stage.ASYNC):
    """Waits until the role's previous warpgroup has passed its turn. The first follows the last, and begins.

    Turns only pace the warpgroups, and order no memory. A `tw.pass_turn` must follow in the same block.
    """

    runs_on = RunsOn("wgmma")


class PassTurn(Op, name="pass_turn", stage=Stage.ASYNC):
    """Lets the role's next warpgroup take its turn."""

    runs_on = RunsOn("wgmma")
