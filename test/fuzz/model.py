"""The language in NumPy: with this module as `tw`, a kernel's source runs as plain Python.

Floats hold small integers, so every order of summation and every fused multiply-add gives the same bits, and the
tolerance is zero. Arithmetic that could round in more than one way raises `Ambiguous`, and the kernel is drawn again.
"""

import builtins
import itertools

import ml_dtypes
import numpy as np

bool_, int8, int16, int32, int64 = map(np.dtype, ("bool", "int8", "int16", "int32", "int64"))
uint8, uint16, float16, float32, float64 = map(np.dtype, ("uint8", "uint16", "float16", "float32", "float64"))
bfloat16, float8_e4m3fn, float8_e5m2 = map(np.dtype, ("bfloat16", "float8_e4m3fn", "float8_e5m2"))

# Hopper accumulates fp8 products in fewer bits than f32 has.
_FP8_SUM_LIMIT = 2**11
_SUM_LIMIT = 2**24
program = (0, 0)


class Ambiguous(Exception):
    pass


def _is_float(dtype):
    return dtype.kind not in "biu"


def _exact_limit(dtype):
    return builtins.min(2 ** (ml_dtypes.finfo(dtype).nmant + 1), _SUM_LIMIT)


def _require(holds):
    if not np.all(holds):
        raise Ambiguous


def _wide(x):
    return np.asarray(x).astype(np.float64 if _is_float(np.asarray(x).dtype) else np.int64)


def _tile(x, dtype=None):
    return np.ndarray.view(np.array(x, order="C").astype(dtype or np.asarray(x).dtype), Tile)


class Tile(np.ndarray):
    def to(self, dtype):
        values = _wide(self)
        if _is_float(dtype):
            largest = float(ml_dtypes.finfo(dtype).max)
            values = np.clip(values, -largest, largest) if dtype.itemsize == 1 else values
            _require(np.abs(values.astype(np.float64)) <= builtins.min(largest, _SUM_LIMIT))
        elif _is_float(self.dtype) and dtype != bool_:
            values = np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return _tile(values, dtype)

    def view(self, dtype):
        return _tile(np.ascontiguousarray(self).view(dtype))

    def __mul__(self, other):
        product = _wide(self) * _wide(other)
        if _is_float(self.dtype):
            _require(np.abs(product) <= _exact_limit(self.dtype))
        return _tile(product, self.dtype)


class Tensor:
    """A tensor, a view or an on-chip buffer. A view at an index out of range does not `exist`."""

    def __init__(self, array, exists=True):
        self.array, self.exists, self.shape, self.dtype = array, exists, array.shape, array.dtype

    @property
    def T(self):
        return Tensor(self.array.T, self.exists)

    def permute(self, order):
        return Tensor(self.array.transpose(order), self.exists)

    def __getitem__(self, subscripts):
        exists, chosen = self.exists, []
        for at, size in zip(subscripts if isinstance(subscripts, tuple) else (subscripts,), self.shape, strict=False):
            if isinstance(at, slice):
                chosen.append(
                    slice(*(end if end is None else builtins.max(int(end), 0) for end in (at.start, at.stop)))
                )
            else:
                exists = exists and 0 <= at < size
                chosen.append(int(at) if 0 <= at < size else 0)
        part = self.array[(*chosen, ...)]
        return Tensor(part, exists) if part.ndim else _tile(part if exists else 0, self.dtype)

    def __setitem__(self, position, value):
        position = position if isinstance(position, tuple) else (position,)
        self.store(position, _tile(value).reshape((1,) * len(position)))

    def _overlap(self, rows, offsets, shape):
        """The elements that a tile and the tensor have in common, as an index into each."""
        positions = [int(at) + np.arange(size) for at, size in zip(offsets, shape[rows is not None :], strict=True)]
        positions = positions if rows is None else [_wide(rows), *positions]
        inside = [(at >= 0) & (at < size) & self.exists for at, size in zip(positions, self.shape, strict=True)]
        return np.ix_(*inside), np.ix_(*(at[kept] for at, kept in zip(positions, inside, strict=True)))

    def gather(self, rows, offsets, shape, fill=0):
        tile = np.full(shape, fill, self.dtype)
        in_tile, in_tensor = self._overlap(rows, offsets, shape)
        tile[in_tile] = self.array[in_tensor]
        return _tile(tile)

    def scatter(self, rows, offsets, tile):
        in_tile, in_tensor = self._overlap(rows, offsets, tile.shape)
        self.array[in_tensor] = tile.to(self.dtype)[in_tile]

    def load(self, offsets, shape, fill=0, once=False, unpadded=None):
        return self.gather(None, offsets, shape, fill)

    def store(self, offsets, tile):
        self.scatter(None, offsets, tile)

    def atomic_add(self, offsets, tile):
        in_tile, in_tensor = self._overlap(None, offsets, tile.shape)
        if not hasattr(self, "magnitude"):
            self.magnitude = np.abs(_wide(self.array))
        self.magnitude[in_tensor] += np.abs(_wide(tile))[in_tile]
        if _is_float(self.dtype):
            _require(self.magnitude[in_tensor] <= _exact_limit(self.dtype))
        self.array[in_tensor] += np.asarray(tile)[in_tile]


