"""The dialect's types, and the constraints that ops put on types.

A tile is a builtin tensor with a static shape. From the `async` stage on, its encoding is its register layout.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from tilewright.core.dtypes import DTYPES
from tilewright.core.errors import CompileError
from tilewright.core.widths import Bits, bytes_for, elements_in
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.layouts.shared import SharedLayout
from tilewright.dialect.layouts.tmem import ScaleLayout, TmemLayout

# Each type's number of parameters, and its entry in the reference.
TYPES = {
    "global": (1, "A tensor in global memory, or a view of one: `!tw.global<tensor<?x?xbf16>>`."),
    "list": (1, "A list of tensors of one rank and element type: `!tw.list<tensor<?x?xf16>>`."),
    "shared": (
        2,
        "A buffer in shared memory: `!tw.shared<tensor<128x64xbf16>, {dense = 1, width = 64, swizzle = 128}>`. "
        "By default the last axis is dense, one panel holds all of it, and there is no swizzle.",
    ),
    "tmem": (
        2,
        "A buffer in tensor memory: `!tw.tmem<tensor<128x256xf32>, {}>`. Axis 0 is lanes. A role of one to three warps "
        "reaches fewer lanes, which `{quarters = 1}` says. With `{scales = 1}` it holds block scales, as rows by "
        "blocks, and only `tw.copy_scales` fills it.",
    ),
    "region": (0, "The columns of one `tcgen05.alloc`."),
    "ring": (0, "A queue of slots from one role to another."),
    "slot": (0, "One use of a ring: the right to touch one copy of each of its buffers."),
}
# What an element takes in memory. A boolean takes a byte.
ELEMENT_BITS = {dtype.mlir: dtype.bits for dtype in DTYPES.values()} | {"i1": Bits(8)}


@dataclass(frozen=True)
class Memory:
    """A `!tw.global`, `!tw.list`, `!tw.shared` or `!tw.tmem` type, taken apart. A global shape is empty."""

    space: str
    rank: int
    shape: tuple[int, ...]
    element_name: str
    shared: SharedLayout | None = None
    tmem: TmemLayout | None = None

    @property
    def element(self) -> ir.Type:
        return ir.Type.parse(self.element_name)

    @property
    def bits(self) -> Bits:
        return ELEMENT_BITS[self.element_name]

    @property
    def layout(self) -> SharedLayout:
        assert self.shared, "only shared memory has a byte layout"
        return self.shared

    @property
    def cells(self) -> TmemLayout:
        assert self.tmem, "only TMem has cells"
        return self.tmem

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} {self.element_name}"


def memory_of(typed: ir.Value | ir.Type) -> Memory:
    memory = _take_apart(_type(typed))
    assert memory, f"{_type(typed)} is not a memory type"
    return memory


def space_of(typed: ir.Value | ir.Type) -> str | None:
    """Which kind of memory a type names, if it is a well-formed memory type."""
    memory = _take_apart(_type(typed))
    return memory.space if memory else None


# Printing a type is slow. This cache is small because each entry keeps its context alive.
@functools.lru_cache(maxsize=64)
def _take_apart(of_type: ir.Type) -> Memory | None:
    return _parse_memory(str(of_type))


@functools.lru_cache(maxsize=4096)
def _parse_memory(text: str) -> Memory | None:
    # IRDL types have no accessors for their parameters, so these are read from the printed form.
    space, _, parameters = text.removeprefix("!tw.").partition("<")
    if not text.startswith("!tw.") or space not in ("global", "list", "shared", "tmem"):
        return None
    first, *options = ir.Attribute.parse(f"[{parameters[:-1]}]")
    tensor = first.value if isinstance(first, ir.TypeAttr) else None
    if not isinstance(tensor, ir.RankedTensorType) or str(tensor.element_type) not in ELEMENT_BITS:
        return None
    element, shape = str(tensor.element_type), tuple(tensor.shape)
    if space in ("global", "list"):
        return Memory(space, tensor.rank, (), element)
    if not is_tile(tensor):
        return None
    if not isinstance(options[0], ir.DictAttr) or not all(isinstance(e.attr, ir.IntegerAttr) for e in options[0]):
        return None
    given = {entry.name: entry.attr.value for entry in options[0]}
    if space == "tmem":
        cells = _tmem_layout(shape, ELEMENT_BITS[element], given)
        return Memory(space, tensor.rank, shape, element, tmem=cells) if cells else None
    layout = _shared_layout(shape, ELEMENT_BITS[element], given)
    return Memory(space, tensor.rank, shape, element, shared=layout) if layout else None


def _tmem_layout(shape: tuple[int, ...], bits: Bits, given: dict[str, int]) -> TmemLayout | None:
    cells = (ScaleLayout if given.get("scales") else TmemLayout)(shape, bits, given.get("quarters", 4))
    return cells if cells.is_valid() and given.keys() <= {"quarters", "scales"} else None


def _shared_layout(shape: tuple[int, ...], bits: Bits, given: dict[str, int]) -> SharedLayout | None:
    dense, swizzle = given.get("dense", len(shape) - 1), given.get("swizzle", 0)
    default_width = elements_in(swizzle, bits) or shape[dense % len(shape)]
    layout = SharedLayout(shape, bits, dense, given.get("width", default_width), swizzle)
    return layout if layout.is_valid() and given.keys() <= {"dense", "width", "swizzle"} else None


def global_type(rank: int, element: ir.Type) -> ir.Type:
    return ir.Type.parse(f"!tw.global<tensor<{'?x' * rank}{element}>>")


def list_type(rank: int, element: ir.Type) -> ir.Type:
    return ir.Type.parse(f"!tw.list<tensor<{'?x' * rank}{element}>>")


def shared_type(shape: Sequence[int], element: ir.Type, layout: SharedLayout | None = None) -> ir.Type:
    options = []
    if layout and layout.dense != len(shape) - 1:
        options.append(f"dense = {layout.dense}")
    if layout and layout.swizzle:
        options.append(f"swizzle = {layout.swizzle}")
    elif layout and layout.width != shape[layout.dense]:
        options.append(f"width = {layout.width}")
    return ir.Type.parse(f"!tw.shared<{tile_type(shape, element)}, {{{', '.join(options)}}}>")


def tmem_type(shape: Sequence[int], element: ir.Type, quarters: int = 4) -> ir.Type:
    options = "" if quarters == 4 else f"quarters = {quarters}"
    return ir.Type.parse(f"!tw.tmem<{tile_type(shape, element)}, {{{options}}}>")


def scales_type(shape: Sequence[int], element: ir.Type) -> ir.Type:
    return ir.Type.parse(f"!tw.tmem<{tile_type(shape, element)}, {{scales = 1}}>")


def holds_scales(typed: ir.Value | ir.Type) -> bool:
    return space_of(typed) == "tmem" and isinstance(memory_of(typed).cells, ScaleLayout)


def token_type(name: str) -> ir.Type:
    """One of the types without parameters: a ring, a slot or a region."""
    return ir.Type.parse(f"!tw.{name}")


def int_type(bits: int = 32) -> ir.Type:
    integer: ir.Type = ir.IntegerType.get_signless(bits)
    return integer


def tile_type(shape: Sequence[int], element: ir.Type, layout: Layout | None = None) -> ir.Type:
    encoding = ir.StringAttr.get(str(layout)) if layout else None
    tile: ir.Type = ir.RankedTensorType.get(list(shape), element, encoding)
    return tile


def laid_out(tile: ir.Value, layout: Layout) -> ir.Type:
    """The type of a tile in another layout."""
    return tile_type(shape_of(tile), element_of(tile), layout)


def _type(typed: ir.Value | ir.Type) -> ir.Type:
    return typed.type if isinstance(typed, ir.Value) else typed


def is_tile(typed: ir.Value | ir.Type) -> bool:
    tensor = _type(typed)
    return isinstance(tensor, ir.RankedTensorType) and tensor.rank > 0 and min(tensor.shape) > 0


def is_scalar(typed: ir.Value | ir.Type) -> bool:
    return str(_type(typed)) in ELEMENT_BITS


def shape_of(typed: ir.Value | ir.Type) -> tuple[int, ...]:
    """The shape of a tile or an on-chip buffer. A scalar's is empty."""
    shaped = _type(typed)
    if isinstance(shaped, ir.RankedTensorType):
        return tuple(shaped.shape)
    return memory_of(shaped).shape if space_of(shaped) else ()


