"""A whole call, until the GPU is idle, on fp16 products of (8 to 72)x64x64. Then `grouped_matmul`'s host time."""

from functools import partial
from typing import Any

import numpy as np
import torch

from bench.method import MOST_ROUNDS, Call, Check, Contest, Sampler, on_host, randn
from bench.suites.grouped import product_by_loop, random_ends
from tilewright import kernels

PRODUCTS = 256


def flattened(result: Any) -> Any:
    return torch.cat(list(result.unbind() if isinstance(result, torch.Tensor) else result))


def until_idle(call: Call, check: Check) -> Sampler:
    return on_host(wait=True)(call, lambda result: check(flattened(result)))


def contest(left_kind: str, right_kind: str) -> Contest:
    lefts = [randn(rows, 64, dtype=torch.float16) for rows in np.random.default_rng(0).integers(8, 73, PRODUCTS)]
    rights = [randn(64, 64, dtype=torch.float16) for _ in lefts]
    kinds = {
        "list": list,
        "plain": torch.stack,
        "strided": torch.nested.nested_tensor,
        "jagged": partial(torch.nested.nested_tensor, layout=torch.jagged),
    }
    a, b = kinds[left_kind](lefts), kinds[right_kind](rights)
    strided = kinds["strided"](lefts), kinds["strided"](rights)
    peers = {"strided bmm": lambda: torch.bmm(*strided)}
    if right_kind == "plain":
        peers["jagged bmm"] = lambda: torch.bmm(a, b)
    if right_kind == "list":
        peers["a loop of mm"] = lambda: list(map(torch.mm, a, b))
    return Contest(
        ours=lambda: kernels.ragged_matmul(a, b),
        peers=peers,
        reference=lambda: torch.cat([x.double() @ y.double() for x, y in zip(lefts, rights, strict=True)]),
        timer=until_idle,
    )


def new_sizes() -> Contest:
    """Each call has the same matrices in an order that no cache has kept, as batches of real text would."""
    random = np.random.default_rng(0)
    lefts = [randn(rows, 64, dtype=torch.float16) for rows in random.integers(8, 73, PRODUCTS)]
    right = randn(64, 64, dtype=torch.float16)
    orders = [range(PRODUCTS), *(random.permutation(PRODUCTS) for _ in range(MOST_ROUNDS + 1))]
    batches = [torch.nested.nested_tensor([lefts[at] for at in order]) for order in orders]
    rights, ours, theirs = torch.nested.nested_tensor([right] * PRODUCTS), iter(batches), iter(batches)
    return Contest(
        ours=lambda: kernels.ragged_matmul(next(ours), rights),
        peers={"strided bmm": lambda: torch.bmm(next(theirs), rights)},
        reference=lambda: torch.cat(lefts).double() @ right.double(),
        timer=until_idle,
    )


def host_time(groups: int) -> Contest:
    inputs = randn(4096, 64), randn(groups, 64, 64).mT, random_ends(groups, 4096)
    return Contest(
        ours=lambda: kernels.grouped_matmul(*inputs),
        peers={"torch._grouped_mm": lambda: torch._grouped_mm(*inputs)},
        reference=lambda: product_by_loop(*inputs),
        timer=on_host(repeats=50),
    )


KINDS = [("strided", "strided"), ("jagged", "jagged"), ("jagged", "plain"), ("list", "list")]
CASES = {f"{left} x {right}": partial(contest, left, right) for left, right in KINDS}
CASES |= {"strided, new sizes": new_sizes}
CASES |= {f"host time, {groups} groups": partial(host_time, groups) for groups in (8, 1000)}
