from dataclasses import replace

from mlir import ir
from mlir.dialects import func, gpu, llvm, nvvm
from mlir.passmanager import PassManager

from tilewright.core.launch import Launch
from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.layouts.shared import LINE_BYTES, SWIZZLE_ROWS
from tilewright.dialect.types import int_type, is_tile, layout_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.flow import has_effect
from tilewright.pipelines.analysis.views import is_global_access
from tilewright.pipelines.hardware.units import units_of
from tilewright.pipelines.ir.kernel import Kernel, kernels_of, role_of
from tilewright.pipelines.ir.rewrite import after, before, terminator
from tilewright.pipelines.lowering import (  # noqa: F401  (importing a lowering registers it)
    all_gather,
    arithmetic,
    barriers,
    buffers,
    cooperation,
    debugging,
    elements,
    parts,
    positions,
    quotients,
    regrouping,
    rings,
    tiles,
    views,
    work,
)
from tilewright.pipelines.lowering.context import ARENA_SYMBOL, SHARED, Lowering
from tilewright.pipelines.lowering.launch import describe
from tilewright.pipelines.lowering.roles import register_shares
from tilewright.pipelines.lowering.rolled_copies import roll_copies
from tilewright.pipelines.passes.registry import kernel_pass

_TENSOR_MAP = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant}"
# Of a tile, in one thread.
_LONG_ROW_ELEMENTS = 128


@kernel_pass(on=Stage.PLACED)
def lower_to_nvvm(kernel: Kernel) -> None:
    """Replaces a verified kernel with a `gpu.module` of upstream ops, which carries its launch description."""
    with kernel.unchanging():
        launch, moves_registers = describe(kernel), register_shares(kernel) is not None
        has_long_rows = _has_long_rows(kernel, launch)
    units = units_of(kernel.target).values()
    for unit in units:
        unit.prepare(kernel)
    roll_copies(kernel)
    with kernel.function.location:
        statements, arguments = list(kernel.body), list(kernel.body.arguments)
        lowering = Lowering(kernel)
        if launch.dependent:
            _await_predecessor(statements, role_by_role=bool(kernel.walk(tw.TmaPrefetch)))
        lowering.lower(statements)
        with before(statements[-1], kernel.function):
            cooperation.leave_workspace(lowering)
        with after(lowering.shared(0).owner, kernel.function):
            cooperation.prefetch_counters(lowering)
            for unit in units:
                unit.prologue(lowering)
        for position, argument in enumerate(arguments):
            if kernel.arguments[position].kind == "scalar" and next(iter(argument.uses), None) is not None:
                lowering.parameter("scalar", position)
        lowering.finish()
        for parameter, value in lowering.parameters.items():
            if parameter.kind == "scalar":
                arguments[parameter.argument].replace_all_uses_with(value)
        for _ in arguments:
            kernel.body.erase_argument(0)
        launch = replace(launch, parameters=tuple(lowering.parameters))
        with ir.InsertionPoint(kernel.function):
            container = _package(kernel, launch, moves_registers, has_long_rows)
    kernel.function.erase()
    PassManager.parse("gpu.module(reconcile-unrealized-casts,canonicalize,cse)").run(container.operation)
    kernel.module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
    if not kernels_of(kernel.module):
        for combiner in [op for op in kernel.module.body if isinstance(op, func.FuncOp)]:
            combiner.erase()


def _has_long_rows(kernel: Kernel, launch: Launch) -> bool:
    """Where a chip computes on pairs of f32, LLVM can take minutes to find the pairs in a long row."""
    if not kernel.target.has(Feature.F32_PAIRS):
        return False
    values = (result for op in kernel.walk() for result in op.results if is_tile(result))
    # In TMem's layout, a thread holds a whole row.
    return bool(launch.tmem_columns) or any(layout_of(tile).register_count >= _LONG_ROW_ELEMENTS for tile in values)


def _await_predecessor(statements: list[ir.OpView], role_by_role: bool) -> None:
    """Lets the next kernel start setting up too, and waits for the previous one before touching global memory."""
    first = next((op for op in statements if _may_touch_global(op) and not (role_by_role and role_of(op))), None)
    for role in filter(None, map(role_of, statements)) if role_by_role else ():
        _await_predecessor(list(role.block), role_by_role=False)
    with before(first or statements[-1]):
        nvvm.GriddepcontrolOp(nvvm.GridDepActionKind.wait)
        nvvm.GriddepcontrolOp(nvvm.GridDepActionKind.launch_dependents)


def _may_touch_global(statement: ir.OpView) -> bool:
    ops = [statement, *walk(statement)]
    if any(is_global_access(op) or isinstance(op, tw.ListGet) for op in ops):
        return True
    effects = [op for op in ops if has_effect(op)]
    only_prefetches = bool(effects) and all(isinstance(op, tw.TmaPrefetch) for op in effects)
    return bool(statement.regions) and not only_prefetches


def _package(kernel: Kernel, launch: Launch, moves_registers: bool, has_long_rows: bool) -> gpu.GPUModuleOp:
    target = kernel.target
    # MLIR's own check wrongly refuses tcgen05 on sm_103a; verify-async has checked the target instead.
    name, features = target.baseline or target.name, f"+ptx{target.ptx_version}"
    chip = f'#nvvm.target<O = 3, chip = "{name}", features = "{features}", verifyTarget = false>'
    container = gpu.GPUModuleOp(f"{launch.name}_module", targets=ir.ArrayAttr.get([ir.Attribute.parse(chip)]))
    container.attributes["tw.launch"] = ir.StringAttr.get(launch.to_json())
    with ir.InsertionPoint(container.regions[0].blocks.append()):
        external = ir.Attribute.parse("#llvm.linkage<external>")
        unsized = ir.TypeAttr.get(ir.Type.parse("!llvm.array<0 x i8>"))
        llvm.GlobalOp(unsized, ARENA_SYMBOL, external, alignment=SWIZZLE_ROWS * LINE_BYTES, addr_space=SHARED)
        signature = ir.Type.parse(f"!llvm.func<void ({', '.join(str(a.type) for a in kernel.body.arguments)})>")
        entry = llvm.LLVMFuncOp(launch.name, ir.TypeAttr.get(signature))
    attributes = entry.attributes
    attributes["gpu.kernel"] = attributes["nvvm.kernel"] = ir.UnitAttr.get()
    attributes["nvvm.maxntid"] = ir.DenseI32ArrayAttr.get([launch.threads, 1, 1])
    attributes["arg_attrs"] = ir.ArrayAttr.get(
        [ir.Attribute.parse(_TENSOR_MAP if p.kind == "map" else "{}") for p in launch.parameters]
    )
    if moves_registers or launch.shared_bytes > target.sm_shared_bytes // 2 or kernel.decision("occupancy", 0):
        # Without this, ptxas does not know a thread's registers at entry, and drops setmaxnreg. An occupancy that the
        # compiler has chosen is not worth a spill.
        attributes["nvvm.minctasm"] = ir.IntegerAttr.get(int_type(), 1)
    elif kernel.options.occupancy:
        attributes["nvvm.minctasm"] = ir.IntegerAttr.get(int_type(), kernel.options.occupancy)
    if has_long_rows:
        # This turns off LLVM's SLP vectorizer.
        attributes["passthrough"] = ir.ArrayAttr.get([ir.StringAttr.get("noimplicitfloat")])
    if launch.cluster > 1:
        attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get([launch.cluster, 1, 1])
    body = kernel.body
    end = terminator(body)
    with ir.InsertionPoint(end):
        llvm.ReturnOp()
    end.erase()
    body.append_to(entry.regions[0])
    return container
