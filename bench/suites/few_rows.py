"""Softmax, RMSNorm and LayerNorm on a few very wide rows of bf16, such as a language model's logits."""

from functools import partial

from bench.suites.rows import OPERATIONS, contest

CASES = {f"{name} 8x151936": partial(contest, name, 8, 151936, with_ceiling=False) for name in OPERATIONS}
