"""Lowers Hopper's warpgroup MMAs."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm, nvvm, scf

from tilewright.core.targets import WARPGROUP_WARPS, WGMMA
from tilewright.core.widths import elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.types import bits_of, element_of, is_tile, layout_of, memory_of, shape_of
from tilewright.pipelines.analysis.flow import forwarded, reachable
from tilewright.pipelines.hardware.descriptors import Operand
from tilewright.pipelines.hardware.wgmma.layouts import ROWS, column_step, instruction_columns, warpgroup_grid
from tilewright.pipelines.ir.integer import Condition, truth
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import (
    before,
    block_of,
    constant_of,
    is_elementwise,
    only_user,
    precedes,
    terminator,
    users,
)
from tilewright.pipelines.lowering.carried import as_vector
from tilewright.pipelines.lowering.context import KEEP, Lowering, lowers
from tilewright.pipelines.lowering.registers import (
    assembly,
    assembly_op,
    elements,
    joined,
    members,
    operand_list,
    pinned,
    struct_of,
    to_words,
)

_TYPES = {"f16": "f16", "bf16": "bf16", "f32": "tf32", "f8E4M3FN": "e4m3", "f8E5M2": "e5m2", "i8": "s8"}
_FRAGMENT_WORDS = 4


@lowers(tw.Wgmma)
def _wgmma(lowering: Lowering, op: tw.Wgmma) -> ir.Value:
    layout, depth = layout_of(op.tile), shape_of(op.a)[1]
    depth_step = elements_in(WGMMA.depth_bytes, bits_of(op.a))
    down, across = warpgroup_grid(shape_of(op.tile)[0], lowering.role.warps)
    group, columns = lowering.warp // WARPGROUP_WARPS, layout.reach(1) // across
    step = column_step(op.b, memory_of(op.b).layout.dense)
    width = instruction_columns(lowering.target, columns, step, lowering.role.warps * lowering.kernel.compute_roles)
    b = Operand(lowering, op.b, 0, group // down * columns if across > 1 else 0)
    a = None if is_tile(op.a) else Operand(lowering, op.a, 1, group % down * ROWS)

    # The empty assembly pins each register above the fence. LLVM would otherwise be free to compute it below.
    words = [] if a else pinned(to_words(elements(lowering.get(op.a))))
    lowering.objects[op.tile] = words
    overwrites, acc = constant_of(op.acc) == 0, elements(lowering.get(op.acc))
    if not (overwrites or isinstance(op.acc.owner, ir.Block | tw.Wgmma)):
        acc = pinned(acc)
    accumulates = not overwrites if op.accumulate is None else op.accumulate
    chain = _Chain(op, width, depth_step, bool(a and a.transposed), b.transposed, accumulates)
    # The nvvm op has no form for a left operand in registers, nor for choosing at run time whether to accumulate.
    build = chain.as_ops if a and isinstance(accumulates, bool) else chain.as_assembly
    depths = range(0, depth, depth_step)

    def left_operands(fragment: int) -> list[list[ir.Value]]:
        """For each step along K, a descriptor or four registers."""
        if a:
            return [[a.descriptor(fragment * down * ROWS, k)] for k in depths]
        starts = ((fragment * len(depths) + i) * _FRAGMENT_WORDS for i in range(len(depths)))
        return [words[start : start + _FRAGMENT_WORDS] for start in starts]

    nvvm.WgmmaFenceAlignedOp()
    results = []
    registers = width // 2
    for start in range(0, len(acc), registers):
        fragment, part = divmod(start // registers, columns // width)
        lefts = left_operands(fragment)
        rights = [b.descriptor(part * width, k) for k in depths]
        results.append(build(acc[start : start + registers], lefts, rights))
    nvvm.WgmmaGroupSyncAlignedOp()
    return as_vector(results)


@dataclass(frozen=True)
class _Chain:
    """The instructions that take one fragment of an accumulator along K. Only the first may overwrite it."""

    op: tw.Wgmma
    columns: int
    depth: int
    a_transposed: bool
    b_transposed: bool
    accumulates: Condition

    @property
    def _types(self) -> tuple[str, str, str]:
        a, b, d = (str(element_of(value)) for value in (self.op.a, self.op.b, self.op.acc))
        return _TYPES[a], _TYPES[b], "s32" if d == "i32" else d

    def as_ops(self, acc: list[ir.Value], lefts: list[list[ir.Value]], rights: list[ir.Value]) -> ir.Value:
        struct = llvm.PoisonOp(struct_of([register.type for register in acc])).result
        for position, register in enumerate(acc if self.accumulates else ()):
            struct = llvm.InsertValueOp(struct, register, [position]).result
        for position, ((left,), right) in enumerate(zip(lefts, rights, strict=True)):
            struct = nvvm.WgmmaMmaAsyncOp(
                struct.type,
                struct,
                left,
                right,
                ir.Attribute.parse(f"#nvvm.shape<m = {ROWS}, n = {self.columns}, k = {self.depth}>"),
                *(ir.Attribute.parse(f"#nvvm.wgmma_type<{name}>") for name in self._types),
                nvvm.WGMMAScaleOut.one if position or self.accumulates else nvvm.WGMMAScaleOut.zero,
                nvvm.WGMMAScaleIn.one,
                nvvm.WGMMAScaleIn.one,
                nvvm.MMALayout.col if self.a_transposed else nvvm.MMALayout.row,
                nvvm.MMALayout.row if self.b_transposed else nvvm.MMALayout.col,
            ).result
        return struct

    def as_assembly(self, acc: list[ir.Value], lefts: list[list[ir.Value]], rights: list[ir.Value]) -> ir.Value:
        """One statement for the whole chain, since LLVM's time grows with each statement's many registers."""
        (a, b, d), in_registers = self._types, is_tile(self.op.a)
        opcode = f"wgmma.mma_async.sync.aligned.m{ROWS}n{self.columns}k{self.depth}.{d}.{a}.{b}"
        signs = [] if d == "s32" else [1, 1]
        transposes = []
        # Only 16-bit operands in shared memory have these flags.
        if bits_of(self.op.b) == 16:
            transposes = [self.b_transposed] if in_registers else [self.a_transposed, self.b_transposed]
        inputs, lines = [truth(self.accumulates)], list[str]()
        for left, right in zip(lefts, rights, strict=True):
            first = len(acc) + len(inputs)
            factors = [operand_list(first, len(left)) if in_registers else f"${first}", f"${first + len(left)}"]
            flags = [1 if lines else f"${len(acc)}", *signs, *map(int, transposes)]
            lines.append(f"{opcode} {', '.join(map(str, [operand_list(0, len(acc)), *factors, *flags]))};")
            inputs += [*left, right]
        tied = () if self.accumulates is False else acc
        return assembly_op("\n\t".join(lines), [register.type for register in acc], inputs, tied).res


@lowers(tw.WgmmaWait)
def _wait(lowering: Lowering, op: tw.WgmmaWait) -> ir.Value | None:
    if op.acc is None:
        nvvm.WgmmaWaitGroupSyncOp(op.pending)
        return None
    # The wait takes and returns the accumulator, so that LLVM cannot move a read of it above. It takes an operand in
    # registers too, so that LLVM does not give those to another value meanwhile.
    operand = lowering.objects.get(op.acc, ())
    acc, text = elements(lowering.get(op.acc)), f"wgmma.wait_group.sync.aligned {op.pending};"
    awaited = assembly_op(text, kinds := [register.type for register in acc], operand, acc).res
    if not _replaces_live_value(op):
        return as_vector([awaited])
    # LLVM would make this copy before the wait, and ptxas would then await every wgmma of the kernel at once.
    return joined([assembly("mov.b32 $0, $1;", [each.type], [each])[0] for each in members(awaited, kinds)])


def _replaces_live_value(wait: tw.WgmmaWait) -> bool:
    """Whether a loop carries the result in place of a value that is still read after the wgmma has begun."""
    loop, product = wait.parent.opview, present(wait.acc).owner
    if not isinstance(loop, scf.ForOp) or not isinstance(product, tw.Wgmma):
        return False
    carried = zip(loop.inner_iter_args, terminator(loop.body).operands, strict=True)
    return any(precedes(product, user) for old, new in carried if new == wait.tile for user in users(old))


def pin_waits(kernel: Kernel) -> None:
    """ptxas would hoist a wait above the arithmetic before it. It moves nothing past an event for the profiler."""
    for block in {block_of(wait) for wait in kernel.walk(tw.WgmmaWait)}:
        follows_arithmetic = False
        for op in list(block):
            if follows_arithmetic and isinstance(op, tw.WgmmaWait) and op.acc is not None:
                with before(op):
                    nvvm.PMEventOp(eventId=0)
            if isinstance(op, tw.Wgmma | tw.WgmmaWait):
                follows_arithmetic = False
            elif is_elementwise(op) and op.operands and is_tile(op.results[0]):
                follows_arithmetic = True


@lowers(arith.SelectOp)
def _mask_in_place(lowering: Lowering, op: arith.SelectOp) -> object:
    """ptxas keeps all of an accumulator's registers until the last is read, so a masked copy would spill."""
    if not is_tile(op.condition) or 2 * layout_of(op.result).register_count < lowering.target.thread_registers:
        return KEEP
    for kept, other, guard in (op.true_value, op.false_value, "@!$1"), (op.false_value, op.true_value, "@$1"):
        is_accumulator = any(isinstance(value.owner, tw.WgmmaWait) for value in reachable([kept], _in_place_sources))
        if is_accumulator and only_user(kept) == op and bits_of(kept) == 32:
            parts = zip(*(elements(lowering.get(each)) for each in (op.condition, other, kept)), strict=True)
            text = f"{guard} mov.b32 $0, $2;"
            return joined([assembly(text, [old.type], inputs, tied=[old], pure=True)[0] for *inputs, old in parts])
    return KEEP


def _in_place_sources(tile: ir.Value) -> list[ir.Value]:
    """The tiles whose registers this one may take over."""
    is_computed = not isinstance(tile.owner, ir.Block) and is_elementwise(tile.owner)
    return [each for each in tile.owner.operands if each.type == tile.type] if is_computed else forwarded(tile)
