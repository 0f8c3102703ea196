"""The tail of the normal distribution, P(X > t), from which GELU and its kin are computed."""

from typing import Any

# The tail's log2, highest power first. It is a minimax fit on [0, 6], weighted by the tail itself, which it gives to
# within 2^-23. Beyond 6 it keeps falling, and its exp2 is zero by TAIL_END.
LOG2_TAIL = (1.7755152e-05, -0.00064775755, 0.0077240425, -0.052926738, -0.45908272, -1.1511168, -1.0)
TAIL_END = 16.0


def log2_tail(distance: Any) -> Any:
    """The polynomial, for a `distance` up to TAIL_END."""
    total = distance * LOG2_TAIL[0] + LOG2_TAIL[1]
    for coefficient in LOG2_TAIL[2:]:
        total = total * distance + coefficient
    return total
