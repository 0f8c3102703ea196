from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.interfaces import BlockScaled
from tilewright.dialect.types import bits_of, element_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import (
    before,
    block_of,
    constant_of,
    only_user,
    precedes,
    produced_by,
    rebuilt,
    replace,
    users,
)
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.TILE)
def fold_additions(kernel: Kernel) -> None:
    """Turns `acc + dot(a, b)` into `dot(a, b, acc)`, where `acc` is a running sum or another dot.

    Products of fp8 stay apart, since Hopper sums those in fewer bits than f32 has.
    """
    for total in kernel.walk((arith.AddFOp, arith.AddIOp)):
        for product, addend in (total.rhs, total.lhs), (total.lhs, total.rhs):
            dot = produced_by(product, tw.Dot)
            if dot and _takes_an_addend(dot, total) and addend != product and _is_running(total, addend):
                # The dot stays where it is if it can, so that its operands live no longer.
                is_ready = isinstance(addend.owner, ir.Block) or precedes(addend.owner, dot)
                with before(dot if is_ready else total, dot):
                    replace(total, rebuilt(dot, [dot.a, dot.b, addend], [addend.type]).result)
                dot.erase()
                break


def _takes_an_addend(dot: tw.Dot, total: ir.OpView) -> bool:
    if constant_of(dot.acc) != 0:
        return False
    is_fp8 = isinstance(element_of(dot.a), ir.FloatType) and bits_of(dot.a) == 8 and not BlockScaled.of(dot)
    return only_user(dot.tile) == total and block_of(dot) == block_of(total) and not is_fp8


def _is_running(total: ir.OpView, addend: ir.Value) -> bool:
    """A bias or a mask is better added afterwards, since the tensor cores need not wait for it."""
    return isinstance(addend.owner, tw.Dot) or _is_carried(total.result)


def _is_carried(value: ir.Value) -> bool:
    def carries(user: ir.OpView) -> bool:
        return isinstance(user, scf.YieldOp) or (
            isinstance(user, arith.AddFOp | arith.AddIOp) and _is_carried(user.result)
        )

    return any(map(carries, users(value)))
