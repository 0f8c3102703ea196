"""Ready-made kernels, written in the public language. Each takes and returns the caller's kind of array."""

from tilewright.kernels.attention import attention
from tilewright.kernels.grouped import grouped_matmul
from tilewright.kernels.matmul import matmul
from tilewright.kernels.norms import group_norm, l2_norm, layer_norm, rms_norm
from tilewright.kernels.softmax import softmax

__all__ = ["attention", "group_norm", "grouped_matmul", "l2_norm", "layer_norm", "matmul", "rms_norm", "softmax"]
