"""Where a buffer lies once memory is placed."""

from dataclasses import dataclass
from typing import Literal

from tilewright.dialect import ops as tw
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import memory_of
from tilewright.pipelines.analysis.buffers import Declaration, copies_of

# Besides the three memories: the mbarriers of a ring, the word that holds a TMem region's address, and three that
# stand for other threads: the blocks of a cluster that are starting, the roles that are still running, and programs
# whose release has been acquired.
Space = Literal["global", "shared", "tmem", "ring", "address", "starting", "roles", "acquired"]

_LOWER_LANES, _UPPER_LANES = 0b01, 0b10
_ALL_LANES = _LOWER_LANES | _UPPER_LANES


@dataclass(frozen=True)
class Place:
    """Part of a memory: bytes of shared memory, or columns of a TMem region in one or both halves of its lanes.

    `owner` tells apart the tensors, regions or rings of one space.
    """

    space: Space
    owner: object = None
    start: int = 0
    stop: int = 1
    halves: int = _ALL_LANES

    def overlaps(self, other: "Place") -> bool:
        if self.space != other.space or self.owner != other.owner:
            return False
        return self.start < other.stop and other.start < self.stop and bool(self.halves & other.halves)


def place_of(declaration: Declaration, all_stages: bool = False) -> Place:
    """Where a buffer lies. For a ring's buffer, that is its first copy unless `all_stages` is set."""
    memory = memory_of(declaration.buffer)
    if isinstance(declaration, tw.Carve):
        columns = declaration.columns if all_stages else memory.cells.columns
        own_half = _UPPER_LANES if declaration.lane else _LOWER_LANES
        halves = own_half if memory.cells.half else _ALL_LANES
        return Place("tmem", declaration.region, declaration.column, declaration.column + columns, halves)
    offset, stride = declaration.offset, declaration.stride
    if offset is None or memory.space != "shared" or (declaration.ring and stride is None):
        raise error_at(declaration, "this buffer has not been placed", help="run --place-tmem and --place-shared first")
    later_copies = stride * (copies_of(declaration) - 1) if all_stages and stride else 0
    return Place("shared", None, offset, offset + later_copies + memory.layout.size)


def stride_of(declaration: Declaration) -> int:
    """The bytes or the columns from one copy of a buffer to the next."""
    if isinstance(declaration, tw.Alloc):
        return declaration.stride or 0
    return memory_of(declaration.buffer).cells.columns - (declaration.ring.owner.overlap if declaration.ring else 0)
