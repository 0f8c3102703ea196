"""Chooses a grouped matmul's tiles from what the host knows: the totals, and not the size of any one group."""

from dataclasses import dataclass, field

import tilewright as tw
from tilewright.kernels import matmul_schedule


@dataclass(frozen=True)
class Schedule:
    """A `transposed` tile is computed as `b.T @ a.T`, so that its rows are the axis that an MMA lets be short."""

    tile: tuple[int, int, int]
    promote: bool = False
    transposed: bool = False
    options: dict[str, int] = field(default_factory=dict)


def choose(
    groups: int, m: int, n: int, k: int, dtype: tw.DType, accumulators: int, tf32: bool, device: tw.Device
) -> Schedule:
    """`m`, `n` and `k` are the extents of an average group."""
    dense = matmul_schedule.choose(groups, m, n, k, dtype, accumulators, tf32, device)
    return Schedule((dense.rows, dense.columns, dense.depth), dense.promote)


def for_lists(groups: int, m: int, n: int, k: int, dtype: tw.DType, tf32: bool, device: tw.Device) -> Schedule:
    """For operands that TMA cannot load."""
    dense = matmul_schedule.choose(groups, m, n, k, dtype, 1, tf32, device)
    return Schedule((dense.rows, min(dense.columns, 128), dense.depth), dense.promote)
