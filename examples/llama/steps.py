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
ROWS, DEPTH = 8, 512
QUANTIZED_ROWS = 16


class Weights(NamedTuple):
    """A matrix of (outputs, inputs). A quantized one has `scales`, and a function to `unpack` a tile."""

    values: Any
    scales: Any = None
    unpack: Any = None

    @staticmethod
    def of(q):
        return Weights(q.values, q.scales, functools.partial(load_quantized, format=q.format))

    def load(self, row, column, rows):
        if self.unpack is None:
            return self.values.load((row, column), (rows, DEPTH), once=True).to(tw.float32)
        return self.unpack(self.values, self.scales, offsets=(row, column), shape=(rows, DEPTH), once=True)


def height(weights):
    """Scales are dense along the rows, and TMA fetches 16 bytes at least."""
    return ROWS if weights.unpack is None else QUANTIZED_ROWS


def project(matrices, row, rows, x, norm=None, eps=0.0):
    """Some rows of `matrix @ x` for each matrix. With `norm`, `x` goes through an RMSNorm first.

    The norm's factor is the same for every term, so it is applied to the sums, and `x` is read only once.
    """
    sums, squares = [tw.zeros((rows, DEPTH)) for _ in matrices], tw.zeros(DEPTH)
    for k in range(0, x.shape[0], DEPTH):
        part = x.load(k, DEPTH).to(tw.float32)
        if norm is not None:
            squares += part * part
            part *= norm.load(k, DEPTH).to(tw.float32)
        sums = [total + matrix.load(row, k, rows) * part for total, matrix in zip(sums, matrices, strict=True)]
    factor = 1.0 if norm is None else tw.rsqrt(tw.sum(squares) / x.shape[0] + eps)
    return [tw.sum(total, 1) * factor for total in sums]


def rotated(pairs, angles):
    """The rotary embedding of neighbouring pairs."""
    first, second = pairs.reshape(-1, 2)[:, 0], pairs.reshape(-1, 2)[:, 1]
    cos, sin = tw.cos(angles), tw.sin(angles)
    return tw.stack([first * cos - second * sin, second * cos + first * sin], 1).reshape(-1)


@tw.jit(dependent=True, prefetch=True, warps=4)
def attend_inputs(hidden, norm, eps, weights, frequencies, length, q, keys, values):
    """Writes the queries, and the newest entry of the caches. `q` is (heads, dim), and a cache (heads, length, dim)."""
    rows, dim, position = max(map(height, weights)), q.shape[1], length[0] - 1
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


@tw.jit(dependent=True, prefetch=True, warps=4)
def add_product(x, weights, hidden):
    rows = height(weights)
    for (row,) in tw.tiles(hidden.shape, (rows,)):
        (change,) = project([weights], row, rows, x)
        hidden.store(row, hidden.load(row, rows) + change)


@tw.jit(dependent=True, prefetch=True, warps=4)
def gated(hidden, norm, eps, gate, up, out):
    rows = max(height(gate), height(up))
    for (row,) in tw.tiles(out.shape, (rows,)):
        opening, amount = project([gate, up], row, rows, hidden, norm, eps)
        out.store(row, tw.silu(opening) * amount)


@tw.jit(dependent=True, prefetch=True, warps=4)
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
    for k in range(0, hidden.shape[0], DEPTH):
        hidden.store(k, embeddings.load(token, k, 1)[0])
    tokens[position], length[0], best[0] = token, position + 1, -(2**63)
