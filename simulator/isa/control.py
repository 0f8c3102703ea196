"""Branches, exits, system calls and the register pool."""

import re
import sys

import numpy as np

from tilewright.core.errors import LaunchError
from tilewright.simulator import memory
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.machine import Block, Unit
from tilewright.simulator.operands import Address, Array, Target, Unsupported, address_reader, reader
from tilewright.simulator.threads import Threads, Wait

REGISTERS_PER_SM = 65536
_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(hh|h|ll|l|z)?([a-zA-Z%])")


@decodes("label")
def label(instruction: Instruction) -> Step:
    """Where paths join: threads merge here, or give way to those that are still on their way."""
    pc, rank = instruction.pc, instruction.program.flow.rank

    def step(threads: Threads) -> bool:
        groups = threads.block.groups
        if len(groups) == 1:
            return False
        threads.absorb(pc)
        if any(not group.wait and rank[group.pc] < rank[pc] and _overlap(group, threads) for group in groups):
            threads.pc = pc
            return True
        return False

    return step if pc in instruction.program.flow.branch_targets else lambda threads: None


def _overlap(group: Threads, threads: Threads) -> bool:
    """Whether they have a warpgroup in common. Other roles are not worth waiting for."""
    return (
        group is not threads
        and group.warps[0] // 4 <= threads.warps[-1] // 4
        and threads.warps[0] // 4 <= group.warps[-1] // 4
    )


def _target(instruction: Instruction, position: int) -> Target:
    target = instruction.operands[position]
    if not isinstance(target, Target):
        raise Unsupported("its target is not a label")
    return target


@decodes("bra")
def branch(instruction: Instruction) -> Step:
    instruction.ignore("uni")
    target, rank = _target(instruction, 0).pc, instruction.program.flow.rank
    goes_back = rank[target] <= rank[instruction.pc]
    guard = reader(instruction.guard, "pred") if instruction.guard else None
    instruction.reads_guard = True

    def step(threads: Threads) -> bool:
        wait = None
        if goes_back and threads.polled:
            threads.polled, wait = False, _rest(threads)
        if guard is None:
            threads.pc, threads.wait = target, wait
            return wait is not None
        count = threads.count
        if threads.split(guard(threads), target, wait):
            return wait is not None
        return threads.count < count

    return step


def _rest(threads: Threads) -> Wait:
    """A loop that polls lets everyone else run before it looks again."""
    machine = threads.block.machine
    started = machine.round
    machine.idle += 100
    return Wait(lambda: machine.round != started, lambda: "a change in what it polls")


@decodes("brx.idx")
def branch_by_index(instruction: Instruction) -> Step:
    instruction.ignore("uni")
    instruction.may_wait = True
    read, targets = instruction.read(0, "u32"), [choice.pc for choice in _target(instruction, 1).choices]

    def step(threads: Threads) -> bool:
        for index in np.unique(read(threads)).tolist():
            if index >= len(targets):
                raise threads.hazard(f"branch to entry {index} of a table of {len(targets)}")
            threads.split(read(threads) == index, targets[index])
        return True

    return step


@decodes("ret", "exit")
def leave(instruction: Instruction) -> Step:
    instruction.ignore("uni")
    instruction.may_wait = True

    def step(threads: Threads) -> bool:
        threads.block.exit(threads)
        return True

    return step


@decodes("pmevent")
def count_event(instruction: Instruction) -> Step:
    """Only a profiler sees it."""
    instruction.take("mask")
    return lambda threads: None


@decodes("nanosleep")
def sleep(instruction: Instruction) -> Step:
    instruction.take_type(("u32",))

    def step(threads: Threads) -> None:
        threads.polled = True

    return step


@decodes("griddepcontrol")
def grid_dependency(instruction: Instruction) -> Step:
    """Launches run one after another, so there is never an earlier grid to wait for."""
    instruction.need("wait", "launch_dependents")
    return lambda threads: None


@decodes("trap", "brkpt")
def trap(instruction: Instruction) -> Step:
    def step(threads: Threads) -> None:
        raise LaunchError(f"the kernel trapped: {threads.describe()}")

    return step


