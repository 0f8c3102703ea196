"""Stand-ins for tensors, their views, lists of tensors, and on-chip buffers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from mlir import ir

from tilewright.core.dtypes import DType, bool_, float32, int32, int64
from tilewright.core.errors import CompileError
from tilewright.core.launch import Argument
from tilewright.dialect import ops as tw
from tilewright.dialect.types import global_type, shared_type, space_of, tmem_type
from tilewright.language import arithmetic, casts, shapes
from tilewright.language.builder import Shape, Traced, build, builder, fail, refuse_if_elementwise
from tilewright.language.tile import Operand, Tile, as_tuple, dtype_of, format_shape, operand, tile_shape, unpacked

Offsets = Tile | int | Sequence[Tile | int]


class _Memory(Traced):
    """What tiles are loaded from and stored to."""

    dtype: DType
    ndim: int

    def load(
        self,
        offsets: Offsets,
        shape: int | Sequence[int],
        fill: Operand = 0,
        *,
        once: Operand = False,
        unpadded: int | None = None,
    ) -> Tile:
        """The tile of `shape` whose first element is at `offsets`. Elements outside read as `fill`.

        Where `once` holds, no later tile reads these elements, so L2 evicts them first. `unpadded` names an
        axis past whose end any value will do. TMA pads slowly, so this speeds up a product's last rows and columns.
        """
        refuse_if_elementwise("a load")
        starts, extents = self._offsets(offsets, self.ndim), self._tile_shape(shape)
        if not extents:
            return self._element(())
        if unpadded is not None and not (isinstance(unpadded, int) and 0 <= unpadded < self.ndim):
            fail(f"unpadded must be an axis of {self!r}, from 0 to {self.ndim - 1}")
        hint = operand(once)
        if shapes.common_shape(hint):
            fail("once must be a scalar, not a tile")
        is_hinted = space_of(self.ir_value) == "global" and (isinstance(hint, Tile) or hint)
        condition = casts.coerce(hint, bool_).ir_value if is_hinted else None

        def load(memory: Any, *rest: Any) -> tw.Load:
            view = memory if condition is None else tw.Transient(memory, condition, memory.type).view
            return tw.Load(view, *rest, unpadded=unpadded)

        return self._read(load, starts, extents, fill)

    def store(self, offsets: Offsets, tile: Operand) -> None:
        """Converts a tile to this dtype and writes it at `offsets`. Elements outside are dropped."""
        self._write(tw.Store, self._offsets(offsets, self.ndim), tile)

    def __setitem__(self, key: object, value: Operand) -> None:
        entries = shapes.expanded_key(key, self.ndim, self)
        given = operand(value)
        if any(entry is None or isinstance(entry, slice) for entry in entries) or shapes.common_shape(given):
            fail("assignment writes one scalar, and needs an index on every axis", help="use `.store(offsets, tile)`")
        self.store([_position(entry) for entry in entries], given)

    def __iter__(self) -> NoReturn:
        fail(f"cannot iterate over {self!r}", help="loop over `range(t.shape[0])`")

    def _offsets(self, offsets: object, count: int) -> tuple[Tile | int, ...]:
        starts = as_tuple(offsets)
        if len(starts) != count:
            fail(f"{self!r} needs {count} offset{'s' * (count != 1)} here, not {len(starts)}")
        return tuple(casts.index_operand(start, "an offset") for start in starts)

    def _tile_shape(self, shape: object) -> Shape:
        extents = tile_shape(shape)
        if len(extents) != self.ndim:
            fail(
                f"a tile of shape {extents} has rank {len(extents)}, so it does not match {self!r}",
                help="index the tensor first, as in `t[i]`, or give the tile axes of extent 1",
            )
        return extents

    def _read(self, op: Any, starts: Sequence[Tile | int], shape: Shape, fill: Operand, *rows: Tile) -> Tile:
        held, fill = casts.stored_dtype(self.dtype), operand(fill)
        # The op's fill is a constant, and counts -0.0 as no fill at all.
        by_select = isinstance(fill, Tile) or (fill == 0 and math.copysign(1, fill) < 0)
        padding = 0 if isinstance(fill, Tile) else casts.representable(fill, self.dtype)
        operands = self.ir_value, *(row.ir_value for row in rows), casts.indices(tuple(starts), "an offset")
        tile = Tile(build(op, *operands, builder().type_of(held, shape), padding).tile, held, shape).to(self.dtype)
        if not by_select:
            return tile
        spans = [shapes.arange(n, dtype=int64) + at for at, n in zip(starts, shape[len(rows) :], strict=True)]
        return arithmetic.where(self._holds([*rows, *spans]), tile, casts.coerce(fill, self.dtype, shape))

    def _write(self, op: type, starts: Sequence[Tile | int], value: Operand, *rows: Tile) -> None:
        refuse_if_elementwise("a store")
        given = operand(value)
        if not self.ndim:
            fail(f"{self!r} cannot be written", help="pass it with the shape (1,)")
        shape = self._tile_shape(shapes.common_shape(given) or (1,) * self.ndim)
        tile = casts.coerce(given, self.dtype, shape).to(casts.stored_dtype(self.dtype))
        offsets = casts.indices(tuple(starts), "an offset")
        build(op, self.ir_value, *(row.ir_value for row in rows), tile.ir_value, offsets)

    def _holds(self, positions: Sequence[Tile]) -> Operand:
        """Whether each element of the grid of `positions`, one row of them for each axis, is inside."""
        inside: Operand = True
        for axis, along in enumerate(positions):
            within = (along >= 0) & (along < self._extent(axis))
            inside = shapes.with_shape(within, (along.size, *(1,) * (self.ndim - axis - 1))) & inside
        return inside

    def _extent(self, axis: int) -> Tile | int:
        raise NotImplementedError

    def _element(self, indices: tuple[Tile | int, ...]) -> Tile:
        raise NotImplementedError


def _position(entry: object) -> Tile | int:
    if isinstance(entry, Tile) and entry.shape:
        fail("an index must be a scalar", help="to pick rows by a tile, use `.gather` or `.scatter`")
    position = casts.index_operand(entry, "an index")
    if not isinstance(position, Tile) and position < 0:
        fail(f"indices never wrap, so {position} cannot be one", help="count from the end with `t.shape[axis] - 1`")
    return position


@dataclass(frozen=True)
class _Indexing:
    """One `t[i]` on the way to a view, which is empty if the index is out of range."""

    source: "Tensor"
    axis: int
    index: Tile | int


class Tensor(_Memory):
    """A tensor in global memory, or a view of one. `dense_axis` is the axis whose stride is 1, or None."""

    def __init__(
        self, value: ir.Value, argument: Argument, axes: Sequence[int], indexings: Sequence[_Indexing] = ()
    ) -> None:
        super().__init__(value)
        self._argument, self._axes, self._indexings = argument, tuple(axes), tuple(indexings)
        self.dtype, self.ndim = argument.dtype, len(axes)
        self.dense_axis = self._axes.index(argument.dense_axis) if argument.dense_axis in self._axes else None

    def __repr__(self) -> str:
        return f"the {self.dtype} tensor `{self._argument.name}` of rank {self.ndim}"

    @property
    def shape(self) -> tuple[Tile, ...]:
        return tuple(self._extent(axis) for axis in range(self.ndim))

    @property
    def T(self) -> "Tensor":
        return self.permute(tuple(reversed(range(self.ndim))))

    def permute(self, *order: Any) -> "Tensor":
        """The view whose axis `i` is this tensor's axis `order[i]`."""
        axes = shapes.permutation(unpacked(order), self.ndim)
        if axes == tuple(range(self.ndim)):
            return self
        view = build(tw.Reorder, self.ir_value, axes, self.ir_value.type).view
        return Tensor(view, self._argument, [self._axes[axis] for axis in axes], self._indexings)

    def __getitem__(self, key: object) -> Any:
        entries = shapes.expanded_key(key, self.ndim, self)
        if any(entry is None for entry in entries):
            fail("a tensor cannot gain an axis", help="load a tile, and add the axis to that")
        if not any(isinstance(entry, slice) for entry in entries):
            return self._element(tuple(map(_position, entries)))
        view, axis = self, 0
        for entry in entries:
            view = view._sliced(axis, entry) if isinstance(entry, slice) else view._indexed(axis, _position(entry))
            axis += isinstance(entry, slice)
        return view

    def gather(self, rows: Tile, offsets: Offsets = (), shape: int | Sequence[int] = (), fill: Operand = 0) -> Tile:
        """The given `rows` of axis 0. `offsets` and `shape` are for the other axes."""
        refuse_if_elementwise("a load")
        numbers, extents = self._rows(rows), as_tuple(shape)
        if len(extents) < self.ndim - 1:
            fail(
                f"gathering from {self!r} needs an offset and an extent for each axis after the first",
                help="for a matrix, write `t.gather(rows, (column,), (WIDTH,))`",
            )
        whole = self._tile_shape(extents if len(extents) == self.ndim else (numbers.size, *extents))
        self._require_one_row_each(numbers, whole)
        return self._read(tw.Gather, self._offsets(offsets, self.ndim - 1), whole, fill, numbers)

    def scatter(self, rows: Tile, offsets: Offsets, tile: Tile) -> None:
        """Writes row `i` of the tile to the row `rows[i]`, at `offsets` along the other axes. Rows must differ."""
        numbers, values = self._rows(rows), casts.as_tile(tile)
        self._require_one_row_each(numbers, self._tile_shape(values.shape))
        self._write(tw.Scatter, self._offsets(offsets, self.ndim - 1), values, numbers)

    def atomic_add(self, offsets: Offsets, tile: Operand) -> None:
        """Adds a tile at `offsets`, each element atomically."""
        if self.dtype.bits < (16 if self.dtype.is_float else 32):
            fail(f"atomic_add does not take {self.dtype}", help="use a float of 16 bits or more, or an integer of 32")
        self._write(tw.AtomicAdd, self._offsets(offsets, self.ndim), tile)

    def _rows(self, rows: object) -> Tile:
        numbers = casts.as_tile(rows)
        if numbers.ndim != 1 or numbers.dtype.kind not in ("int", "uint") or not self.ndim:
            fail(f"the rows of {self!r} must be an integer tile of rank 1, not {numbers!r}")
        return numbers.to(casts.index_dtype(numbers))

    @staticmethod
    def _require_one_row_each(numbers: Tile, shape: Shape) -> None:
        if shape[0] != numbers.size:
            fail(f"there are {numbers.size} row numbers for a tile of {shape[0]} rows")

    def _indexed(self, axis: int, index: Tile | int) -> "Tensor":
        result = global_type(self.ndim - 1, builder().type_of(casts.stored_dtype(self.dtype)))
        view = build(tw.Index, self.ir_value, axis, *casts.indices((index,), "an index"), result).view
        axes = self._axes[:axis] + self._axes[axis + 1 :]
        return Tensor(view, self._argument, axes, (*self._indexings, _Indexing(self, axis, index)))

    def _sliced(self, axis: int, bounds: slice) -> "Tensor":
        if bounds.step is not None and (isinstance(bounds.step, Tile) or bounds.step != 1):
            fail("a slice of a tensor cannot have a step", help="slice the argument on the host, or the loaded tile")
        if bounds.start is None and bounds.stop is None:
            return self
        start = 0 if bounds.start is None else _position(bounds.start)
        stop = self._extent(axis) if bounds.stop is None else _position(bounds.stop)
        view = build(tw.Slice, self.ir_value, axis, *casts.indices((start, stop), "a bound"), self.ir_value.type).view
        return Tensor(view, self._argument, self._axes, self._indexings)

    def _extent(self, axis: int) -> Tile:
        dtype = int64 if self._argument.wide else int32
        return Tile(build(tw.Dim, self.ir_value, axis, builder().type_of(dtype)).size, dtype)

    def _element(self, indices: tuple[Tile | int, ...]) -> Tile:
        held = casts.stored_dtype(self.dtype)
        op = build(tw.LoadScalar, self.ir_value, casts.indices(indices, "an index"), builder().type_of(held))
        return Tile(op.value, held).to(self.dtype)

    def _holds(self, positions: Sequence[Tile]) -> Operand:
        inside = super()._holds(positions)
        for step in self._indexings:
            inside = (step.index < step.source._extent(step.axis)) & (step.index >= 0) & inside
        return inside

    def _write(self, op: type, starts: Sequence[Tile | int], value: Operand, *rows: Tile) -> None:
        state = builder()
        if not state.in_tile_loop and not state.hand_scheduled:
            state.hand_scheduled = CompileError(
                "this write is outside the `tw.tiles` loop, so every program would make it",
                state.span,
                help="move it into the loop, under a condition that picks one tile",
            )
        super()._write(op, starts, value, *rows)


