"""A compiled kernel as a C header and a C file that need only the CUDA driver."""

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import get_args, get_type_hints

from tilewright.core.binary import Binary
from tilewright.core.dtypes import DType
from tilewright.core.files import writing
from tilewright.core.launch import (
    BOUND_UNIT,
    LONGEST_NARROW_AXIS,
    MOST_SHARING_PROGRAMS,
    WORKSPACE_BYTES,
    Argument,
    HostExpression,
    Launch,
    Parameter,
)
from tilewright.core.targets import as_target
from tilewright.runtime.cache.kernel_file import write_atomically
from tilewright.runtime.cuda import tensor_maps

_ERRORS = {
    "WRONG_GPU": "the stream's GPU is not the kind that the kernel was compiled for",
    "DOES_NOT_FIT": "the kernel does not fit on the context's SMs",
    "GRID_TOO_LARGE": "the grid has more programs than a launch can have",
    "LIST_IN_CAPTURE": "a launch with a list of tensors cannot be captured in a graph",
}
_FAULTS = {
    "MALFORMED": "has a negative or impossible extent, no memory, or does not start at a multiple of its elements",
    "NOT_DENSE": "must have a stride of 1 along its dense axis",
    "UNALIGNED": "must have an address, and strides but for the dense one, that are multiples of 16 bytes",
    "TOO_WIDE": "spans 2^31 elements or more, but the kernel was compiled for 32-bit offsets",
    "NOT_THE_SAME": "must be the same tensor as the earlier argument that it was when the kernel was compiled",
    "OVERLAPS": "is written, and may share memory with itself or with another argument",
}
_OPERATORS = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({} * {})",
    "floordiv": "floor_divide({}, {})",
    "ceildiv": "ceil_divide({}, {})",
    "min": "least({}, {})",
    "max": "greatest({}, {})",
}
_BYTES_IN_A_LINE = 24

_TYPES = """\
struct argument {
    int rank, dense_axis, same_as;
    uint32_t itemsize;
    bool aligned, wide, written;
};

/* `detail` is an axis, or the position of a recipe. */
struct parameter {
    enum kind kind;
    int argument, detail;
};

/* How to make a tensor map. Its axes run from the dense one. */
struct recipe {
    int rank, axes[5];
    cuuint32_t box[5], element_steps[5];
    int type, swizzle, bounded;
    uint64_t merged; /* a bit for each axis that counts as part of the outermost */
    bool stores, may_stream;
};
"""


def export_c(binary: Binary, grid: tuple[int, int, int] | None, takes_grid: bool, folder: Path) -> tuple[Path, Path]:
    """With neither a `grid` nor `takes_grid`, the code works the grid out. Returns the header and the C file."""
    exported = _Exported(binary, grid, takes_grid)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    header, source = folder / f"{exported.name}.h", folder / f"{exported.name}.c"
    write_atomically(header, "\n".join(exported.header()).encode())
    write_atomically(source, "\n".join(exported.source()).encode())
    return header, source


