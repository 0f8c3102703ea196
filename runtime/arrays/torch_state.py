"""What PyTorch is doing, and what it must be told. It is asked only if the program has already imported it."""

import sys
import types
from collections.abc import Callable, Sequence
from typing import Any


def is_fake(tensor: object) -> bool:
    """Whether this is one of the tensors without memory that PyTorch traces programs with."""
    return any(kind.__module__.startswith("torch._subclasses.") for kind in type(tensor).__mro__)


def under_dynamo() -> bool:
    """Whether `torch.compile` is reading this code, rather than Python running it."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    try:
        return torch.compiler.is_dynamo_compiling()  # type: ignore[no-any-return]
    except AttributeError:
        # PyTorch before 2.3. A call that is being compiled must still reach the bridge, which says what it needs.
        dynamo = sys.modules.get("torch._dynamo")
        return dynamo is not None and dynamo.is_compiling()


def jit_tracing_test() -> Callable[[], bool]:
    torch = sys.modules.get("torch")
    return torch._C._is_tracing if torch else lambda: False


def is_autocasting() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch._C._is_any_autocast_enabled()


def needs_gradient(arguments: Sequence[object]) -> bool:
    """A quick look, which sees tensors but not those inside other arguments."""
    torch = sys.modules.get("torch")
    return torch is not None and torch._C._any_requires_grad(*arguments) and torch.is_grad_enabled()


def forward_mode() -> Any:
    """Its `_current_level` is negative unless tensors may have tangents."""
    torch = sys.modules.get("torch")
    return torch.autograd.forward_ad if torch else types.SimpleNamespace(_current_level=-1)


def note_writes(tensors: Sequence[object]) -> None:
    """Tells PyTorch that its tensors have changed, so that it refuses a backward pass that saved the old values."""
    if tensors:
        write_noter()(tensors)


def write_noter() -> Callable[[Sequence[object]], None]:
    """What `torch.autograd.graph.increment_version` calls. That wrapper costs twice as much as its work."""
    torch = sys.modules["torch"]
    return getattr(torch._C, "_increment_version", torch.autograd.graph.increment_version)  # type: ignore[no-any-return]
