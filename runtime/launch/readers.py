"""Generates a function that reads calls of one form as `Reading.add` does, with no loop and no lookup of the form."""

from collections.abc import Callable
from typing import Any

from tilewright.runtime.launch.reading import CONSTANTS, TORCH_TYPES, Reading

# It takes a call's `args` and `kwargs`, and gives None if they have another form.
Reader = Callable[[tuple[Any, ...], dict[str, Any]], Reading | None]


def reader_for(args: tuple[Any, ...], kwargs: dict[str, Any], form: list[Any]) -> Reader | None:
    """None unless the call holds only PyTorch's tensors, numbers, constants and tuples of those."""
    source = _Source()
    source.require(f"len(args) == {len(args)}")
    source.require(f"[*kwargs] == {source.constant([*kwargs])}" if kwargs else "not kwargs")
    if not source.read_all("args", args) or not source.read_all("kwargs.values()", tuple(kwargs.values())):
        return None
    lists = ", ".join(f"[{', '.join(each)}]" for each in source.lists.values())
    lines = [
        "def read(args, kwargs):",
        *source.lines,
        f"return {source.constant(Reading)}({source.constant(form)}, {lists})",
    ]
    exec(compile("\n    ".join(lines), "<tilewright reader>", "exec"), source.constants)
    return source.constants["read"]  # type: ignore[no-any-return]


class _Source:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.lists: dict[str, list[str]] = {"layouts": [], "scalars": [], "addresses": [], "tensors": []}
        # Objects, and so all of a user's text, reach the code by name.
        self.constants: dict[str, Any] = {}

    def constant(self, value: object) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def read_all(self, sequence: str, values: tuple[Any, ...]) -> bool:
        names = [f"v{len(self.lines)}_{position}" for position in range(len(values))]
        self.lines += [f"[{', '.join(names)}] = {sequence}"] if values else []
        return all(map(self._read, names, values))

    def _read(self, name: str, value: Any) -> bool:
        kind = type(value)
        is_alike = f"type({name}) is {self.constant(kind)}"
        if kind in TORCH_TYPES:
            self._read_tensor(name, value)
        elif kind in CONSTANTS:
            self.require(f"{is_alike} and {name} == {self.constant(value)}")
        elif kind is int or (kind is float and value and value == value):
            self.require(is_alike if kind is int else f"{is_alike} and {name} and {name} == {name}")
            self.lists["scalars"].append(name)
        elif kind is tuple:
            self.require(f"{is_alike} and len({name}) == {len(value)}")
            return self.read_all(name, value)
        else:
            return False
        return True

    def _read_tensor(self, name: str, tensor: Any) -> None:
        import torch

        self.require(
            f"type({name}) in {self.constant(TORCH_TYPES)} and {name}.dtype is {self.constant(tensor.dtype)}"
            f" and not ({name}.requires_grad and {self.constant(torch.is_grad_enabled)}())"
            f" and len({name}_strides := {name}.stride()) == {tensor.ndim}"
            f" and {name}.get_device() == {tensor.get_device()} and {name}.is_neg() is {tensor.is_neg()}"
        )
        self.lists["layouts"] += [f"{name}.shape", f"{name}_strides"]
        self.lists["addresses"].append(f"{name}.data_ptr()")
        self.lists["tensors"].append(name)
