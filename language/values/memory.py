"""The loads and stores that tensors and on-chip buffers have in common."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

from mlir import ir

from tilewright.core.dtypes import DTYPES, DType, bool_, int64
from tilewright.dialect import ops as tw
from tilewright.dialect.types import space_of
from tilewright.language.builder import Shape, Traced, build, builder, fail, refuse_if_elementwise
from tilewright.language.ops import arithmetic, casts, microscaling, shapes
from tilewright.language.values.tile import Operand, Tile, as_tuple, describe, operand, tile_shape

Offsets = Tile | int | Sequence[Tile | int]


class Memory(Traced):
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
        is_partial = any(entry is None or isinstance(entry, slice) for entry in entries)
        if is_partial or (shapes.common_shape(given) and not has_tiles(entries)):
            help = "use `.store(offsets, tile)`, or index by integer tiles"
            fail("assignment writes one scalar, and needs an index on every axis", help=help)
        if has_tiles(entries):
            self._begin_write()
            indices, shape = self._element_indices(entries)
            build(tw.StoreElements, self.ir_value, self._stored(given, shape).ir_value, indices)
        else:
            self.store([checked_index(entry) for entry in entries], given)

    def atomic(self, op: str, index: Any, value: Operand, order: str = "relaxed") -> Tile:
        """Combines the elements at `index` with `value`, each in one step, and gives what they held before.

        `op` is "add", "max", "min", "and", "or", "xor" or "exchange". `index` has a scalar or an integer tile for each
        axis, and may repeat. An `order` of "acquire", "release" or "acq_rel" orders all of this program's accesses.
        """
        kinds = [kind for kind in tw.UPDATES if kind != "count"]
        if not isinstance(op, str) or op not in kinds:
            fail(f"op must be one of {', '.join(map(repr, kinds))}, not {describe(op)}")
        if self.dtype.mlir not in tw.UPDATES[op]:
            names = [dtype.name for dtype in DTYPES.values() if dtype.mlir in tw.UPDATES[op]]
            fail(f"an atomic {op} does not take {self.dtype}", help=f"it takes {', '.join(names)}")
        return self._update(tw.Atomic, index, [value], order, kind=op, unsigned=self.dtype.kind == "uint")

    def compare_and_swap(self, index: Any, expected: Operand, value: Operand, order: str = "relaxed") -> Tile:
        """Writes `value` to those elements at `index` that have the bits of `expected`. Gives what all held before."""
        if self.dtype.bits < 16:
            fail(f"compare_and_swap does not take {self.dtype}", help="use a dtype of 16 bits or more")
        return self._update(tw.CompareAndSwap, index, [expected, value], order)

    def _update(self, op: Any, index: Any, values: list[Operand], order: object, **attributes: object) -> Tile:
        if not isinstance(order, str) or order not in tw.ORDERS:
            fail(f"order must be one of {', '.join(map(repr, tw.ORDERS))}, not {describe(order)}")
        if order != "relaxed" and space_of(self.ir_value) != "global":
            fail("only an atomic on a tensor can have an order", help="accesses to a buffer are ordered for you")
        self._begin_write()
        given = [operand(value) for value in values]
        indices, shape = self._element_indices(as_tuple(index), *given)
        held = [self._stored(value, shape).ir_value for value in given]
        fields = dict(zip(("expected", "value")[-len(held) :], held, strict=True))
        built = build(op, memory=self.ir_value, indices=indices, old=held[0].type, order=order, **fields, **attributes)
        return Tile(built.old, self.dtype, shape)

    def _elements(self, entries: Sequence[object]) -> Tile:
        refuse_if_elementwise("a load")
        (indices, shape), held = self._element_indices(entries), casts.stored_dtype(self.dtype)
        op = build(tw.LoadElements, self.ir_value, indices, builder().type_of(held, shape))
        return Tile(op.value, held, shape).to(self.dtype)

    def _element_indices(self, entries: Sequence[object], *values: Operand) -> tuple[list[ir.Value], Shape]:
        """One index for each axis, all of one dtype and of the shape that they and the values broadcast to."""
        if space_of(self.ir_value) == "tmem":
            fail("tensor memory cannot be indexed by tiles, and has no atomics", help="use `tw.shared`")
        if len(entries) != self.ndim:
            fail(f"{self!r} needs {self.ndim} ind{'ex' if self.ndim == 1 else 'ices'} here, not {len(entries)}")
        indices: list[Any] = [entry if has_tiles([entry]) else checked_index(entry) for entry in entries]
        for tile in (index for index in indices if isinstance(index, Tile) and index.shape):
            if tile.dtype.kind not in ("int", "uint"):
                fail(f"an index must hold integers, not {tile!r}", help="to leave elements out, give them the index -1")
        dtype, shape = casts.index_dtype(*indices), shapes.common_shape(*indices, *values)
        return [casts.coerce(index, dtype, shape).ir_value for index in indices], shape

    def _stored(self, value: Operand, shape: Shape) -> Tile:
        return casts.coerce(value, self.dtype, shape).to(casts.stored_dtype(self.dtype))

    def _begin_write(self) -> None:
        refuse_if_elementwise("a store")
        if not self.ndim:
            fail(f"{self!r} cannot be written", help="pass it with the shape (1,)")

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
        by_select = by_select or (self.dtype in microscaling.CODED and bool(fill != 0))
        padding = (
            0 if isinstance(fill, Tile) or self.dtype in microscaling.CODED else casts.representable(fill, self.dtype)
        )
        operands = self.ir_value, *(row.ir_value for row in rows), casts.indices(tuple(starts), "an offset")
        tile = Tile(build(op, *operands, builder().type_of(held, shape), padding).tile, held, shape).to(self.dtype)
        if not by_select:
            return tile
        spans = [shapes.arange(n, dtype=int64) + at for at, n in zip(starts, shape[len(rows) :], strict=True)]
        return arithmetic.where(self._holds([*rows, *spans]), tile, casts.coerce(fill, self.dtype, shape))

    def _write(self, op: Any, starts: Sequence[Tile | int], value: Operand, *rows: Tile) -> None:
        self._begin_write()
        given = operand(value)
        tile = self._stored(given, self._tile_shape(shapes.common_shape(given) or (1,) * self.ndim))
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


def has_tiles(entries: Sequence[object]) -> bool:
    return any(isinstance(entry, Tile) and entry.shape for entry in entries)


def checked_index(entry: object) -> Tile | int:
    if has_tiles([entry]):
        help = "to pick rows by a tile, use `.gather` or `.scatter`; to pick elements, give an index for every axis"
        fail("an index must be a scalar", help=help)
    position = casts.index_operand(entry, "an index")
    if not isinstance(position, Tile) and position < 0:
        fail(f"indices never wrap, so {position} cannot be one", help="count from the end with `t.shape[axis] - 1`")
    return position
