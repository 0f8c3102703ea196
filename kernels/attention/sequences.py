"""Where a kernel finds each sequence's queries and keys: in a dense batch, packed end to end, or in pages."""

from typing import Any, NamedTuple

import tilewright as tw


class Sequence(NamedTuple):
    """In a kernel: one sequence of a batch. Its keys are numbered from `first_key`, the first that may be seen."""

    layout: Any
    number: tw.Tile
    first_query: Any
    queries: tw.Tile
    first_key: Any
    keys: tw.Tile

    def rows_of(self, tensor: tw.Tensor) -> Any:
        """This sequence's part of a tensor that has an entry for each query, with heads first."""
        if isinstance(self.layout, Packed):
            return tensor[:, self.first_query : self.first_query + self.queries]
        return tensor[self.number]

    def keys_of(self, tensor: tw.Tensor, head: tw.Tile) -> Any:
        """One head's keys or values, which read as zero past their end. Pages have no such view."""
        if isinstance(self.layout, Packed):
            return tensor[head, self.first_key : self.first_key + self.keys]
        whole = tensor[self.number, head]
        return whole if self.layout.stop is None else whole[self.first_key : self.first_key + self.keys]

    def load(self, tensor: tw.Tensor, head: tw.Tile, offsets: Any, shape: tuple[int, int], once: Any = False) -> Any:
        if isinstance(self.layout, Paged):
            return self.layout.load(self, tensor, head, offsets, shape, once)
        return self.keys_of(tensor, head).load(offsets, shape, once=once)


def _clamped(position: tw.Tile, least: Any, most: tw.Tile) -> tw.Tile:
    return tw.minimum(tw.maximum(position.to(tw.int64), least), most).to(most.dtype)


class Dense(NamedTuple):
    """Tensors are (batch, heads, length, dim). Each batch may see only its keys from `start` up to `stop`."""

    start: Any = None
    stop: Any = None

    def sequence(self, number: tw.Tile, q: tw.Tensor, k: tw.Tensor) -> Sequence:
        if self.stop is None:
            return Sequence(self, number, 0, q.shape[2], 0, k.shape[2])
        start = _clamped(self.start[number], 0, k.shape[2])
        return Sequence(self, number, 0, q.shape[2], start, _clamped(self.stop[number], start, k.shape[2]) - start)


class Packed(NamedTuple):
    """Tensors are (heads, tokens, dim). A sequence begins where the one before it ends."""

    q_ends: Any
    k_ends: Any

    def with_queries(self, queries: Any, k: tw.Tensor) -> Sequence:
        """The sequence that has a segment of the queries. The one after the last has no keys."""
        start, size = _span(self.k_ends, queries.number, k.shape[1])
        return Sequence(self, queries.number, queries.start, queries.size, start, size)

    def with_keys(self, keys: Any, q: tw.Tensor) -> Sequence:
        start, size = _span(self.q_ends, keys.number, q.shape[1])
        return Sequence(self, keys.number, start, size, keys.start, keys.size)


def _span(ends: tw.Tensor, number: tw.Tile, total: tw.Tile) -> tuple[tw.Tile, tw.Tile]:
    start = _clamped(ends[number - 1], 0, total)
    return start, _clamped(ends[number], start, total) - start


class Paged(NamedTuple):
    """Queries are dense. Keys are (pages, page size, heads, dim), and a sequence has those of its row of `table`.

    If a tile of keys can span pages, keys come as (pages * page size, heads, dim) instead.
    """

    table: Any
    lengths: Any
    # The kernel sets it from a constant, since it divides by it at every step.
    page_size: Any = None

    def sequence(self, number: tw.Tile, q: tw.Tensor, k: tw.Tensor) -> Sequence:
        most = tw.minimum(self.table.shape[1].to(tw.int64) * self.page_size, 2**30).to(tw.int32)
        return Sequence(self, number, 0, q.shape[2], 0, _clamped(self.lengths[number], 0, most))

    def load(self, own: Sequence, pages: tw.Tensor, head: tw.Tile, offsets: Any, shape: Any, once: Any) -> Any:
        """A page that does not exist reads as zero, and so do the slots past the sequence's end."""
        (n, column), table = offsets, self.table[own.number]
        if pages.ndim == 4:
            slot = tw.maximum(n % self.page_size, 0)
            page = pages[table[n // self.page_size], : max(slot + own.keys - n, 0), head]
            return page.load((slot, column), shape, once=once)
        positions = n + tw.arange(shape[0])
        numbers = tw.clip(table.gather(positions // self.page_size).to(tw.int64), -1, pages.shape[0] // self.page_size)
        rows = numbers.to(pages.shape[0].dtype) * self.page_size + positions % self.page_size
        return pages[:, head].gather(tw.where(positions < own.keys, rows, -1), column, shape)
