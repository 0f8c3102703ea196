"""The dependence graph of a loop's body: what each statement must wait for, in its own iteration or an earlier one."""

from collections import defaultdict
from collections.abc import Iterable

from mlir import ir
from mlir.dialects import scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.buffers import buffer_effects, declarations, slot_of
from tilewright.pipelines.analysis.costs import cost_of, is_free, registers_of
from tilewright.pipelines.analysis.flow import has_effect, is_tile_loop
from tilewright.pipelines.analysis.views import GlobalAccesses, is_global_access
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_of, body_of, only_user, operands_within, terminator
from tilewright.pipelines.planning.loops import Edge, Kind, Step


def wait_for(product: ir.OpView) -> tw.WgmmaWait | None:
    """The wait in a wgmma's block that returns its result, or that of a later wgmma which adds to it."""
    following = only_user(product.tile)
    if following is None or block_of(following) != block_of(product):
        return None
    if isinstance(following, tw.Wgmma):
        return wait_for(following)
    return following if isinstance(following, tw.WgmmaWait) else None


def awaited_products(loop: ir.OpView) -> list[tw.Wgmma]:
    """The wgmmas that stand in a loop's body, if each is awaited in the iteration that starts it."""
    products = [op for op in body_of(loop) if isinstance(op, tw.Wgmma)]
    return products if all(map(wait_for, products)) else []


def steps_of(body: ir.Block) -> list[ir.OpView]:
    """The statements that have a place in a plan. The others cost nothing, and go wherever they are needed."""
    free: set[ir.OpView] = set()
    *statements, _ = body
    for op in statements:
        if is_free(op, free):
            free.add(op)
    return [op for op in statements if op not in free]


