"""What TMem buffers ask of the planner. Scheduling passes ask the same question that placement will."""

import math
from collections.abc import Callable, Iterable

from tilewright.dialect import ops as tw
from tilewright.dialect.types import memory_of, space_of
from tilewright.pipelines.analysis.buffers import Declaration, declarations
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.planning import tmem


def tmem_allocs(kernel: Kernel) -> list[tw.Alloc]:
    return [alloc for alloc in kernel.walk(tw.Alloc) if space_of(alloc.buffer) == "tmem"]


def tensor_for(kernel: Kernel, alloc: tw.Alloc, columns: int, lifetime: tuple[int, int]) -> tmem.Tensor:
    """`columns` are those of all its copies."""
    cells, mmas = memory_of(alloc.buffer).cells, kernel.walk(tw.Mma)
    alignment = math.gcd(cells.columns, kernel.target.tmem_least_columns) if alloc in _operands_of(mmas) else 1
    # An MMA wants its left operand at the same lane as its accumulator.
    is_pinned = alloc in _operands_of(mma for mma in mmas if space_of(mma.a) == "tmem")
    return tmem.Tensor(columns, *lifetime, cells.half, alignment, is_pinned)


def _operands_of(mmas: Iterable[tw.Mma]) -> set[Declaration]:
    """The buffers that are the left operand or the accumulator of an MMA."""
    return {declaration for mma in mmas for operand in (mma.a, mma.acc) for declaration in declarations(operand)}


def has_room(
    kernel: Kernel,
    copies: Callable[[tw.Alloc], int] = lambda _: 1,
    lifetime: Callable[[tw.Alloc], tuple[int, int]] = lambda _: (0, 0),
) -> bool:
    """Whether tensor memory holds so many copies of each buffer. By default, all are live together."""
    with kernel.unchanging():
        sizes = {alloc: memory_of(alloc.buffer).cells.columns * copies(alloc) for alloc in tmem_allocs(kernel)}
        tensors = [tensor_for(kernel, alloc, columns, lifetime(alloc)) for alloc, columns in sizes.items()]
    return tmem.plan(tensors, kernel.target.tmem_columns) is not None