def shared(shape, dtype):
    return Tensor(np.zeros(shape, dtype))


tmem = shared


def tiles(shape, tile, groups=None):
    if groups is not None:
        return [(group, *offsets) for group in range(groups) for offsets in tiles(shape(group), tile)]
    return itertools.product(*(range(0, extent, size) for extent, size in zip(shape, tile, strict=True)))


def program_id(axis):
    return program[axis]


def device_assert(condition, message):
    _require(condition)


def inline_ptx(text, x, dtype, pack):
    assert text == "not.b32 $0, $1;"
    return ~x


def full(shape, value, dtype):
    return _tile(np.full(shape, value, dtype))


def arange(stop):
    return _tile(np.arange(stop), int32)


def _same_dtype(function):
    return lambda x, *rest, **named: _tile(function(_wide(x), *rest, **named), x.dtype)


def _approximate(function):
    return lambda x: _tile(function(_wide(x)), float32)


abs, clip, permute, reshape = map(_same_dtype, (np.abs, np.clip, np.transpose, np.reshape))
broadcast_to, any, all = map(_same_dtype, (np.broadcast_to, np.any, np.all))
maximum = _same_dtype(lambda x, y: np.maximum(x, _wide(y)))
minimum = _same_dtype(lambda x, y: np.minimum(x, _wide(y)))
max = _same_dtype(lambda x, axis=None, keepdims=False: x.max(axis, keepdims=keepdims))
min = _same_dtype(lambda x, axis=None, keepdims=False: x.min(axis, keepdims=keepdims))
exp, exp2, tanh, sin = map(_approximate, (np.exp, np.exp2, np.tanh, np.sin))
sigmoid = _approximate(lambda x: 1 / (1 + np.exp(-x)))


def round(x):
    """Absorbs the error of an approximate function, which is far below this distance from a tie."""
    _require(np.abs(_wide(x) % 1 - 0.5) > 1e-3)
    return _tile(np.round(_wide(x)), x.dtype)


def where(condition, chosen, otherwise):
    return _tile(np.where(np.asarray(condition), np.asarray(chosen), np.asarray(otherwise)))


def concatenate(parts, axis):
    return _tile(np.concatenate([np.asarray(part) for part in parts], axis))


def _total(x, totals, magnitudes):
    if _is_float(x.dtype):
        _require(magnitudes <= _SUM_LIMIT)
    return _tile(totals, x.dtype if x.dtype.itemsize >= 4 else float32 if _is_float(x.dtype) else int32)


def sum(x, axis=None, keepdims=False):
    return _total(x, _wide(x).sum(axis, keepdims=keepdims), np.abs(_wide(x)).sum(axis))


def cumsum(x, axis):
    return _total(x, _wide(x).cumsum(axis), np.abs(_wide(x)).sum(axis))


def argmax(x, axis, keepdims=False):
    return _tile(_wide(x).argmax(axis, keepdims=keepdims), int32)


def scan(x, axis, combine):
    steps = np.split(x, x.shape[axis], axis)
    return concatenate(list(itertools.accumulate(steps, combine)), axis)


def dot(a, b, acc=0, tf32=False):
    magnitudes = np.abs(_wide(a)) @ np.abs(_wide(b)) + np.abs(_wide(acc))
    if _is_float(a.dtype) and a.dtype.itemsize == 1:
        _require(magnitudes <= _FP8_SUM_LIMIT)
    return _total(a, _wide(a) @ _wide(b) + _wide(acc), magnitudes)
