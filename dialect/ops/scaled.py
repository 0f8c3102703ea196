"""Ops for block-scaled products.

Operands are fp8, or i8 that holds two e2m1 along K, the low half first. Scales are i8 that holds e8m0, for blocks of
32 elements, or f8E4M3FN, for blocks of 16.
"""

from tilewright.dialect.declare import Agent, Op, Operand, Result, Stage, reads, rule, writes
from tilewright.dialect.interfaces import Asynchronous, BlockScaled, RunsOn, TileStageOnly
from tilewright.dialect.layouts.shared import SharedLayout
from tilewright.dialect.layouts.tmem import ScaleLayout
from tilewright.dialect.ops.mma_sync import MmaSync
from tilewright.dialect.ops.tiles import Dot
from tilewright.dialect.ops.tmem import Mma
from tilewright.dialect.types import SCALES, SHARED, TILE, element_of, memory_of, shape_of

_BLOCKS = {"i8": 32, "f8E4M3FN": 16}


def _block_scaled(op: "ScaledDot | ScaledMma | ScaledMmaSync") -> BlockScaled:
    return BlockScaled(_BLOCKS[str(element_of(op.a_scale))], str(element_of(op.a)) == "i8")


@rule("both operands must be fp8 or both i8, both scales i8 or both f8E4M3FN, and the accumulator f32")
def _types_agree(op: "ScaledDot | ScaledMma | ScaledMmaSync") -> bool:
    a, b, a_scale, b_scale, acc = (str(element_of(each)) for each in (op.a, op.b, op.a_scale, op.b_scale, op.acc))
    return a[:2] == b[:2] in ("f8", "i8") and a_scale == b_scale in _BLOCKS and acc == "f32"


@rule("the scales must be M x K/block and K/block x N")
def _scales_cover_tiles(op: "ScaledDot | ScaledMmaSync") -> bool:
    (rows, columns), (blocks, spare) = shape_of(op.acc), _blocks_along_depth(op)
    return not spare and (shape_of(op.a_scale), shape_of(op.b_scale)) == ((rows, blocks), (blocks, columns))


def _blocks_along_depth(op: "ScaledDot | ScaledMma | ScaledMmaSync") -> tuple[int, int]:
    scaled = _block_scaled(op)
    return divmod(shape_of(op.a)[1] * (1 + scaled.is_fp4), scaled.block)


class Unpack(Op, name="unpack", pure=True):
    """Each byte as two: its low four bits, and then its high four."""

    source = Operand(TILE)
    tile = Result(TILE)

    tile_stage_only = TileStageOnly()

    @rule("both tiles must be i8, and the last axis must double")
    def last_axis_doubles(self) -> bool:
        *rows, count = shape_of(self.source)
        are_bytes = str(element_of(self.source)) == str(element_of(self.tile)) == "i8"
        return are_bytes and shape_of(self.tile) == (*rows, 2 * count)


class ScaledDot(Dot, name="scaled_dot", pure=True):
    """`(a * a_scale) @ (b * b_scale) + acc`, where each scale serves one block along K."""

    a_scale = Operand(TILE)
    b_scale = Operand(TILE)

    block_scaled = BlockScaled.computed(_block_scaled)

    types_agree = _types_agree
    scales_cover_tiles = _scales_cover_tiles


class CopyScales(Op, name="copy_scales", stage=Stage.ASYNC):
    """Starts a copy of scales to tensor memory, from one thread. A later `tw.scaled_mma` of the role need not wait.

    The source holds atoms of 512 bytes, each with 4 scales of 128 rows. Scale `c` of row `r` is byte
    `16 * (r % 32) + 4 * (r / 32) + c` of its atom. In a pair, the first block starts the copies of both.
    """

    source = Operand(SHARED, reads(Agent.MMA))
    scales = Operand(SCALES, writes(Agent.MMA))

    runs_on = RunsOn("tcgen05")
    asynchronous = Asynchronous(Agent.MMA)

    @rule("the source must be row-major, of the scales' type, and rows/128 x blocks/4 x 512")
    def source_holds_atoms(self) -> bool:
        source, scales = memory_of(self.source), memory_of(self.scales)
        atoms = SharedLayout.plain(ScaleLayout(scales.shape, scales.bits).atoms, scales.bits)
        return source.layout == atoms and source.element_name == scales.element_name


class ScaledMma(Mma, name="scaled_mma", stage=Stage.ASYNC):
    """A `tw.mma` with block scales. In a pair, each block holds the scales of all of `b`."""

    a_scale = Operand(SCALES, reads(Agent.MMA))
    b_scale = Operand(SCALES, reads(Agent.MMA))

    block_scaled = BlockScaled.computed(_block_scaled)

    types_agree = _types_agree

    @rule("the scales must be at least M x K/block and N x K/block")
    def scales_cover_buffers(self) -> bool:
        blocks, spare = _blocks_along_depth(self)
        pairs = zip((self.a_scale, self.b_scale), shape_of(self.acc), strict=True)
        return not spare and all(shape_of(each)[0] >= rows and shape_of(each)[1] >= blocks for each, rows in pairs)


class ScaledMmaSync(MmaSync, name="scaled_mma_sync", stage=Stage.ASYNC, pure=True):
    """A `tw.mma_sync` with block scales, of one instruction's depth."""

    a_scale = Operand(TILE)
    b_scale = Operand(TILE)

    block_scaled = BlockScaled.computed(_block_scaled)

    types_agree = _types_agree
    scales_cover_tiles = _scales_cover_tiles
