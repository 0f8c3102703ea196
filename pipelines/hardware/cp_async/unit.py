"""What the compiler may ask of `cp.async`."""

from mlir import ir

from tilewright.core.dtypes import DType
from tilewright.core.targets import WARP_SIZE, WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.shared import CHUNK_BYTES, SharedLayout
from tilewright.dialect.types import bits_of, element_of, layout_of, memory_of, shape_of, tile_type
from tilewright.pipelines.analysis.views import GlobalAccesses, view_of
from tilewright.pipelines.hardware.cp_async import boxes
from tilewright.pipelines.hardware.cp_async import lowering as _  # noqa: F401  (importing a lowering registers it)
from tilewright.pipelines.hardware.cp_async import rows as gathers
from tilewright.pipelines.hardware.cp_async.arrivals import GroupArrivals
from tilewright.pipelines.hardware.latency import bytes_of_run, load_latency, pieces
from tilewright.pipelines.hardware.protocol import CopyMethod, GlobalRead, LateArrivals, Latency, TmemMma
from tilewright.pipelines.hardware.staging import is_misplaced, ring_filled_by
from tilewright.pipelines.hardware.units import mma_of
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.ir.rewrite import before, rebuilt
from tilewright.pipelines.lowering.context import Lowering


class CpAsync(CopyMethod):
    issuing_warps = WARPGROUP_WARPS

    def serves(self, read: GlobalRead) -> bool:
        return isinstance(read, tw.Gather) or self.target.compute_warps_copy

    def load_obstacle(
        self, kernel: Kernel, read: GlobalRead, layout: SharedLayout, tensors: GlobalAccesses
    ) -> str | None:
        if isinstance(read, tw.Gather):
            return gathers.obstacle(kernel, read, tensors)
        if read.fill != 0:
            return "an asynchronous copy pads only with zero"
        return boxes.misalignment(kernel, read, layout) if tensors.is_constant(read) else "the kernel writes the tensor"

    def can_fill(self, kernel: Kernel, read: GlobalRead, filling: tw.Store) -> bool:
        if isinstance(read, tw.Load):
            return memory_of(filling.memory).layout.dense == view_of(kernel, read.memory).dense
        # The gathered rows must stay dense. They are the buffer's columns if the tile is transposed on its way.
        is_transposed = filling.tile != read.tile
        return memory_of(filling.memory).layout.dense == (0 if is_transposed else 1)

    def recomputed(self, read: GlobalRead) -> set[ir.OpView]:
        return gathers.row_steps(read) if isinstance(read, tw.Gather) else set()

    def start_load(self, kernel: Kernel, read: GlobalRead, buffer: ir.Value, corner: tuple[int, ...]) -> None:
        if isinstance(read, tw.Load):
            part = () if shape_of(read.tile) == shape_of(buffer) else shape_of(read.tile)
            tw.AsyncLoad(read.memory, buffer, read.offsets, part, corner * any(corner))
        else:
            rows = self._rows_for_producer(kernel, read)
            tw.AsyncGather(read.memory, buffer, rows, read.offsets, shape_of(read.tile)[1])

    def _rows_for_producer(self, kernel: Kernel, gather: tw.Gather) -> ir.Value:
        """Computes the row numbers again, beside the originals, in the layout of the warps that will make the copy."""
        layout = gathers.rows_layout(shape_of(gather.tile), bits_of(gather.tile), self.issuing_warps)
        steps = gathers.row_steps(gather)
        copies: dict[ir.Value, ir.Value] = {}
        for op in [op for op in kernel.walk() if op in steps]:
            operands = [copies.get(operand, operand) for operand in op.operands]
            with before(op):
                types = [tile_type(shape_of(tile), element_of(tile), layout) for tile in op.results]
                results = operands if isinstance(op, tw.Convert) else rebuilt(op, operands, types).results
            copies.update(zip(op.results, results, strict=True))
        return copies[gather.rows]

    def problem(self, kernel: Kernel, op: tw.Op, role: Role) -> str | None:
        assert isinstance(op, tw.AsyncLoad | tw.AsyncGather)
        layout = memory_of(op.buffer).layout
        if isinstance(op, tw.AsyncLoad) != self.target.compute_warps_copy:
            return f"{op.name} cannot run on {self.target}"
        if isinstance(op, tw.AsyncLoad):
            return "the buffer must start at a multiple of 16 bytes" * is_misplaced(op.buffer, CHUNK_BYTES) or (
                boxes.misalignment(kernel, op, layout)
            )
        if reason := gathers.misalignment(kernel, op, op.columns):
            return f"this gather cannot be asynchronous: {reason}"
        if layout.row_bytes % CHUNK_BYTES or is_misplaced(op.buffer, CHUNK_BYTES):
            return f"the buffer's rows must start at multiples of {CHUNK_BYTES} bytes"
        if ring_filled_by(op).paired or isinstance(mma_of(self.target), TmemMma):
            return "a gather is asynchronous only on Hopper, and not into a paired ring"
        wanted = gathers.rows_layout(op.box, layout.bits, role.warps)
        return None if layout_of(op.rows) == wanted else f'the rows need the layout "{wanted}"'

    def late_arrivals(self, lowering: Lowering) -> LateArrivals | None:
        return None if self.target.compute_warps_copy else GroupArrivals(lowering)

    def latency(self, rows: int, columns: int, dtype: DType) -> Latency:
        """One instruction moves a chunk for each lane of a warp."""
        row_bytes = bytes_of_run(columns, dtype)
        chunks = rows * pieces(row_bytes, CHUNK_BYTES)
        return load_latency(pieces(chunks, WARP_SIZE), rows, row_bytes)


UNIT = CpAsync
