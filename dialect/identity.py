"""Makes ops, values and blocks behave as Python expects of dictionary keys.

The bindings compare ops by identity but hash them by their contents, so an op that is changed gets lost in a set,
and look-alikes collide. They also raise when a handle is compared with None. Importing this module mends both.
"""

import ctypes
from typing import Any

from mlir import ir

_address = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _hash(op: ir.OpView | ir.Operation) -> int:
    return int(_address(op.operation._CAPIPtr, b"mlir.ir.Operation._CAPIPtr")) >> 4


def _accept_none(handle: Any) -> None:
    equal = handle.__eq__
    handle.__eq__ = lambda self, other: other is not None and equal(self, other)


for _handle in (ir.OpView, ir.Operation, ir.Value, ir.Block):
    _accept_none(_handle)
ir.OpView.__hash__ = ir.Operation.__hash__ = _hash