class _Exported:
    """The author's names reach the code only as identifiers with a prefix or a suffix, or as escaped strings."""

    def __init__(self, binary: Binary, grid: tuple[int, int, int] | None, takes_grid: bool) -> None:
        self._binary, self._launch, self._grid, self._takes_grid = binary, binary.launch, grid, takes_grid
        spelled = _identifier(binary.launch.name)
        self.name = spelled if spelled[:1].isalpha() else f"kernel_{spelled}"
        self._names = _distinct(f"arg_{_identifier(argument.name)}" for argument in self._launch.arguments)

    def header(self) -> Iterator[str]:
        guard = f"TILEWRIGHT_KERNEL_{self.name}"
        yield f"/* The kernel {self.name}, compiled by Tilewright for {self._launch.target}. Link with -lcuda. */\n"
        yield f"#ifndef {guard}\n#define {guard}\n"
        yield "#include <cuda.h>\n#include <stdbool.h>\n#include <stdint.h>\n"
        for rank in sorted({argument.rank for argument in self._launch.arguments if argument.kind != "scalar"}):
            yield _tensor_type(rank)
        yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
        yield "/* Checks the arguments, and puts the kernel on the stream. Any thread may call it, for any device."
        yield f" * It returns 0, a CUresult, or a negative number for a refusal. {self.name}_error says which.\n *"
        for name, argument in zip(self._names, self._launch.arguments, strict=True):
            yield f" * {name}: {self._described(argument)}"
        yield " */"
        yield f"{self._prototype()};\n"
        yield f"const char *{self.name}_error(int status);\n"
        yield "#ifdef __cplusplus\n}\n#endif\n\n#endif\n"

    def source(self) -> Iterator[str]:
        yield f'/* Written by Tilewright. It is C11. */\n\n#include "{self.name}.h"\n'
        yield "#include <stdatomic.h>\n#include <stdlib.h>\n#include <string.h>\n"
        yield _enum("kind", [kind.upper() for kind in get_args(get_type_hints(Parameter)["kind"])])
        yield _enum("fault", [*_FAULTS, "FAULTS"])
        yield _enum("error", ["NO_ERROR", *_ERRORS, "FIRST_ARGUMENT_ERROR"])
        yield _TYPES
        yield from (f"#define {name} {int(value)}" for name, value in self._constants().items())
        yield f"#define ENTRY {_string(self._launch.name)}\n"
        yield _table("struct argument ARGUMENTS", _arguments(self._launch))
        yield _table("struct parameter PARAMETERS", _parameters(self._launch))
        yield _table("struct recipe RECIPES", _recipes(self._launch))
        faults = [f"{argument.name} {text}" for argument in self._launch.arguments for text in _FAULTS.values()]
        yield _table("char *const ERRORS", map(_string, ["no error", *_ERRORS.values(), *faults]))
        cubin = self._binary.cubin
        lines = [cubin[at : at + _BYTES_IN_A_LINE] for at in range(0, len(cubin), _BYTES_IN_A_LINE)]
        yield "_Alignas(16) " + _table("unsigned char CUBIN", [",".join(map(str, line)) for line in lines])
        yield resources.files(__package__).joinpath("launcher.c").read_text(encoding="utf-8")
        yield from self._entry_points()

    def _prototype(self) -> str:
        parameters = ["CUstream stream"]
        if self._takes_grid:
            parameters += [f"uint32_t grid_{axis}" for axis in "xyz"]
        for name, argument in zip(self._names, self._launch.arguments, strict=True):
            if argument.kind == "scalar":
                parameters.append(f"{_scalar_type(argument.dtype)} {name}")
            elif argument.kind == "tensor":
                parameters.append(f"tilewright_tensor{argument.rank} {name}")
            else:
                parameters.append(f"const tilewright_tensor{argument.rank} *{name}, int32_t count_{name}")
        return f"int {self.name}_launch(\n    " + ",\n    ".join(parameters) + ")"

    def _described(self, argument: Argument) -> str:
        if argument.kind == "scalar":
            return f"the bits of a {argument.dtype}" if _comes_as_bits(argument.dtype) else str(argument.dtype)
        facts = [f"{'tensors' if argument.kind == 'list' else 'a tensor'} of {argument.dtype}"]
        if argument.written:
            facts.append("written")
        if argument.dense_axis is not None:
            facts.append(f"stride 1 along axis {argument.dense_axis}")
        if argument.aligned:
            facts.append("address and other strides in multiples of 16 bytes")
        if argument.same_as is not None:
            facts.append(f"the same as {self._names[argument.same_as]}")
        return "; ".join(facts)

    def _constants(self) -> dict[str, int]:
        launch, target = self._launch, as_target(self._launch.target)
        needs = launch.threads, self._binary.report.registers, launch.shared_bytes, launch.tmem_columns
        return {
            "CAPABILITY_MAJOR": target.capability[0],
            "CAPABILITY_MINOR": target.capability[1],
            "THREADS": launch.threads,
            "SHARED_BYTES": launch.shared_bytes,
            "CLUSTER": launch.cluster,
            "BLOCKS_PER_SM": target.resident_blocks(*needs),
            "USES_TMEM": launch.tmem_columns > 0,
            "PERSISTENT": launch.grid == "persistent" or launch.work is None,
            "DEPENDENT": launch.dependent,
            "COOPERATIVE": launch.cooperative,
            "WORKSPACE_BYTES": WORKSPACE_BYTES,
            "PROGRAM_SCRATCH_BYTES": launch.scratch_bytes,
            "MOST_SHARING_PROGRAMS": MOST_SHARING_PROGRAMS,
            "ARGUMENT_COUNT": len(launch.arguments),
            "PARAMETER_COUNT": len(launch.parameters),
            "MAP_COUNT": sum(parameter.kind == "map" for parameter in launch.parameters),
            "LONGEST_NARROW_AXIS": LONGEST_NARROW_AXIS,
            "BOUND_UNIT": BOUND_UNIT,
            "SCRATCH_BYTES": tensor_maps.SCRATCH_BYTES,
            "SCRATCH_STORE_OFFSET": tensor_maps.SCRATCH_STORE_OFFSET,
            "STREAMED_BYTES": tensor_maps.STREAMED_BYTES,
            "LAST_MISLABELLING_DRIVER": tensor_maps.LAST_MISLABELLING_DRIVER,
            "MISLABELLED_BYTES": tensor_maps.MISLABELLED_BYTES,
        }

    def _entry_points(self) -> Iterator[str]:
        values = [
            f"{{{name}, count_{name}}}" if argument.kind == "list" else f"{{&{name}, {int(argument.kind == 'tensor')}}}"
            for name, argument in zip(self._names, self._launch.arguments, strict=True)
        ]
        extents = ("grid_x", "grid_y", "grid_z") if self._takes_grid else self._grid
        grid = f"(int64_t[]){{{', '.join(map(str, extents))}}}" if extents else "NULL"
        work = "INT64_MAX" if self._launch.work is None else self._expression(self._launch.work)
        yield f"{self._prototype()} {{"
        yield f"    const value values[] = {{{', '.join(values or ['{NULL, 0}'])}}};"
        yield "    TRY(check(values));"
        yield f"    return launch(stream, values, {grid}, {work});\n}}\n"
        yield f"const char *{self.name}_error(int status) {{ return error_text(status); }}\n"

    def _expression(self, expression: HostExpression) -> str:
        if isinstance(expression, int):
            return f"INT64_C({expression})"
        kind, first, *rest = expression
        if kind == "size":
            return f"{self._names[first]}.shape[{rest[0]}]"
        if kind in ("scalar", "length"):
            return f"(int64_t){'count_' if kind == 'length' else ''}{self._names[first]}"
        return _OPERATORS[kind].format(self._expression(first), self._expression(rest[0]))


