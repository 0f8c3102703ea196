"""Chooses attention's tile."""

import functools
import math
from typing import Any

import tilewright as tw
from tilewright.kernels.attention.checks import LARGEST_HEAD, is_latent
from tilewright.kernels.attention.general import Tiling
from tilewright.kernels.attention.scores import Rules

# By the tensor cores' family, then by the largest head size: a tile's queries and keys, and what a step costs beside
# the others', as measured on an H100. The keys are as many as the registers hold.
_TILES: dict[str, dict[int, Any]] = {
    "wgmma": {
        64: ((192, 128, 1.23), (128, 128, 1.0), (64, 128, 0.75)),
        128: ((128, 128, 1.0), (64, 128, 0.7)),
        256: ((128, 80, 1.0), (64, 64, 0.6)),
    },
    "tcgen05": {128: ((128, 128, 1.0), (64, 128, 0.7)), 256: ((128, 64, 1.0), (64, 64, 0.7))},
    "mma_sync": {128: ((128, 64, 1.0), (64, 64, 0.6)), 256: ((128, 64, 1.0), (64, 32, 0.29))},
}
# Beginning and ending a tile take as long as this many steps.
_TILE_STEPS = 1.5
# Lengths are rounded up to this, so that near ones share a choice.
_LENGTH_STEP = 64
# This many 16-bit elements fill the widest swizzle. A longer head may end in half as many.
_HEAD_STEP = 64
# Up to this many queries, the heads of a group share a tile.
_FEW_QUERIES = 16
# Fewer keys than this do not repay merging their splits.
_LEAST_SPLIT = 512
# The sizes of the clusters that may split the keys, and the rows of results that their first block has room for.
_CLUSTERS, _MOST_HANDED_ROWS = (8, 6, 4, 3, 2, 1), 64
# So many blocks keep DRAM busy. One of them reads so many bytes in the time that a merge in global memory takes.
_SATURATING_BLOCKS, _MERGE_BYTES = 56, 448 << 10
# Tiles of so many rows are computed transposed.
_SWAPPED_ROWS = 8, 16
# What a block that decodes keeps in flight.
_DECODING_BYTES, _LEAST_DECODING_STAGES = 64 << 10, 4
# The backward pass sums the gradients of keys and values together for heads up to this size.
WIDEST_PAIR = 128
# Up to so many keys for each query, two more products cost less than clearing, adding to and rounding its f32 sums.
# It is more where tiles are uneven, since those that add to the same sums are then out of step.
_MOST_KEYS_WALKED_TWICE, _MOST_UNEVEN_KEYS = 640, 2304
# It slows by this share if each query head leaves its own sums.
_SHARE_COST = 0.2
# Uneven tiles soon fall out of step. L2 then holds their queries only if each has few heads.
_MOST_UNEVEN_HEADS = 2