class Dependences:
    """`steps` describe `ops`. `may_rotate` says that a statement could run beside those of the next iteration."""

    def __init__(self, kernel: Kernel, loop: ir.OpView, tensors: GlobalAccesses) -> None:
        self._body, self._tensors = body_of(loop), tensors
        self.ops = steps_of(self._body)
        self._number = {op: number for number, op in enumerate(self.ops)}
        self._products = [op for op in self.ops if isinstance(op, tw.Wgmma)]
        self._yielded = {}
        if isinstance(loop, scf.ForOp):
            self._yielded = dict(zip(loop.inner_iter_args, terminator(self._body).operands, strict=True))
        self._sources: dict[tuple[ir.Value, int], list[Edge]] = {}
        warps = kernel.role_around(loop).warps
        self.steps = [self._step(kernel, op, warps) for op in self.ops]
        self.may_rotate = isinstance(loop, scf.ForOp) and not is_tile_loop(loop)
        self._keep_what_is_yielded()
        self._order_buffers()
        self._order_effects()

    def _step(self, kernel: Kernel, op: ir.OpView, warps: int) -> Step:
        step = Step(Kind.WORK, cost_of(kernel, op, warps), sum(map(registers_of, op.results)))
        step.reads = self._edges(operands_within(op))
        if isinstance(op, tw.Wgmma):
            step.kind = Kind.START
        elif isinstance(op, tw.WgmmaWait) and any(wait_for(each) == op for each in self._products):
            step.kind, step.partner = Kind.FINISH, self._number[present(op.acc).owner]
            # A wgmma reads its operands until it is awaited.
            products = [each for each in self._products if wait_for(each) == op]
            step.reads += self._edges(operand for each in products for operand in (each.a, each.b))
        elif is_global_access(op) and op.only_reads:
            step.kind = Kind.FETCH
        elif isinstance(op, tw.Wait) and self._is_released_here(op):
            step.kind, step.ring = Kind.TAKE, op.ring
        elif isinstance(op, tw.Release) and self._is_released_here(op.slot.owner):
            step.kind, step.ring, step.partner = Kind.GIVE, op.ring, self._number[op.slot.owner]
            step.follows, step.reads = step.reads, []
        return step

    def _is_released_here(self, wait: ir.OpView | ir.Block) -> bool:
        releases = (op for op in self.ops if isinstance(op, tw.Release))
        return isinstance(wait, tw.Wait) and wait in self._number and any(op.slot == wait.slot for op in releases)

    def _edges(self, values: Iterable[ir.Value]) -> list[Edge]:
        return list(dict.fromkeys(edge for value in values for edge in self._edges_to(value, 0)))

    def _edges_to(self, value: ir.Value, distance: int) -> list[Edge]:
        """To the steps behind a value. One that is two iterations old is there in any order."""
        if (value, distance) not in self._sources:
            owner, edges = value.owner, []
            if value in self._yielded:
                edges = [] if distance else self._edges_to(self._yielded[value], 1)
            elif owner in self._number:
                edges = [Edge(self._number[owner], distance)]
            elif not isinstance(owner, ir.Block) and block_of(owner) == self._body:
                edges = [edge for operand in owner.operands for edge in self._edges_to(operand, distance)]
            self._sources[value, distance] = list(dict.fromkeys(edges))
        return self._sources[value, distance]

    def _keep_what_is_yielded(self) -> None:
        """A result that only the code after the loop reads lives until the next one replaces it."""
        carried = {edge.source for step in self.steps for edge in step.reads if edge.distance}
        for edge in self._edges(terminator(self._body).operands):
            if edge.source not in carried:
                self.steps[edge.source].reads.append(Edge(edge.source, 1))

    def _end_of(self, op: ir.OpView) -> int:
        """The step after which an op has made all its accesses."""
        return self._number[present(wait_for(op)) if isinstance(op, tw.Wgmma) else op]

    def _order_buffers(self) -> None:
        accesses = defaultdict(list)
        for op in self.ops:
            for buffer, effect in (each for inner in (op, *walk(op)) for each in buffer_effects(inner)):
                slot = slot_of(buffer)
                for holder in declarations(buffer) if slot is None else [slot]:
                    accesses[holder].append((op, effect.writes))
        for holder, made in accesses.items():
            for at, (op, writes) in enumerate(made):
                rivals = [(other, int(place > at)) for place, (other, also) in enumerate(made) if writes or also]
                edges = [Edge(self._end_of(other), distance) for other, distance in rivals if other != op]
                self.steps[self._number[op]].follows += edges
            if holder in self._number:
                # Each iteration has this buffer afresh, so it cannot be handed to the next.
                self.steps[self._number[holder]].tied += [self._end_of(op) for op, _ in made]
        for op, step in zip(self.ops, self.steps, strict=True):
            if isinstance(op, tw.Give):
                step.follows += [Edge(self._end_of(user)) for user, _ in accesses[op.slot]]
            if step.kind is Kind.FINISH:
                chain = [each for each in self._products if wait_for(each) == op]
                for product in chain:
                    self.steps[self._number[product]].tied.append(self._number[op])

    def _order_effects(self) -> None:
        """Slots are taken in the order in which they are filled. What reaches beyond the block keeps its order too."""
        takes = [at for at, step in enumerate(self.steps) if step.kind is Kind.TAKE]
        effects = [at for at, op in enumerate(self.ops) if self._reaches_out(op)]
        for chain in (takes, effects):
            for place, at in enumerate(chain):
                self.steps[at].follows += [Edge(chain[place - 1], int(place == 0))] if len(chain) > 1 else []
        for at in effects:
            # A tile must have landed before anything overwrites its source.
            self.steps[at].follows += [Edge(take) for take in takes if take < at][-1:]
        for at in (at for at, op in enumerate(self.ops) if self._is_fence(op, self.steps[at])):
            self.may_rotate = False
            self.steps[at].follows += map(Edge, range(at))
            for later in self.steps[at + 1 :]:
                later.follows.append(Edge(at))

    def _reaches_out(self, op: ir.OpView) -> bool:
        def reaches(inner: ir.OpView) -> bool:
            if is_global_access(inner):
                return not self._tensors.is_constant(inner)
            is_on_chip = isinstance(inner, tw.MemoryAccess | tw.Product | tw.BufferDeclaration | tw.WgmmaWait)
            return has_effect(inner) and not is_on_chip and not isinstance(inner, tw.Wait | tw.Release)

        return any(map(reaches, (op, *walk(op))))

    @staticmethod
    def _is_fence(op: ir.OpView, step: Step) -> bool:
        """Whether it uses rings or the tensor cores in a way that the graph does not show."""
        kinds = tw.Take | tw.Give | tw.Skip | tw.NoSlot | tw.Product | tw.WgmmaWait | tw.Barrier
        return step.kind is Kind.WORK and any(isinstance(inner, kinds) for inner in (op, *walk(op)))
