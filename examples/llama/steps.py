"""The kernels of one step of a Llama, for one sequence.

A step reads every weight once and does little with each, so its time is that of memory. Whatever is not a product
therefore rides along in one: the norm on the way in, and rotation, cache, activation and residual on the way out.
"""

import functools
import math
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.kernels import load_quantized

# A tile is a few rows of weights, so that even a small matrix gives every SM some.
ROWS, ROW_BYTES = 8, 2048
# A stage holds two such tiles at most, and their part of the input and of the norm.
STAGE_BYTES, MOST_STAGES = (2 * ROWS + 4) * ROW_BYTES, 4
# Unpacking leaves no time to multiply, so quantized weights go to the tensor cores, whose tiles are taller.
QUANTIZED_ROWS, QUANTIZED_DEPTH, QUANTIZED_PARTS = 64, 256, 4
EMBEDDED = 1024


def streaming(step):
    """A kernel that starts to load before the last one ends, into a ring that leaves room for other blocks."""
    kernel = tw.jit(step, dependent=True, prefetch=True, warps=4)

    def launch(*args):
        stages = min(MOST_STAGES, tw.device_of(args[0]).shared_bytes // STAGE_BYTES)
        (kernel.options(occupancy=2) if is_quantized(args) else kernel.options(stages=stages))(*args)

    return launch


def is_quantized(value):
    if isinstance(value, Weights):
        return value.unpack is not None
    return isinstance(value, tuple) and any(map(is_quantized, value))


class Weights(NamedTuple):
    """A matrix of (outputs, inputs). A quantized one has `scales`, and a function to `unpack` a tile."""

    values: Any
    scales: Any = None
    unpack: Any = None

    @staticmethod
    def of(q):
        return Weights(q.values, q.scales, functools.partial(load_quantized, format=q.format))

    def load(self, corner, shape, dtype=tw.float32):
        if self.unpack is None:
            return self.values.load(corner, shape, once=True).to(dtype)
        return self.unpack(self.values, self.scales, offsets=corner, shape=shape, dtype=dtype, once=True)


def height(weights):
    return ROWS if weights.unpack is None else QUANTIZED_ROWS


def project(matrices, row, rows, x, norm=None, eps=0.0, span=None):
    """Some rows of `matrix @ x` for each matrix, over a `span` of columns. With `norm`, an RMSNorm comes first.

    The norm's factor is the same for every term, so it is applied to the sums, and `x` is read only once.
    """
    uses_dot = rows == QUANTIZED_ROWS
    tile = rows, QUANTIZED_DEPTH if uses_dot else ROW_BYTES // max(each.values.dtype.itemsize for each in matrices)
    sums, squares = [tw.zeros((rows, 8) if uses_dot else tile) for _ in matrices], tw.zeros(tile[1])
    for k in range(*span or (0, x.shape[0]), tile[1]):
        part = x.load(k, tile[1]).to(tw.float32)
        if norm is not None:
            squares += part * part
            part *= norm.load(k, tile[1]).to(tw.float32)
        pairs = zip(sums, matrices, strict=True)
        if uses_dot:
            # A dot has eight columns at least. They are all the same.
            columns = tw.broadcast_to(part.to(tw.float16), (8, tile[1])).T
            sums = [tw.dot(matrix.load((row, k), tile, tw.float16), columns, total) for total, matrix in pairs]
        else:
            sums = [total + matrix.load((row, k), tile) * part for total, matrix in pairs]
    factor = 1.0 if norm is None else tw.rsqrt(tw.sum(squares) / x.shape[0] + eps)
    return [(tw.max if uses_dot else tw.sum)(total, 1) * factor for total in sums]


def rotated(pairs, angles):
    """The rotary embedding of neighbouring pairs."""
    first, second = pairs.reshape(-1, 2)[:, 0], pairs.reshape(-1, 2)[:, 1]
    cos, sin = tw.cos(angles), tw.sin(angles)
    return tw.stack([first * cos - second * sin, second * cos + first * sin], 1).reshape(-1)


@streaming
def attend_inputs(hidden, norm, eps, weights, frequencies, length, q, keys, values, dim: tw.constexpr):
    """Writes the queries, and the newest entry of the caches. `q` is (heads, dim), and a cache (heads, length, dim)."""
    rows, position = max(map(height, weights)), length[0] - 1
    for head, at in tw.tiles((q.shape[0] + 2 * keys.shape[0], dim), (1, rows)):
        angles = position * frequencies.load(at // 2, rows // 2)
        key_head = head - q.shape[0]
        value_head = key_head - keys.shape[0]
        if key_head < 0:
            q[head].store(at, rotated(*project(weights[:1], head * dim + at, rows, hidden, norm, eps), angles))
        elif value_head < 0:
            (key,) = project(weights[1:2], key_head * dim + at, rows, hidden, norm, eps)
            keys[key_head, position].store(at, rotated(key, angles))
        else:
            values[value_head, position].store(
                at, *project(weights[2:], value_head * dim + at, rows, hidden, norm, eps)
            )


@streaming
def add_product(x, weights, hidden):
    """Tall tiles would be too few for the SMs, so several share a row, and add to it in any order."""
    rows, parts = height(weights), 1 if weights.unpack is None else QUANTIZED_PARTS
    share = tw.cdiv(x.shape[0], parts * QUANTIZED_DEPTH) * QUANTIZED_DEPTH
    for row, k in tw.tiles((hidden.shape[0], parts), (rows, 1)):
        hidden.atomic_add(row, *project([weights], row, rows, x, span=(k * share, min(k * share + share, x.shape[0]))))


@streaming
def gated(hidden, norm, eps, gate, up, out):
    rows = max(height(gate), height(up))
    for (row,) in tw.tiles(out.shape, (rows,)):
        opening, amount = project([gate, up], row, rows, hidden, norm, eps)
        out.store(row, tw.silu(opening) * amount)


@streaming
def sample(hidden, norm, eps, weights, temperature, seed, length, logits, best):
    """The largest of the logits plus Gumbel noise is a sample of their softmax, and needs no sum over them all.

    `best` keeps the largest so far in its upper half, as an integer of the same order, and its token in the lower.
    """
    rows = height(weights)
    for (row,) in tw.tiles(logits.shape, (rows,)):
        (scores,), tokens = project([weights], row, rows, hidden, norm, eps), row + tw.arange(rows)
        logits.store(row, scores)
        uniform = tw.maximum(tw.rand(seed, (length[0].to(tw.int64) << 32) + tokens), 1e-10)
        noisy = tw.where(tokens < logits.shape[0], scores - temperature * tw.log(-tw.log(uniform)), -math.inf)
        bits = noisy.view(tw.int32)
        ordered = (bits ^ (bits >> 31 & 0x7FFFFFFF)).to(tw.int64)
        best.atomic("max", (0,), tw.max(ordered << 32 | tokens.to(tw.int64)))


@tw.jit(dependent=True)
def embed(embeddings, tokens, given, length, best, hidden):
    """Begins a step, with the prompt's next token if any of the `given` is left, and otherwise with the sampled one."""
    position = length[0]
    token = tw.where(position < given[0], tokens[position], best[0].to(tw.int32))
    for k in range(0, hidden.shape[0], EMBEDDED):
        hidden.store(k, embeddings.load((token, k), (1, EMBEDDED))[0])
    tokens[position], length[0], best[0] = token, position + 1, -(2**63)
