"""A kernel as it is being written: its lines, its arguments, the names in scope, and random ways to address memory."""

import contextlib
import math
import random
from typing import NamedTuple

import numpy as np

from fuzz.arguments import PLACEMENTS, TensorSpec

FP8 = ("float8_e4m3fn", "float8_e5m2")
FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "int64")
_COMMON = ("float32", "float32", "float16", "bfloat16", "int32")


def spelled(dtype):
    return "tw.bool_" if dtype == "bool" else f"tw.{dtype}"


def listed(items):
    items = list(map(str, items))
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


class Value(NamedTuple):
    """A tile or a buffer. A `small` tile holds single digits, so products of it are exact."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    small: bool = False

    def __str__(self):
        return self.name


class Scalar(NamedTuple):
    """An integer expression, and about the most that it can be. Tensors are sized to nearly cover that."""

    text: str
    most: int

    def __str__(self):
        return self.text


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.arguments = [], {}
        # What is in scope. `memories` are buffers, and views that this iteration alone reads and writes.
        self.values, self.memories, self.counters = [], [], []
        # The views that an earlier `tw.tiles` loop has written, each with its rank and its dtype.
        self.finished = []
        self.depth, self._inputs, self._names = 1, [], 0
        self.oddness = self.pick(0, 0, 0.1, 0.1, 0.3, 0.8)
        self.most_elements = self.weighted({512: 6, 1024: 8, 2048: 4, 4096: 1, 8192: 1})
        self.extents = [self._new_extent(16, 32, 32, 64, 64, 64, 128, 72), self._new_extent(8, 16, 32, 32, 48, 64, 128)]
        # Large tiles are spread over a cluster, but only in a kernel without dots and buffers.
        self.spreads = self.chance(0.08)
        if self.spreads:
            self.most_elements, self.extents = 8192, [self._new_extent(64, 72), self.pick(64, 96, 100)]
        # Tiles of the size that real products have, whose epilogues are sliced.
        self.is_large = not self.spreads and self.chance(0.04)
        if self.is_large:
            self.most_elements, self.oddness = 24576, 0.05
            self.extents = [self.pick(64, 128, 128, 136, 192, 256), self.pick(72, 96, 128, 160, 192, 272)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def chance(self, probability):
        return self.random.random() < probability

    def is_odd(self):
        return self.chance(self.oddness)

    def name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def define(self, expression, shape, dtype, small=False):
        value = Value(self.name("t"), tuple(shape), dtype, small)
        self.write(f"{value} = {expression}")
        self.values.append(value)
        return value

    @contextlib.contextmanager
    def block(self, header, *counters):
        outer = list(self.values), list(self.memories), list(self.counters)
        self.write(header)
        self.depth += 1
        self.counters += counters
        yield
        self.depth -= 1
        self.values, self.memories, self.counters = outer

    def dtype(self):
        return self.pick(*_COMMON) if self.chance(0.7) else self.pick(*FP8, *FLOATS, *INTEGERS, "bool")

    def _new_extent(self, *usual):
        return self.pick(1, 2, 3, 5, 7, 12, 17, 24, 33, 40, 100) if self.is_odd() else self.pick(*usual)

    def extent(self, others=()):
        """An extent that keeps a tile with these other extents within the size limit."""
        size = (
            self.pick(*self.extents)
            if self.most_elements > 4096 or self.chance(0.6)
            else self._new_extent(2, 4, 8, 16, 32, 64)
        )
        while size > 1 and size * math.prod(others) > self.most_elements:
            size //= 2
        return size

    def shape(self):
        rank = self.pick(1, 2, 2, 2, 2, 2, 2, 2, 3)
        if rank == 1 and self.chance(0.4):
            return (self.pick(256, self.most_elements - 12, self.most_elements),)
        shape = [self.extents[0]] if rank == 2 else []
        while len(shape) < rank:
            shape.append(self.extent(shape))
        return tuple(shape)

    def scalar_argument(self, number):
        name = self.name("s")
        self.arguments[name] = np.int64(number) if self.chance(0.05) else number
        return Scalar(name, number)

    def tensor(self, shape, dtype, members=None, is_input=False):
        """A new argument, or a list of `members` of them."""
        order = list(range(len(shape)))
        if self.chance(0.2):
            self.random.shuffle(order)
        placement = self.pick(*PLACEMENTS, *["repeated"] * is_input) if self.is_odd() else "aligned"
        specs = [
            TensorSpec(tuple(size + i for size in shape), dtype, tuple(order), placement, self.random.getrandbits(32))
            for i in range(members or 1)
        ]
        name = self.name("x")
        self.arguments[name] = specs if members else specs[0]
        return name

    def ragged(self, size):
        return max(1, size - self.pick(0, 0, 1, 3, 8, -5))

    def index(self):
        """A small run-time number, which may be out of range."""
        if self.chance(0.2):
            return Scalar(f"{self.tensor((4,), 'int32')}[{self.pick(0, 1, 3)}]{' % 3' * self.chance(0.8)}", 3)
        counter = self.pick(*self.counters) if self.counters else self.scalar_argument(self.pick(0, 1, 5))
        return Scalar(f"{counter} % 3", 2) if self.chance(0.8) else Scalar(f"{counter} % 5 - 1", 2)

    def offset(self, along=None):
        offset = along or (self.pick(*self.counters) if self.counters and self.chance(0.6) else Scalar("0", 0))
        if self.is_odd() and self.chance(0.5):
            shift = self.index() if self.chance(0.4) else Scalar(str(self.pick(-9, -1, 1, 2, 4, 8)), 0)
        else:
            shift = Scalar(str(self.pick(16, -16, 32)), 0) if self.chance(0.05) else None
        return Scalar(f"{offset} + {shift}", offset.most + shift.most) if shift else offset

    def offset_in(self, size, extent):
        """Where to put `extent` elements in an axis of `size`, mostly inside it."""
        if self.chance(0.2):
            return f"({self.index()}) * {self.pick(1, 8, extent)}"
        return self.pick(-1, 1, 3, size // 2) if self.is_odd() else self.pick(0, 0, max(size - extent, 0))

    def input_view(self, sizes, dtype):
        """A read-only view of about these sizes."""
        finished = [view for view, *kind in self.finished if kind == [len(sizes), dtype]]
        if finished and self.chance(0.7):
            return self.pick(*finished)
        alike = [view for view, *kind in self._inputs if kind == [len(sizes), dtype]]
        if alike and self.chance(0.2):
            return self.pick(*alike)
        sizes, suffix = [self.ragged(size) for size in sizes], ""
        if is_empty := self.chance(0.01):
            sizes[self.random.randrange(len(sizes))] = 0
        if len(sizes) > 1 and self.chance(0.2):
            order = self.random.sample(range(len(sizes)), len(sizes))
            sizes, suffix = [sizes[order.index(axis)] for axis in range(len(sizes))], f".permute({listed(order)})"
        if self.chance(0.12):
            axis, start = self.pick(0, self.random.randrange(len(sizes))), self.index()
            suffix = f"[{':, ' * axis}{start} : {start} + {max(sizes[axis] - self.pick(0, 1), 0)}]{suffix}"
        if self.chance(0.08):
            axis, step = self.pick(0, self.random.randrange(len(sizes))), self.pick(2, 2, 3, -1, -2)
            sizes[axis] *= abs(step)
            suffix = f"[{':, ' * axis}{self.pick('', 1, self.index()) if step > 0 else ''}::{step}]{suffix}"
        if is_folded := self.chance(0.04) and len(sizes) > 1 and not is_empty:
            suffix, sizes = f".reshape({listed([-1, *sizes[1:]])}){suffix}", [sizes[0] * sizes[1], *sizes[2:]]
        if self.chance(0.15):
            axis = self.pick(0, self.random.randrange(len(sizes) + 1))
            sizes.insert(axis, 3)
            suffix = f"[{':, ' * axis}{self.index()}]{suffix}"
        if self.counters and self.chance(0.03) and not is_folded:
            return f"{self.tensor(sizes, dtype, members=2)}[{self.pick(*self.counters)} % 2]{suffix}"
        name = self.tensor(sizes, dtype, is_input=True)
        self._inputs += [] if is_empty else [(name, len(sizes), dtype)]
        return name + suffix
