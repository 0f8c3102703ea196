"""A kernel as passes see it: its function, its target, and the decisions recorded on it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar, overload

from mlir import ir
from mlir.dialects import func, scf
from mlir.passmanager import PassManager

from tilewright.core.errors import Note
from tilewright.core.targets import DEFAULT_TARGET, TARGETS, WARPGROUP_WARPS, Target
from tilewright.dialect.attributes import INT, INTS, integer
from tilewright.dialect.locations import error_at, span_of
from tilewright.dialect.module import arguments_of, options_of
from tilewright.dialect.verify import walk

_A = TypeVar("_A")
_B = TypeVar("_B")
_C = TypeVar("_C")


@dataclass(frozen=True)
class Role:
    """Consecutive warps that run `block`. A `leader` role runs only in the first block of a cluster."""

    name: str
    first_warp: int
    warps: int
    block: ir.Block
    leader: bool = False


def role_of(op: ir.OpView) -> Role | None:
    """The role that an op opens, if it is one."""
    if not isinstance(op, scf.ExecuteRegionOp):
        return None
    attributes = op.attributes
    has_warps = "tw.warps" in attributes and INTS.accepts(attributes["tw.warps"])
    warps: list[int] = list(attributes["tw.warps"]) if has_warps else []
    if "tw.role" not in attributes or len(warps) != 2 or warps[0] < 0 or warps[1] < 1 or op.results:
        message = "an scf.execute_region must be a warp role, without results"
        raise error_at(op, message, help='give it no_inline, tw.role = "name" and tw.warps = array<i64: first, count>')
    name = str(getattr(attributes["tw.role"], "value", "role"))
    return Role(name, warps[0], warps[1], op.regions[0].blocks[0], "tw.leader" in attributes)


def target_of(module: ir.Module) -> Target:
    attributes = module.operation.attributes
    if "tw.target" not in attributes:
        return DEFAULT_TARGET
    name = getattr(attributes["tw.target"], "value", None)
    if name not in TARGETS:
        raise error_at(module.operation, f"tw.target must be one of {', '.join(TARGETS)}")
    return TARGETS[name]


def kernels_of(module: ir.Module) -> list["Kernel"]:
    """Every public function is a kernel. Private ones are combiners."""
    functions = [op for op in module.body if isinstance(op, func.FuncOp) and not op.is_external]
    return [Kernel(module, op) for op in functions if "sym_visibility" not in op.attributes]


class Kernel:
    def __init__(self, module: ir.Module, function: func.FuncOp) -> None:
        if function.type.results:
            raise error_at(function, "a kernel returns nothing")
        self.module = module
        self.function = function
        self.target = target_of(module)
        self.arguments = arguments_of(function)
        self.options = options_of(function)
        self._unchanging: list[ir.OpView] | None = None

    @property
    def body(self) -> ir.Block:
        return self.function.entry_block

    @overload
    def walk(self) -> Iterator[ir.OpView]: ...
    @overload
    def walk(self, kind: type[_A]) -> list[_A]: ...
    @overload
    def walk(self, kind: tuple[type[_A], type[_B]]) -> list[_A | _B]: ...
    @overload
    def walk(self, kind: tuple[type[_A], type[_B], type[_C]]) -> list[_A | _B | _C]: ...
    @overload
    def walk(self, kind: tuple[type[_A], ...]) -> list[_A]: ...
    @overload
    def walk(self, kind: str) -> list[ir.OpView]: ...
    def walk(self, kind: type | tuple[type, ...] | str | None = None) -> object:
        """Every op in program order, or a list of those of one kind: a class, several, or a name such as "tw.load"."""
        ops = walk(self.body) if self._unchanging is None else iter(self._unchanging)
        if isinstance(kind, str):
            return [op for op in ops if op.operation.name == kind]
        return [op for op in ops if isinstance(op, kind)] if kind else ops

    @contextlib.contextmanager
    def unchanging(self) -> Iterator[None]:
        """Promises that no op is added, moved or erased meanwhile, so that many analyses can share one walk."""
        outer, self._unchanging = self._unchanging, list(self.walk())
        try:
            yield
        finally:
            self._unchanging = outer

    def combiner(self, name: str) -> func.FuncOp:
        return ir.SymbolTable(self.module.operation)[name]

    def run_upstream(self, pipeline: str) -> None:
        """Runs upstream passes on the kernel. Handles to ops inside it are stale afterwards."""
        PassManager.parse(f"func.func({pipeline})").run(self.function.operation)

    def decision(self, name: str, default: int) -> int:
        """A number that an earlier pass, or the author of the IR, has recorded on the kernel."""
        if f"tw.{name}" not in self.function.attributes:
            return default
        recorded = self.function.attributes[f"tw.{name}"]
        if not INT.accepts(recorded) or recorded.value < min(default, 1):
            raise error_at(self.function, f"tw.{name} must be a positive integer")
        return int(recorded.value)

    def decide(self, name: str, value: int) -> None:
        self.function.attributes[f"tw.{name}"] = integer(value)

    @property
    def warps(self) -> int:
        """The number of compute warps."""
        return self.decision("warps", self.options.warps or WARPGROUP_WARPS)

    @property
    def compute_roles(self) -> int:
        """How many roles of that many warps the block may come to have."""
        return 2 if self.options.pingpong else 1

    @property
    def interleaves(self) -> bool:
        """Whether a block is to work on two tiles at once."""
        return self.decision("tiles", 1) > 1

    @property
    def cluster(self) -> int:
        return self.decision("cluster", 1)

    @property
    def roles(self) -> list[Role]:
        return [role for role in map(role_of, self.body) if role]

    @property
    def whole(self) -> Role:
        """All warps of the block, which run whatever stands outside the roles."""
        warps = max((role.first_warp + role.warps for role in self.roles), default=self.warps)
        return Role("compute", 0, self.decision("block_warps", warps), self.body)

    def role_around(self, op: ir.OpView) -> Role:
        while op.parent != self.function:
            op = op.parent.opview
        return role_of(op) or self.whole

    def remark(self, at: ir.OpView, text: str) -> None:
        """Records something for `explain()` to say."""
        entry = ir.ArrayAttr.get([ir.StringAttr.get(text), at.location.attr])
        earlier = self._remark_entries()
        if entry not in earlier:
            self.function.attributes["tw.remarks"] = ir.ArrayAttr.get([*earlier, entry])

    @property
    def remarks(self) -> list[Note]:
        return [Note(text.value, span_of(ir.Location.from_attr(at))) for text, at in self._remark_entries()]

    def _remark_entries(self) -> list[ir.Attribute]:
        attributes = self.function.attributes
        return list(attributes["tw.remarks"]) if "tw.remarks" in attributes else []
