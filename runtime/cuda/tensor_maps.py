"""TMA tensor maps: their geometry, from a recipe and a tensor, and their encoding by the driver."""

import ctypes
import functools
import struct
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.core.dtypes import DType
from tilewright.core.errors import LaunchError
from tilewright.core.launch import BOUND_UNIT, Launch, MapRecipe
from tilewright.runtime.cuda.contexts import Context
from tilewright.runtime.cuda.driver import call, cu, entry_point, failure, pointer_to

MAP_BYTES = 128
SCRATCH_BYTES = 16
# The scratch memory has zeros for hollow maps to load, and this far on, room for them to store.
SCRATCH_STORE_OFFSET = 256
# DRAM reads a line faster together with its neighbour. That delays the first, which a smaller tensor would feel.
STREAMED_BYTES = 32 << 20
# Up to this version the driver can set bit 85 in the map of a tensor under this size, which can fault on Blackwell.
# CUTLASS and Triton clear it under the same conditions.
LAST_MISLABELLING_DRIVER, MISLABELLED_BYTES = 13_010, 128 << 10

_TYPED = ("int32", "int64", "float16", "bfloat16", "float32", "float64")
_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}
# The code for two lines is the next.
_ONE_LINE = cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B.value
_NO_INTERLEAVE = cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE.value
_NO_FILL = cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE.value


