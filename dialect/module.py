"""A module of `tw` IR: its context, its format version and stage, and the kernel function in it."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from mlir import ir
from mlir.dialects import func, irdl

from tilewright.core.dtypes import DTYPES, DType
from tilewright.core.launch import Argument, HostExpression
from tilewright.core.schedule import SCHEDULE_OPTIONS, Options
from tilewright.core.targets import TARGETS
from tilewright.dialect.attributes import integer
from tilewright.dialect.declare import OPS, Stage
from tilewright.dialect.irdl import irdl_text
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import element_of, global_type, is_scalar, list_type, memory_of, space_of


def _listed(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


FORMAT_VERSION = 2
# The attributes that the dialect puts on upstream's ops, by what holds them.
ATTRIBUTES = {
    "module": {
        "tw.version": "the format version",
        "tw.stage": f"one of {_listed(Stage)}",
        "tw.passes": "between two stages, the standard passes that have run since the first",
        "tw.target": f"one of {_listed(TARGETS)}",
    },
    "kernel": {
        "tw.options": f"a dictionary that fixes any of {_listed(SCHEDULE_OPTIONS)}",
        "tw.warps": "the number of compute warps",
        "tw.block_warps": "the number of warps in a block, if that is more than its roles need",
        "tw.cluster": "the number of blocks in a cluster",
        "tw.tiles": "2 if a block works on two tiles at once",
        "tw.frugality": "how far the schedule has stepped down to fit in on-chip memory",
        "tw.occupancy": "how many blocks of an SM the rings leave room for, if the compiler has chosen that",
        "tw.tile_registers": "the most registers that a thread's tiles take in a planned loop",
        "tw.remarks": "what the passes decided, as pairs of a text and a location",
    },
    "argument": {
        "tw.name": "the name that messages use",
        "tw.dtype": "the dtype's name, if it is unsigned or `bool`",
        "tw.dense": "the axis whose stride is one element",
        "tw.aligned": "a flag: the address and the other strides are multiples of 16 bytes, as TMA needs",
        "tw.wide": "a flag: sizes, strides and offsets are 64-bit",
        "tw.flattened": "a flag: the list's members have any rank, and the host views each as 1-D",
        "tw.shape": "the shape that the host checks: for each axis a number, or `[argument, axis]` for that size",
        "tw.temporary": "a flag: the host allocates the tensor, which has a `tw.shape`",
        "tw.same_as": "the position of an earlier argument that is exactly the same view",
    },
    "role": {
        "tw.role": "its name",
        "tw.warps": "`array<i64: first, count>`",
        "tw.leader": "a flag: it runs only in the first block of a cluster",
    },
    "statement": {
        "tw.place": "between `plan-loops` and `reorder-loops`, its position in its loop",
        "tw.late": "a flag: it runs beside the other statements of the next iteration",
    },
    "gpu.module": {
        "tw.launch": "at the `nvvm` stage, the launch description as JSON",
    },
}
_MODULES_PER_CONTEXT = 32
_local, _uses = threading.local(), itertools.count()


def new_context() -> ir.Context:
    """A context with the `tw` dialect loaded. It has no threads of its own, so it survives a fork."""
    context = ir.Context()
    context.enable_multithreading(False)
    with context:
        irdl.load_dialects(ir.Module.parse(irdl_text()))
    return context


def reused_context() -> ir.Context:
    """This thread's context. Making one is slow, and one never frees its types, so each serves a few modules."""
    # A plug-in may have declared an op since.
    if next(_uses) % _MODULES_PER_CONTEXT == 0 or getattr(_local, "op_count", None) != len(OPS):
        _local.context, _local.op_count = new_context(), len(OPS)
    return _local.context


def new_module() -> ir.Module:
    """An empty module at the `tile` stage."""
    module = ir.Module.create()
    module.operation.attributes["tw.version"] = integer(FORMAT_VERSION)
    set_stage(module.operation, Stage.TILE)
    return module


def set_stage(module: ir.Operation, stage: Stage) -> None:
    module.attributes["tw.stage"] = ir.StringAttr.get(str(stage))


def version_of(module: ir.Operation) -> int:
    """A module's format version, which this release can read. One that names none may date from version 1."""
    if "tw.version" not in module.attributes:
        return 1
    version = getattr(module.attributes["tw.version"], "value", 0)
    if version not in range(1, FORMAT_VERSION + 1):
        message = f"this module has format version {version}, and this release reads versions 1 to {FORMAT_VERSION}"
        raise error_at(module, message, help="upgrade Tilewright")
    return int(version)


def stage_of(module: ir.Operation) -> Stage | None:
    """The stage that a module says it is at, after checking that this release can read it."""
    version_of(module)
    if "tw.stage" not in module.attributes:
        return None
    name = getattr(module.attributes["tw.stage"], "value", None)
    if str(name) not in map(str, Stage):
        raise error_at(module, f"tw.stage must be one of {', '.join(map(str, Stage))}")
    return Stage[str(name).upper()]


def new_kernel(name: str, arguments: Sequence[Argument], options: Options) -> func.FuncOp:
    """A kernel function with an empty body. A bool is an i8, in memory and as a scalar argument."""
    kernel = func.FuncOp(name, ([_argument_type(argument) for argument in arguments], []))
    kernel.add_entry_block()
    describe_arguments(kernel, arguments)
    if fixed := options.fixed():
        kernel.attributes["tw.options"] = ir.DictAttr.get({key: integer(value) for key, value in fixed.items()})
    return kernel


