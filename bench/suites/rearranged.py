"""Plain kernels that the compiler must rearrange, beside the same loops and tiles in Triton, as in `plain`.

The compiler was developed against kernels like these, so they say nothing of those that it has not seen.
"""

from functools import partial

from bench.suites.plain import contest

SIZES = {
    "int8_weights": (4096, 8192, 4096),
    "normed_linear": (8192, 4096, 4096),
    "key_gradient": (64, 4096, 128),
    "sparse_attention": (32, 128, 32, 128),
    "gated_linear": (512, 2048, 64),
    "index_scores": (2048, 16384, 128),
}
CASES = {name: partial(contest, name, shape) for name, shape in SIZES.items()}
