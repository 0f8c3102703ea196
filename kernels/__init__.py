"""Ready-made kernels, written in the public language. Each takes and returns the caller's kind of array."""

from tilewright.kernels.matmul import matmul

__all__ = ["matmul"]
