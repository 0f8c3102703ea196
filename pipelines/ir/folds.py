"""Loops whose steps each work out parts by themselves, and only then combine those with what the loop carries."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import MOST_MIXED
from tilewright.dialect.types import bits_of, is_tile
from tilewright.dialect.verify import walk
from tilewright.pipelines.ir.integer import Index, index, value_of, widened
from tilewright.pipelines.ir.rewrite import clone_all, constant_of, operands_within, terminator


@dataclass(frozen=True)
class Fold:
    """The statements that are `making` the `parts` need nothing of other steps. Some cheap ones are in both lists."""

    loop: scf.ForOp
    steps: int
    making: list[ir.OpView]
    parts: list[ir.Value]
    combining: list[ir.OpView]

    @staticmethod
    def of(loop: scf.ForOp, steps: int) -> "Fold | None":
        """None unless the loop has so many steps, whose dots need nothing that it carries, and a few 32-bit parts."""
        bounds = [constant_of(each) for each in (loop.lowerBound, loop.upperBound, loop.step)]
        if None in bounds or bounds[2] < 1 or len(range(*bounds)) != steps:
            return None
        *statements, end = loop.body
        carried, making = set(loop.inner_iter_args), []
        for op in statements:
            if carried.isdisjoint(operands_within(op)):
                making.append(op)
            elif any(isinstance(each, tw.Dot) for each in (op, *walk(op))):
                return None
            else:
                carried.update(op.results)

        wanted, parts, combining = set(end.operands), [], []
        for op in reversed(statements):
            results = [result for result in op.results if result in wanted]
            if op in making and not _is_cheap(op):
                parts += results
            elif results:
                combining.append(op)
                wanted.update(operands_within(op))
        are_words = 0 < len(parts) <= MOST_MIXED and all(is_tile(part) and bits_of(part) == 32 for part in parts)
        return Fold(loop, steps, making, parts, combining[::-1]) if are_words else None

    def make_parts(self, step: Index) -> list[ir.Value]:
        """Builds one step's work."""
        values = self._counting(step)
        clone_all(self.making, values)
        return [values[part] for part in self.parts]

    def combine(self, step: int, parts: list[ir.Value], carried: list[ir.Value]) -> list[ir.Value]:
        """Builds the rest of a step, and gives what it passes on."""
        values = self._counting(step) | dict(
            zip([*self.parts, *self.loop.inner_iter_args], parts + carried, strict=True)
        )
        clone_all(self.combining, values)
        return [values.get(result, result) for result in terminator(self.loop.body).operands]

    def _counting(self, step: Index) -> dict[ir.Value, ir.Value]:
        counter = self.loop.induction_variable
        number = index(self.loop.lowerBound) + widened(step, counter.type.width) * index(self.loop.step)
        return {counter: value_of(number, counter.type.width)}


def _is_cheap(op: ir.OpView) -> bool:
    """Whether making its results again is better than passing them on: they are scalars, or repeat a smaller tile."""
    is_scalar = not op.regions and not any(map(is_tile, (*op.operands, *op.results)))
    return is_scalar or not op.operands or isinstance(op, tw.Broadcast)
