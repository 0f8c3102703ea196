"""What `tilewright explain`, `compile` and `run` do."""

import ast
import contextlib
import re
import runpy
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiled import Compiled, load_kernel
from tilewright.core.dtypes import DTYPES, DType
from tilewright.core.launch import Argument
from tilewright.kernel import OPTION_NAMES, Kernel
from tilewright.runtime.array import addressed
from tilewright.runtime.check import check_tolerances, compare
from tilewright.runtime.devices import simulate
from tilewright.runtime.interop import new_array
from tilewright.runtime.specialize import spec


def explain(options: Namespace) -> None:
    explanation = _compiled(options).explain()
    if options.html:
        _writable(options.html, options).write_text(explanation.html(), encoding="utf-8")
        print(f"wrote {options.html}")
    else:
        print(explanation)


def compile_(options: Namespace) -> None:
    compiled = _compiled(options)
    if options.emit in ("kernel", "cubin"):
        stem = re.sub(r"\W", "_", compiled.name)
        path = _writable(options.output or Path(f"{stem}.{'twk' if options.emit == 'kernel' else 'cubin'}"), options)
        if options.emit == "kernel":
            compiled.save(path)
        else:
            path.write_bytes(compiled.cubin)
        print(f"wrote {path}: {compiled.name} for {compiled.target}")
        return
    text = compiled.ptx if options.emit == "ptx" else compiled.mlir(options.emit)
    if options.output:
        _writable(options.output, options).write_text(text, encoding="utf-8")
    else:
        print(text.rstrip("\n"))


def run(options: Namespace) -> None:
    check_tolerances(options.rtol, options.atol)
    compiled = load_kernel(options.kernel, options.target)
    arguments = compiled._binary.launch.arguments
    outputs = [argument for argument in arguments if argument.written]
    given = _matched(options.arguments, [a for a in arguments if a.same_as is None], "argument")
    expected = {name: _load_all(text) for name, text in _matched(options.expect, outputs, "output").items()}
    saved = {name: text.split(",") for name, text in _matched(options.save, outputs, "output").items()}

    values: list[Any] = []
    for argument in arguments:
        values.append(_value(argument, given, expected) if argument.same_as is None else values[argument.same_as])
    results = {a.name: v if a.kind == "list" else [v] for a, v in zip(arguments, values, strict=True) if a.written}
    for name, count in [(name, len(named[name])) for named in (expected, saved) for name in named]:
        if count != len(results[name]):
            raise ValueError(f"{name} has {len(results[name])} tensors, but {count} files are named for it")
    if options.grid:
        if not re.fullmatch(r"\d+(,\d+){0,2}", options.grid):
            raise ValueError(f"--grid takes one to three numbers, such as 4 or 4,2, not {options.grid!r}")
        compiled = compiled[tuple(map(int, options.grid.split(",")))]
    with simulate(compiled.target, options.seed) if options.simulate else contextlib.nullcontext():
        compiled(*values)

    for name, paths in saved.items():
        for path, result in zip(paths, results[name], strict=True):
            with _writable(Path(path), options).open("wb") as file:
                # A .npy file cannot name bfloat16 or the 8-bit floats. They fit in float32 exactly.
                np.save(file, result if result.dtype.type.__module__ == "numpy" else result.astype(np.float32))
    for argument in outputs:
        for index, result in enumerate(results[argument.name]):
            name = f"{argument.name}[{index}]" if argument.kind == "list" else argument.name
            if argument.name in expected:
                want = _reinterpreted(expected[argument.name][index], argument.dtype)
                compare(name, result, want, argument.dtype, options.rtol, options.atol)
                print(f"{name} matches")
            elif argument.name not in saved:
                print(f"{name} = {np.array2string(result.astype(np.float64) if argument.dtype.is_float else result)}")


def _writable(path: Path, options: Namespace) -> Path:
    source = Path(_python_kernel(options.kernel)[0])
    if path.exists() and path.samefile(source):
        raise ValueError(f"{path} is the kernel's own file; name another for the output")
    return path


def _python_kernel(text: str) -> tuple[str, str | None]:
    file, _, name = text.rpartition(":")
    return (file, name) if file.endswith(".py") else (text, None)


def _compiled(options: Namespace) -> Compiled:
    file, name = _python_kernel(options.kernel)
    if not file.endswith(".py"):
        if options.arguments:
            raise ValueError(f"{file} already says what its arguments are, so it takes none here")
        return load_kernel(file, options.target)
    sys.path.insert(0, str(Path(file).resolve().parent))
    kernels = {key: value for key, value in runpy.run_path(file).items() if isinstance(value, Kernel)}
    kernel = kernels.get(name) if name or len(kernels) != 1 else next(iter(kernels.values()))  # type: ignore[arg-type]
    if kernel is None:
        raise ValueError(f"name a tw.jit kernel as {file}:NAME; the file has {', '.join(kernels) or 'none'}")
    pairs = [_named(word) for word in options.arguments]
    args = [_described(text) for key, text in pairs if key is None]
    kwargs = {key: _described(text) for key, text in pairs if key is not None}
    schedule = [key for key in kwargs if key in OPTION_NAMES and key not in kernel._source.signature.names]
    return kernel.options(**{key: kwargs.pop(key) for key in schedule}).compile(*args, target=options.target, **kwargs)


