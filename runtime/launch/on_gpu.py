"""A checked call as the numbers that the driver takes. They may be symbols, so nothing here acts but by `perform`."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.core.dtypes import DType
from tilewright.core.launch import Argument, Parameter
from tilewright.runtime.arrays.members import as_members
from tilewright.runtime.arrays.packed import Packed, Table
from tilewright.runtime.cuda.contexts import Context
from tilewright.runtime.cuda.gpu import Gpu
from tilewright.runtime.cuda.kernels import GpuKernel, ListTable
from tilewright.runtime.cuda.tensor_maps import MapFamily, map_address, map_geometry, map_numbers
from tilewright.runtime.launch.arguments import length_of
from tilewright.runtime.launch.call import Call
from tilewright.runtime.launch.grid import programs
from tilewright.runtime.launch.specialize import passed_strides
from tilewright.runtime.symbolic.symbols import apply, item

# It calls an object's method with some arguments, now or in generated code.
Perform = Callable[..., Any]

_FLOAT32 = struct.Struct("<f")
# `struct` refuses a float that would become infinite, which is somewhat more than this.
_SAFE_FLOAT32 = 3e38


def at_once(owner: object, method: str, *args: Any) -> Any:
    return getattr(owner, method)(*args)


def launch_on_gpu(
    call: Call, gpu: Gpu, context: Context, stream: int, is_current: bool = False, perform: Perform = at_once
) -> None:
    """`is_current` says that the caller has just found the context to be the current one."""
    binary = call.executable._binary
    kernel = GpuKernel(call.executable, binary, gpu, context)
    grid = programs(binary, call.values, call.grid, kernel.resident)
    if 0 in grid:
        return
    parameters = binary.launch.parameters
    lists = [each.argument for each in parameters if each.kind == "table"]
    tables = tuple([_table(call.arguments[position], call.values[position]) for position in lists])
    uploaded = perform(kernel, "upload", tables, stream) if tables else None

    addresses, sizes = [], []
    for parameter in parameters:
        if parameter.kind == "workspace":
            workspace = perform(kernel, "workspace", stream, grid[0], is_current)
            addresses.append(item(workspace, 0))
            continue
        argument = call.arguments[parameter.argument]
        value: Any = call.values[parameter.argument]
        if parameter.kind == "pointer":
            addresses.append(value.address)
        elif parameter.kind == "table":
            addresses.append(item(uploaded, lists.index(parameter.argument)))
        elif not parameter.recipe:
            sizes.append(_word(parameter, argument, value))
    maps = [each for family in kernel.families for each in _mapped(family, call, context)]
    packed = apply(kernel.sizes.pack, *sizes, *kernel.configuration(grid))
    perform(kernel, "launch", (*addresses, *maps, packed, stream), is_current)


def _mapped(family: MapFamily, call: Call, context: Context) -> tuple[int, bytes]:
    """The address and the numbers that a family of tensor maps is made from."""
    tensor: Any = call.values[family.argument]
    strides = passed_strides(tensor.shape, tensor.strides, call.arguments[family.argument].dense_axis)
    geometry = map_geometry(family.recipe, family.dtype, tensor.shape, strides)
    numbers = apply(family.numbers.pack, *map_numbers(family.recipe, family.dtype, geometry))
    return map_address(context, family.recipe, geometry, tensor.address), numbers


def _word(parameter: Parameter, argument: Argument, value: Any) -> Any:
    if parameter.kind == "size":
        return value.shape[parameter.axis]
    if parameter.kind == "stride":
        return passed_strides(value.shape, value.strides, argument.dense_axis)[parameter.axis]
    if parameter.kind == "length":
        return length_of(value)
    if not argument.dtype.is_float:
        return value if isinstance(value, int) else apply(int, value)
    if argument.dtype.name == "float32" and isinstance(value, float) and -_SAFE_FLOAT32 < value < _SAFE_FLOAT32:
        return apply(_FLOAT32.pack, value)
    return apply(_float_bytes(argument.dtype), value)


@functools.cache
def _float_bytes(dtype: DType) -> Callable[[Any], bytes]:
    if dtype.bits == 64:
        return struct.Struct("<d").pack
    element = dtype.numpy.type

    def converted(value: Any) -> bytes:
        if type(value) is element:
            return value.tobytes()  # type: ignore[no-any-return]
        with np.errstate(over="ignore"):
            return element(value).tobytes()  # type: ignore[no-any-return]

    return converted


def _table(argument: Argument, value: Any) -> ListTable:
    width = 1 + 2 * argument.rank
    if isinstance(value, Packed):
        rows = apply(Table.kernel_rows, value._table, argument.dtype.itemsize, argument.dense_axis)
        return ListTable(rows, width, value._storage.address)
    members = as_members(value)
    return ListTable(apply(_rows, members.shapes, members.strides, argument.dense_axis), width, members.addresses)


@functools.lru_cache(32)
def _rows(shapes: Sequence[Any], strides: Sequence[Any], dense_axis: int | None) -> bytes:
    """A list's table, with no addresses yet."""
    return b"".join([_row(shape, steps, dense_axis) for shape, steps in zip(shapes, strides, strict=True)])


@functools.lru_cache(4096)
def _row(shape: Sequence[int], strides: Sequence[int], dense_axis: int | None) -> bytes:
    return struct.pack(f"<8x{2 * len(shape)}q", *shape, *passed_strides(shape, strides, dense_axis))
