"""`paged_attention` on the decode suite's shapes, in shuffled pages of 16 or 256 keys. The peers get dense tensors."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from bench.method import Contest
from bench.suites import decode
from bench.suites.attention import Shape
from tilewright import kernels


def contest(shape: Shape, page: int) -> Contest:
    q, k, v = decode.operands(shape)
    count = -(-shape.length // page)
    table = torch.randperm(shape.batch * count, device="cuda", dtype=torch.int32).view(shape.batch, count)
    lengths = torch.full((shape.batch,), shape.length, device="cuda", dtype=torch.int32)

    def paged(dense: Any) -> Any:
        padded = torch.nn.functional.pad(dense, (0, 0, 0, count * page - shape.length))
        pages = dense.new_empty(table.numel(), page, shape.key_heads, shape.dim)
        pages[table.flatten()] = padded.transpose(1, 2).reshape(pages.shape)
        return pages

    ours = partial(kernels.paged_attention, q, paged(k), paged(v), table, lengths)
    return replace(decode.contest_on(q, k, v), ours=ours, group=f"pages of {page}")


CASES = {f"{shape}, pages of {page}": partial(contest, shape, page) for page in (16, 256) for shape in decode.SHAPES}