def describe_arguments(kernel: func.FuncOp, arguments: Sequence[Argument]) -> None:
    kernel.arg_attrs = [_argument_attributes(argument) for argument in arguments]


def _argument_type(argument: Argument) -> ir.Type:
    element = ir.Type.parse(argument.dtype.mlir)
    if argument.kind == "scalar":
        return element
    return (global_type if argument.kind == "tensor" else list_type)(argument.rank, element)


def _argument_attributes(argument: Argument) -> ir.DictAttr:
    entries = {"tw.name": ir.StringAttr.get(argument.name)}
    if argument.dtype.kind in ("uint", "bool"):
        entries["tw.dtype"] = ir.StringAttr.get(argument.dtype.name)
    numbers = {"tw.dense": argument.dense_axis, "tw.same_as": argument.same_as}
    entries |= {key: integer(value) for key, value in numbers.items() if value is not None}
    flags = {"tw.aligned": argument.aligned, "tw.wide": argument.wide, "tw.flattened": argument.flattened}
    flags["tw.temporary"] = argument.temporary
    entries |= {key: ir.UnitAttr.get() for key, is_set in flags.items() if is_set}
    if argument.shape is not None:
        sizes = [size if isinstance(size, int) else list(size[1:]) for size in argument.shape]
        entries["tw.shape"] = ir.Attribute.parse(str(sizes))
    return ir.DictAttr.get(entries)


def arguments_of(kernel: func.FuncOp) -> list[Argument]:
    """What a kernel assumes about its arguments. `read` and `written` are left for an analysis to fill in."""
    attributes = list(kernel.attributes["arg_attrs"]) if "arg_attrs" in kernel.attributes else None
    return [_argument(kernel, at, attributes[at] if attributes else ()) for at in range(len(kernel.arguments))]


def _argument(kernel: func.FuncOp, position: int, attributes: Iterable[ir.NamedAttribute]) -> Argument:
    # A flag has no value.
    given = {entry.name: getattr(entry.attr, "value", True) for entry in attributes}
    value = kernel.arguments[position]
    space, dtype = space_of(value), _dtype(element_of(value), given.get("tw.dtype"))
    if dtype is None or not (space in ("global", "list") or is_scalar(value)):
        raise error_at(kernel, f"argument {position} must be a tensor, a list or a scalar of a supported dtype")
    rank = memory_of(value).rank if space else 0
    dense, same_as = given.get("tw.dense"), given.get("tw.same_as")
    if dense not in (None, *range(rank)) or ("tw.aligned" in given and dense is None):
        raise error_at(kernel, f"argument {position}: tw.dense must be an axis, and tw.aligned needs it")
    if same_as not in (None, *range(position)):
        raise error_at(kernel, f"argument {position}: tw.same_as must be the position of an earlier argument")
    shapes = (_shape(kernel, position, entry.attr, rank) for entry in attributes if entry.name == "tw.shape")
    if (shape := next(shapes, None)) is None and "tw.temporary" in given:
        raise error_at(kernel, f"argument {position}: tw.temporary needs a tw.shape")
    return Argument(
        name=str(given.get("tw.name", f"arg{position}")),
        kind="scalar" if space is None else "list" if space == "list" else "tensor",
        dtype=dtype,
        rank=rank,
        dense_axis=dense,
        aligned="tw.aligned" in given,
        wide="tw.wide" in given,
        same_as=same_as,
        flattened="tw.flattened" in given,
        shape=shape,
        temporary="tw.temporary" in given,
    )


def _shape(kernel: func.FuncOp, position: int, listed: ir.Attribute, rank: int) -> tuple[HostExpression, ...]:
    def size(entry: Any) -> HostExpression:
        if isinstance(entry, ir.IntegerAttr) and entry.value >= 0:
            return int(entry.value)
        other, axis = (int(number.value) for number in entry)
        if min(other, axis) < 0 or axis >= memory_of(kernel.arguments[other]).rank:
            raise ValueError
        return "size", other, axis

    with contextlib.suppress(TypeError, ValueError, AttributeError, IndexError, AssertionError):
        if len(shape := tuple(map(size, ir.ArrayAttr(listed)))) == rank:
            return shape
    raise error_at(kernel, f"argument {position}: tw.shape needs a number or an [argument, axis] for each axis")


def _dtype(element: ir.Type, name: object) -> DType | None:
    """MLIR's integers have no sign, so one that is not named is taken as signed."""
    fitting = [dtype for dtype in DTYPES.values() if dtype.mlir == str(element)]
    if name is None:
        return next((dtype for dtype in fitting if dtype.kind != "bool"), None)
    return next((dtype for dtype in fitting if dtype.name == name), None)


def options_of(kernel: func.FuncOp) -> Options:
    try:
        entries = kernel.attributes["tw.options"] if "tw.options" in kernel.attributes else ()  # noqa: SIM401
        return Options(**{entry.name: entry.attr.value for entry in entries})
    except (TypeError, ValueError, AttributeError) as error:
        raise error_at(kernel, f"tw.options is invalid: {error}") from None


def to_text(module: ir.Module) -> str:
    """The module as text that parses back, with its source locations. `printing` has the form for people."""
    return str(module.operation.get_asm(enable_debug_info=True, use_name_loc_as_prefix=True))
