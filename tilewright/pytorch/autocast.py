"""Converts a launcher's operands as `torch.autocast` does those of a matrix product."""

from collections.abc import Callable, Container
from typing import Any

import torch

_CONVERTED = torch.float32, torch.float16, torch.bfloat16


def call_converted(
    launch: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], places: Container[str | int]
) -> Any:
    """`places` has the positions and the keywords of the operands."""
    given = tuple(_operand(value) if position in places else value for position, value in enumerate(args))
    named = {name: _operand(value) if name in places else value for name, value in kwargs.items()}
    # A launcher is replayed, so what it calls must not depend on autocast.
    with torch._C._DisableAutocast():
        return launch(given, named)


def _operand(value: Any) -> Any:
    """A record, such as quantized weights, keeps its dtypes."""
    if type(value) in (tuple, list):
        return type(value)(map(_operand, value))
    return _tensor(value) if torch.is_tensor(value) else value


def _tensor(tensor: Any) -> Any:
    kind = tensor.device.type
    if tensor.dtype in _CONVERTED and torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor
