"""Which allocations a buffer value may name, and who uses a ring."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent, Effect, present
from tilewright.dialect.interfaces import Asynchronous, BufferView, End, RingStep
from tilewright.dialect.locations import error_at, name_of, span_of
from tilewright.dialect.types import space_of
from tilewright.pipelines.analysis.flow import forwarded, reachable
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.ir.rewrite import users

Declaration = tw.Alloc | tw.Carve


def declarations(buffer: ir.Value) -> list[Declaration]:
    """Follows views, selects and loop-carried values back to the ops that declare memory."""
    return [value.owner for value in reachable([buffer], _aliased) if isinstance(value.owner, Declaration)]


def _aliased(buffer: ir.Value) -> list[ir.Value]:
    return [buffer.owner.source] if isinstance(buffer.owner, BufferView) else forwarded(buffer)


def as_declared(buffer: ir.Value) -> ir.Value:
    """The buffer, or the stage of one, that a reinterpreted view shows."""
    return as_declared(buffer.owner.source) if isinstance(buffer.owner, tw.Reinterpret) else buffer


def users_through_views(buffer: ir.Value) -> list[ir.OpView]:
    """The ops that use a buffer, and those that use its reinterpreted views."""
    direct = users(buffer)
    return direct + [op for view in direct if isinstance(view, tw.Reinterpret) for op in users_through_views(view.view)]


def slot_of(buffer: ir.Value) -> ir.Value | None:
    """The slot of a ring through which a buffer is reached, if any."""
    while isinstance(view := buffer.owner, BufferView):
        if isinstance(view, tw.StageOf):
            return view.slot
        buffer = view.source
    return None


def buffer_effects(op: ir.OpView) -> list[tuple[ir.Value, Effect]]:
    """An op's effects on shared memory and TMem."""
    effects = op.effects() if isinstance(op, tw.Op) else ()
    return [(value, effect) for value, effect in effects if space_of(value) in ("shared", "tmem")]


def is_mma_work(op: ir.OpView) -> bool:
    """Whether an op is a TMem MMA, or a copy that goes through the same queue."""
    return Asynchronous.of(op) == Asynchronous(Agent.MMA)


def copies_of(declaration: Declaration) -> int:
    """A ring's buffer has one copy for each stage."""
    return int(declaration.ring.owner.stages) if declaration.ring else 1


def end_of(op: tw.Take | tw.Give) -> End:
    """The end of its ring at which an op takes a slot or hands one over."""
    return present(RingStep.of(op)).end


def buffer_name(declaration: ir.OpView) -> str:
    return name_of(declaration.location) or "buffer"


def buffer_name_and_line(declaration: ir.OpView) -> str:
    span = span_of(declaration.location)
    return f"{buffer_name(declaration)}, line {span.line}" if span else buffer_name(declaration)


def can_lose_a_stage(ring: tw.NewRing) -> bool:
    """A ring without a `least` has the stages that its author fixed."""
    return ring.stages > (ring.least or ring.stages)


@dataclass
class RingEnds:
    """The ops at the two ends of a ring, and what touches its buffers."""

    ring: tw.NewRing
    producing: list[ir.OpView] = field(default_factory=list)
    consuming: list[ir.OpView] = field(default_factory=list)
    skipping: list[ir.OpView] = field(default_factory=list)
    buffers: list[Declaration] = field(default_factory=list)
    agents: set[Agent] = field(default_factory=set)

    def role(self, kernel: Kernel, producer: bool) -> Role:
        """The role at one end; or the first of several like consumers that skip one another's slots."""
        ops, end = (self.producing, "producer") if producer else (self.consuming, "consumer")
        roles = dict.fromkeys(map(kernel.role_around, ops))
        skipping = set() if producer else {kernel.role_around(op) for op in self.skipping}
        are_alike = len({(role.warps, role.leader) for role in roles}) == 1
        alternate = are_alike and roles.keys() == skipping
        if len(roles) != 1 and not alternate:
            raise error_at(self.ring, f"a ring must have one {end} role, and this one has {len(roles)}")
        return min(roles, key=lambda role: role.first_warp)

    def consumers(self, kernel: Kernel) -> dict[Role, list[ir.OpView]]:
        """Each role that takes every slot, with its steps. Roles that skip one another's slots count as one."""
        steps: dict[Role, list[ir.OpView]] = defaultdict(list)
        for op in self.consuming:
            steps[kernel.role_around(op)].append(op)
        return steps if steps and not self.skipping else {self.role(kernel, producer=False): self.consuming}

    @functools.cached_property
    def holds_tmem(self) -> bool:
        return any(space_of(declaration.buffer) == "tmem" for declaration in self.buffers)

    @property
    def only_paces_mmas(self) -> bool:
        """Whether the consumer's MMA work both writes and reads each slot, so that the producer has nothing to do."""
        return self.agents == {Agent.MMA} and not is_handed_over_by_mmas(self.ring, tw.Commit)


def is_handed_over_by_mmas(ring: tw.NewRing, end: type[tw.Give]) -> bool:
    """Whether a ring's commits, or its releases, happen when MMAs finish."""
    return any(isinstance(op, end) and op.after_mma for op in users(ring.ring))


def rings_of(kernel: Kernel) -> dict[ir.Value, RingEnds]:
    rings = {op.ring: RingEnds(op) for op in kernel.walk(tw.NewRing)}
    agents = defaultdict(set)
    for op in kernel.walk():
        if isinstance(op, tw.Take | tw.Give):
            ends = rings[op.ring]
            (ends.producing if end_of(op) is End.PRODUCER else ends.consuming).append(op)
        elif isinstance(op, tw.Skip):
            rings[op.ring].skipping.append(op)
        elif isinstance(op, Declaration) and op.ring is not None:
            rings[op.ring].buffers.append(op)
        for buffer, effect in buffer_effects(op):
            for declaration in declarations(buffer):
                agents[declaration].add(effect.agent)
    for ends in rings.values():
        ends.agents.update(*(agents[declaration] for declaration in ends.buffers))
    return rings