def _arguments(launch: Launch) -> Iterator[str]:
    for position, each in enumerate(launch.arguments):
        # An argument that is the same view as an earlier one is checked as that one.
        is_written = each.written or any(other.written and other.same_as == position for other in launch.arguments)
        yield _row(each.rank, each.dense_axis, each.same_as, each.dtype.itemsize, each.aligned, each.wide, is_written)


def _parameters(launch: Launch) -> Iterator[str]:
    maps = 0
    for each in launch.parameters:
        yield _row(each.kind.upper(), each.argument, maps if each.recipe else each.axis)
        maps += each.kind == "map"


def _recipes(launch: Launch) -> Iterator[str]:
    for parameter in launch.parameters:
        if recipe := parameter.recipe:
            dtype, rank = launch.arguments[parameter.argument].dtype, len(recipe.axes)
            axes, box = _row(*reversed(recipe.axes)), _row(*reversed(tensor_maps.box_of(recipe)))
            codes = tensor_maps.type_code(dtype), tensor_maps.swizzle_code(recipe)
            bounded = None if recipe.bounded is None else rank - 1 - recipe.bounded
            steps = _row(*reversed(tensor_maps.steps_of(recipe)))
            merged, streams = sum(1 << axis for axis in recipe.merged), tensor_maps.may_stream(recipe, dtype)
            yield _row(rank, axes, box, steps, *codes, bounded, merged, recipe.stores, streams)


def _row(*fields: int | str | None) -> str:
    """None is written as -1."""
    spelled = [field if isinstance(field, str) else str(-1 if field is None else int(field)) for field in fields]
    return f"{{{', '.join(spelled)}}}"


def _table(declaration: str, rows: Iterable[str]) -> str:
    # C has no empty arrays.
    body = "".join(f"    {row},\n" for row in list(rows) or ["{0}"])
    return f"static const {declaration}[] = {{\n{body}}};\n"


def _enum(name: str, members: Sequence[str]) -> str:
    return f"enum {name} {{ {', '.join(members)} }};\n"


def _tensor_type(rank: int) -> str:
    axes = f"    int64_t shape[{rank}];\n    int64_t strides[{rank}]; /* in elements */\n" if rank else ""
    guard = f"TILEWRIGHT_TENSOR{rank}"
    struct = f"typedef struct {{\n    CUdeviceptr address;\n{axes}}} tilewright_tensor{rank};"
    return f"#ifndef {guard}\n#define {guard}\n{struct}\n#endif\n"


def _comes_as_bits(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits < 32


def _scalar_type(dtype: DType) -> str:
    if _comes_as_bits(dtype):
        return f"uint{dtype.bits}_t"
    return {"float32": "float", "float64": "double", "bool": "bool"}.get(dtype.name, f"{dtype.name}_t")


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _distinct(names: Iterable[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _string(text: str) -> str:
    """Whatever could end the string or begin a trigraph is written in octal."""
    plain = re.compile(rb"[\w ,.^'\[\]-]")
    return '"' + "".join(chr(b) if plain.match(bytes([b])) else f"\\{b:03o}" for b in text.encode()) + '"'
