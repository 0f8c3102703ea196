from mlir.dialects import scf

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.types import shape_of
from tilewright.pipelines.analysis.flow import is_tile_loop, serial_loops
from tilewright.pipelines.analysis.origins import is_loaded
from tilewright.pipelines.analysis.phases import needs_one_block
from tilewright.pipelines.analysis.variation import varies_with
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.hardware.protocol import TmemMma
from tilewright.pipelines.hardware.units import mma_for, mma_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_of
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.TILE)
def choose_interleaving(kernel: Kernel) -> None:
    """On Blackwell, decides that a block works on two tiles at once, if a loop computes one dot's operand from another.

    Each tile then has one warpgroup, with a row for each thread, and computes while the other's MMAs run. That is
    FlashAttention-4's structure. `reuse-columns` and `interleave-tiles` carry it out. `pingpong=False` forbids it.
    """
    unit, dots, options = mma_of(kernel.target), kernel.walk(tw.Dot), kernel.options
    if not isinstance(unit, TmemMma) or 0 in (options.pingpong, options.overlap) or kernel.decision("tiles", 2) == 1:
        return
    fed = [dot for dot in dots if serial_loops(dot) and _takes_a_result(dot, dots)]
    if not fed:
        return
    if reason := _obstacle(kernel, unit, dots) or _lack_of_sharing(kernel, fed[0]):
        kernel.remark(fed[0], f"a block works on one tile at a time, because {reason}")
    else:
        kernel.decide("tiles", 2)


def _takes_a_result(dot: tw.Dot, dots: list[tw.Dot]) -> bool:
    return any(
        block_of(other) == block_of(dot) and varies_with([dot.a], other.tile) for other in dots[: dots.index(dot)]
    )


def _obstacle(kernel: Kernel, unit: TmemMma, dots: list[tw.Dot]) -> str | None:
    if kernel.warps != WARPGROUP_WARPS or (kernel.options.cluster or 1) > 1:
        return "of the options that were given"
    if needs_one_block(kernel) or kernel.walk((tw.Print, tw.Assert, tw.Alloc)):
        return "the kernel has atomics, waits, prints, assertions or buffers of its own, or takes tiles as it goes"
    if sum(map(is_tile_loop, kernel.walk())) != 1 or len(kernel.walk(tw.TileOffsets)) != 1:
        return "the kernel does not have one loop over tw.tiles"
    if GlobalAccesses(kernel).reads_what_it_writes:
        return "the kernel reads a tensor that it writes"
    if any(
        shape_of(dot.tile)[0] != unit.facts.rows or mma_for(kernel.target, dot, kernel.warps) != unit for dot in dots
    ):
        return f"not every dot has {unit.facts.rows} rows on the tensor cores"
    # A dot that continues another shares its accumulator.
    columns = sum(shape_of(dot.tile)[1] for dot in dots if not isinstance(dot.acc.owner, tw.Dot))
    return "tensor memory has no room for two" if 2 * columns > kernel.target.tmem_columns else None


def _lack_of_sharing(kernel: Kernel, dot: tw.Dot) -> str | None:
    """Two tiles that each loaded their own operands would need twice the shared memory, and gain no bandwidth."""
    (loop, *outer), (tiling,) = serial_loops(dot), kernel.walk(tw.TileOffsets)
    if outer or not isinstance(loop, scf.ForOp) or dot.parent != loop:
        return "the dots are in a nest of loops or branches"
    needed = [loop.induction_variable, *(each.b for each in loop.body if isinstance(each, tw.Dot))]
    is_shared = all(map(is_loaded, needed[1:])) and not all(varies_with(needed, offset) for offset in tiling.offsets)
    return None if is_shared else "neighbouring tiles do not load the same right operands in step"
