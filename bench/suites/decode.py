"""`attention` in bf16 with one query for each head, beside PyTorch's cuDNN and flash back ends.

Shapes are batch x query heads/key heads x keys x dim. The bytes counted are those of the keys and values.
"""

from functools import partial
from typing import Any

from bench.method import Contest, randn
from bench.suites.attention import TOLERANCE, Shape, in_f32, peers
from tilewright import kernels

SHAPES = [
    Shape(1, 32, 8, 700, 128),
    Shape(1, 32, 8, 4096, 64),
    Shape(1, 32, 8, 32768, 128),
    Shape(4, 64, 8, 16384, 128),
    Shape(8, 32, 8, 8192, 128),
    Shape(16, 28, 4, 3000, 128),
    Shape(32, 32, 8, 2048, 128),
    Shape(64, 32, 8, 1500, 64),
    Shape(128, 32, 8, 700, 128),
]


def operands(shape: Shape) -> list[Any]:
    return [randn(shape.batch, shape.heads, 1, shape.dim), *shape.keys_and_values()]


def contest(shape: Shape) -> Contest:
    return contest_on(*operands(shape))


def contest_on(q: Any, k: Any, v: Any) -> Contest:
    def reference() -> Any:
        # The heads of a group become the queries of one head, so that no key is repeated.
        return in_f32(q.view(*k.shape[:2], -1, k.shape[3]), k, v).reshape(q.shape)

    return Contest(
        ours=lambda: kernels.attention(q, k, v),
        peers=peers(q, k, v),
        reference=reference,
        tolerance=TOLERANCE,
        work=1e-9 * (k.nbytes + v.nbytes),
        unit="GB/s",
    )


CASES = {str(shape): partial(contest, shape) for shape in SHAPES}
