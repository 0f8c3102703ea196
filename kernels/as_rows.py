"""Tensors of any rank and strides as matrices, for kernels that walk rows."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.kernels.copy import copy


def as_rows(tensor: Any) -> tw.Array:
    """A tensor as a matrix of its last axis: a view if its strides allow, else a copy."""
    view = tw.as_array(tensor)
    try:
        return view.reshape(math.prod(view.shape[:-1]), view.shape[-1])
    except ValueError:
        return as_rows(copy(tw.empty(view.shape, view.dtype, like=view), view))


@contextlib.contextmanager
def written_as_rows(view: tw.Array) -> Iterator[tw.Array]:
    """The same for an output. If it cannot be a view, it is copied to the tensor when the block ends."""
    shape = (math.prod(view.shape[:-1]), view.shape[-1])
    try:
        rows, is_view = view.reshape(shape), True
    except ValueError:
        rows, is_view = tw.as_array(tw.empty(shape, view.dtype, like=view)), False
    yield rows
    if not is_view:
        copy(view, rows.reshape(view.shape))
