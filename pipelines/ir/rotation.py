"""Software pipelining in two stages: some statements of a loop run beside the others of its next iteration."""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.pipelines.ir.integer import index, less, truth
from tilewright.pipelines.ir.rewrite import before, block_of, clone_all, operands_within, replace, terminator


def rotate(loop: scf.ForOp, order: list[ir.OpView], late: set[ir.OpView]) -> list[ir.Block]:
    """Replaces a loop, and gives the blocks that now hold its statements. What `order` leaves out must be pure.

    The first iteration's early statements go before the new loop, and the last one's `late` statements after it.
    """
    return _Rotation(loop, order, late).build()


class Iteration:
    """Copies of the values of one iteration. What costs nothing is copied when it is first needed."""

    def __init__(self, body: ir.Block, counter: ir.Value, argument: Callable[[int], ir.Value]) -> None:
        self._body, self._argument = body, argument
        self.values = {body.arguments[0]: counter}

    def __getitem__(self, value: ir.Value) -> ir.Value:
        if value not in self.values:
            if value.owner == self._body:
                self.values[value] = self._argument(ir.BlockArgument(value).arg_number - 1)
            elif not isinstance(value.owner, ir.Block) and block_of(value.owner) == self._body:
                self.run(value.owner)
        return self.values.get(value, value)

    def run(self, op: ir.OpView) -> ir.OpView:
        for operand in operands_within(op):
            self[operand]
        return clone_all([op], self.values)[op]

    def yielded(self, position: int) -> ir.Value:
        return self[terminator(self._body).operands[position]]


class _Rotation:
    """The new loop carries a half-done iteration: its counter, its arguments and its early statements' results."""

    def __init__(self, loop: scf.ForOp, order: list[ir.OpView], late: set[ir.OpView]) -> None:
        self._loop, self._order, self._late = loop, order, late
        early = (op for op in order if op not in late and not isinstance(op, tw.BufferDeclaration | tw.Wgmma))
        self._carried = [*loop.body.arguments, *(result for op in early for result in op.results)]

    def build(self) -> list[ir.Block]:
        loop = self._loop
        with before(loop):
            runs = truth(less(index(loop.lowerBound), index(loop.upperBound)))
            branch = scf.IfOp(runs, [result.type for result in loop.results], has_else=True)
            with ir.InsertionPoint(branch.else_block):
                scf.YieldOp(list(loop.initArgs))
            with ir.InsertionPoint(branch.then_block):
                first = Iteration(loop.body, loop.lowerBound, list(loop.initArgs).__getitem__)
                self._run(None, first)
                rotated = self._steady_state(first)
                last = self._resumed(list(rotated.results))
                self._run(last, None)
                scf.YieldOp([last.yielded(position) for position in range(len(loop.results))])
        replace(loop, *branch.results)
        return [branch.then_block, rotated.body]

    def _steady_state(self, first: Iteration) -> scf.ForOp:
        loop = self._loop
        second = arith.addi(loop.lowerBound, loop.step)
        rotated = scf.ForOp(second, loop.upperBound, loop.step, [first[value] for value in self._carried])
        with ir.InsertionPoint(rotated.body):
            older = self._resumed(list(rotated.inner_iter_args))
            newer = Iteration(loop.body, rotated.induction_variable, older.yielded)
            self._run(older, newer)
            scf.YieldOp([newer[value] for value in self._carried])
        return rotated

    def _resumed(self, values: list[ir.Value]) -> Iteration:
        iteration = Iteration(self._loop.body, values[0], values[1:].__getitem__)
        iteration.values.update(zip(self._carried, values, strict=True))
        return iteration

    def _run(self, older: Iteration | None, newer: Iteration | None) -> None:
        for op in self._order:
            if iteration := older if op in self._late else newer:
                iteration.run(op)
