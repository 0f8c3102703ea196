"""Runs single instructions over edge cases and random operands, one case for each thread."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

COUNT = 512
FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def width(type):
    """Besides PTX's types, `count` is a shift or a bit position, mostly in range."""
    if type.endswith("x2"):
        return 2 * width(type[:-2])
    if type in FLOATS:
        return 8 * np.dtype(FLOATS[type]).itemsize
    return {"pred": 1, "count": 32, "tf32": 32}.get(type) or int(type[1:])


@dataclass(frozen=True)
class Case:
    """`signature` is the result's type and then the operands'."""

    opcode: str
    signature: str
    suffix: str = ""

    @property
    def types(self):
        return self.signature.split()

    def __str__(self):
        return self.opcode


def samples(type, random):
    bits = width(type)
    if type.endswith("x2"):
        return samples(type[:-2], random) | samples(type[:-2], random) << np.uint64(bits // 2)
    noise = random.integers(2**bits, size=COUNT, dtype=np.uint64)
    if type == "count":
        return noise % np.uint64(70)
    if type in FLOATS:
        info = ml_dtypes.finfo(FLOATS[type])
        edges = np.float64(
            [0, 1, 0.5, 2.5, 448, 465, 65520, 2**31, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
        )
        # Short mantissas land on the ties of narrower formats.
        short = random.integers(2 ** random.integers(1, 14, COUNT)) * 2.0 ** random.integers(-26, 4, COUNT)
        values = np.array([random.choice(edges, COUNT), short, random.lognormal(0, 2, COUNT)]) * random.choice(
            [-1, 1], COUNT
        )
        with np.errstate(all="ignore"):
            kinds = [*values.astype(FLOATS[type]).view(f"u{bits // 8}").astype(np.uint64), noise]
    else:
        edges = np.array([0, 1, 2**bits - 1, 2 ** (bits - 1), 2 ** (bits - 1) - 1], np.uint64)
        kinds = [random.choice(edges, COUNT), noise >> random.integers(bits, size=COUNT, dtype=np.uint64), noise]
    return np.choose(random.integers(len(kinds), size=COUNT), kinds)


def _register(type, position):
    return f"%x{max(width(type), 16) if type != 'pred' else 1}_{position}"


def launch_for(cases):
    """The PTX, its launch options, and its operands and results, indexed by case and then as the signature is."""
    random, data, lines = np.random.default_rng(0), np.zeros((len(cases), 5, COUNT), np.uint64), []
    for row, case in enumerate(cases):
        registers = [_register(type, position) for position, type in enumerate(case.types)]
        slots = [f"[%at+{(5 * row + position) * 8 * COUNT}]" for position in range(5)]
        for position, type in list(enumerate(case.types))[1:]:
            data[row, position] = samples(type, random)
            if type == "pred":
                lines.append(f"ld.global.b32 %t, {slots[position]}; setp.ne.b32 {registers[position]}, %t, 0;")
            else:
                lines.append(f"ld.global.b{max(width(type), 16)} {registers[position]}, {slots[position]};")
        lines.append(f"{case.opcode} {', '.join(registers)}{case.suffix};")
        if case.types[0] == "pred":
            lines.append(f"selp.b32 %t, 1, 0, {registers[0]}; st.global.b32 {slots[0]}, %t;")
        else:
            lines.append(f"st.global.b{width(case.types[0])} {slots[0]}, {registers[0]};")
    body = "\n".join(lines)
    ptx = f""".version 8.7\n.target sm_90a\n.address_size 64
        .visible .entry table(.param .u64 data) {{
        .reg .pred %x1_<5>; .reg .b16 %x16_<5>; .reg .b32 %x32_<5>, %t; .reg .b64 %x64_<5>, %at;
        ld.param.u64 %at, [data]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 8, %at;
        {body}
        ret; }}"""
    return ptx, {"grid": (1,), "block": COUNT, "args": [data]}, data
