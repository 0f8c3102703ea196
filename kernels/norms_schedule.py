"""How softmax and the norms cut rows into tiles. Tiles come in few sizes, so that few kernels are compiled."""

from dataclasses import dataclass

import tilewright as tw

_WARP = 32
_LEAST_COLUMNS = 8
_MOST_CLUSTER = 8
# In elements that compute in f32. Small blocks overlap each other's loads, arithmetic and stores.
_LEAST_BLOCK, _USUAL_BLOCK, _MOST_BLOCK = 4096, 16_384, 32_768
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class Schedule:
    """A tile is `rows` by `parts` times `columns`. With `whole`, that spans a row."""

    rows: int
    parts: int
    columns: int
    warps: int
    whole: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.rows, self.parts, self.columns


def choose(x: tw.Array, sms: int, whole: bool) -> Schedule:
    """The schedule for `x`, of the shape (*batch, rows, columns). It is `whole` only if that is asked, and fits."""
    width, words = _rounded_up(x.shape[-1]), 2 if x.dtype.bits == 64 else 1
    # Where neighbours in memory lie in different rows, a tile needs enough rows to use all that it fetches.
    least_rows = _SECTOR_BYTES // x.dtype.itemsize if x.strides[-2] == 1 and abs(x.strides[-1]) > 1 else 1
    line = width * words * least_rows
    whole = whole and line <= _MOST_BLOCK * (_MOST_CLUSTER if least_rows == 1 else 1)
    parts = 1
    if not whole:
        width = min(width, _LEAST_BLOCK // words // least_rows)
    elif least_rows == 1:
        few_rows = x.size // x.shape[-1] * _MOST_CLUSTER <= 2 * sms
        parts = min(tw.next_power_of_2(tw.cdiv(line, _LEAST_BLOCK if few_rows else _USUAL_BLOCK)), _MOST_CLUSTER)
    rows = max(least_rows, _LEAST_BLOCK // words // tw.next_power_of_2(width))
    held = tw.next_power_of_2(rows * width * words // parts)
    return Schedule(rows, parts, width // parts, max(4, held // (_WARP * (32 if held < _USUAL_BLOCK else 64))), whole)


def _rounded_up(width: int) -> int:
    """To a power of two or, where that leaves every thread whole vectors, to three quarters of one."""
    size = max(tw.next_power_of_2(width), _LEAST_COLUMNS)
    return size // 4 * 3 if size >= 1024 and width <= size // 4 * 3 else size
