"""Plain kernels that the compiler was not tuned on, beside the same loops and tiles in Triton, as in `plain`."""

from functools import partial

from bench.suites.plain import contest

SIZES = {
    "gated_layer": (8192, 5632, 2048),
    "expert_rows": (16, 16384, 3072, 2048),
    "scaled_blocks": (4096, 7168, 4096),
    "gaussian_sums": (65536, 16384, 64),
    "biased_attention": (64, 3072, 128),
    "relu_weight_gradient": (8192, 2048, 8192),
}
CASES = {name: partial(contest, name, shape) for name, shape in SIZES.items()}
