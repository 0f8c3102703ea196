"""What a compile produces: machine code, how to launch it, and what the compiler decided."""

from dataclasses import dataclass
from typing import Literal

from tilewright.core.errors import Note, SourceSpan
from tilewright.core.launch import Launch

# The stages at which a compiled kernel can show its IR, in order.
STAGES = ("tile", "async", "placed", "nvvm")


@dataclass(frozen=True)
class PlacedBuffer:
    """A buffer in on-chip memory. Offsets and sizes count bytes of shared memory or columns of TMem.

    It is live from step `first` to step `last` of the kernel, both included. In TMem it lies in `region`, at
    `offset` from the region's base, and takes all lanes of each quarter or only the "lower" or "upper" half.
    """

    name: str
    description: str
    span: SourceSpan | None
    memory: Literal["shared", "tmem"]
    offset: int
    size: int
    first: int
    last: int
    region: int = 0
    lanes: Literal["all", "lower", "upper"] = "all"


@dataclass(frozen=True)
class WarpRole:
    """Warps that run the same code. `registers` is their share after `setmaxnreg`, if the kernel uses that."""

    name: str
    first_warp: int
    warps: int
    registers: int | None = None


@dataclass(frozen=True)
class RingUse:
    """A ring of buffers through which one role feeds another.

    A stage takes `stage_bytes` of shared memory and `stage_columns` of TMem. Release 1 recorded neither.
    """

    producer: str
    consumer: str
    stages: int
    buffers: tuple[str, ...]
    stage_bytes: int = 0
    stage_columns: int = 0
    # The columns that two stages share.
    overlap: int = 0


@dataclass(frozen=True)
class UnitUse:
    """When a unit is busy in one iteration of a loop, as pairs of cycles from its start."""

    name: str
    spans: tuple[tuple[int, int], ...]

    @property
    def cycles(self) -> int:
        return sum(stop - start for start, stop in self.spans)


@dataclass(frozen=True)
class LoopUse:
    """An estimate of a loop's steady state: the `cycles` of an iteration, and what they are `bound` by."""

    span: SourceSpan | None
    cycles: int
    bound: str
    units: tuple[UnitUse, ...]


@dataclass(frozen=True)
class Report:
    """The facts behind `explain()`. `remarks` say what was decided at each place, and why.

    `warnings` are those that reading the IR gave.
    """

    remarks: tuple[Note, ...] = ()
    buffers: tuple[PlacedBuffer, ...] = ()
    tmem_regions: tuple[int, ...] = ()
    roles: tuple[WarpRole, ...] = ()
    rings: tuple[RingUse, ...] = ()
    barriers: int = 0
    registers: int = 0
    spill_bytes: int = 0
    warnings: tuple[str, ...] = ()
    loops: tuple[LoopUse, ...] = ()

    def __post_init__(self) -> None:
        # A saved kernel holds a list.
        object.__setattr__(self, "warnings", tuple(self.warnings))


@dataclass(frozen=True)
class Binary:
    """A compiled kernel. `source` is the IR that it was compiled from; lowering that again gives later stages."""

    source: str
    ptx: str
    cubin: bytes
    launch: Launch
    report: Report
