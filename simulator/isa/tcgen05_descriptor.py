"""The instruction descriptor of `tcgen05.mma`, and where its matrices sit in tensor memory."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilewright.simulator.operands import Array

_NARROW = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
# For each kind: its input types and its accumulator types by code, and K.
KINDS: dict[str, tuple[dict[int, str], dict[int, str], int]] = {
    "f16": ({0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}, 16),
    "tf32": ({2: "tf32"}, {1: "f32"}, 8),
    "f8f6f4": (_NARROW, {0: "f16", 1: "f32"}, 32),
    "i8": ({0: "u8", 1: "s8"}, {2: "s32"}, 32),
    "mxf8f6f4": (_NARROW, {}, 32),
    "mxf4": ({1: "e2m1"}, {}, 64),
    "mxf4nvf4": ({1: "e2m1"}, {}, 64),
}


@dataclass(frozen=True)
class Side:
    """How one of A and B is to be read."""

    type: str
    negated: bool
    mn_major: bool
    scale_byte: int


@dataclass(frozen=True)
class MmaShape:
    m: int
    n: int
    k: int
    a: Side
    b: Side
    d_type: str
    saturate: bool
    scale_type: str | None


@lru_cache(maxsize=256)
def decode_shape(bits: int, kind: str, paired: bool) -> MmaShape:
    """Raises ValueError for a descriptor that the hardware does not define."""

    def field(low: int, width: int = 1) -> int:
        return bits >> low & (1 << width) - 1

    inputs, outputs, k = KINDS[kind]
    scaled, m, n = kind.startswith("mx"), 16 * field(24, 5), 8 * field(17, 6)
    if field(2) or field(6) or (field(31) if scaled else field(23) or field(29, 3)):
        raise ValueError("a reserved bit is set, or one that only another form of the instruction has")
    if field(7, 3) not in inputs or field(10, 3) not in inputs or not (scaled or field(4, 2) in outputs):
        raise ValueError(f"a type code does not belong to .kind::{kind}")
    a = Side(inputs[field(7, 3)], bool(field(13)), bool(field(15)), field(29, 2) * scaled)
    b = Side(inputs[field(10, 3)], bool(field(14)), bool(field(16)), field(4, 2) * scaled)
    d_type = "f32" if scaled else outputs[field(4, 2)]
    heights, step = ((128, 256), 16) if paired else ((128,) if scaled else (64, 128), 8)
    if m not in heights or n % step or not step <= n <= 256:
        raise ValueError(
            f"it has M = {m} and N = {n}, but M must be one of {heights}, and N a multiple of {step} to 256"
        )
    if kind == "f16" and (a.type != b.type or (a.type, d_type) == ("bf16", "f16")):
        raise ValueError(f"{a.type} times {b.type} cannot give {d_type}")
    if any(side.mn_major and side.type in ("e2m1", "e2m3", "e3m2") for side in (a, b)):
        raise ValueError("4-bit and 6-bit operands must be K-major")
    if (a.negated or b.negated) if kind == "i8" else field(3):
        raise ValueError("only integers saturate, and only floats can be negated")
    scale_type = ("ue8m0" if field(23) else "e4m3") if scaled else None
    return MmaShape(m, n, k, a, b, d_type, bool(field(3)), scale_type)


def accumulator_parts(m: int, n: int, paired: bool) -> list[tuple[Array, slice]]:
    """For one block: the lanes of its rows of D, and the range of N that those lanes hold from column 0 on."""
    rows = np.arange(m // 2 if paired else m)
    if len(rows) == 128:
        return [(rows, slice(0, n))]
    if paired:
        return [(rows, slice(0, n // 2)), (rows + 64, slice(n // 2, n))]
    return [(32 * (rows // 16) + rows % 16, slice(0, n))]
