"""Ready-made kernels, written in the public language. Each takes and returns the caller's kind of array."""

from tilewright.kernels.attention import attention
from tilewright.kernels.copy import copy
from tilewright.kernels.grouped import grouped_matmul
from tilewright.kernels.matmul import matmul
from tilewright.kernels.norms import group_norm, l2_norm, layer_norm, rms_norm
from tilewright.kernels.quant_formats import load_quantized
from tilewright.kernels.quantized import Quantized, dequantize, quantize
from tilewright.kernels.quantized_matmul import quantized_matmul
from tilewright.kernels.ragged import ragged_matmul
from tilewright.kernels.scaled import scaled_matmul
from tilewright.kernels.softmax import softmax

__all__ = [
    "Quantized",
    "attention",
    "copy",
    "dequantize",
    "group_norm",
    "grouped_matmul",
    "l2_norm",
    "layer_norm",
    "load_quantized",
    "matmul",
    "quantize",
    "quantized_matmul",
    "ragged_matmul",
    "rms_norm",
    "scaled_matmul",
    "softmax",
]
