"""Analyses, passes and the pipelines that take `tw` IR to a cubin."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilewright.pipelines.driver import compile_text, lower_text

__all__ = ["compile_text", "lower_text"]


def __getattr__(name: str) -> Any:
    # The planners in this package are usable without MLIR, which is slow to import.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tilewright.pipelines import driver

    return getattr(driver, name)
