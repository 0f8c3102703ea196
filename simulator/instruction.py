"""One PTX instruction, and the table of decoders that turn instructions into steps."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tilewright.core.errors import SourceSpan
from tilewright.simulator import operands
from tilewright.simulator.operands import TYPES, Immediate, Operand, Reader, Unsupported, Writer

if TYPE_CHECKING:
    from tilewright.simulator.program import Program
    from tilewright.simulator.threads import Threads

# A step runs one instruction for a group of threads. It returns True to hand control to the scheduler.
Step = Callable[["Threads"], bool | None]
Decoder = Callable[["Instruction"], Step]

DECODERS: dict[str, Decoder] = {}


def decodes(*names: str) -> Callable[[Decoder], Decoder]:
    """Registers a decoder for the opcodes that start with one of `names`. The longest name wins."""

    def register(decoder: Decoder) -> Decoder:
        DECODERS.update(dict.fromkeys(names, decoder))
        return decoder

    return register


@dataclass(eq=False)
class Instruction:
    """A decoder takes each modifier that it honours; one that is left over makes the instruction unknown."""

    opcode: str
    operands: list[Operand]
    guard: Operand | None
    line: int
    span: SourceSpan | None
    pc: int
    name: str = ""
    modifiers: list[str] = field(default_factory=list)
    program: Program = field(init=False, repr=False)
    # Set by the decoder:
    may_wait: bool = False  # the step may stop, split or redirect its threads
    reads_guard: bool = False  # the step also runs for threads whose guard is false
    convenes: int = 0  # 32 or 128, if that many threads run it together
    members: Reader | None = None  # the lanes that have to be present, if not all

    def take(self, *choices: str) -> str | None:
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def need(self, *choices: str) -> str:
        if (modifier := self.take(*choices)) is None:
            raise Unsupported(f"expected one of {', '.join('.' + choice for choice in choices)}")
        return modifier

    def take_prefixed(self, *prefixes: str) -> list[str]:
        taken = [modifier for modifier in self.modifiers if modifier.startswith(prefixes)]
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in taken]
        return taken

    def ignore(self, *modifiers: str) -> None:
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in modifiers]

    def take_type(self, among: Collection[str] = TYPES) -> str:
        for modifier in self.modifiers:
            if modifier in among:
                self.modifiers.remove(modifier)
                return modifier
        raise Unsupported("its type is missing or unknown")

    def read(self, position: int, type: str) -> Reader:
        return operands.reader(self.operands[position], type)

    def write(self, position: int, type: str) -> Writer:
        return operands.writer(self.operands[position], type)

    def read_vector(self, position: int, type: str) -> Reader:
        return operands.vector_reader(self.operands[position], type)

    def write_vector(self, position: int, type: str) -> Writer:
        return operands.vector_writer(self.operands[position], type)

    def address(self, position: int) -> Reader:
        return operands.address_reader(self.operands[position])

    def length(self, position: int) -> int:
        return len(operands.items_of(self.operands[position]))

    def constant(self, position: int) -> int:
        operand = self.operands[position]
        if not isinstance(operand, Immediate):
            raise Unsupported(f"operand {position + 1} should be a constant")
        return int(operand.value)

    def convene(self, size: int = 32, members: Reader | None = None) -> None:
        """Holds threads back until their whole warp or warpgroup is at this instruction."""
        self.ignore("sync", "aligned")
        self.may_wait, self.convenes, self.members = True, size, members

    def describe(self, who: str) -> str:
        """Who ran this instruction, and where it is in the PTX and in the source."""
        lines = [f"{self.opcode} by {who}, PTX line {self.line}"]
        if self.span:
            lines[0] += f", {self.span.file}:{self.span.line}"
            lines += self.span.excerpt()[:1]
        return "\n  ".join(lines)
