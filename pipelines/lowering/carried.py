"""Puts what loops and branches carry into the forms that LLVM handles well.

A wgmma's accumulator travels as the struct that its assembly returns. As a vector it would be put together and taken
apart at each step, and that is much of LLVM's time for a GEMM.
"""

import functools
from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, llvm, scf

from tilewright.dialect.declare import present
from tilewright.dialect.types import int_type
from tilewright.pipelines.analysis.flow import inflows
from tilewright.pipelines.ir.rewrite import after, after_definition, before, constant_of, emit, replace, users
from tilewright.pipelines.lowering.registers import assembly_op, elements, from_words, joined, members, pinned, to_words

_CAST = "builtin.unrealized_conversion_cast"


def as_vector(structs: Sequence[ir.Value]) -> ir.Value:
    """The members of some structs. Those of a single one are left in it, until `carry_as_structs`."""
    if len(structs) > 1:
        return joined([member for struct in structs for member in members(struct, struct.type.body)])
    kinds = structs[0].type.body
    return emit(_CAST, structs, ir.VectorType.get([len(kinds)], kinds[0]))


def carry_as_structs(ops: Sequence[ir.OpView]) -> None:
    """Works on lowered ops, from the inside out, and then takes apart the structs that are still needed as vectors."""
    casts = [op for op in ops if _struct_in(op)]
    for op in reversed([op for op in ops if isinstance(op, scf.ForOp | scf.IfOp)] if casts else []):
        for position in range(len(op.results)):
            casts += _carry(op, position)
    for cast in casts:
        if users(cast.result):
            with before(cast):
                replace(cast, joined(members(cast.operands[0], cast.operands[0].type.body)))


def carry_as_words(ops: Sequence[ir.OpView]) -> None:
    """LLVM takes a vector of narrow floats apart in a loop, unless its length is a power of two."""
    for loop in (op for op in ops if isinstance(op, scf.ForOp)):
        for argument, result in zip(loop.inner_iter_args, loop.results, strict=True):
            kind = result.type
            if not isinstance(kind, ir.VectorType) or kind.element_type.width not in (8, 16):
                continue
            words, rest = divmod(kind.shape[0] * kind.element_type.width, 32)
            if rest or kind.shape[0].bit_count() == 1:
                continue
            for user, at in inflows(result):
                with before(user):
                    user.operands[at] = joined(pinned(to_words(elements(user.operands[at]))))
            for value in (argument, result):
                readers = [(use.owner, use.operand_number) for use in value.uses]
                value.set_type(ir.VectorType.get([words], int_type()))
                with after_definition(value, loop):
                    narrow = joined(from_words(elements(value), kind.element_type))
                for reader, at in readers:
                    reader.operands[at] = narrow


def add_before_branches(ops: Sequence[ir.OpView]) -> None:
    """LLVM would put off an addition to a carried sum until the end of the iteration, and keep its terms until then."""
    for loop in (op for op in ops if isinstance(op, scf.ForOp)):
        *statements, end = loop.body
        last_branch = max((at for at, op in enumerate(statements) if op.regions), default=0)
        for op in statements[:last_branch]:
            is_sum = isinstance(op, arith.AddFOp) and op.lhs in list(loop.inner_iter_args) and users(op.result) == [end]
            if is_sum and isinstance(op.result.type, ir.VectorType) and op.result.type.element_type.width >= 32:
                with after(op):
                    end.operation.replace_uses_of_with(op.result, joined(pinned(elements(op.result))))


def _struct_in(op: ir.OpView | ir.Block) -> ir.Value | None:
    is_cast = not isinstance(op, ir.Block) and op.operation.name == _CAST
    return op.operands[0] if is_cast and isinstance(op.operands[0].type, llvm.StructType) else None


def _blank(value: ir.Value) -> Callable[[ir.Type], ir.Value] | None:
    """What makes the same as a struct, if a value is poison or has no bit set."""
    if not isinstance(value.owner, ir.Block) and value.owner.operation.name == "ub.poison":
        return _unset
    return functools.partial(emit, "llvm.mlir.zero", []) if repr(constant_of(value)) in ("0", "0.0") else None


def _unset(kind: ir.Type) -> ir.Value:
    """Registers that nothing writes would keep the last result alive, as far as ptxas can tell."""
    moves = "".join(f" mov.b32 ${at}, unset;" for at in range(len(kind.body)))
    return assembly_op(f"{{ .reg .b32 unset;{moves} }}", kind.body, (), ()).res


def _carry(op: scf.ForOp | scf.IfOp, position: int) -> list[ir.OpView]:
    """Makes one result a struct, if only structs and blanks flow into it. Returns the casts back to vectors."""
    sources = {(user, at): user.operands[at] for user, at in inflows(op.results[position])}
    structs = {value: _struct_in(value.owner) for value in sources.values()}
    kind = next((struct.type for struct in structs.values() if struct), None)
    if kind is None or not all(struct or _blank(value) for value, struct in structs.items()):
        return []
    for (user, at), value in sources.items():
        with before(user):
            user.operands[at] = structs[value] or present(_blank(value))(kind)
    casts = []
    for value in (op.results[position], *([op.inner_iter_args[position]] if isinstance(op, scf.ForOp) else [])):
        value.set_type(kind)
        with after_definition(value, op):
            vector = as_vector([value])
        value.replace_all_uses_except(vector, vector.owner.operation)
        casts.append(vector.owner)
    return casts
