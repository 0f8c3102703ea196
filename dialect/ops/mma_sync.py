"""The op for the tensor cores of Ampere, Ada and the GeForce Blackwells."""

from tilewright.dialect.attributes import INT
from tilewright.dialect.declare import Attribute, Operand, Result, Stage, rule
from tilewright.dialect.interfaces import Product, RunsOn, SameLayout
from tilewright.dialect.types import TILE


class MmaSync(Product, name="mma_sync", stage=Stage.ASYNC, pure=True):
    """`a @ b + acc` on the tensor cores, with everything in registers. f32 operands are read as TF32.

    The warps form a grid with `across` columns, and each multiplies its own rows of `a` by its own columns of `b`.
    """

    a = Operand(TILE)
    b = Operand(TILE)
    acc = Operand(TILE)
    tile = Result(TILE)
    across = Attribute(INT, 1)

    runs_on = RunsOn("mma_sync")

    @SameLayout.computed
    def same_layout(self) -> SameLayout:
        return SameLayout([[self.acc, self.tile]])

    @rule("the result must have the accumulator's type, and `across` must be positive")
    def result_is_accumulator(self) -> bool:
        return bool(self.tile.type == self.acc.type) and self.across > 0