class MapGeometry(NamedTuple):
    """A map apart from its tensor's address. Axes run from the outermost to the dense one, and strides count bytes.

    It reaches `span` bytes from the tensor's address. A map cannot be empty, so where the tensor has nothing for it to
    reach, it is `hollow`: it covers SCRATCH_BYTES of private memory, which are zeros if it serves loads.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    span: int = SCRATCH_BYTES
    hollow: bool = False


def box_of(recipe: MapRecipe) -> tuple[int, ...]:
    """As the hardware counts it, with the elements that it skips."""
    box = recipe.box if recipe.bounded is None else (1, 1, *recipe.box)
    return tuple(extent * step for extent, step in zip(box, steps_of(recipe), strict=True))


def steps_of(recipe: MapRecipe) -> tuple[int, ...]:
    steps = recipe.steps or (1,) * len(recipe.box)
    return steps if recipe.bounded is None else (1, 1, *steps)


def map_geometry(recipe: MapRecipe, dtype: DType, shape: Sequence[int], strides: Sequence[int]) -> MapGeometry:
    """The map that `recipe` asks for, of a tensor whose `strides` count elements."""
    size, box = dtype.itemsize, box_of(recipe)
    extents, steps = [shape[axis] for axis in recipe.axes], [strides[axis] for axis in recipe.axes]
    if recipe.merged:
        reach = sum((shape[axis] - 1) * strides[axis] for axis in (recipe.axes[0], *recipe.merged))
        extents[0], steps[0] = reach // (16 // size) + 1, 16 // size
    span = (sum((extent - 1) * step for extent, step in zip(extents, steps, strict=True)) + 1) * size
    steps = [step * size for step in steps]
    if recipe.stores:
        extents[-1] -= extents[-1] % (16 // size)
    if recipe.bounded is not None:
        extent, step = extents[recipe.bounded], steps[recipe.bounded]
        units = -(-extent // BOUND_UNIT)
        extents[recipe.bounded] = units * BOUND_UNIT
        extents = [BOUND_UNIT + 1, extent + 1, *extents]
        steps = [2**64 // BOUND_UNIT - units * step, step, *steps]
    if 0 in extents or 0 in shape:
        outer = len(extents) - 1
        return MapGeometry((*[1] * outer, SCRATCH_BYTES // size), (*[SCRATCH_BYTES] * outer, size), box, hollow=True)
    return MapGeometry(tuple(extents), tuple(steps), box, span)


def may_stream(recipe: MapRecipe, dtype: DType) -> bool:
    """Whether the map of a large tensor should fetch lines in pairs."""
    return recipe.box[-1] * dtype.itemsize >= 128 and not recipe.stores


def type_code(dtype: DType) -> int:
    name = dtype.name.upper() if dtype.name in _TYPED else f"UINT{dtype.bits}"
    return int(getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}").value)


def swizzle_code(recipe: MapRecipe) -> int:
    return int(getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{_SWIZZLES[recipe.swizzle]}").value)


def map_address(context: Context, recipe: MapRecipe, geometry: MapGeometry, address: int) -> int:
    return _scratch(context) + SCRATCH_STORE_OFFSET * recipe.stores if geometry.hollow else address


class MapFamily(NamedTuple):
    """The maps of one argument that differ only in their boxes, and so are made from the same address and numbers."""

    argument: int
    dtype: DType
    # Each map's recipe, by its position among the kernel's parameters.
    recipes: dict[int, MapRecipe]

    @property
    def recipe(self) -> MapRecipe:
        return next(iter(self.recipes.values()))

    @property
    def numbers(self) -> struct.Struct:
        """It packs `map_numbers`."""
        return _numbers_struct(len(box_of(self.recipe)))


@functools.cache
def _numbers_struct(rank: int) -> struct.Struct:
    """Tensors that lie alike then share one call of it. The padding gives a map of one axis a stride to point at."""
    return struct.Struct(f"<ii{2 * rank - 1}Q8x")


def map_families(launch: Launch) -> list[MapFamily]:
    families: dict[Hashable, MapFamily] = {}
    for position, parameter in enumerate(launch.parameters):
        if recipe := parameter.recipe:
            argument, dtype = parameter.argument, launch.arguments[parameter.argument].dtype
            key = argument, replace(recipe, box=(), steps=None, swizzle=0), may_stream(recipe, dtype)
            families.setdefault(key, MapFamily(argument, dtype, {})).recipes[position] = recipe
    return list(families.values())


def map_numbers(recipe: MapRecipe, dtype: DType, geometry: MapGeometry) -> list[int]:
    """What else varies in a map: its promotion to L2, whether to mend it, its extents and its strides.

    The driver counts axes from the dense one, and takes no stride for that.
    """
    streams = may_stream(recipe, dtype) and geometry.span >= STREAMED_BYTES
    is_mislabelled = _driver_version() <= LAST_MISLABELLING_DRIVER and geometry.span < MISLABELLED_BYTES
    return [_ONE_LINE + streams, is_mislabelled, *reversed(geometry.shape), *reversed(geometry.strides[:-1])]


class Encoder:
    """Has the driver write a family's maps at `places`, from the address and the `map_numbers` that it then finds.

    Each of `encodings` writes a whole map, and each of `moves` only its address, which is quicker. They need a current
    context, and give a status.
    """

    def __init__(self, family: MapFamily, places: Sequence[int], address_at: int, numbers_at: int) -> None:
        # The bindings' wrappers do not give the driver the aligned memory that it asks for.
        encode = entry_point("cuTensorMapEncodeTiled", ctypes.PYFUNCTYPE)
        move = entry_point("cuTensorMapReplaceAddress", ctypes.PYFUNCTYPE)
        rank, extents_at = len(box_of(family.recipe)), numbers_at + 8
        address, promotion = ctypes.c_void_p.from_address(address_at), ctypes.c_int.from_address(numbers_at)
        tensor = type_code(family.dtype), rank, address, pointer_to(extents_at), pointer_to(extents_at + 8 * rank)
        maps = [pointer_to(place) for place in places]
        self.encodings = [
            functools.partial(encode, each, *tensor, *_tiling(recipe), promotion, _NO_FILL)
            for each, recipe in zip(maps, family.recipes.values(), strict=True)
        ]
        self.moves = [functools.partial(move, each, address) for each in maps]
        self.is_mislabelled = ctypes.c_int.from_address(numbers_at + 4)
        self._second_words = [ctypes.c_uint64.from_address(place + 8) for place in places]
        self._family = family

    def mend(self) -> None:
        for word in self._second_words:
            word.value &= ~(1 << 21)

    def failure(self, status: int) -> LaunchError:
        recipes = " or ".join(map(str, self._family.recipes.values()))
        return failure(f"encoding a tensor map for {recipes}", cu.CUresult(status))


def _tiling(recipe: MapRecipe) -> tuple[object, ...]:
    """The arguments of `cuTensorMapEncodeTiled` from the box to the swizzle."""
    return _axes_array(box_of(recipe)), _axes_array(steps_of(recipe)), _NO_INTERLEAVE, swizzle_code(recipe)


@functools.cache
def _axes_array(numbers: tuple[int, ...]) -> object:
    return ctypes.byref((ctypes.c_uint32 * len(numbers))(*reversed(numbers)))


@functools.cache
def _driver_version() -> int:
    return int(call(cu.cuDriverGetVersion))


@functools.cache
def _scratch(context: Context) -> int:
    with context.active(), context.side_stream() as side:
        address = int(call(cu.cuMemAlloc, 2 * SCRATCH_STORE_OFFSET))
        call(cu.cuMemsetD8Async, address, 0, 2 * SCRATCH_STORE_OFFSET, side)
        call(cu.cuStreamSynchronize, side)
    return address
