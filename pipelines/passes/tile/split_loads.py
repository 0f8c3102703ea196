from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.types import space_of
from tilewright.pipelines.analysis.moves import is_unit_reshape
from tilewright.pipelines.analysis.origins import is_first_columns
from tilewright.pipelines.ir.integer import Int, value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, produced_by, replace, users
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.TILE)
def split_loads(kernel: Kernel) -> None:
    """Gives a slice of a loaded tile a load of its own if it is an operand of a dot, so that TMA can fetch it.

    The first columns of a tile that is an operand itself are left, since they can share its buffer.
    """
    for part in kernel.walk(tw.Extract):
        load = produced_by(part.source, tw.Load)
        if not load or space_of(load.memory) != "global" or not _is_operand(part.tile, in_part=True):
            continue
        if not (is_first_columns(part) and _is_operand(load.tile, in_part=False)):
            with after(load):
                offsets = [value_of(Int(start) + step) for start, step in zip(load.offsets, part.offsets, strict=True)]
                replace(part, tw.Load(load.memory, offsets, part.tile.type, load.fill, load.unpadded).tile)


def _is_operand(tile: ir.Value, in_part: bool) -> bool:
    for user in users(tile):
        if isinstance(user, tw.Dot) and tile in (user.a, user.b):
            return True
        passes_on = isinstance(user, tw.Permute) or is_unit_reshape(user) or (in_part and isinstance(user, tw.Extract))
        if passes_on and _is_operand(user.result, in_part):
            return True
    return False
