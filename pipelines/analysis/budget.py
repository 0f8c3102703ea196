"""What happens when a schedule needs more on-chip memory than there is."""

import enum
from collections import Counter

from tilewright.core.errors import CompileError
from tilewright.core.targets import WARPGROUP_WARPS, Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent
from tilewright.pipelines.analysis.buffers import rings_of
from tilewright.pipelines.analysis.flow import serial_loops
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_of


class Frugality(enum.IntEnum):
    """How much speed a schedule gives up to save memory, once fewer stages are not enough."""

    NONE = 0
    ONE_SLICE = 1
    DIRECT_STORES = 2
    NO_PIPELINE = 3

    @property
    def consequence(self) -> str:
        return (
            "nothing is given up",
            "stores pass through one small buffer",
            "stores go straight from registers",
            "loads are not pipelined, and stores go straight from registers",
        )[self]

    @staticmethod
    def of(kernel: Kernel) -> "Frugality":
        return Frugality(min(kernel.decision("frugality", 0), Frugality.NO_PIPELINE))


def trades_registers(kernel: Kernel) -> bool:
    """Whether helpers will give registers to the compute warps. The block then takes all of an SM's."""
    # Registers change hands only between whole warpgroups.
    has_several_warpgroups = kernel.warps % WARPGROUP_WARPS == 0 and kernel.warps > WARPGROUP_WARPS
    is_alone = (kernel.options.occupancy or 1) == 1
    return has_several_warpgroups and is_alone and kernel.target.has(Feature.REGISTER_REALLOCATION)


def useful_stages(kernel: Kernel) -> dict[tw.NewRing, int]:
    """For each ring that an inner loop loads into, the slots of two iterations: one to use while the other arrives."""
    rings = rings_of(kernel)
    loading = (op for op in kernel.walk(tw.Acquire) if Agent.TMA_LOAD in rings[op.ring].agents and serial_loops(op))
    acquires = Counter((op.ring.owner, block_of(op)) for op in loading)
    return {ring: 2 * count for (ring, _), count in reversed(acquires.most_common())}


def has_starved_ring(kernel: Kernel) -> bool:
    """Whether an inner loop's loads were left with so few slots that they wait for the loop."""
    return any(ring.least and ring.stages < min(useful, 4) for ring, useful in useful_stages(kernel).items())


class OverBudget(CompileError):
    """The buffers do not fit. With `is_authors_choice`, they would if the author had not fixed `stages`."""

    is_authors_choice = False


class OneTileInstead(CompileError):
    """A block cannot work on two tiles at once after all. The message says why."""
