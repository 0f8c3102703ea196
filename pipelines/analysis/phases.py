"""The phases of a kernel, between which all its programs wait for one another."""

from mlir import ir
from mlir.dialects import scf

from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import OneBlock
from tilewright.dialect.verify import walk
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import ancestors


def phases_of(kernel: Kernel) -> dict[ir.OpView, int]:
    """Each op's phase: that of the last `tw.grid_wait` before it in its role. Empty if there is one phase."""
    found: dict[ir.OpView, int] = {}
    for role in (kernel.roles or [kernel.whole]) if kernel.walk(tw.GridWait) else ():
        phase = 0
        for op in walk(role.block):
            phase = op.phase if isinstance(op, tw.GridWait) else phase
            found[op] = phase
    return found


def needs_one_block(kernel: Kernel) -> bool:
    """Whether a program must be a single block."""
    return any(OneBlock.of(op) for op in kernel.walk())


def programs_wait(kernel: Kernel) -> bool:
    """Whether one program may wait for another, so that all must run at once."""
    may_spin = (isinstance(around, scf.WhileOp) for op in kernel.walk(tw.Update) for around in ancestors(op))
    return bool(kernel.walk(tw.GridWait)) or any(may_spin)


def is_dependent(kernel: Kernel) -> bool:
    """Whether the kernel sets itself up while its predecessor on the stream finishes."""
    is_wanted = bool(kernel.options.dependent) and not is_cooperative(kernel)
    return is_wanted and kernel.target.has(Feature.DEPENDENT_LAUNCH)


def is_cooperative(kernel: Kernel) -> bool:
    """With a grid of the author's, it is for the author to see that a wait can end."""
    return bool(kernel.walk(tw.Worker)) and programs_wait(kernel)
