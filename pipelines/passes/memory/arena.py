"""Lays out a kernel's one arena of shared memory: buffers, the slots of rings, mbarriers and TMem addresses."""

from collections.abc import Mapping
from dataclasses import dataclass

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent
from tilewright.dialect.layouts.shared import LINE_BYTES
from tilewright.dialect.types import memory_of
from tilewright.pipelines.analysis.buffers import rings_of
from tilewright.pipelines.analysis.footprint import (
    acquires_of,
    control_alignment,
    control_bytes,
    controls_of,
    whole_chunks,
)
from tilewright.pipelines.analysis.liveness import Liveness
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.planning import arena


@dataclass(frozen=True)
class Arrangement:
    """Each op's offset, the distance between the copies of each ring's buffer, and the size of the arena."""

    offsets: dict[ir.OpView, int]
    strides: dict[ir.OpView, int]
    size: int


@dataclass(frozen=True)
class _StridedGroup:
    """Buffers of a ring whose copies lie `stride` bytes apart, and their offsets within the first stride."""

    ring: tw.NewRing
    offsets: dict[tw.Alloc, int]
    stride: int
    alignment: int

    @staticmethod
    def of(ring: tw.NewRing, requests: dict[tw.Alloc, arena.Request]) -> "_StridedGroup":
        asked = list(requests.values())
        offsets = arena.place(asked)
        alignment = max(request.alignment for request in asked)
        stride = -(-arena.total_bytes(asked, offsets) // alignment) * alignment
        return _StridedGroup(ring, dict(zip(requests, offsets, strict=True)), stride, alignment)


def _total_stride(groups: list[_StridedGroup]) -> int:
    return sum(group.stride for group in groups)


class Arena:
    """Arranges the arena for the rings' current stage counts. `slot_bytes` is the size of one slot of each ring."""

    def __init__(self, kernel: Kernel) -> None:
        self.liveness = Liveness(kernel)
        self._private = [alloc for alloc in kernel.walk(tw.Alloc) if alloc.ring is None]
        self._controls = controls_of(kernel)
        self.slot_bytes: dict[tw.NewRing, int] = {}
        self._groups: list[_StridedGroup] = []
        for ends in rings_of(kernel).values():
            if buffers := [buffer for buffer in ends.buffers if isinstance(buffer, tw.Alloc)]:
                self._arrange_slot(ends.ring, buffers, ends.producing)

    def _request(self, alloc: tw.Alloc, first: int, last: int) -> arena.Request:
        layout = memory_of(alloc.buffer).layout
        # The units want what they copy at the start of a line.
        is_copied = any(agent is not Agent.THREADS for _, agent in self.liveness.accesses[alloc])
        alignment = max(layout.alignment, LINE_BYTES) if is_copied else layout.alignment
        return arena.Request(whole_chunks(layout.size), alignment, first, last)

    def _arrange_slot(self, ring: tw.NewRing, buffers: list[tw.Alloc], producing: list[ir.OpView]) -> None:
        requests, acquires = {}, {alloc: acquires_of(alloc) for alloc in buffers}
        # Within a slot, time is counted in the sets of buffers that the producer fills, so different sets may overlap.
        fillings = list(dict.fromkeys(tuple(each for each in buffers if step in acquires[each]) for step in producing))
        for alloc in buffers:
            steps = [at for at, filled in enumerate(fillings) if alloc in filled] or [0, len(producing)]
            requests[alloc] = self._request(alloc, steps[0], steps[-1])
        groups = [_StridedGroup.of(ring, requests)]
        # Beside swizzled tiles, a small vector would be padded to their alignment in every slot.
        small = {alloc: request for alloc, request in requests.items() if request.size < groups[0].alignment}
        large = {alloc: request for alloc, request in requests.items() if alloc not in small}
        if small and large:
            apart = [_StridedGroup.of(ring, large), _StridedGroup.of(ring, small)]
            groups = min(groups, apart, key=_total_stride)
        self._groups += groups
        self.slot_bytes[ring] = _total_stride(groups)

    def arrange(self, stages: Mapping[tw.NewRing, int] | None = None) -> Arrangement:
        """`stages` stand in for those rings' own."""
        always = self.liveness.always
        depths = [(stages or {}).get(group.ring, group.ring.stages) for group in self._groups]
        sized = zip(self._groups, depths, strict=True)
        requests = [arena.Request(group.stride * depth, group.alignment, *always) for group, depth in sized]
        requests += [self._request(alloc, *self.liveness[alloc]) for alloc in self._private]
        requests += [arena.Request(control_bytes(op), control_alignment(op), *always) for op in self._controls]
        placed = arena.place(requests)

        bases, others = placed[: len(self._groups)], placed[len(self._groups) :]
        offsets = dict(zip([*self._private, *self._controls], others, strict=True))
        strides: dict[ir.OpView, int] = {}
        for group, base in zip(self._groups, bases, strict=True):
            offsets |= {alloc: base + offset for alloc, offset in group.offsets.items()}
            strides |= dict.fromkeys(group.offsets, group.stride)
        return Arrangement(offsets, strides, arena.total_bytes(requests, placed))
