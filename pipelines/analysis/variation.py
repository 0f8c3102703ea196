"""Whether two tiles that differ in one offset compute the same values."""

from collections.abc import Iterable

from mlir import ir
from mlir.dialects import scf

from tilewright.pipelines.analysis.flow import forwarded, reachable
from tilewright.pipelines.ir.rewrite import operands_within


def varies_with(values: Iterable[ir.Value], source: ir.Value) -> bool:
    """A loop's counter does not vary with where the loop stops."""
    return source in reachable(values, _sources)


def _sources(value: ir.Value) -> list[ir.Value]:
    if not isinstance(value.owner, ir.Block):
        return operands_within(value.owner)
    loop = value.owner.owner
    controls = [loop.lowerBound, loop.step] if isinstance(loop, scf.ForOp) else []
    return controls + forwarded(value)