def _named(word: str) -> tuple[str | None, str]:
    found = re.fullmatch(r"(\w+(?:\[\d+\])*)=(.*)", word, re.DOTALL)
    return (found[1], found[2]) if found else (None, word)


def _described(text: str) -> Any:
    """An argument to compile for."""
    if text.endswith(".npy"):
        return _load(text)
    if found := re.fullmatch(r"(\w+)\[(.*)\]", text):
        return spec(found[1], len(found[2].split(",")) if found[2].strip() else 0)
    try:
        return DTYPES[text] if text in DTYPES else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError(
            f"{text!r} is not a tensor such as 'float16[M,K]', a .npy file, a dtype or a literal"
        ) from None


def _matched(words: Sequence[str], arguments: Sequence[Argument], kind: str) -> dict[str, str]:
    """The text given for each name. Unnamed words go, in order, to the arguments that no word names."""
    names = [argument.name for argument in arguments]
    pairs = [_named(word) for word in words]
    found: dict[str, str] = {}
    for name, text in pairs:
        if name is not None:
            if name not in names or name in found:
                problem = "is given twice" if name in found else f"is not an {kind}"
                raise ValueError(f"{name} {problem}; the {kind}s are {', '.join(names)}")
            found[name] = text
    unnamed, free = [text for name, text in pairs if name is None], [name for name in names if name not in found]
    if len(unnamed) > len(free):
        raise ValueError(f"{unnamed[len(free)]} is one too many; the {kind}s are {', '.join(names)}")
    return found | dict(zip(free, unnamed, strict=False))


def _value(argument: Argument, given: dict[str, str], expected: dict[str, list[NDArray[Any]]]) -> object:
    name, text = argument.name, given.get(argument.name)
    if text is None and argument.default is not None:
        return argument.default
    is_fresh = argument.written and not argument.read
    if text is None and not (is_fresh and name in expected):
        example = "1" if argument.kind == "scalar" else "128x256" if is_fresh else "FILE.npy"
        raise ValueError(f"{name} is missing; give it as {name}={example}")
    if argument.kind == "scalar":
        try:
            return float(text or "") if argument.dtype.is_float else ast.literal_eval(text or "")
        except (ValueError, SyntaxError):
            raise ValueError(f"{name} must be a {argument.dtype} number, not {text!r}") from None
    if text is None:
        members = [_laid_out(argument, want.shape) for want in expected[name]]
    elif argument.written and re.fullmatch(r"\d+([x,]\d+)*", text):
        shapes = text.split(",") if argument.kind == "list" else [text.replace(",", "x")]
        members = [_laid_out(argument, tuple(map(int, shape.split("x")))) for shape in shapes]
    else:
        loaded = _load_all(text) if argument.kind == "list" else [_load(text)]
        members = [_filled(argument, values) for values in loaded]
    return members if argument.kind == "list" else members[0]


def _load_all(text: str) -> list[NDArray[Any]]:
    return [_load(path) for path in ([text] if Path(text).exists() else text.split(","))]


def _load(path: str) -> NDArray[Any]:
    with open(path, "rb") as file:
        try:
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is not a .npy file of numbers: {error}") from None


def _reinterpreted(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """NumPy saves the dtypes that it does not know as plain bytes."""
    return values.view(dtype.numpy) if values.dtype == np.dtype(f"V{dtype.itemsize}") else values


def _filled(argument: Argument, values: NDArray[Any]) -> NDArray[Any]:
    """Floats are rounded to the argument's dtype. Anything else has to fit in it exactly."""
    values = _reinterpreted(values, argument.dtype)
    array = _laid_out(argument, values.shape)
    if values.dtype.kind in "biuf" or values.dtype == array.dtype:
        with np.errstate(all="ignore"):
            array[...] = values
        if argument.dtype.is_float or np.array_equal(array, values):
            return array
    raise TypeError(f"{argument.name} holds {values.dtype} values that do not fit in the kernel's {argument.dtype}")


def _laid_out(argument: Argument, shape: tuple[int, ...]) -> NDArray[Any]:
    """An array with the dense axis and alignment that the kernel assumes. Floats that it does not read are NaN."""
    if len(shape) != argument.rank:
        raise ValueError(f"{argument.name} has shape {shape}, but the kernel was compiled for {argument.rank} axes")
    dense, dtype = argument.dense_axis, argument.dtype
    if dense is None:
        array = addressed(new_array(shape, dtype, None))
    else:
        padded = shape[dense] + (-shape[dense] % (16 // dtype.itemsize) if argument.aligned else 0)
        storage = addressed(new_array((*shape[:dense], *shape[dense + 1 :], padded), dtype, None))
        array = np.moveaxis(storage[..., : shape[dense]], -1, dense)
    array[...] = np.nan if dtype.is_float and not argument.read else 0
    return array
