"""`linear_cross_entropy` in bf16 with both gradients, as rows x width x classes, beside `torch.compile`."""

from functools import partial
from typing import Any

import torch

from bench.method import Call, Contest, randn
from bench.suites.attention_backward import row_by_row
from tilewright import kernels


def plain(x: Any, w: Any, labels: Any) -> Any:
    return torch.nn.functional.cross_entropy((x @ w.T).float(), labels)


def operands(rows: int, width: int, classes: int) -> tuple[Any, Any, Any]:
    return randn(rows, width), randn(classes, width) * width**-0.5, torch.randint(classes, (rows,), device="cuda")


def step(function: Any, x: Any, w: Any, labels: Any) -> Call:
    def gradients() -> Any:
        leaves = [each.detach().requires_grad_() for each in (x, w)]
        return torch.autograd.grad(function(*leaves, labels), leaves)

    return gradients


def contest(rows: int, width: int, classes: int) -> Contest:
    x, w, labels = operands(rows, width, classes)
    return Contest(
        ours=step(kernels.linear_cross_entropy, x, w, labels),
        peers={"torch.compile": step(torch.compile(plain, dynamic=False), x, w, labels)},
        **row_by_row(step(plain, x.float(), w.float(), labels)),
        tolerance=2**-5,
        work=6e-12 * rows * width * classes,
        least_rounds=7,
    )


CASES = {"8192x4096x128256": partial(contest, 8192, 4096, 128256)}
