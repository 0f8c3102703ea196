"""Deletes each barrier, fence, wait and dealloc of a kernel in turn, to see whether the simulator misses it.

A deletion that survives is either synchronisation that this launch does not need, or a blind spot of the checks.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tilewright.core.errors import HazardError

__all__ = ["Mutant", "mutants", "survivors"]

_SYNCHRONISATION = re.compile(
    r"""//[^\n]*
      | (?<![\w.$%])(?P<guard>@!?[\w%$]+\s+)?
        (?P<opcode>(?:
            bar\.|barrier\.|fence\.|membar\.|mbarrier\.(?:try|test)_wait|wgmma\.(?:fence|wait_group)
          | cp\.async\.(?:bulk\.)?wait|tcgen05\.(?:fence|wait|dealloc)
        )[\w.:]*)(?P<operands>[^;]*);""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Mutant:
    line: int
    opcode: str
    ptx: str


def mutants(ptx: str) -> Iterator[Mutant]:
    """Lines keep their numbers. A wait on an mbarrier is replaced by one that always succeeds."""
    for found in _SYNCHRONISATION.finditer(ptx):
        opcode, replacement = found["opcode"], ""
        if opcode is None or ".red." in opcode:  # a comment, or a barrier that also computes
            continue
        if opcode.startswith("mbarrier"):
            replacement = f"{found['guard'] or ''}mov.pred {found['operands'].partition(',')[0].strip()}, 1;"
        text = ptx[: found.start()] + replacement + "\n" * found[0].count("\n") + ptx[found.end() :]
        yield Mutant(ptx.count("\n", 0, found.start("opcode")) + 1, opcode, text)


def survivors(ptx: str, run: Callable[[str], object]) -> list[Mutant]:
    """The mutants that `run` launches without a `HazardError`. A wrong result alone does not count as caught."""
    run(ptx)
    missed = []
    for mutant in mutants(ptx):
        try:
            run(mutant.ptx)
        except HazardError:
            continue
        missed.append(mutant)
    return missed
