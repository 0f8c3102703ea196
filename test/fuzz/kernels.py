"""Writes whole kernels: the division of work, loops and branches, and stores that no two iterations share."""

import contextlib
import math
from dataclasses import dataclass, replace

from fuzz.arguments import TensorSpec
from fuzz.program import FLOATS, FP8, INTEGERS, Scalar, Value, listed, spelled
from fuzz.tiles import TileWriter

_DEEPEST = 5


@dataclass(frozen=True)
class Case:
    """`arguments` are TensorSpecs, lists of them and integers. `aliases` maps an argument to another that it is."""

    source: str
    arguments: dict
    aliases: dict
    options: dict
    grid: tuple[int, int] | None

    def __str__(self):
        facts = {**self.arguments, **self.aliases, "options": self.options, "grid": self.grid}
        described = (f"# {name}: {_described(fact)}" for name, fact in facts.items())
        return "\n".join([*described, self.source])


def _described(fact):
    return "; ".join(map(str, fact)) if isinstance(fact, list) else fact if isinstance(fact, TensorSpec) else repr(fact)


def generate(seed, crowd=1):
    """`crowd` multiplies the rows of tiles, so that the blocks of a real GPU each get several."""
    return _KernelWriter(seed).case(crowd)


class _KernelWriter(TileWriter):
    def case(self, crowd):
        self.fuel, self.aliases, self.grid = self.pick(1, 1, 2, 2, 3, 3, 4, 6), {}, None
        self.fuel = min(self.fuel, 2) if self.is_large else self.fuel
        self.counts = self.pick(1, 2, 2, 3) * crowd, self.pick(1, 1, 1, 2)
        self.block_shape = self.extents[0], self.extent(self.extents[:1])
        if self.chance(0.15):
            self.load(self.shape(), self.dtype())
        early = self.new_buffer(self.shape(), self.dtype()) if self.chance(0.1) and self.most_elements <= 4096 else None
        self.stored = []
        with self._work():
            if early:
                self.fill_buffer(early)
            self._iteration()
        if not self.grid and not self.is_large and not self.spreads and self.chance(0.25):
            self._second_loop()
        header = f"def kernel({', '.join([*self.arguments, *self.aliases])}):"
        return Case("\n".join([header, *self.lines, ""]), self.arguments, self.aliases, self._options(), self.grid)

    def _iteration(self):
        if not self.is_large and self.may_be_product(self.block_shape) and self.chance(0.35):
            self.fuel -= 1
            self._store(self.pick(self._chained, self._chained, self._converted_right, self._used_transposed)())
        elif self.is_large or (self.chance(0.5) and not self.spreads):
            self.fuel -= 1
            self._accumulated(self.block_shape, self.total_type(), along=self.origin)
            self._store(self._epilogue(self.values[-1]))
        else:
            self._store()
        while self.fuel > 0:
            self._statement()
        for memory in self.memories:
            if memory.name.startswith("b") and self.chance(0.7):
                self._store(self._read(memory, memory.shape))

    def _second_loop(self):
        """It reads what the first stored, in tiles that other iterations wrote."""
        self.finished, self.fuel = list(self.stored), self.pick(0, 1, 2)
        with self._work(may_be_grid=False):
            _, rank, dtype = self.pick(*self.finished)
            self._store(self.load((self.extents[1], 8, 2)[:rank], dtype))
            self._iteration()

    def _options(self):
        choices = {
            "warps": (4, 4, 8, 8, 12, 16, 6, *(1, 2, 3) * (self.most_elements <= 1024)),
            "stages": (1, 2, 3, 4),
            "cluster": (1, 2, 2, 2, 4),
            "store_buffers": (1, 2, 3),
            "persistent": (False, True),
            "dependent": (False, True),
            "pingpong": (True,),
            "dynamic": (False, True),
            "stream_k": (True,),
            "turns": (False, True),
            "prefetch": (False, True),
        }
        choices |= {"warps": (8, 12, 16), "stages": (1, 2)} if self.is_large else {}
        options = {name: self.pick(*values) for name, values in choices.items() if self.chance(0.3)}
        if "stream_k" in options and self.chance(0.5):
            options["cluster"] = self.pick(2, 3, 4, 5)
        return options | {"cluster": self.pick(2, 4, 8)} if self.spreads else options

    @contextlib.contextmanager
    def _work(self, may_be_grid=True):
        """Opens the scope of one iteration, whose tile is at `origin`."""
        (height, width), (rows, columns) = self.block_shape, self.counts
        self.origin = Scalar("m", (rows - 1) * height), Scalar("n", (columns - 1) * width)
        form, self.group = self.weighted({"tiles": 6, "groups": 1, "grid": 2 * may_be_grid}), ""
        if form == "grid":
            self.grid = self.counts
            self.write(f"m, n = tw.program_id(0) * {height}, tw.program_id(1) * {width}")
            self.counters += self.origin
            yield
            return
        down, across = (self.scalar_argument(self.pick(at.most + 1, at.most + size)) for at, size in self._origin_sizes)
        if form == "groups":
            self.group, first = "[g]", self.tensor((2,), "int32")
            shape = f"lambda g: ({down} - tw.abs({first}[g]) // 3 * {height}, {across})"
            header = f"for g, m, n in tw.tiles({shape}, {self.block_shape}, groups=2):"
        else:
            header = f"for m, n in tw.tiles(({down}, {across}), {self.block_shape}):"
        with self.block(header, *self.origin):
            yield

    @property
    def _origin_sizes(self):
        return list(zip(self.origin, self.block_shape, strict=True))

    def recipes(self, shape, dtype):
        nests = self.depth < _DEEPEST
        return super().recipes(shape, dtype) | {
            self._carried: 4 * nests,
            self._accumulated: 4 * nests * self.may_be_product(shape),
            self._unpadded: 2 * nests * self.may_be_product(shape),
            self._branched: 3 * nests,
        }

    @contextlib.contextmanager
    def _loop(self):
        counter, step, trips = self.name("k"), self.pick(1, 16, 32, 32, 64, 64), self.pick(0, 1, 2, 2, 2, 3, 3, 5)
        form = self.weighted({"argument": 5, "constant": 2, "computed": 2, "while": 1})
        trips = min(trips, 2) if self.depth > 2 else trips
        if form == "computed":
            trips, stop = 2, f"({self.number()}) * {step}"
        else:
            stop = max(trips, 1) * step if form == "constant" else self.scalar_argument(trips * step)
        counted = Scalar(counter, max(trips - 1, 0) * step)
        if form == "while":
            self.write(f"{counter} = 0")
        bounds = f"{stop} - {step}, -1, -{step}" if self.chance(0.1) else f"0, {stop}, {step}"
        header = f"while {counter} < {stop}:" if form == "while" else f"for {counter} in range({bounds}):"
        with self.block(header, counted):
            yield counted
            if self.chance(0.04):
                with self.block(f"if {self.condition()}:"):
                    self.write("break")
            if form == "while":
                self.write(f"{counter} = {counter} + {step}")

    def _variable(self, initial):
        return self.define(initial, initial.shape, initial.dtype)

    def _sometimes_a_statement(self):
        if self.fuel > 0 and self.chance(0.3):
            self._statement()

    def _carried(self, shape, dtype):
        variables = [self._variable(self.tile(shape, dtype)) for _ in range(self.pick(1, 1, 2))]
        with self._loop():
            forms = ["{1}", *["{0} + {1}", "{0} + {1}", "tw.maximum({0}, {1})"] * (dtype in FLOATS + INTEGERS)]
            following = [self.pick(*forms).format(other, self.tile(shape, dtype)) for other in reversed(variables)]
            self._sometimes_a_statement()
            self.write(f"{', '.join(map(str, variables))} = {', '.join(following)}")
        return variables[0]

    def _accumulated(self, shape, dtype, along=(None, None)):
        total = dtype if dtype in ("float32", "int32") else self.total_type()
        zeros = f"tw.full({shape}, 0, {spelled(total)})"
        totals = [
            self.define(zeros if self.chance(0.8) else self.tile(shape, total), shape, total)
            for _ in range(1 + self.chance(0.15))
        ]
        outside = self.values[: -len(totals)] if self.chance(0.8) else self.values
        with self._loop() if self.chance(0.15) else contextlib.nullcontext(), self._loop() as counter:
            self.values = [value for value in outside if value not in totals or outside is self.values]
            for acc in totals + totals[: self.chance(0.1)]:
                with self.block(f"if {self.condition()}:") if self.chance(0.15) else contextlib.nullcontext():
                    self._accumulate(acc, (*along, counter))
            self._sometimes_a_statement()
        if len(totals) == 2:
            totals[0] = self.define(f"{totals[0]} - {totals[1]}", shape, total)
        self.values.append(totals[0])
        return self.cast(totals[0], dtype)

    def _chained(self):
        """A loop in which one dot's result, masked and reduced, becomes another's operand, beside carried state."""
        (rows, width), kind, (m, _) = self.block_shape, self.pick("float16", "bfloat16"), self.origin
        keys, depth = self.pick(16, 32, 64, 64), self.pick(16, 32, 64)
        acc = self.define(f"tw.full({(rows, width)}, 0, tw.float32)", (rows, width), "float32")
        top = self.define(f"tw.full({(rows, 1)}, -9, tw.float32)", (rows, 1), "float32")
        state = self.define(f"tw.full({(depth, width)}, 1, tw.float32)", (depth, width), "float32")
        held = self.load((rows, depth), kind, (m, None)) if self.chance(0.7) else None
        with self._loop() as n:
            left, right = held or self.load((rows, depth), kind, (m, n)), self.load((keys, depth), kind, (n, None))
            scores = self.define(f"tw.dot({left}, {right}.T)", (rows, keys), "float32")
            if self.chance(0.5):
                grouped = self.pick(f"tw.arange({rows})", f"(tw.arange({rows}) // 4)", f"(tw.arange({rows}) % 8)")
                is_seen = f"{n} + tw.arange({keys}) {self.pick('<', '<=', '>')} {m} + {grouped}[:, None] + 64"
                self.write(f"{scores} = tw.where({is_seen}, {scores}, -2.0)")
            if self.chance(0.6):
                self.write(f"{top} = tw.maximum({top}, tw.max({scores}, 1, keepdims=True))")
                self.write(f"{acc} = tw.minimum({acc}, {top})")
            weights, values = self.cast(self.clipped(scores), kind), self.load((keys, width), kind, (n, None))
            if depth == 64 == width and self.chance(0.5):
                values = self.load((keys, 128), kind, (n, None))
                self.write(f"{acc} = tw.dot({self.load((rows, 128), kind)}, {values}.T)[:, :1] + {acc}")
                values = self.define(f"{values}[:, :64]", (keys, width), kind, True)
            self.write(f"{acc} = tw.dot({weights}, {values}, {acc})")
            if self.chance(0.4):
                self.write(f"{top} += tw.sum({left}, 1, keepdims=True) + tw.sum({values})")
            if self.chance(0.3):
                self.write(f"{acc} += tw.dot({left}, {self.cast(self.clipped(state), kind)})")
                self.write(f"{state} = tw.dot({right}.T, {values}, {state})")
            if self.chance(0.2):
                other = self.define(f"tw.dot({weights}.T, {left})", (keys, depth), "float32")
                self.write(f"{self.tensor((n.most + keys, depth), 'float32')}.atomic_add(({n}, 0), {other})")
            self._sometimes_a_statement()
        return self.define(f"{acc} + {top}", acc.shape, "float32")

    def _converted_right(self):
        """A loop whose dots take loads on the left, and on the right what it computes from loads or from its state."""
        rows, width, depth = self.pick(8, 16, 40, 64, 128), self.pick(64, 64, 128), self.pick(32, 64)
        kind, stored = self.pick("float16", "bfloat16"), self.pick("int8", "uint8", "int32", "float32", *FP8)
        acc = self.define(f"tw.full({(rows, width)}, 0, tw.float32)", (rows, width), "float32")
        state = self.define(f"tw.full({(depth, width)}, 1, tw.float32)", (depth, width), "float32")
        with self._loop() as k:
            left, is_transposed = self.load((rows, depth), kind, (self.origin[0], k)), self.chance(0.5)
            right = self.load((width, depth) if is_transposed else (depth, width), stored, (k, None))
            self.write(f"{acc} = tw.dot({left}, {self.cast(self.clipped(right), kind)}{'.T' * is_transposed}, {acc})")
            if rows % 16 == 0 and self.chance(0.4):
                change = self.define(f"tw.dot({left}, {self.cast(self.clipped(state), kind)})", acc.shape, "float32")
                self.write(f"{state} = tw.dot({left}.T, {self.cast(self.clipped(change), kind)}, {state})")
                self.write(f"{acc} += {change}")
            self._sometimes_a_statement()
        return acc

    def _used_transposed(self):
        """A loop whose results become left operands the other way round, as in attention's backward pass."""
        rows, keys, depth = self.pick(16, 32, 64), self.pick(64, 64, 128), self.pick(16, 32, 64)
        kind = self.pick("float16", "bfloat16")
        acc = self.define(f"tw.full({(keys, depth)}, 0, tw.float32)", (keys, depth), "float32")
        held = self.load((keys, depth), kind, (self.origin[0], None))
        with self._loop() as m:
            left, other = (self.load((rows, depth), kind, (m, None)) for _ in range(2))
            scores = self.define(f"tw.dot({left}, {held}.T)", (rows, keys), "float32")
            if self.chance(0.5):
                self.write(f"{scores} = tw.where({m} + tw.arange({rows})[:, None] > tw.arange({keys}), {scores}, 1.0)")
            self.write(f"{acc} = tw.dot({self.cast(self.clipped(scores), kind)}.T, {other}, {acc})")
            if self.chance(0.3):
                self.write(f"{acc} += tw.max({scores}, 0)[:, None]")
            if self.chance(0.6):
                change = self.define(f"{scores} - tw.dot({other}, {held}.T)", scores.shape, "float32")
                self.write(f"{acc} = tw.dot({(change := self.cast(self.clipped(change), kind))}.T, {left}, {acc})")
                if self.chance(0.5):
                    total = self.tensor((m.most + rows, depth), "float32")
                    self.write(f"{total}.atomic_add(({m}, 0), tw.dot({change}, {held}))")
            self._sometimes_a_statement()
        return acc

    def _unpadded(self, shape, dtype):
        """A product of loads that leave their last rows undefined, and a mask for what those give."""
        kind, offsets = self.pick("float16", "bfloat16"), [self.pick(*self.origin, Scalar("0", 0)) for _ in shape]
        acc, operands, masks = self.define(f"tw.full({shape}, 0, tw.float32)", shape, "float32"), [], []
        with self._loop() as k:
            for at, size in zip(offsets, shape, strict=True):
                rows, depth = at.most + self.random.randint(1, size), k.most + 32
                view = self.tensor((rows, depth), kind) if self.chance(0.7) else f"{self.tensor((depth, rows), kind)}.T"
                operands.append(f"{view}.load(({at}, {k}), ({size}, 32), unpadded=0)")
                masks.append(f"(tw.arange({size}) + {at} < {view}.shape[0])")
            self.write(f"{acc} = tw.dot({operands[0]}, {operands[1]}.T, {acc})")
        self.write(f"{acc} = tw.where({masks[0]}[:, None] & {masks[1]}, {acc}, tw.full((), 0, tw.float32))")
        return self.cast(acc, dtype)

    def _accumulate(self, acc, along):
        form = self.weighted({"chained": 7, "added": 2, "rescaled": 1})
        start = {"chained": acc, "added": None, "rescaled": f"tw.minimum({acc}, 9)"}[form]
        self.write(f"{acc} = {f'{acc} + ' * (form == 'added')}{self.dot(acc.shape, acc.dtype, start, along)}")

    def _epilogue(self, acc):
        rows, columns = acc.shape
        for _ in range(self.pick(0, 0, 1, 2)):
            shape, along = self.pick(((columns,), self.origin[1:]), (acc.shape, self.origin), ((rows, 1), None))
            extra = self.cast(self.load(shape, self.dtype(), along), acc.dtype)
            acc = self.define(self.pick("{} + {}", "tw.maximum({}, {})").format(acc, extra), acc.shape, acc.dtype)
        return acc

    def _branched(self, shape, dtype):
        variable, condition = self._variable(self.tile(shape, dtype)), self.condition()
        for header in [f"if {condition}:", "else:"][: self.pick(1, 2)]:
            with self.block(header):
                self._sometimes_a_statement()
                self.write(f"{variable} = {self.tile(shape, dtype)}")
        return variable

    def _statement(self):
        self.fuel -= 1
        nests = self.depth < _DEEPEST
        self.weighted(
            {
                self._store: 5,
                self._overwrite: 5 * bool(self.memories),
                self._new_workspace: 1,
                self._in_place: 1,
                self._overwritten_operand: 0.5 * self.may_be_product(self.block_shape),
                self._atomic_add: 1,
                self._scatter: 1,
                self._scatter_add: 0.7,
                self._shared_update: 0.7 * (not self.spreads),
                self._own_update: 0.7 * (not self.spreads),
                self._hand_off: 3 * (self.depth == 2 and not self.grid and not self.group and not self.spreads),
                self._assert: 0.5,
                self._nested: 2 * nests,
            }
        )()

    def _assert(self):
        self.write(f"tw.device_assert({self.small(self.shape(), 'int32')} < 9, 'padding was checked')")

    def _nested(self):
        with self._loop() if self.chance(0.6) else self.block(f"if {self.condition()}:"):
            self._statement()
            self._sometimes_a_statement()

    def _any_tile(self):
        return self.tile(
            self.pick(*self.values).shape if self.values and self.chance(0.5) else self.shape(), self.dtype()
        )

    def _own_part(self, shape, dtype):
        """A new tensor, and the offsets of a part of it that only this iteration touches."""
        numbers = [f"{at} // {size}" for at, size in self._origin_sizes]
        counts = list(self.counts)
        if len(shape) == 1:
            numbers, counts = [f"({numbers[0]} * {counts[1]} + {numbers[1]})"], [math.prod(counts)]
        numbers, counts = ["0"] * (len(shape) - len(numbers)) + numbers, [1] * (len(shape) - len(counts)) + counts
        offsets = [f"{number} * {size}" for number, size in zip(numbers, shape, strict=True)]
        sizes = [self.ragged(count * size) for count, size in zip(counts, shape, strict=True)]
        tensor = self.tensor([2] * bool(self.group) + sizes, dtype)
        return tensor, listed(self.origin if shape == self.block_shape else offsets)

    def _own_view(self, shape, dtype):
        """A view of a new tensor that only this iteration touches."""
        (m, height), (n, width) = self._origin_sizes
        tensor = self.tensor([2] * bool(self.group) + [math.prod(self.counts), *shape], dtype)
        return f"{tensor}{self.group}[{m} // {height} * {self.counts[1]} + {n} // {width}]"

    def _store(self, value=None):
        value = value or self._any_tile()
        tensor, offsets = self._own_part(value.shape, self.pick(value.dtype, value.dtype, "float32", "bfloat16"))
        self.write(f"{tensor}{self.group}.store({offsets}, {value})")
        self.stored.append((tensor + "[1]" * bool(self.group), len(value.shape), self.arguments[tensor].dtype))

    def _in_place(self):
        shape, dtype = self.pick(self.block_shape, self.shape()), self.pick("float32", "float16", "int32")
        target, offsets = self._own_part(shape, dtype)
        source = self.name("x") if self.chance(0.5) else target
        if source != target:
            self.aliases[source] = target
        old = self.define(f"{source}{self.group}.load({offsets}, {shape})", shape, dtype)
        self.write(f"{target}{self.group}.store({offsets}, {old} + {self.tile(shape, dtype)})")

    def _overwritten_operand(self):
        rows, columns = self.block_shape
        target, offsets = self._own_part((rows, 32), "float16")
        left = self.define(f"{target}{self.group}.load({offsets}, {(rows, 32)})", (rows, 32), "float16", True)
        self.write(f"{target}{self.group}.store({offsets}, {self.small(left.shape, left.dtype)})")
        self._store(self.define(f"tw.dot({left}, {self.load((32, columns), left.dtype)})", self.block_shape, "float32"))

    def _new_workspace(self):
        shape, dtype = self.shape(), self.dtype()
        workspace = Value(self.name("w"), shape, dtype)
        self.write(f"{workspace} = {self._own_view(shape, dtype)}")
        self.memories.append(workspace)
        self._overwrite(workspace)
        self._store(self._read(workspace, shape))

    def _overwrite(self, memory=None):
        memory = memory or self.pick(*self.memories)
        if self.chance(0.1):
            position = ", ".join(f"({self.index()}) % {size}" for size in memory.shape)
            self.write(f"{memory}[{position}] = {self.number()}")
            return
        shape = tuple(self.pick(size, size, -(-size // 2)) for size in memory.shape)
        value = self.tile(shape, memory.dtype)
        self.write(f"{memory}.store({listed(map(self.offset_in, memory.shape, shape))}, {value})")

    def _atomic_add(self):
        shape = self.pick(self.block_shape, self.shape())
        value = self.small(shape, self.pick("float32", "float32", "int32", "int64", *FLOATS))
        offsets = [self.offset() for _ in shape]
        tensor = self.tensor(
            [self.ragged(at.most + size) for at, size in zip(offsets, shape, strict=True)], value.dtype
        )
        self.write(f"{tensor}.atomic_add({listed(offsets)}, {value})")

    def _scatter(self):
        value = self._any_tile()
        count, offsets = value.shape[0], [self.offset_in(size, size) for size in value.shape[1:]]
        rows = self.pick(f"{count - 1} - tw.arange({count})", f"tw.arange({count}) * 2 - 1")
        self.write(f"{self._own_view(value.shape, value.dtype)}.scatter({rows}, {listed(offsets)}, {value})")

    def _scatter_add(self):
        value = self.small(self.shape(), self.pick("float32", "float32", "int32", *FLOATS))
        rows, offsets = self.positions(value.shape[:1], 20), [self.offset_in(size, size) for size in value.shape[1:]]
        tensor = self.tensor([19, *map(self.ragged, value.shape[1:])], value.dtype)
        self.write(f"{tensor}.scatter_add({rows}, {listed(offsets)}, {value})")

    def _shared_update(self):
        """All iterations update one tensor, so the old values are not certain."""
        op = self.pick("add", "max", "min", "xor")
        value = self.small(self.shape(), self.pick("int32", "int64", *["float32"] * (op in ("max", "min"))))
        self.write(f"{self.tensor((30,), value.dtype)}.atomic({op!r}, ({self.positions(value.shape, 31)},), {value})")

    def _own_update(self):
        value = self.tile((count := self.extent(),), self.pick("int32", "int64"))
        view, places = self._own_view((count,), value.dtype), f"({count} - tw.arange({count}),)"
        if self.chance(0.3):
            self.write(f"{view}[{places}] = {value}")
            return
        op, order = (
            self.pick("add", "max", "exchange"),
            self.pick("relaxed", "relaxed", "acquire", "release", "acq_rel"),
        )
        self._store(self.define(f"{view}.atomic({op!r}, {places}, {value}, order={order!r})", (count,), value.dtype))

    def _hand_off(self):
        """The last iteration of each column of tiles reads the tile of the first."""
        value = self.tile(self.block_shape, self.dtype())
        parts, offsets = self._own_part(value.shape, value.dtype)
        self.write(f"{parts}.store({offsets}, {value})")
        counters = self.tensor((self.counts[1],), "int32")
        self.arguments[counters] = replace(self.arguments[counters], is_zero=True)
        with self.block(f"if tw.last_arrival({counters}, n // {value.shape[1]}, {self.counts[0]}):"):
            result = self.tensor((value.shape[0], self.counts[1] * value.shape[1]), value.dtype)
            self.write(f"{result}.store((0, n), {parts}.load((0, n), {value.shape}))")
