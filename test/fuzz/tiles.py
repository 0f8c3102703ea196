"""Writes code that computes a tile of a wanted shape and dtype, by a random recipe whose operands are made likewise."""

import math

from fuzz.program import FLOATS, FP8, INTEGERS, Program, Value, listed, spelled

_OPERAND_TYPES = {
    "float32": ("float16", "bfloat16") * 4 + ("float32", "float32", *FP8),
    "int32": ("int8",),
    "float64": ("float64",),
}


def _replaced(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


class TileWriter(Program):
    """`fuel` is the number of recipes left. Without any, a tile is loaded or reused."""

    fuel = 0

    def tile(self, shape, dtype):
        same = [value for value in self.values if value.shape == shape]
        if same and self.chance(0.35):
            return self.cast(self.pick(*same), dtype)
        if self.fuel <= 0 or self.chance(0.15):
            return self.weighted({self.load: 12, self._from_memory: 6, self._gather: 1, self._made: 1})(shape, dtype)
        self.fuel -= 1
        return self.weighted(self.recipes(shape, dtype))(shape, dtype)

    def recipes(self, shape, dtype):
        computes, rank = dtype in FLOATS + INTEGERS, len(shape)
        return {
            self._converted: 3,
            self._binary: 6 * computes,
            self._function: dtype in FLOATS,
            self._compared: 6 * (dtype == "bool"),
            self._selected: 2 * computes,
            self._broadcast: 2,
            self._permuted: 2 * (rank > 1),
            self._reshaped: 2,
            self._sliced: 2,
            self._concatenated: 2 * (max(shape) > 1),
            self._repacked: dtype in INTEGERS,
            self._assembled: dtype in ("int8", "int16", "int32") and shape[-1] % 4 == 0,
            self._reduced: (8 if rank == 1 or 1 in shape else 1) * (rank < 4),
            self._renormalised: 2 * computes,
            self._scanned: computes,
            self._sorted: computes * (math.prod(shape) <= 2048),
            self._taken: 0.5 * (not self.spreads),
            self._picked: 0.5,
            self._counted: 2 * (rank == 1 and not self.spreads),
            self._drawn: 0.3 * (math.prod(shape) <= 2048),
            self._product: 6 * self.may_be_product(shape),
            self._buffered: 3 * (not self.spreads),
        }

    def may_be_product(self, shape):
        """A long side would need an operand beyond the size limit."""
        return len(shape) == 2 and max(shape) <= 272 and not self.spreads

    def cast(self, value, dtype):
        if value.dtype == dtype:
            return value
        return self.define(f"{value}.to({spelled(dtype)})", value.shape, dtype, value.small and dtype[0] != "u")

    def small(self, shape, dtype):
        return self.clipped(self.tile(shape, dtype))

    def clipped(self, value):
        if value.small or value.dtype == "bool":
            return value
        wide = self.cast(value, "float32") if value.dtype in FP8 else value
        clipped = self.define(f"tw.clip({wide}, {0 if wide.dtype[0] == 'u' else -3}, 3)", wide.shape, wide.dtype, True)
        return self.cast(clipped, value.dtype)

    def _fill(self, dtype):
        return ", fill=1" if dtype != "bool" and self.is_odd() and self.chance(0.4) else ""

    def load(self, shape, dtype, along=None):
        offsets = [self.offset(counter) for counter in along or [None] * len(shape)]
        view = self.input_view([at.most + size for at, size in zip(offsets, shape, strict=True)], dtype)
        hints = self._fill(dtype) + ", once=True" * self.chance(0.05)
        return self.define(f"{view}.load({listed(offsets)}, {shape}{hints})", shape, dtype, True)

    def _from_memory(self, shape, dtype):
        fitting = [memory for memory in self.memories if len(memory.shape) == len(shape)]
        return self.cast(self._read(self.pick(*fitting), shape), dtype) if fitting else self.load(shape, dtype)

    def _read(self, memory, shape):
        offsets = listed(map(self.offset_in, memory.shape, shape))
        return self.define(f"{memory}.load({offsets}, {shape}{self._fill(memory.dtype)})", shape, memory.dtype)

    def new_buffer(self, shape, dtype):
        space = "shared" if dtype.endswith("64") else self.pick("shared", "tmem")
        buffer = Value(self.name("b"), shape, dtype)
        self.write(f"{buffer} = tw.{space}({shape}, {spelled(dtype)})")
        return buffer

    def fill_buffer(self, buffer):
        self.write(f"{buffer}.store({(0,) * len(buffer.shape)}, {self.tile(buffer.shape, buffer.dtype)})")
        self.memories.append(buffer)

    def _buffered(self, shape, dtype):
        buffer = self.new_buffer(self._grown(shape, self._axis(shape)) if self.chance(0.4) else shape, dtype)
        self.fill_buffer(buffer)
        return self._read(buffer, shape)

    def _gather(self, shape, dtype, along=None):
        rows = (self.load if along and self.chance(0.8) else self.tile)(shape[:1], self.pick("int32", "int32", "int64"))
        offsets = [self.offset(counter) for counter in (along or [None] * len(shape))[1:]]
        view = self.input_view([12, *(at.most + size for at, size in zip(offsets, shape[1:], strict=True))], dtype)
        text = f"{view}.gather({rows} + tw.arange({shape[0]}) % 9, {listed(offsets)}, {shape}{self._fill(dtype)})"
        return self.define(text, shape, dtype, True)

    def _made(self, shape, dtype):
        if self.chance(0.4):
            return self.define(f"tw.full({shape}, {self.pick(0, 1)}, {spelled(dtype)})", shape, dtype, True)
        axis = self._axis(shape)
        row = f"tw.reshape((tw.arange({shape[axis]}) + {self.offset()}) % 5, {_replaced((1,) * len(shape), axis, -1)})"
        return self.define(f"tw.broadcast_to({row}, {shape}).to({spelled(dtype)})", shape, dtype, True)

    def _axis(self, shape):
        return self.random.randrange(len(shape))

    def _grown(self, shape, axis):
        extra = self.pick(1, 3, 8) if self.is_odd() or math.prod(shape) * 2 > self.most_elements else shape[axis]
        return _replaced(shape, axis, shape[axis] + extra)

    def _thin(self, shape):
        return _replaced(shape, self._axis(shape), 1)

    def _converted(self, shape, dtype):
        return self.cast(self.tile(shape, self.dtype()), dtype)

    def _binary(self, shape, dtype):
        forms = ["{} + {}", "{} + {}", "{} - {}", "{} * {}", "tw.maximum({}, {})", "tw.minimum(tw.abs({}), {})"]
        form = self.pick(*forms, *["{} ^ {}", "{} // 3 + {}", "{} % 5 - {}"] * (dtype in INTEGERS))
        make = self.small if "*" in form else self.tile
        left, right = make(shape, dtype), make(self.pick(shape, shape, self._thin(shape), shape[-1:]), dtype)
        return self.define(form.format(left, right), shape, dtype)

    def _function(self, shape, dtype):
        function = self.pick("exp", "exp2", "tanh", "sin", "sigmoid")
        rounded = f"tw.round(tw.{function}({self.small(shape, 'float32')}) * 8)"
        return self.cast(self.define(rounded, shape, "float32"), dtype)

    def _compared(self, shape, dtype):
        if len(shape) < 3 and self.chance(0.3):
            source = self.tile((*shape, self.extent(shape)), "bool")
            return self.define(f"tw.{self.pick('any', 'all')}({source}, -1)", shape, "bool", True)
        kind = self.pick("float32", "int32", "float16")
        left, right = self.tile(shape, kind), self.tile(self.pick(shape, self._thin(shape)), kind)
        return self.define(f"{left} {self.pick('<', '>=', '!=')} {right}", shape, "bool", True)

    def _selected(self, shape, dtype):
        condition = self.tile(self.pick(shape, self._thin(shape)), "bool") if self.chance(0.8) else self.condition()
        return self.define(f"tw.where({condition}, {self.tile(shape, dtype)}, {self.tile(shape, dtype)})", shape, dtype)

    def _moved(self, form, source_shape, shape, dtype):
        source = self.tile(source_shape, dtype)
        return self.define(form.format(source), shape, dtype, source.small)

    def _broadcast(self, shape, dtype):
        return self._moved(f"tw.broadcast_to({{}}, {shape})", self.pick(self._thin(shape), shape[-1:]), shape, dtype)

    def _permuted(self, shape, dtype):
        order = (1, 0) if len(shape) == 2 else tuple(self.random.sample(range(len(shape)), len(shape)))
        source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
        return self._moved(f"tw.permute({{}}, {order})", source, shape, dtype)

    def _reshaped(self, shape, dtype):
        source, left = [], math.prod(shape)
        for _ in range(self.pick(0, 1, 1, 2)):
            source.append(self.pick(*(size for size in range(1, min(left, 128) + 1) if left % size == 0)))
            left //= source[-1]
        return self._moved(f"tw.reshape({{}}, {shape})", (*source, left), shape, dtype)

    def _sliced(self, shape, dtype):
        axis = self._axis(shape)
        source = self._grown(shape, axis)
        start = self.pick(0, source[axis] - shape[axis])
        part = f"{start}:{start + shape[axis]}"
        if source[axis] == 2 * shape[axis] and self.chance(0.3):
            part = self.pick("::2", "1::2", "::-2")
        return self._moved(f"{{}}[{':, ' * axis}{part}]", source, shape, dtype)

    def _concatenated(self, shape, dtype):
        axis = self.pick(*(axis for axis, size in enumerate(shape) if size > 1))
        cut = self.random.randrange(1, shape[axis]) if self.is_odd() else shape[axis] // 2
        first, second = (self.tile(_replaced(shape, axis, size), dtype) for size in (cut, shape[axis] - cut))
        return self.define(f"tw.concatenate(({first}, {second}), {axis})", shape, dtype)

    def _repacked(self, shape, dtype):
        bits = shape[-1] * int(dtype.lstrip("uint"))
        width = self.pick(*(width for width in (8, 16, 32, 64) if bits % width == 0 and bits // width <= 2 * shape[-1]))
        source = self.tile((*shape[:-1], bits // width), f"int{width}")
        return self.define(f"{source}.view({spelled(dtype)}) % 61", shape, dtype)

    def _assembled(self, shape, dtype):
        arguments = f"{self.tile(shape, dtype)}, dtype={spelled(dtype)}, pack={32 // int(dtype[3:])}"
        return self.define(f"tw.inline_ptx('not.b32 $0, $1;', {arguments})", shape, dtype)

    def _reduction(self, source, axis, keepdims):
        function = self.pick("sum", "sum", "max", "min", "argmax")
        return f"tw.{function}({source}, {axis}, keepdims={keepdims})"

    def _reduced(self, shape, dtype):
        keepdims = 1 in shape
        axis = shape.index(1) if keepdims else self.random.randrange(len(shape) + 1)
        source_shape = (*shape[:axis], self.extent(shape), *shape[axis + keepdims :])
        source = self.tile(source_shape, self.pick("float32", "float32", *FLOATS, "int8", "int32", "int64"))
        return self.define(f"{self._reduction(source, axis, keepdims)}.to({spelled(dtype)})", shape, dtype)

    def _renormalised(self, shape, dtype):
        source = self.tile(shape, dtype)
        total = self._reduction(source, self._axis(shape), True)
        return self.define(f"{source} - {total}.to({spelled(dtype)})", shape, dtype)

    def _scanned(self, shape, dtype):
        source, axis = self.small(shape, dtype), self._axis(shape)
        if self.chance(0.6):
            return self.define(f"tw.cumsum({source}, {axis}).to({spelled(dtype)})", shape, dtype)
        # The latest value other than zero: associative, but not commutative.
        return self.define(f"tw.scan({source}, {axis}, lambda a, b: tw.where(b != 0, b, a))", shape, dtype, True)

    def _sorted(self, shape, dtype):
        axis, form = self._axis(shape), self.pick("sort", "argsort", "topk")
        if form == "topk":
            text = f"tw.topk({self.tile(self._grown(shape, axis), dtype)}, {shape[axis]}, {axis})[{self.pick(0, 1)}]"
        else:
            text = f"tw.{form}({self.tile(shape, dtype)}, {axis}, descending={self.chance(0.5)})"
        return self.define(f"{text}.to({spelled(dtype)})", shape, dtype)

    def positions(self, shape, size):
        """The text of a tile of indices, from -1 up to `size`."""
        spread = f"tw.reshape(tw.arange({math.prod(shape)}), {shape}) * 7"
        return f"(({spread} + {self.small(shape, 'int32')}) % {size + 1} - 1)"

    def _taken(self, shape, dtype):
        axis = self._axis(shape)
        source = self.tile(self.pick(shape, self._grown(shape, axis)), dtype)
        indices = self.positions(shape, source.shape[axis])
        return self.define(f"tw.take_along_axis({source}, {indices}, {axis})", shape, dtype, source.small)

    def _picked(self, shape, dtype):
        indices = self.positions(shape, 9), self.pick(self.index(), self.positions(self._thin(shape), 20))
        return self.define(f"{self.input_view((8, 20), dtype)}[{listed(indices)}]", shape, dtype, True)

    def _counted(self, shape, dtype):
        counts = f"tw.bincount({self.positions(self.shape(), shape[0] + 1)}, {shape[0]})"
        return self.cast(self.define(counts, shape, "int32"), dtype)

    def _drawn(self, shape, dtype):
        bits = f"tw.random_bits({self.scalar_argument(self.random.getrandbits(31))}, {self.positions(shape, 999)} + 1)"
        return self.cast(self.define(f"({bits} >> 30).to(tw.int32)", shape, "int32", True), dtype)

    def _product(self, shape, dtype):
        total = self.total_type()
        acc = self.tile(shape, total) if self.chance(0.3) else None
        if self.chance(0.15) and max(shape) <= 128 and total == "float32" and not acc:
            # As in attention on a latent cache: one tile serves both ways round.
            both = self.load((32, shape[1]), "float16")
            scores = f"tw.clip(tw.dot({self.load(shape, 'float16')}, {both}.T), -3, 3).to(tw.float16)"
            return self.cast(self.define(f"tw.dot({scores}, {both})", shape, total), dtype)
        return self.cast(self.define(self.dot(shape, total, acc), shape, total), dtype)

    def total_type(self):
        return self.weighted({"float32": 16, "int32": 2, "float64": 1})

    def dot(self, shape, total, acc=None, along=(None, None, None)):
        """The text of a product. `along` are the counters that loaded operands follow in M, N and K."""
        dtype, (m, n, k) = self.pick(*_OPERAND_TYPES[total]), along
        depth = self.pick(1, 5, 8, 24) if self.is_odd() else self.pick(32, 32, 64, 16 if "8" not in dtype else 32)
        depth = min(depth, 32 if max(shape) * 32 > self.most_elements else 64)
        a = self._operand((shape[0], depth), dtype, (m, k), self.chance(0.15))
        b = self._operand((depth, shape[1]), self.pick(*FP8) if dtype in FP8 else dtype, (k, n), self.chance(0.6))
        tf32 = ", tf32=True" if dtype == "float32" and self.chance(0.6) else ""
        return f"tw.dot({a}, {b}{f', {acc}' if acc else ''}{tf32})"

    def _operand(self, shape, dtype, along, transposed):
        if transposed:
            return f"{self._operand(shape[::-1], dtype, along[::-1], False)}.T"
        earlier = [v for v in self.values if v.small and v.dtype == dtype and v.shape in (shape, shape[::-1])]
        if earlier and self.chance(0.4):
            used = self.pick(*earlier)
            return f"{used}.T" if used.shape != shape or (shape == shape[::-1] and self.chance(0.5)) else used
        if shape[0] % 8 == 0 and self.chance(0.08):
            return f"tw.reshape({self.load((shape[0] // 8, 8, shape[1]), dtype, (None, *along))}, {shape})"
        if shape[axis := self.pick(0, 0, 1)] % 16 == 0 and self.chance(0.08):
            half = tuple(size // 2 if at == axis else size for at, size in enumerate(shape))
            return f"tw.concatenate([{self.load(half, dtype, along)}, {self.load(half, dtype)}], {axis})"
        if self.chance(0.08):
            starts = [self.pick(0, 0, 8, 3, size) for size in shape]
            whole = self.load(tuple(start + size for start, size in zip(starts, shape, strict=True)), dtype, along)
            return f"{whole}[{starts[0]}:, {starts[1]}:]"
        if self.chance(0.35):
            return self.small(shape, dtype)
        operand = (self._gather if self.chance(0.15) else self.load)(shape, dtype, along)
        if self.chance(0.1):
            # Arithmetic reads it too.
            total = f"tw.sum({operand}.to(tw.int32), {self.pick(0, 1)})"
            self.write(f"{self.tensor((300,), 'int32')}.atomic_add((0,), {total})")
        return operand

    def number(self):
        """A run-time number from 0 to 2, which may depend on a tile."""
        if self.values and self.chance(0.3):
            return f"tw.sum({self.pick(*self.values)}.to(tw.int32)) % 3"
        return f"({self.index()}) % 3"

    def condition(self):
        return f"{self.number()} {self.pick('!= 1', '== 0', '> 0')}"
