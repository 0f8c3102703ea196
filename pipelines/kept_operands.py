"""Keeps a wgmma's left operand in its registers for as long as a loop multiplies by it.

ptxas 13.0 gives those registers to a later wgmma's operand if nothing further down reads them. It overlooks that the
loop goes round, so the second iteration multiplies by the wrong tile. A read on the way out of the loop prevents that.
This is done on PTX, since only LLVM knows which of an operand's registers it has taken out of the loop.
"""

import collections
import functools
import re
from collections.abc import Iterable

from tilewright.pipelines.analysis.flow import reachable

_REGISTER = re.compile(r"%r\d+\b")
_OPERAND = re.compile(r"\bwgmma\.mma_async\S*\s+\{[^}]*\},\s*\{([^}]*)\}")
# An instruction's first operand, and its only other one if that is a register.
_WRITE = re.compile(r"([a-z][\w.:]*)\s+(\{[^{};]*\}|%r\d+)\s*[,|]\s*(?:(%r\d+)\s*;)?")
# These are LLVM's labels. Inline assembly never branches out of its own statement.
_LABEL = re.compile(r"(\$L__BB\w+):")
_BLOCK_START = re.compile(r"^(?=\$L__BB\w+:)|^\s*@!?%p\d+\s+bra\S*\s+\$L__BB\w+;.*\n", re.MULTILINE)
_JUMP = re.compile(r"^(\s*(?:(?:@!?%p\d+\s+)?bra\S*\s+)?)(\$L__BB\w+)(?=[,;])", re.MULTILINE)
_NO_WAY_ON = re.compile(r"^\s*(bra\S*\s+\$L__BB|brx\.idx|ret;)", re.MULTILINE)
# A grid has blocks, but ptxas cannot tell.
_NEVER = ".reg .pred never; .reg .b32 blocks; mov.u32 blocks, %nctaid.x; setp.eq.u32 never, blocks, 0;"
_STORED_WORDS = 4


def with_operands_kept(ptx: str) -> str:
    if not _OPERAND.search(ptx):
        return ptx
    code = _Code(ptx)
    reads: dict[tuple[int, int], dict[str, None]] = collections.defaultdict(dict)
    for block, text in enumerate(code.blocks):
        for register in _REGISTER.findall(" ".join(_OPERAND.findall(text))):
            sources = reachable([register], code.copied_from.__getitem__)
            loop = code.loop_around(block, frozenset().union(*[code.computed_in[each] for each in sources]))
            kept = [each for each in sources if code.written_in[each] - loop and code.copied_or_multiplied(each, loop)]
            for edge in code.exits(loop):
                reads[edge] |= dict.fromkeys(kept)
    return code.with_on_edges({edge: _reading([*registers]) for edge, registers in reads.items() if registers})


def _reading(registers: list[str]) -> str:
    padded = registers + registers[-1:] * (-len(registers) % _STORED_WORDS)
    groups = (", ".join(padded[start : start + _STORED_WORDS]) for start in range(0, len(padded), _STORED_WORDS))
    stores = "".join(f" @never st.shared.v4.b32 [blocks], {{{group}}};" for group in groups)
    return f"\t{{ {_NEVER}{stores} }}\n"


class _Code:
    """PTX as basic blocks, which are named by their positions."""

    def __init__(self, ptx: str) -> None:
        starts = sorted({0, *(found.end() for found in _BLOCK_START.finditer(ptx))})
        self.blocks = [ptx[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
        self._labels = {block: found[1] for block, text in enumerate(self.blocks) if (found := _LABEL.match(text))}
        labelled = {label: block for block, label in self._labels.items()}
        self._jumps = [{labelled[label] for _, label in _JUMP.findall(text)} for text in self.blocks]
        self._successors = [jumps | self._next_to(block) for block, jumps in enumerate(self._jumps)]
        self.written_in: dict[str, set[int]] = collections.defaultdict(set)
        # Where a register gets a value other than by a copy.
        self.computed_in: dict[str, set[int]] = collections.defaultdict(set)
        self.copied_from: dict[str, list[str]] = collections.defaultdict(list)
        self._used_in: dict[str, set[int]] = collections.defaultdict(set)
        for block, text in enumerate(self.blocks):
            self._note_registers(block, text)
        self.loop_around = functools.cache(self._loop_around)

    def copied_or_multiplied(self, register: str, blocks: frozenset[int]) -> bool:
        return not blocks.isdisjoint(self._used_in[register])

    def exits(self, loop: frozenset[int]) -> list[tuple[int, int]]:
        return [(block, successor) for block in sorted(loop) for successor in sorted(self._successors[block] - loop)]

    def with_on_edges(self, additions: dict[tuple[int, int], str]) -> str:
        """The PTX with more code between some pairs of blocks. Each addition stands just before the second."""
        blocks, detours = list(self.blocks), [""] * len(self.blocks)
        for (block, successor), addition in additions.items():
            if successor in self._next_to(block):
                blocks[block] += addition
            if successor in self._jumps[block]:
                label = self._labels[successor]
                blocks[block] = _redirected(blocks[block], label, detour := f"{label}_from_{block}")
                detours[successor] += f"\tbra.uni \t{label};\n{detour}:\n{addition}"
        return "".join([detour + text for detour, text in zip(detours, blocks, strict=True)])

    def _next_to(self, block: int) -> set[int]:
        """The block that this one runs into without a jump, if any."""
        return set() if block + 1 == len(self.blocks) or _NO_WAY_ON.search(self.blocks[block]) else {block + 1}

    def _note_registers(self, block: int, text: str) -> None:
        for register in _REGISTER.findall(" ".join(_OPERAND.findall(text))):
            self._used_in[register].add(block)
        for opcode, results, source in _WRITE.findall(text):
            for register in _REGISTER.findall(results):
                self.written_in[register].add(block)
                if opcode.startswith("mov.") and source and register == results:
                    self.copied_from[register].append(source)
                    self._used_in[source].add(block)
                else:
                    self.computed_in[register].add(block)

    def _loop_around(self, block: int, avoided: frozenset[int]) -> frozenset[int]:
        """The blocks on any way from this one back to itself that passes none of `avoided`."""

        def successors(each: int) -> Iterable[int]:
            return self._successors[each] - avoided

        ahead = reachable(successors(block), successors)
        if block not in ahead:
            return frozenset()
        return frozenset(reachable([block], lambda later: [each for each in ahead if later in self._successors[each]]))


def _redirected(text: str, label: str, detour: str) -> str:
    return _JUMP.sub(lambda jump: jump[1] + detour if jump[2] == label else jump[0], text)
