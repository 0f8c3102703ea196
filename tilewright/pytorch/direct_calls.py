"""Has Inductor's code call an op's Python function itself. PyTorch's dispatcher would cost as much as the launch."""

import contextlib
from collections.abc import Callable
from typing import Any


def call_directly(op: Any, function: Callable[..., Any]) -> None:
    op.tilewright_function = function
    # Without this registry, an older PyTorch calls the op as usual.
    with contextlib.suppress(ImportError):
        from torch._inductor.codegen.custom_extern_kernel_codegen import CUSTOM_EXTERN_KERNEL_CODEGEN, CustomCodegen

        CUSTOM_EXTERN_KERNEL_CODEGEN[f"torch.ops.{op}"] = CustomCodegen(python=_write_call)


def _write_call(node: Any, _writeline: Any) -> None:
    from torch._inductor.virtualized import V

    node.python_kernel_name += ".tilewright_function"
    V.graph.wrapper_code.generate_fallback_kernel(node)
