"""A kernel decoded once into steps, ready to run any number of times."""

from functools import lru_cache

import numpy as np

from tilewright.core.errors import LaunchError
from tilewright.simulator import isa  # noqa: F401  (importing it fills DECODERS)
from tilewright.simulator.chips import check_opcode, chip_of
from tilewright.simulator.flow import Flow
from tilewright.simulator.instruction import DECODERS, Instruction, Step
from tilewright.simulator.linker import Linker
from tilewright.simulator.operands import Reader, Unsupported, Vector, reader, registers_in
from tilewright.simulator.syntax import Function, Module, parse
from tilewright.simulator.threads import Threads


class Program:
    def __init__(self, ptx: str, kernel: str | None = None) -> None:
        module = parse(ptx)
        self.kernel = _entry(module, kernel)
        self.layout = Linker(module, self.kernel)
        self.instructions = self.layout.instructions
        self.flow = Flow(self.instructions)
        self.registers_used = [
            frozenset(register.key for register in registers_in(Vector(tuple(instruction.operands))))
            for instruction in self.instructions
        ]
        target, self.chip = chip_of(ptx)
        for instruction in self.instructions:
            if self.chip:
                check_opcode(target, self.chip, instruction.opcode, instruction.line)
            _name(instruction)
            instruction.program = self
        self.names = {instruction.name for instruction in self.instructions}
        self.steps = [_decode(instruction) for instruction in self.instructions]


@lru_cache(maxsize=32)
def load_program(ptx: str, kernel: str | None = None) -> Program:
    return Program(ptx, kernel)


def _entry(module: Module, name: str | None) -> Function:
    entries = {each.name: each for each in module.functions.values() if each.is_entry and each.body is not None}
    if name is None and len(entries) != 1:
        choice = f"; choose among {', '.join(entries)} with kernel=" if entries else ""
        raise LaunchError(f"the PTX should define one .entry, but defines {len(entries)}{choice}")
    if name is not None and name not in entries:
        raise LaunchError(f"the PTX defines no .entry {name}, only {', '.join(entries) or 'functions'}")
    return next(iter(entries.values())) if name is None else entries[name]


def _name(instruction: Instruction) -> None:
    words = instruction.opcode.split(".")
    length = next((n for n in range(len(words), 0, -1) if ".".join(words[:n]) in DECODERS), 0)
    instruction.name, instruction.modifiers = ".".join(words[:length]), words[length:]


def _decode(instruction: Instruction) -> Step:
    try:
        if not instruction.name:
            raise Unsupported("that instruction is not simulated")
        step = DECODERS[instruction.name](instruction)
        if instruction.modifiers:
            raise Unsupported(f"the modifier .{instruction.modifiers[0]} is unknown here, or not simulated")
        guard = reader(instruction.guard, "pred") if instruction.guard and not instruction.reads_guard else None
    except (Unsupported, IndexError) as error:
        reason = "it has too few operands" if isinstance(error, IndexError) else error
        raise LaunchError(f"PTX line {instruction.line}: cannot simulate {instruction.opcode}: {reason}") from None
    if instruction.may_wait:
        return _gathered(instruction, step, guard)
    return _masked(step, guard) if guard else step


def _masked(step: Step, guard: Reader) -> Step:
    def run(threads: Threads) -> bool | None:
        active = guard(threads)
        count = np.count_nonzero(active)
        if count == threads.count:
            return step(threads)
        if count:
            step(some := threads.subset(active))
            threads.polled |= some.polled
        return None

    return run


def _gathered(instruction: Instruction, step: Step, guard: Reader | None) -> Step:
    """Wraps a step that may stop its threads: those that it does not concern have to go their own way."""
    pc = instruction.pc

    def run(threads: Threads) -> bool | None:
        threads.absorb(pc)
        whole = threads.count
        if guard:
            active = guard(threads)
            if not active.any():
                return None
            threads.split(~active, pc + 1)
        if instruction.convenes and threads.wait_for_absent(instruction.convenes, instruction.members):
            return True
        return step(threads) or threads.count < whole

    return run