def element_of(typed: ir.Value | ir.Type) -> ir.Type:
    shaped = _type(typed)
    if isinstance(shaped, ir.ShapedType):
        element: ir.Type = shaped.element_type
        return element
    is_number = isinstance(shaped, ir.IntegerType | ir.FloatType)
    return shaped if is_number or not space_of(shaped) else memory_of(shaped).element


def bits_of(typed: ir.Value | ir.Type) -> Bits:
    """The width of an element in memory."""
    return ELEMENT_BITS[str(element_of(typed))]


def bytes_of(typed: ir.Value | ir.Type) -> int:
    return bytes_for(math.prod(shape_of(typed)), bits_of(typed))


def layout_of(typed: ir.Value | ir.Type) -> Layout:
    if (encoding := _type(typed).encoding) is None:
        raise CompileError(f"{_type(typed)} has no layout yet", help="run --assign-layouts first")
    return Layout.parse(encoding.value)


@dataclass(frozen=True)
class Constraint:
    """A set of types. `irdl_base` is the one base type that they share, if there is one."""

    description: str
    accepts: Callable[[ir.Type], bool]
    irdl_base: str | None = None

    def __str__(self) -> str:
        return self.description

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(f"{self} or {other}", lambda t: self.accepts(t) or other.accepts(t))


def _memory(space: str, description: str) -> Constraint:
    return Constraint(description, lambda t: space_of(t) == space, f"@tw::@{space}")


def _token(name: str) -> Constraint:
    return Constraint(f"a {name}", lambda t: str(t) == f"!tw.{name}", f"@tw::@{name}")


INDEX = Constraint("an i32 or i64", lambda t: str(t) in ("i32", "i64"), '"!builtin.integer"')
BOOL = Constraint("an i1", lambda t: str(t) == "i1", '"!builtin.integer"')
SCALAR = Constraint("a scalar", is_scalar)
TILE = Constraint("a tile", lambda t: is_tile(t) and is_scalar(t.element_type), '"!builtin.tensor"')
GLOBAL = _memory("global", "a tensor")
LIST = _memory("list", "a list of tensors")
SHARED = _memory("shared", "a shared buffer")
TMEM = Constraint("a TMem buffer", lambda t: space_of(t) == "tmem" and not holds_scales(t), "@tw::@tmem")
SCALES = Constraint("a TMem buffer of scales", holds_scales, "@tw::@tmem")
ANY_TMEM = _memory("tmem", "a TMem buffer")
RING, SLOT, REGION = _token("ring"), _token("slot"), _token("region")
