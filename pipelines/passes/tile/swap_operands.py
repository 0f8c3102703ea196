from collections import Counter

from mlir import ir

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.interfaces import BlockScaled
from tilewright.dialect.types import shape_of
from tilewright.pipelines.analysis.flow import serial_loops
from tilewright.pipelines.analysis.origins import is_loaded, needs_transposing, products_behind
from tilewright.pipelines.hardware.units import mma_for
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import before, constant_of, rebuilt, replace, transposed
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.TILE)
def swap_operands(kernel: Kernel) -> None:
    """Computes a loop's `a @ b` as `(b.T @ a.T).T`, where that keeps a tile out of shared memory.

    It does so if `b` is computed and `a` is loaded, as with quantized weights. It also does so if the result is mostly
    transposed on its way to being a left operand, as in attention's backward pass, or is reduced along its columns.
    """
    dots = kernel.walk(tw.Dot)
    if _all_compute_the_right(kernel, dots):
        _swap(kernel, dots, "so that its right operand stays in registers")
    else:
        for group in _used_transposed(kernel, dots):
            _swap(kernel, group, "which is how its result is used")


def _all_compute_the_right(kernel: Kernel, dots: list[tw.Dot]) -> bool:
    """Either all are swapped or none, so that their results still meet in one layout."""
    mmas = {dot: mma_for(kernel.target, dot, WARPGROUP_WARPS) for dot in dots}
    return all(mma and mma.is_better_swapped(kernel, dot) for dot, mma in mmas.items()) and _can_swap(kernel, dots)


def _used_transposed(kernel: Kernel, dots: list[tw.Dot]) -> list[list[tw.Dot]]:
    """Dots whose results meet are swapped together, unless a reduction would then come to span warps."""
    groups: list[set[ir.OpView]] = []
    votes, kept = Counter[ir.OpView](), set[ir.OpView]()
    for user in kernel.walk((tw.Dot, tw.Reduce, tw.Scan)):
        # A left operand is summed along its rows, as an accumulator's warps hold them.
        matrix, axis = (user.a, 1) if isinstance(user, tw.Dot) else (user.sources[0], user.axis)
        behind = products_behind(matrix)
        for source, is_across in behind:
            gains = is_across == (axis == 1)
            votes[source] += 1 if gains else -1
            if not gains and not isinstance(user, tw.Dot):
                kept.add(source)
        met = {source for source, _ in behind}
        groups = [group for group in groups if not group & met] + [met.union(*(each for each in groups if each & met))]
    gaining = (group for group in groups if sum(votes[op] for op in group) > 0 and not group & kept)
    ordered = ([dot for dot in dots if dot in group] for group in gaining)
    return [each for each in ordered if all(_is_of_loads(kernel, dot) for dot in each) and _can_swap(kernel, each)]


def _is_of_loads(kernel: Kernel, dot: tw.Dot) -> bool:
    operands = (dot.a, 1), (dot.b, 0)
    are_fetched = all(is_loaded(each) and not needs_transposing(kernel, each, depth) for each, depth in operands)
    return are_fetched and constant_of(dot.acc) == 0


def _can_swap(kernel: Kernel, dots: list[tw.Dot]) -> bool:
    """The columns must make whole fragments, and be work for as many groups of warps as the rows were."""
    mmas = [mma_for(kernel.target, dot, WARPGROUP_WARPS) for dot in dots]
    if not dots or not all(mmas) or not all(map(serial_loops, dots)) or any(map(BlockScaled.of, dots)):
        return False
    step = max(mma.group_rows for mma in mmas if mma)
    rows, columns = ([shape_of(dot.tile)[axis] for dot in dots] for axis in (0, 1))
    return all(count % step == 0 for count in columns) and min(columns) >= min(*rows, 2 * step)


def _swap(kernel: Kernel, dots: list[tw.Dot], reason: str) -> None:
    for dot in dots:
        kernel.remark(dot, f"this dot is computed transposed, {reason}")
        with before(dot):
            left, right, acc = map(transposed, (dot.b, dot.a, dot.acc))
            replace(dot, transposed(rebuilt(dot, [left, right, acc], [acc.type]).result))
