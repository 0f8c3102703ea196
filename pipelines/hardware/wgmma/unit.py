"""What the compiler may ask of wgmma."""

from contextlib import AbstractContextManager

from tilewright.core.dtypes import DType
from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.types import bits_of, is_tile, layout_of, shape_of
from tilewright.pipelines.analysis.origins import (
    crosses_accumulator,
    dense_axis,
    is_loaded,
    is_made_beside,
    needs_transposing,
)
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.hardware.latency import bytes_of_run, mma_cycles, pieces
from tilewright.pipelines.hardware.operands import SharedOperands, padding_problem, swizzle_problem, widest_divisor
from tilewright.pipelines.hardware.protocol import Latency, RegisterMma
from tilewright.pipelines.hardware.staging import staging_layout
from tilewright.pipelines.hardware.units import copy_method_for
from tilewright.pipelines.hardware.wgmma import layouts
from tilewright.pipelines.hardware.wgmma.lowering import pin_waits
from tilewright.pipelines.hardware.wgmma.results import check_results_are_awaited
from tilewright.pipelines.hardware.wgmma.turns import check_turns, first_and_last_turn
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.ir.rewrite import before, replace
from tilewright.pipelines.lowering.context import Lowering

# 16-bit multiply-adds a cycle. NVIDIA gives the H100 SXM 989 TFLOP/s without sparsity, on 132 SMs at 1.83 GHz.
_HALF_RATE = 2048


class Wgmma(RegisterMma):
    group_rows = layouts.ROWS

    def accumulator_layout(self, op: tw.Product, warps: int) -> Layout:
        return layouts.accumulator_layout(op, warps)

    def operand_layouts(self, op: tw.Product, warps: int) -> dict[int, Layout]:
        return {tw.Wgmma.a.position: layouts.wgmma_operand(shape_of(op.a), warps, bits_of(op.a))}

    def is_better_swapped(self, kernel: Kernel, dot: tw.Dot) -> bool:
        """Bytes that only need transposing are the exception, since threads would fetch their fragments one by one."""
        is_fetched = is_loaded(dot.a) and not needs_transposing(kernel, dot.a, depth_axis=1)
        is_turned = needs_transposing(kernel, dot.b, depth_axis=0) and bits_of(dot.b) > 8
        return is_fetched and (is_turned or not is_loaded(dot.b)) and is_made_beside(dot.b, dot)

    def lower_dot(self, kernel: Kernel, dot: tw.Dot, operands: SharedOperands, tensors: GlobalAccesses) -> None:
        shape, depth = shape_of(dot.tile), shape_of(dot.a)[1]
        b_dense = dense_axis(kernel, dot.b, depth_axis=0)
        step = layouts.column_step(dot.b, b_dense)
        layout = layouts.accumulator(shape, kernel.warps, step)
        rows, columns = layout.reach(0), layout.reach(1)
        _, across = layouts.warpgroup_grid(shape[0], kernel.warps)
        width = layouts.instruction_columns(self.target, columns // across, step, kernel.warps * kernel.compute_roles)
        b, run = dot.b, width if b_dense else depth
        if b_dense and width == columns and (b := operands.in_whole_panels(b, b_dense)) != dot.b:
            run = columns = shape_of(b)[1]
        b = operands.buffer(b, (depth, columns), b_dense, run, dot)
        a = dot.a
        if not _stays_in_registers(kernel, dot, tensors):
            a_dense = dense_axis(kernel, a, depth_axis=1)
            a = a if a_dense else operands.in_whole_panels(a, a_dense)
            a = operands.buffer(a, (rows, depth), a_dense, depth if a_dense else layouts.ROWS, dot)
        with before(dot):
            product = tw.Wgmma(a, b, dot.acc, dot.tile.type).tile
            replace(dot, tw.WgmmaWait(0, product, product.type).result)

    def problem(self, kernel: Kernel, op: tw.Op, role: Role) -> str | None:
        if not isinstance(op, tw.Wgmma):
            return None
        if reason := self.obstacle(op, role.warps) or swizzle_problem(op):
            return reason
        wanted = self.accumulator_layout(op, role.warps)
        if layout_of(op.acc) != wanted or role.first_warp % WARPGROUP_WARPS:
            return f'a wgmma needs whole warpgroups, and an accumulator in the layout "{wanted}"'
        (fragments,) = self.operand_layouts(op, role.warps).values()
        if is_tile(op.a) and layout_of(op.a) != fragments:
            return f'a left operand in registers needs the layout "{fragments}"'
        return padding_problem(op, wanted.reach(0), wanted.reach(1))

    def check(self, kernel: Kernel) -> None:
        check_results_are_awaited(kernel)
        check_turns(kernel)

    def prepare(self, kernel: Kernel) -> None:
        pin_waits(kernel)

    def around_role(self, lowering: Lowering) -> AbstractContextManager[None]:
        return first_and_last_turn(lowering)

    def latency(self, rows: int, columns: int, depth: int, dtype: DType, left_in_shared: bool = True) -> Latency:
        """The result is ready when the last instruction ends: we have no figure for the pipeline's drain."""
        step = layouts.FINEST_COLUMN_STEP if dtype.is_float else self.facts.column_step
        columns = pieces(columns, step) * step
        width = widest_divisor(columns, step, self.facts.most_columns)
        depth_steps = pieces(bytes_of_run(depth, dtype), self.facts.depth_bytes)
        instructions = pieces(rows, layouts.ROWS) * (columns // width) * depth_steps
        busy = instructions * mma_cycles(self.facts, layouts.ROWS, width, _HALF_RATE, left_in_shared)
        return Latency(instructions, busy, ready=busy)


def _stays_in_registers(kernel: Kernel, dot: tw.Dot, tensors: GlobalAccesses) -> bool:
    """Whether the left operand is better taken from registers than from shared memory."""
    if not is_made_beside(dot.a, dot):
        return False
    if not is_loaded(dot.a):
        return not crosses_accumulator(dot.a)
    if not isinstance(source := dot.a.owner, tw.Gather):
        return needs_transposing(kernel, dot.a, depth_axis=1)
    # Rows that cannot be gathered ahead pass through registers anyway, and there they need no fence.
    method = copy_method_for(kernel.target, source)
    return method is None or bool(method.load_obstacle(kernel, source, staging_layout(kernel, source), tensors))


UNIT = Wgmma
