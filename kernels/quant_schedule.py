"""Chooses a quantized matmul's tile sizes and schedule options."""

from dataclasses import dataclass, field

import tilewright as tw


@dataclass(frozen=True)
class Schedule:
    """`tile` is rows of x, rows of the weights, and depth. With `splits`, that many blocks share a tile's depth."""

    tile: tuple[int, int, int]
    splits: int = 1
    options: dict[str, int] = field(default_factory=dict)


def choose(m: int, n: int, k: int, dtype: tw.DType, formats: tuple[str, ...], device: tw.Device) -> Schedule:
    if dtype == tw.float32:
        return Schedule((16, 32, 128))
    rows = min(max(tw.next_power_of_2(m), 8), 128)
    return Schedule((rows, 128, 128))
