import itertools

from mlir import ir

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.costs import timeline_of
from tilewright.pipelines.analysis.dependences import awaited_products
from tilewright.pipelines.analysis.flow import is_loop
from tilewright.pipelines.analysis.turns import joins_warpgroups, may_take_turns
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, before, body_of
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.planning.timeline import Unit

# With less arithmetic than this share of the products' time, there is too little to hide.
_LEAST_SHARE = 0.25


@kernel_pass(on=Stage.ASYNC)
def take_turns(kernel: Kernel) -> None:
    """Makes a role's warpgroups start a loop's wgmmas by turns, so that one computes while another multiplies.

    A turn covers the last wgmmas that an iteration starts together. Even after a barrier, the first warpgroup then
    gets its results sooner, and goes ahead.
    """
    for loop in filter(is_loop, kernel.walk()):
        products = _last_run(loop)
        if products and may_take_turns(kernel, loop) and _gains(kernel, loop):
            with before(products[0]):
                tw.TakeTurn()
            with after(products[-1]):
                tw.PassTurn()


def _last_run(loop: ir.OpView) -> list[tw.Wgmma]:
    if not (products := awaited_products(loop)):
        return []
    earlier = itertools.dropwhile(lambda op: op != products[-1], reversed(list(body_of(loop))))
    run = list(itertools.takewhile(_may_be_in_turn, earlier))
    return [product for product in products if product in run]


def _may_be_in_turn(op: ir.OpView) -> bool:
    return not (isinstance(op, tw.WgmmaWait) or op.regions or joins_warpgroups(op))


def _gains(kernel: Kernel, loop: ir.OpView) -> bool:
    if any(isinstance(op, tw.TakeTurn) for op in walk(loop)):
        return False
    times = timeline_of(kernel, loop)
    share = max(times.load(Unit.ARITHMETIC), times.load(Unit.SPECIAL)) / times.load(Unit.TENSOR)
    # Two warpgroups that mostly compute would only hold each other up.
    return share >= _LEAST_SHARE and (share < 1 or kernel.role_around(loop).warps > 2 * WARPGROUP_WARPS)