def _padded(tensor: tw.Array) -> int:
    return int(max(tw.cdiv(2 * tensor.shape[-1], _HEAD_STEP), 2) * _HEAD_STEP // 2)


def choose_tile(q: tw.Array, k: tw.Array, v: tw.Array, causal: bool, device: tw.Device) -> tuple[int, int, int, int]:
    """Queries and keys in a tile, and the padded head sizes."""
    dim, value_dim = _padded(q), _padded(v)
    if q.dtype == tw.float32 or device.mma is None:
        return *_plain_tile(max(dim, value_dim), device), dim, value_dim
    return *_quickest_tile(q, k.shape[2], max(dim, value_dim), causal, device), dim, value_dim


def _quickest_tile(q: tw.Array, keys: int, head: int, causal: bool, device: tw.Device) -> tuple[int, int]:
    assert device.mma is not None
    choices = next(choices for largest, choices in _TILES[device.mma.name].items() if head <= largest)
    # A tile needs room for its queries, and for one step's keys and values.
    choices = tuple(each for each in choices if 2 * head * (each[0] + 2 * each[1]) < device.shared_bytes)
    lengths = (tw.cdiv(length, _LENGTH_STEP) * _LENGTH_STEP for length in (q.shape[2], keys))
    return _fastest(choices, q.shape[0] * q.shape[1], *lengths, causal, device.sms)


@tw.opaque
@functools.lru_cache(4096)
def _fastest(choices: Any, heads: int, queries: int, keys: int, causal: bool, sms: int) -> tuple[int, int]:
    best = math.inf, 0, 0
    for rows, columns, step_cost in choices:
        down = -(-queries // rows)
        steps = longest = -(-keys // columns)
        waves: float = -(-heads * down // sms)
        if causal:
            # Uneven tiles fill the last wave's gaps.
            steps, waves = (
                min(max(keys - queries + (down + 1) * rows / 2, 0) / columns + 0.25, steps),
                heads * down / sms,
            )
        best = min(best, (max(waves * (steps + _TILE_STEPS), longest + _TILE_STEPS) * step_cost, rows, columns))
    return best[1:]


def suits_plain_kernel(q: tw.Array, k: tw.Array, device: tw.Device) -> bool:
    """Whether its tiles of one head's queries are full enough, and many enough, to keep the GPU busy."""
    if q.shape[3] > LARGEST_HEAD:
        return False
    is_short = k.shape[2] < _LEAST_SPLIT or 2 * q.shape[0] * q.shape[1] > device.sms
    return bool(q.shape[2] > _FEW_QUERIES or (q.shape[1] == k.shape[1] and is_short))


def general_tiling(
    q: tw.Array, k: tw.Array, v: tw.Array, key_heads: int, most_keys: int, rules: Rules, device: tw.Device
) -> Tiling:
    """`q` is (heads, queries, dim) if it is packed."""
    dim, value_dim = _padded(q), _padded(v)
    key_parts = (value_dim, dim - value_dim) if dim > LARGEST_HEAD and is_latent(k, v) else (dim,)
    is_plain = k.dtype == q.dtype and all(each is None for each in (rules.mask, rules.score, rules.dropout, rules.left))
    if q.dtype == tw.float32 or device.mma is None:
        rows, keys = _plain_tile(max(dim, value_dim), device)
    elif is_plain and q.ndim == 4 and q.shape[2] > 64 and dim <= LARGEST_HEAD:
        rows, keys = _quickest_tile(q, most_keys, max(dim, value_dim), rules.right is not None, device)
    elif _family(device) == "mma_sync":
        rows, keys = (64, 64) if max(dim, value_dim) <= WIDEST_PAIR else (32, 16) if dim > LARGEST_HEAD else (64, 32)
    else:
        rows = 64 if q.shape[-2] <= 64 or dim > LARGEST_HEAD else 128
        keys = 64 if max(dim, value_dim) > WIDEST_PAIR or k.dtype != q.dtype or q.shape[-2] <= _FEW_QUERIES else 128
    tiling = Tiling(1, rows, keys, key_parts, value_dim)
    if q.ndim == 3 or q.shape[2] > _FEW_QUERIES:
        return tiling
    group, queries = q.shape[1] // key_heads, 1 if q.shape[2] == 1 else 4 if q.shape[2] <= 4 else _FEW_QUERIES
    head = max(dim, value_dim)
    if _streams(q, k, device) and head <= WIDEST_PAIR and rules.mask is None and group * queries <= _SWAPPED_ROWS[-1]:
        rows = next(rows for rows in _SWAPPED_ROWS if group * queries <= rows)
        tiling = tiling._replace(keys=128 if head <= 64 else 64, swapped=True)
    elif group == 1:
        queries = rows
    return tiling._replace(heads=rows // queries, queries=queries, once=bool(group <= rows // queries))


def _streams(q: tw.Array, k: tw.Array, device: tw.Device) -> bool:
    """Whether keys go straight from their ring into Hopper's MMAs."""
    return _family(device) == "wgmma" and k.dtype == q.dtype and q.dtype.bits == 16


def general_options(q: tw.Array, k: tw.Array, tiling: Tiling, device: tw.Device) -> dict[str, int]:
    """Decoding is bound by DRAM, which serves a ring of the full depth more slowly than a shorter one."""
    stages = _DECODING_BYTES // (tiling.keys * max(sum(tiling.key_parts), tiling.value_dim) * k.dtype.itemsize)
    if tiling.runs > 1:
        # Unless SMs can hold two blocks, the clusters may not all fit at once.
        return {"stream_k": 1, "cluster": tiling.runs, "occupancy": 2, "warps": 4}
    if not tiling.once or not _streams(q, k, device) or stages < _LEAST_DECODING_STAGES:
        return {}
    return {"stages": min(stages, device.most_stages), "occupancy": 2, "warps": 4}


def splits(q: tw.Array, tiling: Tiling, key_heads: int, keys: int, device: tw.Device) -> int:
    """How many parts to cut the keys into, so that one wave of tiles fills the GPU."""
    tiles = (
        q.shape[0] * key_heads * tw.cdiv(q.shape[1] // key_heads, tiling.heads) * tw.cdiv(q.shape[2], tiling.queries)
    )
    return max(min(device.sms // tiles, tw.cdiv(keys, tiling.keys)), 1) if keys >= _LEAST_SPLIT else 1


def runs(q: tw.Array, tiling: Tiling, key_heads: int, keys: int, splits: int, device: tw.Device) -> int:
    """The blocks of a cluster that should take the place of the splits, or 1. They merge sooner, but are few."""
    if not tiling.swapped:
        return 1
    most = min(device.cluster_blocks, _MOST_HANDED_ROWS // (tiling.heads * tiling.queries))
    blocks = next(count for count in _CLUSTERS if count <= most and count <= splits)
    block_bytes = keys // blocks * (sum(tiling.key_parts) + tiling.value_dim) * q.dtype.itemsize
    missing = _SATURATING_BLOCKS - q.shape[0] * key_heads * blocks
    return blocks if block_bytes * missing <= _MERGE_BYTES * _SATURATING_BLOCKS else 1


def backward_tiles(q: tw.Array, v: tw.Array, is_plain: bool, device: tw.Device) -> tuple[tuple[int, ...], ...]:
    """Queries, keys and the padded head sizes: for the gradients of keys and values, and for those of queries."""
    dims = _padded(q), _padded(v)
    head = max(dims)
    if q.dtype == tw.float32 or device.mma is None:
        held, walked = _plain_tile(head, device)
    elif _family(device) == "mma_sync":
        held, walked = 64, 64 if head <= WIDEST_PAIR else 32
    elif head <= WIDEST_PAIR:
        held, walked = 128, 64
    else:
        held, walked = (128, 48) if is_plain and _family(device) == "wgmma" else (64, 64)
    queries = 128 if head <= 64 and is_plain and held == 128 else walked
    return (queries, held, *dims), (held, walked, *dims)


def sees_few_keys(q: tw.Array, k: tw.Array, sequences: int, rules: Rules, device: tw.Device) -> bool:
    """Whether the queries' gradients are quicker from a kernel of their own. A row of `k` has so many `sequences`."""
    keys = k.shape[-2] // sequences
    if rules.right is not None:
        keys = keys - min(q.shape[-2] // sequences, keys) // 2 + rules.right
        keys = keys if rules.left is None else min(keys, rules.left + rules.right)
    most = _MOST_UNEVEN_KEYS if rules.right is not None and rules.left is None else _MOST_KEYS_WALKED_TWICE
    return _family(device) == "wgmma" and q.dtype.bits == 16 and bool(keys <= most)


def _family(device: tw.Device) -> str | None:
    return device.mma.name if device.mma else None


def _plain_tile(head: int, device: tw.Device) -> tuple[int, int]:
    """Ordinary arithmetic keeps each operand in shared memory, in f32."""
    return (32, 32) if head <= WIDEST_PAIR or _family(device) != "mma_sync" else (16, 16)


@tw.opaque
def head_shares(key_tiles: int, group: int, is_uneven: bool, sms: int) -> int:
    """Into how many tiles the backward pass cuts a group of query heads, so that the last wave is nearly full."""

    def time(shares: int) -> float:
        # Uneven tiles fill the gaps, but the longest takes twice the mean.
        waves = max(key_tiles * shares / sms, 2) if is_uneven else -(-key_tiles * shares // sms)
        return waves / shares * (1 + _SHARE_COST * (shares - 1) / group)

    least = -(-group // _MOST_UNEVEN_HEADS) if is_uneven else 1
    return min((shares for shares in range(least, group + 1) if group % shares == 0), key=time)
