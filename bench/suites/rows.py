"""Softmax, RMSNorm and LayerNorm along rows of bf16, with weights. The ceiling is a plain copy of the same bytes."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from bench.method import Contest, randn
from tilewright import kernels

SHAPES = [(32768, 1024), (16384, 4096), (4096, 32768), (1024, 131072)]

# Ours, PyTorch's, and how many of a weight and a bias they take.
OPERATIONS: dict[str, tuple[Any, Any, int]] = {
    "softmax": (kernels.softmax, lambda x: torch.softmax(x, -1), 0),
    "rms_norm": (kernels.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5), 1),
    "layer_norm": (kernels.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), 2),
}


def contest(name: str, rows: int, width: int, with_ceiling: bool = True) -> Contest:
    ours, theirs, vectors = OPERATIONS[name]
    inputs = randn(rows, width), *(randn(width) for _ in range(vectors))
    compiled = torch.compile(theirs, dynamic=False)
    return Contest(
        ours=lambda: ours(*inputs),
        peers={"PyTorch": lambda: theirs(*inputs), "torch.compile": lambda: compiled(*inputs)},
        ceilings={"copy": (inputs[0].clone, inputs[0])} if with_ceiling else {},
        reference=lambda: theirs(*(tensor.double() for tensor in inputs)),
        work=2e-9 * inputs[0].nbytes,
        unit="GB/s",
    )


CASES = {f"{name} {m}x{n}": partial(contest, name, m, n) for name in OPERATIONS for m, n in SHAPES}
