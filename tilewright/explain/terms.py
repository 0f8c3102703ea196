"""What the words in an explanation mean. Each explanation ends with those that it uses."""

import re
from typing import NamedTuple


class Term(NamedTuple):
    """`pattern` matches the start of each word that needs the definition, if that is more than the name."""

    name: str
    meaning: str
    pattern: str = ""


_TERMS = (
    Term("accumulator", "the tile in which a dot sums its products"),
    Term("adds", "what a row takes that no row above it has taken, so that the column sums to the total"),
    Term("aligned", "the address, and each stride but the dense one, is a multiple of 16 bytes", "(un)?aligned"),
    Term("barrier", "a place in the code where threads wait for one another"),
    Term("block", "the warps that run one copy of the kernel, with a shared memory of their own"),
    Term("box", "the part of a tensor that one TMA instruction copies"),
    Term("cluster", "blocks that run together, and can reach one another's shared memory"),
    Term("cycle", "one tick of an SM's clock; a loop's cycles are the compiler's estimate, and not a measurement"),
    Term("dense", "an axis along which elements are neighbours in memory; a strided tensor has none", "dense|strided"),
    Term("epilogue", "the code after a loop of dots, which finishes a tile and stores it"),
    Term("grid", "all the blocks of one launch"),
    Term("idle", "warps with no work; they fill a group of four, which must change its registers as one"),
    Term("lanes", "the 128 rows of tensor memory; the lower are the first 16 of every 32, and the upper are the rest"),
    Term("layout", "which thread holds which elements of a tile; changing it may go through shared memory"),
    Term("live", "the steps, or ops of the kernel in order, at which a buffer holds data; a bar marks them with #"),
    Term("mailbox", "where the blocks of a cluster leave small tiles for one another"),
    Term("mbarrier", "8 bytes that signal when a ring's stage is full, or empty; a ring with no buffers only signals"),
    Term("MMA", "a matrix multiply-add on the tensor cores; Hopper's is called wgmma", "(wg)?mma"),
    Term("multicast", "one TMA load that delivers the same tile to both blocks of a pair"),
    Term("padding", "space that no buffer uses, left by alignment or by rounding an allocation up"),
    Term("pair", "a cluster of two blocks that work on neighbouring tiles and share their loads"),
    Term("partial results", "what warps leave for one another to finish a reduction"),
    Term("persistent", "only as many blocks as the GPU holds at once, each of which takes one tile after another"),
    Term("ping-pong", "two compute roles take alternate tiles, so that one multiplies while the other finishes"),
    Term("program", "one block, or one cluster if there are clusters"),
    Term("ptxas", "NVIDIA's assembler"),
    Term("region", "columns of tensor memory that are allocated and freed as one"),
    Term("registers", "a thread's own 32-bit values; all threads start with as many, and roles may then trade them"),
    Term("ring", "a queue of buffers that one role fills and another, or the same, empties"),
    Term("role", "warps that run their own part of the kernel, at the same time as the other roles"),
    Term("same as", "the very same tensor as another argument, so its accesses are listed under that one"),
    Term("shared memory", "on-chip memory that all threads of a block can reach; offsets are in bytes"),
    Term("shares with", "buffers at the same addresses; they are live at different steps, or take turns in a ring"),
    Term("special functions", "the unit for exponentials, logarithms, roots and tanh"),
    Term("spill", "a value that does not fit in registers, and is kept in slower memory"),
    Term("stage", "one place in a ring; the more there are, the further the role that fills it can run ahead"),
    Term("staging", "a buffer in which a tile waits for TMA to store it"),
    Term("swizzle", "a shuffle within rows of that many bytes, which lets threads reach shared memory all at once"),
    Term(
        "tensor memory",
        "TMem, Blackwell's on-chip memory for the tensor cores; a column is 512 bytes",
        "tensor memory|tmem",
    ),
    Term("TMA", "the hardware unit that copies boxes between global and shared memory by itself"),
    Term("warp", "32 threads that run each instruction together"),
)


def terms_in(text: str) -> list[Term]:
    """The terms that a text uses, and those that their definitions use."""
    used: set[Term] = set()
    while found := {term for term in _TERMS if term not in used and _mentions(text, term)}:
        used |= found
        text = " ".join(term.meaning for term in found)
    return [term for term in _TERMS if term in used]


def _mentions(text: str, term: Term) -> bool:
    return re.search(rf"\b(?:{term.pattern or term.name})", text, re.IGNORECASE) is not None