class TensorList(Traced):
    """A list of tensors of one dtype and rank. Its length is a run-time value, and so may an index be."""

    def __init__(self, value: ir.Value, argument: Argument) -> None:
        super().__init__(value)
        self._argument = argument
        self.dtype, self.ndim, self.dense_axis = argument.dtype, argument.rank, argument.dense_axis

    def __repr__(self) -> str:
        return f"the list of tensors `{self._argument.name}`"

    @property
    def length(self) -> Tile:
        return Tile(build(tw.ListLength, self.ir_value, builder().type_of(int32)).length, int32)

    def __getitem__(self, index: Tile | int) -> Tensor:
        result = global_type(self.ndim, builder().type_of(casts.stored_dtype(self.dtype)))
        view = build(tw.ListGet, self.ir_value, *casts.indices((_position(index),), "an index"), result).view
        return Tensor(view, self._argument, range(self.ndim))

    def __iter__(self) -> NoReturn:
        fail(
            f"the length of {self!r} is known only when the kernel runs",
            help="walk it with a `for` statement, or pass a tuple, whose length is a constant",
        )


class Buffer(_Memory):
    """An on-chip buffer, with a constant shape. It belongs to one block and starts undefined."""

    def __init__(self, space: str, shape: object, dtype: object) -> None:
        self.shape, self.dtype, self._space = tile_shape(shape), dtype_of(dtype), space
        self.ndim = len(self.shape)
        if not self.shape:
            fail("a buffer needs at least one axis")
        if space == "tmem" and self.dtype.itemsize > 4:
            fail(f"tensor memory holds elements of 1, 2 and 4 bytes, not {self.dtype}", help="use `tw.shared`")
        element = builder().type_of(casts.stored_dtype(self.dtype))
        result = build(tmem_type if space == "tmem" else shared_type, self.shape, element)
        super().__init__(build(tw.Alloc, result).buffer)

    def __repr__(self) -> str:
        return f"a {format_shape(self.shape)} {self.dtype} {self._space} buffer"

    def __getitem__(self, key: object) -> Tile:
        entries = shapes.expanded_key(key, self.ndim, self)
        if any(entry is None or isinstance(entry, slice) for entry in entries):
            fail("a buffer has no views, only elements", help="use `.load(offsets, shape)`")
        return self._element(tuple(map(_position, entries)))

    def _extent(self, axis: int) -> int:
        return self.shape[axis]

    def _element(self, indices: tuple[Tile | int, ...]) -> Tile:
        return shapes.with_shape(self.load(indices, (1,) * self.ndim), ())


def shared(shape: int | Sequence[int], dtype: DType = float32) -> Buffer:
    """A buffer in shared memory."""
    return Buffer("shared", shape, dtype)


def tmem(shape: int | Sequence[int], dtype: DType = float32) -> Buffer:
    """A buffer in tensor memory, or in shared memory on a GPU that has none. Axis 0 is lanes."""
    return Buffer("tmem", shape, dtype)
