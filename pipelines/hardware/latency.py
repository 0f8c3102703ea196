"""The rates that the units' latencies share, in cycles of one SM.

They are a model for comparing schedules, not a promise. Each figure names its source.
"""

from tilewright.core.dtypes import DType
from tilewright.core.targets import MmaUnit
from tilewright.core.widths import bytes_for
from tilewright.pipelines.hardware.protocol import Latency

# Shared memory has 32 banks, and each gives 4 bytes a cycle (CUDA Programming Guide).
_SHARED_BYTES_PER_CYCLE = 128
# From the fit to an H100's timings in `kernels/gemm/model.py`, at 1.75 GHz: while all SMs are loading, a row
# of 128 bytes that two of them use comes from L2 in 1.26 ns, and 0.94 µs pass from asking for a tile to having it.
_L2_BYTES_PER_CYCLE = 58
_ROUND_TRIP_CYCLES = 1640
# L2 is read in whole sectors.
_SECTOR_BYTES = 32


def pieces(extent: int, piece: int) -> int:
    return -(-extent // piece)


def mma_cycles(facts: MmaUnit, rows: int, columns: int, half_rate: int, left_in_shared: bool) -> int:
    """How long one instruction keeps the tensor cores busy, if they make `half_rate` 16-bit multiply-adds a cycle.

    Every dtype takes as long, since a narrower one has as many more elements of K as it has a higher rate.
    A narrow instruction waits for shared memory instead of for arithmetic.
    """
    arithmetic = pieces(rows * columns * (facts.depth_bytes // 2), half_rate)
    shared_rows = columns + rows if left_in_shared else columns
    return max(arithmetic, pieces(shared_rows * facts.depth_bytes, _SHARED_BYTES_PER_CYCLE))


def bytes_of_run(elements: int, dtype: DType) -> int:
    return bytes_for(elements, dtype.bits)


def load_latency(instructions: int, rows: int, row_bytes: int) -> Latency:
    """Of an asynchronous load, whose time is that of the path from L2, whichever unit makes it."""
    fetched = rows * pieces(row_bytes, _SECTOR_BYTES) * _SECTOR_BYTES
    busy = pieces(fetched, _L2_BYTES_PER_CYCLE)
    return Latency(instructions, busy, ready=busy + _ROUND_TRIP_CYCLES)
