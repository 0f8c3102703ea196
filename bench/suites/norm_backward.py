"""The backward passes of softmax, RMSNorm and LayerNorm on rows of bf16, with the parameters' gradients.

The ceiling is a copy of the same bytes: two tensors are read, and one is written.
"""

from functools import partial

from bench.method import Contest, backward_of, randn
from bench.suites.rows import OPERATIONS

SHAPES = [(32768, 1024), (16384, 4096), (4096, 16384)]


def contest(name: str, rows: int, width: int) -> Contest:
    ours, theirs, vectors = OPERATIONS[name]
    inputs, grad = (randn(rows, width), *(randn(width) for _ in range(vectors))), randn(rows, width)
    copied = randn(rows * 3 // 2, width)
    return Contest(
        ours=backward_of(ours, inputs, grad),
        peers={"PyTorch": backward_of(theirs, inputs, grad)},
        ceilings={"copy": (copied.clone, copied)},
        reference=lambda: backward_of(theirs, [each.double() for each in inputs], grad.double())(),
        # Softmax keeps only its rounded result.
        tolerance=2**-6,
        work=3e-9 * grad.nbytes,
        unit="GB/s",
    )


CASES = {f"{name} {m}x{n}": partial(contest, name, m, n) for name in OPERATIONS for m, n in SHAPES}
