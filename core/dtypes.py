"""The element types of tensors and tiles."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilewright.core.widths import Bits, bytes_for

Kind = Literal["bool", "int", "uint", "float"]


@dataclass(frozen=True, init=False)
class DType:
    """An element type. `name` is NumPy's and PyTorch's; `mlir` is the signless type that holds it in memory.

    Its width is given in `bits`, or as `itemsize` in whole bytes.
    """

    name: str
    kind: Kind
    bits: Bits
    mlir: str

    __match_args__ = ("name", "kind", "itemsize", "mlir")

    def __init__(
        self, name: str, kind: Kind, itemsize: int | None = None, mlir: str | None = None, *, bits: int | None = None
    ) -> None:
        # `dataclasses.replace` passes the old bits along with a new itemsize.
        bits = bits if itemsize is None else 8 * itemsize
        if bits is None or mlir is None:
            raise TypeError("a DType needs an MLIR type, and a width as bits or itemsize")
        vars(self).update(name=name, kind=kind, bits=bits, mlir=mlir)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """Release 1 pickled the fields, with the width in bytes."""
        DType.__init__(self, **fields)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is the same object, and a pickle holds only the name."""
        return as_dtype, (self.name,)

    @property
    def itemsize(self) -> int:
        """The bytes that one element takes by itself."""
        return bytes_for(1, self.bits)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.name.startswith(("bfloat", "float8", "float4")):
            import ml_dtypes  # noqa: F401  (slow to import; it teaches NumPy these names)
        return np.dtype(self.name)


bool_ = DType("bool", "bool", bits=8, mlir="i8")
int8 = DType("int8", "int", bits=8, mlir="i8")
int16 = DType("int16", "int", bits=16, mlir="i16")
int32 = DType("int32", "int", bits=32, mlir="i32")
int64 = DType("int64", "int", bits=64, mlir="i64")
uint8 = DType("uint8", "uint", bits=8, mlir="i8")
uint16 = DType("uint16", "uint", bits=16, mlir="i16")
uint32 = DType("uint32", "uint", bits=32, mlir="i32")
uint64 = DType("uint64", "uint", bits=64, mlir="i64")
float8_e4m3fn = DType("float8_e4m3fn", "float", bits=8, mlir="f8E4M3FN")
float8_e5m2 = DType("float8_e5m2", "float", bits=8, mlir="f8E5M2")
float16 = DType("float16", "float", bits=16, mlir="f16")
bfloat16 = DType("bfloat16", "float", bits=16, mlir="bf16")
float32 = DType("float32", "float", bits=32, mlir="f32")
float64 = DType("float64", "float", bits=64, mlir="f64")
float8_e8m0fnu = DType("float8_e8m0fnu", "float", bits=8, mlir="i8")

DTYPES = {value.name: value for value in list(globals().values()) if isinstance(value, DType)}
# Only tiles have this dtype. A tensor holds it as uint8, two to a byte.
float4_e2m1fn = DType("float4_e2m1fn", "float", bits=4, mlir="i8")
_NAMED = DTYPES | {float4_e2m1fn.name: float4_e2m1fn, "float4_e2m1fn_x2": uint8}


def as_dtype(value: object) -> DType:
    """The DType for one of ours, a name, or a NumPy or PyTorch dtype."""
    if isinstance(value, DType):
        return value
    name = str(value).removeprefix("torch.")
    if name not in _NAMED and isinstance(value, np.dtype | type):
        name = np.dtype(value).name
    if name not in _NAMED:
        raise TypeError(f"unsupported dtype {name}; the dtypes are {', '.join(DTYPES)}")
    return _NAMED[name]


def as_stored_dtype(value: object) -> DType:
    """The same, for the elements of a tensor."""
    if (dtype := as_dtype(value)) is float4_e2m1fn:
        raise TypeError(f"a tensor holds {dtype} as uint8, two to a byte; a kernel takes `.view(tw.{dtype})` of a tile")
    return dtype