def _fetch(thread: Threads, address: int, width: int, space: str = "generic") -> int:
    access, view = thread.block.access(thread, False), thread.block.clocks.viewpoint(thread.ids)
    return int.from_bytes(memory.load(access, view, space, np.array([address]), width).tobytes(), "little")


def _string(thread: Threads, address: int) -> str:
    text = bytearray()
    while byte := _fetch(thread, address + len(text), 1):
        text.append(byte)
    return text.decode(errors="replace")


def _argument(thread: Threads, position: int, width: int) -> int:
    operand = thread.instruction.operands[position]
    return _fetch(thread, int(address_reader(Address(operand))(thread)[0]), width, "local")


@decodes("call.__assertfail")
def fail_assertion(instruction: Instruction) -> Step:
    def step(threads: Threads) -> None:
        thread = next(threads.each())
        message, file = (_string(thread, _argument(thread, position, 8)) for position in (0, 1))
        raise LaunchError(f"{file}:{_argument(thread, 2, 4)}: assertion failed: {message}\n  {thread.describe()}")

    return step


@decodes("call.vprintf")
def print_formatted(instruction: Instruction) -> Step:
    def step(threads: Threads) -> None:
        formats: dict[int, str] = {}
        for thread in threads.each():
            address = _argument(thread, -2, 8)
            if address not in formats:
                formats[address] = _string(thread, address)
            sys.stdout.write(_format(thread, formats[address], _argument(thread, -1, 8)))

    return step


def _format(thread: Threads, format: str, cursor: int) -> str:
    def convert(found: re.Match[str]) -> str:
        nonlocal cursor
        flags, length, kind = found.groups()
        if kind == "%":
            return "%"
        width = 8 if kind in "aAeEfFgGps" or length in ("l", "ll", "z") else 4
        cursor = -(-cursor // width) * width + width
        raw: Array = np.array(_fetch(thread, cursor - width, width), f"u{width}")
        if kind == "s":
            return f"%{flags}s" % _string(thread, int(raw))
        if kind in "aA":
            return float(raw.view("f8")).hex()
        value = raw.view("f8" if kind in "eEfFgG" else f"i{width}" if kind in "di" else raw.dtype).item()
        return str((f"%#{flags}x" if kind == "p" else f"%{flags}{kind}") % value)

    return _CONVERSION.sub(convert, format)


class RegisterPool(Unit):
    """Registers a thread, for each warp. The pool holds what the block was given at launch."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        directives = block.program.kernel.directives
        threads = int(np.prod(directives.get("maxntid", block.size))) * directives.get("minnctapersm", (1,))[0]
        at_launch = directives.get("maxnreg", (min(REGISTERS_PER_SM // threads, 255) // 8 * 8,))[0]
        self.held, self.free = [-(-at_launch // 8) * 8] * -(-block.size // 32), 0


@decodes("setmaxnreg")
def set_register_count(instruction: Instruction) -> Step:
    grows, count = instruction.need("inc", "dec") == "inc", instruction.constant(0)
    instruction.take_type(("u32",))
    instruction.convene()
    if count % 8 or not 24 <= count <= 256:
        raise Unsupported("the count must be a multiple of 8 from 24 to 256")

    def step(threads: Threads) -> bool:
        # The ISA wants a whole warpgroup at one instruction, but Triton gives each warp's role its own.
        if threads.block.machine.strict and threads.wait_for_absent(128):
            return True
        pool, short = threads.block.unit(RegisterPool), np.zeros(threads.count, bool)
        for team in threads.in_units(128):
            held = pool.held[team.warps[0]]
            if count != held and (count > held) != grows:
                raise team.hazard(f"setmaxnreg goes the wrong way, from {held} registers to {count}")
            if (more := (count - held) * len(team.warps)) > pool.free:
                short |= threads.among(team)
                continue
            pool.free -= more
            for warp in team.warps:
                pool.held[warp] = count
        free = pool.free
        wait = Wait(lambda: pool.free > free, lambda: f"{count} registers a thread (warpgroups hold {pool.held[::4]})")
        return threads.hold(short, wait)

    return step
