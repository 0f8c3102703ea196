"""What the compiler may ask of tcgen05."""

from mlir import ir

from tilewright.core.dtypes import DType
from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.core.widths import Bits
from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import BlockScaled
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.layouts.shared import LINE_BYTES
from tilewright.dialect.layouts.tmem import ScaleLayout, TmemLayout
from tilewright.dialect.types import bits_of, layout_of, memory_of, shape_of, space_of
from tilewright.pipelines.analysis.buffers import declarations
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.hardware.latency import bytes_of_run, mma_cycles, pieces
from tilewright.pipelines.hardware.operands import SharedOperands, padding_problem, swizzle_problem, widest_divisor
from tilewright.pipelines.hardware.protocol import Latency, TmemMma
from tilewright.pipelines.hardware.staging import is_misplaced
from tilewright.pipelines.hardware.tcgen05 import lowering as instructions
from tilewright.pipelines.hardware.tcgen05 import mmas, transfers  # noqa: F401  (importing registers the MMAs)
from tilewright.pipelines.hardware.tcgen05.dots import lower_to_mma
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.lowering.context import Lowering

# 16-bit multiply-adds a cycle: twice Hopper's, as NVIDIA's 2.25 PFLOP/s for the B200 implies. We have not measured it.
_HALF_RATE = 4096
# The end of an MMA is learnt through an mbarrier. Meta measured that on a B200: facebookexperimental/triton#1912.
_MBARRIER_CYCLES = 92
# An instruction's scales begin at an even column, as in CUTLASS.
_SCALE_ROWS_STEP = 64


class Tcgen05(TmemMma):
    # An instruction of 64 rows uses half the lanes of each quarter, and is read by the same four warps.
    group_rows = 64

    def obstacle(self, op: tw.Product, warps: int) -> str | None:
        scaled = BlockScaled.of(op)
        return super().obstacle(op, warps) or (self._scale_obstacle(op, scaled) if scaled else None)

    def _scale_obstacle(self, op: tw.Product, scaled: BlockScaled) -> str | None:
        (rows, columns), facts = shape_of(op.acc), self.facts
        cells = TmemLayout((rows, pieces(columns, facts.column_step) * facts.column_step), bits_of(op.acc))
        if cells.half:
            return f"the tensor cores take block scales only for more than {self.group_rows} rows"
        width = widest_divisor(cells.shape[1], facts.column_step, facts.most_columns)
        if width < columns and width % _SCALE_ROWS_STEP:
            return f"{columns} columns cannot be cut into instructions of a multiple of {_SCALE_ROWS_STEP}"
        blocks = scaled.scales_for(shape_of(op.a)[1])
        scales = sum(ScaleLayout((each, blocks), Bits(8)).columns for each in (rows, columns))
        is_too_large = cells.columns + scales > self.target.tmem_columns
        return "tensor memory has no room for scales beside the accumulator" if is_too_large else None

    def lower_dot(self, kernel: Kernel, dot: tw.Dot, operands: SharedOperands, tensors: GlobalAccesses) -> None:
        lower_to_mma(kernel, dot, operands)

    def can_join(self, op: tw.Product) -> bool:
        cells = memory_of(op.acc).cells
        columns = cells.shape[1]
        halves_evenly = columns % (2 * self.facts.column_step) == 0
        return self.facts.joins_blocks and not cells.half and halves_evenly and columns <= self.facts.most_columns

    def access_layout(self, access: tw.Access, warps: int) -> Layout:
        return transfers.tmem_rows(memory_of(access.memory).cells, shape_of(access.tile), warps)

    def is_direct(self, access: tw.Access, warps: int) -> bool:
        return transfers.is_direct(access, warps)

    def problem(self, kernel: Kernel, op: tw.Op, role: Role) -> str | None:
        if isinstance(op, tw.Mma):
            return self.obstacle(op, self.facts.warps) or swizzle_problem(op) or self._shape_problem(op)
        if isinstance(op, tw.CopyScales) and is_misplaced(op.source, LINE_BYTES):
            return f"a copy of scales needs its source at a multiple of {LINE_BYTES} bytes"
        if isinstance(op, tw.Access) and not _can_transfer(op, role):
            return "no TMem instruction makes this access in this layout"
        return None

    def _shape_problem(self, op: tw.Mma) -> str | None:
        cells, step = memory_of(op.acc).cells, self.facts.column_step
        rows, columns = cells.shape
        if columns % step or cells.quarters != WARPGROUP_WARPS or (op.paired and not self.can_join(op)):
            return (
                f"an accumulator needs four quarters and a multiple of {step} columns; "
                f"in a pair, of {2 * step}, up to {self.facts.most_columns}, and over 64 rows"
            )
        if space_of(op.a) == "tmem":
            if isinstance(op, tw.ScaledMma):
                return "with block scales, the left operand must be in shared memory"
            carves = [*declarations(op.a), *declarations(op.acc)]
            if len({carve.lane for carve in carves if isinstance(carve, tw.Carve)}) > 1:
                return "a left operand in TMem must be at the accumulator's lane"
        # In a pair, each block holds half of the right operand.
        own_columns = columns // 2 if op.paired else columns
        return padding_problem(op, pieces(rows, cells.lanes) * cells.lanes, own_columns)

    def lower_load(self, lowering: Lowering, op: tw.Load) -> ir.Value:
        return instructions.load_tmem(lowering, op)

    def lower_store(self, lowering: Lowering, op: tw.Store) -> None:
        instructions.store_tmem(lowering, op)

    def fence(self, after_sync: bool) -> None:
        instructions.fence(after_sync)

    def arrive_when_done(self, lowering: Lowering, barrier: ir.Value, in_both_blocks: bool) -> None:
        instructions.commit(lowering, barrier, in_both_blocks)

    def latency(self, rows: int, columns: int, depth: int, dtype: DType, left_in_shared: bool = True) -> Latency:
        """An instruction of 64 rows is taken to last as long as one of 128, since it leaves half the lanes idle."""
        facts = self.facts
        columns = pieces(columns, facts.column_step) * facts.column_step
        width = widest_divisor(columns, facts.column_step, facts.most_columns)
        depth_steps = pieces(bytes_of_run(depth, dtype), facts.depth_bytes)
        count = pieces(rows, facts.rows) * (columns // width) * depth_steps
        busy = count * mma_cycles(facts, facts.rows, width, _HALF_RATE, left_in_shared)
        return Latency(count, busy, ready=busy + _MBARRIER_CYCLES)


def _can_transfer(access: tw.Access, role: Role) -> bool:
    # A warp's number in the block decides which lanes it reaches.
    if role.first_warp % WARPGROUP_WARPS:
        return False
    layout, cells = layout_of(access.tile), memory_of(access.memory).cells
    return transfers.transfers(cells, layout, 1) is not None and transfers.is_aligned(access, layout)


UNIT = Tcgen05
