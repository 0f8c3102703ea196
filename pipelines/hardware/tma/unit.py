"""What the compiler may ask of TMA."""

from mlir import ir

from tilewright.core.dtypes import DType
from tilewright.core.targets import TMA
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.shared import LINE_BYTES, SharedLayout
from tilewright.dialect.types import element_of, memory_of, shape_of
from tilewright.pipelines.analysis.run_ahead import runs_without_tiles
from tilewright.pipelines.analysis.views import GlobalAccesses, may_follow
from tilewright.pipelines.hardware.latency import bytes_of_run, load_latency, pieces
from tilewright.pipelines.hardware.protocol import CopyMethod, GlobalRead, Latency
from tilewright.pipelines.hardware.staging import is_misplaced, ring_filled_by
from tilewright.pipelines.hardware.tma import boxes
from tilewright.pipelines.hardware.tma.lowering import prefetch_maps
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.lowering.context import Lowering


class Tma(CopyMethod):
    issuing_warps = 1

    def serves(self, read: GlobalRead) -> bool:
        return isinstance(read, tw.Load)

    def load_obstacle(
        self, kernel: Kernel, read: GlobalRead, layout: SharedLayout, tensors: GlobalAccesses
    ) -> str | None:
        if read.fill != 0:
            return "TMA pads only with zero"
        if reason := boxes.obstacle(kernel, read.memory, read.offsets, shape_of(read.tile), layout, stores=False):
            return reason
        if any(may_follow(rival, read) for rival in tensors.rivals(read)):
            return "it may read what the kernel has just written"
        if not runs_without_tiles(read, tensors):
            return "its offsets, or whether it runs, depend on computed values"
        return None

    def can_fill(self, kernel: Kernel, read: GlobalRead, filling: tw.Store) -> bool:
        layout = memory_of(filling.memory).layout
        return boxes.obstacle(kernel, read.memory, read.offsets, shape_of(read.tile), layout, stores=False) is None

    def start_load(self, kernel: Kernel, read: GlobalRead, buffer: ir.Value, corner: tuple[int, ...]) -> None:
        assert isinstance(read, tw.Load)
        shape = shape_of(read.tile)
        part = () if shape == shape_of(buffer) else shape
        tw.TmaLoad(read.memory, buffer, read.offsets, part, unpadded=read.unpadded, corner=corner * any(corner))

    def can_multicast(self, copy: tw.MemoryAccess, blocks: int = 2) -> bool:
        assert isinstance(copy, tw.TmaLoad)
        return boxes.box_for(self.target, copy.box, memory_of(copy.buffer).layout, parts=blocks) is not None

    def problem(self, kernel: Kernel, op: tw.Op, role: Role) -> str | None:
        if not isinstance(op, tw.TmaCopy | tw.TmaPrefetch):
            return None
        layout, stores = memory_of(op.buffer).layout, isinstance(op, tw.TmaStore)
        if reason := boxes.obstacle(kernel, op.memory, op.offsets, op.box, layout, stores):
            return f"TMA cannot make this copy: {reason}"
        if isinstance(op, tw.TmaPrefetch):
            return None
        if is_misplaced(op.buffer, LINE_BYTES):
            return f"TMA needs its buffer at a multiple of {LINE_BYTES} bytes"
        band, across = (op.band, op.across) if isinstance(op, tw.TmaStore) else (None, 1)
        if band and (role.warps % across or op.box[0] % (band * role.warps // across)):
            return "every warp must have the same number of bands"
        if op.is_atomic and str(element_of(op.buffer)) not in boxes.ADDABLE:
            return f"TMA cannot add {element_of(op.buffer)}"
        if isinstance(op, tw.TmaLoad) and op.multicast:
            if not ring_filled_by(op).paired or not self.can_multicast(op, len(op.receivers)):
                return "a multicast needs a paired ring, and a tile that its blocks can share evenly"
            if op.rank_bits >= kernel.cluster:
                return "this multicast names ranks that the cluster lacks"
        return None

    def prologue(self, lowering: Lowering) -> None:
        prefetch_maps(lowering)

    def latency(self, rows: int, columns: int, dtype: DType) -> Latency:
        """One instruction moves a box, which under the widest swizzle is one line wide."""
        row_bytes = bytes_of_run(columns, dtype)
        instructions = pieces(rows, TMA.most_box_extent) * pieces(row_bytes, LINE_BYTES)
        return load_latency(instructions, rows, row_bytes)


UNIT = Tma
