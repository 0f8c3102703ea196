"""What `tilewright explain`, `compile` and `run` do."""

import contextlib
import re
import runpy
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.command_arguments import described, launch_value, load_all, matched, reinterpreted, split_name
from tilewright.compiled import Compiled, load_kernel
from tilewright.kernel import OPTION_NAMES, Kernel
from tilewright.runtime.compare import check_tolerances, compare
from tilewright.runtime.devices import simulate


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
    given = matched(options.arguments, [a for a in arguments if a.same_as is None], "argument")
    expected = {name: load_all(text) for name, text in matched(options.expect, outputs, "output").items()}
    saved = {name: text.split(",") for name, text in matched(options.save, outputs, "output").items()}

    values: list[Any] = []
    for argument in arguments:
        values.append(launch_value(argument, given, expected) if argument.same_as is None else values[argument.same_as])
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
                want = reinterpreted(expected[argument.name][index], argument.dtype)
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
    pairs = [split_name(word) for word in options.arguments]
    args = [described(text) for key, text in pairs if key is None]
    kwargs = {key: described(text) for key, text in pairs if key is not None}
    schedule = [key for key in kwargs if key in OPTION_NAMES and key not in kernel._source.signature.names]
    return kernel.options(**{key: kwargs.pop(key) for key in schedule}).compile(*args, target=options.target, **kwargs)
