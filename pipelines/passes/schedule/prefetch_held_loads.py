from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.pipelines.analysis.buffers import slot_of
from tilewright.pipelines.analysis.flow import is_tile_loop
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import before, block_of, precedes
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.ASYNC)
def prefetch_held_loads(kernel: Kernel) -> None:
    """Asks L2 for a tile's own operands before waiting for their slot, if their ring was left with only one.

    The previous tile holds that slot to its end, and the next could not start until its operands had come from DRAM.
    """
    if kernel.options.prefetch == 0 or not kernel.roles:
        return
    for load in kernel.walk(tw.TmaLoad):
        slot = slot_of(load.buffer)
        if slot is None or not isinstance(acquire := slot.owner, tw.Acquire) or load.multicast:
            continue
        ring, is_for_each_tile = acquire.ring.owner, is_tile_loop(block_of(acquire).owner)
        if ring.stages == ring.least == 1 and is_for_each_tile and _is_known_at(acquire, load):
            with before(acquire, load):
                tw.TmaPrefetch(load.memory, load.buffer.owner.source, load.offsets, load.shape)


def _is_known_at(acquire: tw.Acquire, load: tw.TmaLoad) -> bool:
    makers = (value.owner for value in (load.memory, *load.offsets))
    is_beside = block_of(load) == block_of(acquire) and isinstance(load.buffer.owner, tw.StageOf)
    return is_beside and all(isinstance(maker, ir.Block) or precedes(maker, acquire) for maker in makers)
