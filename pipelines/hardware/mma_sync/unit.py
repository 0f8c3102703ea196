"""What the compiler may ask of `mma.sync`."""

from collections.abc import Callable

from mlir import ir

from tilewright.core.dtypes import DType
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.layouts.shared import SharedLayout
from tilewright.dialect.types import bits_of, element_of, layout_of, shape_of, shared_type, tile_type
from tilewright.pipelines.analysis.origins import crosses_accumulator, dense_axis, is_loaded, is_made_beside
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.hardware.latency import bytes_of_run, pieces
from tilewright.pipelines.hardware.mma_sync import layouts
from tilewright.pipelines.hardware.mma_sync import lowering as registered  # noqa: F401  (importing registers it)
from tilewright.pipelines.hardware.operands import SharedOperands
from tilewright.pipelines.hardware.protocol import Latency, RegisterMma
from tilewright.pipelines.ir.integer import value_of
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.ir.rewrite import after_definition, before, replace, store_whole

# NVIDIA gives the A100 312 TFLOP/s in 16 bits, on 108 SMs at 1.41 GHz. So an SM takes this long for an instruction.
_CYCLES = 2


class MmaSync(RegisterMma):
    # Each warp reads its operands for itself, so few warps with large shares read least.
    group_rows = 128

    def accumulator_layout(self, op: tw.Product, warps: int) -> Layout:
        assert isinstance(op, tw.MmaSync)
        return layouts.accumulator(op, warps)

    def operand_layouts(self, op: tw.Product, warps: int) -> dict[int, Layout]:
        assert isinstance(op, tw.MmaSync)
        found = {tw.MmaSync.a.position: layouts.left(op, warps), tw.MmaSync.b.position: layouts.right(op, warps)}
        if isinstance(op, tw.ScaledMmaSync):
            found[tw.ScaledMmaSync.a_scale.position] = layouts.left_scales(op, warps)
            found[tw.ScaledMmaSync.b_scale.position] = layouts.right_scales(op, warps)
        return found

    def lower_dot(self, kernel: Kernel, dot: tw.Dot, operands: SharedOperands, tensors: GlobalAccesses) -> None:
        """Takes one instruction's worth of K at a time, so that few registers hold operands."""
        (rows, columns), step, across = shape_of(dot.tile), self.depth_step(dot), _warps_across(kernel, dot)
        in_registers = across == 1 and _is_computed_here(dot)
        left = _extracting(dot.a) if in_registers else _reading(kernel, dot, dot.a, 1, operands)
        right, total = _reading(kernel, dot, dot.b, 0, operands), dot.acc
        scales = _reading_scales(dot, step) if isinstance(dot, tw.ScaledDot) else None
        with before(dot):
            for k in range(0, shape_of(dot.a)[1], step):
                fields = left((0, k), (rows, step)), right((k, 0), (step, columns)), total, total.type, across
                total = (tw.ScaledMmaSync(*fields, *scales(k)) if scales else tw.MmaSync(*fields)).tile
        replace(dot, total)

    def problem(self, kernel: Kernel, op: tw.Op, role: Role) -> str | None:
        assert isinstance(op, tw.MmaSync)
        if reason := self.obstacle(op, role.warps):
            return reason
        if role.warps % op.across:
            return f"`across` must divide the {role.warps} warps"
        if isinstance(op, tw.ScaledMmaSync) and shape_of(op.a)[1] != self.depth_step(op):
            return f"with block scales, K must be {self.depth_step(op)} bytes"
        wanted = [*self.operand_layouts(op, role.warps).values()]
        wanted.insert(tw.MmaSync.acc.position, self.accumulator_layout(op, role.warps))
        if [layout_of(each) for each in op.operands] != wanted:
            return "the operands need the layouts " + ", ".join(f'"{layout}"' for layout in wanted)
        return None

    def latency(self, rows: int, columns: int, depth: int, dtype: DType, left_in_shared: bool = True) -> Latency:
        steps = pieces(bytes_of_run(depth, dtype), self.facts.depth_bytes)
        instructions = pieces(rows, layouts.ROWS) * pieces(columns, layouts.COLUMNS) * steps
        return Latency(instructions, instructions * _CYCLES, ready=instructions * _CYCLES)


_Slicer = Callable[[tuple[int, int], tuple[int, int]], ir.Value]


def _extracting(tile: ir.Value) -> _Slicer:
    return lambda corner, shape: tw.Extract(tile, tile_type(shape, element_of(tile)), corner).tile


def _reading(kernel: Kernel, dot: tw.Dot, tile: ir.Value, depth_axis: int, operands: SharedOperands) -> _Slicer:
    shape, dense = shape_of(tile), dense_axis(kernel, tile, depth_axis)
    # A swizzled buffer has whole chunks and periods.
    padded = tuple(size + -size % (256 // bits_of(tile) if axis == dense else 8) for axis, size in enumerate(shape))
    return _loading(operands.buffer(tile, (padded[0], padded[1]), dense, padded[dense], dot))


def _loading(buffer: ir.Value) -> _Slicer:
    return lambda corner, part: tw.Load(buffer, [*map(value_of, corner)], tile_type(part, element_of(buffer))).tile


def _reading_scales(dot: tw.ScaledDot, step: int) -> Callable[[int], list[ir.Value]]:
    """Gives both operands' scales at a depth. Each thread reads its own from shared memory."""
    buffers = []
    for scales, depth_axis in (dot.a_scale, 1), (dot.b_scale, 0):
        shape = shape_of(scales)
        layout = SharedLayout(shape, bits_of(scales), depth_axis, shape[depth_axis])
        with after_definition(scales, dot):
            buffers.append(tw.Alloc(shared_type(shape, element_of(scales), layout)).buffer)
            store_whole(buffers[-1], scales)

    def at_depth(k: int) -> list[ir.Value]:
        (rows, columns), (first, count) = shape_of(dot.tile), map(dot.block_scaled.scales_for, (k, step))
        return [_loading(buffers[0])((0, first), (rows, count)), _loading(buffers[1])((first, 0), (count, columns))]

    return at_depth


def _is_computed_here(dot: tw.Product) -> bool:
    return is_made_beside(dot.a, dot) and not is_loaded(dot.a) and not crosses_accumulator(dot.a)


def _warps_across(kernel: Kernel, dot: tw.Dot) -> int:
    """Warps keep whole rows if one dot's result may be another's operand. Otherwise they read least in a square."""
    is_chain = any(_is_computed_here(each) for each in kernel.walk(tw.Dot)) or any(
        isinstance(each.a.owner, tw.Extract) for each in kernel.walk(tw.MmaSync)
    )

    def cost(across: int) -> tuple[int, int]:
        grid = layouts.WarpGrid.of(shape_of(dot.tile), kernel.warps, across)
        return grid.rows * grid.columns, across if is_chain else 2 * grid.rows + grid.columns

    return min((across for across in range(1, kernel.warps + 1) if kernel.warps % across == 0), key=cost)


UNIT = MmaSync
