"""`Reading`: a call's arguments as flat lists. Every call pays for this walk, so it makes no `Array` for PyTorch."""

import dataclasses
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tilewright.core.dtypes import DType
from tilewright.runtime.arrays.array import Array
from tilewright.runtime.arrays.dlpack import is_on_host
from tilewright.runtime.arrays.interop import as_array, is_tensor
from tilewright.runtime.arrays.packed import Packed
from tilewright.runtime.arrays.torch_state import is_fake
from tilewright.runtime.cache.fingerprint import fingerprint
from tilewright.runtime.symbolic.symbols import fields_of

_WEIGHT = 8
CONSTANTS = frozenset({bool, str, bytes, type(None), DType})
_INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_FLOATS = frozenset({float, np.float16, np.float32, np.float64})
TORCH_TYPES: set[type] = set()
_other_tensor_types: set[type] = set()


class NeedsPyTorch(Exception):
    """Raised before anything has run, for a call with a tensor that is fake or requires a gradient."""


class Unreadable(Exception):
    """The call must take the long way, which also knows each argument's name if there is something wrong with it."""


def is_data(value: Any) -> bool:
    """Whether this is a number that `==` identifies. It does not find NaN, and confuses the two zeros."""
    kind = type(value)
    return kind in _INTEGERS or (kind in _FLOATS and bool(value) and value == value)


class Reading:
    """`form` has what seldom changes: nesting, types, dtypes, ranks, devices and constants. The rest is data.

    Each tensor has an entry in `tensors` and `addresses`, and two in `layouts`: its shape and its strides. A list of
    like tensors counts as one, and its entries are sequences. `scalars` has the numbers, and packed lists' tables.
    """

    __slots__ = ("addresses", "form", "layouts", "scalars", "tensors", "views", "weight")

    def __init__(
        self, form: list[Hashable], layouts: list[Any], scalars: list[Any], addresses: list[Any], tensors: list[Any]
    ) -> None:
        self.form = form
        self.layouts = layouts
        self.scalars = scalars
        self.addresses = addresses
        self.tensors = tensors
        # The views that were made of other libraries' tensors, by id. One may keep exported memory alive.
        self.views: dict[int, Array] = {}
        # What the call counts for in a cache. Each member of a list adds one.
        self.weight = _WEIGHT

    def add(self, values: Iterable[Any]) -> None:
        form, layouts, addresses, tensors = self.form, self.layouts, self.addresses, self.tensors
        for value in values:
            kind: Any = type(value)
            if kind in TORCH_TYPES:
                if value.requires_grad and sys.modules["torch"].is_grad_enabled():
                    raise NeedsPyTorch
                strides = value.stride()
                form.append((value.dtype, len(strides), value.get_device(), value.is_neg()))
                layouts.append(value.shape)
                layouts.append(strides)
                addresses.append(value.data_ptr())
                tensors.append(value)
            elif kind in CONSTANTS:
                form += (kind, value)
            elif kind is int or (kind is float and value and value == value):
                form.append(kind)
                self.scalars.append(value)
            elif kind is tuple:
                form += (kind, len(value))
                self.add(value)
            elif kind is Array:
                self._add_array(value, value)
            elif kind in _other_tensor_types:
                self._add_other_tensor(value)
            else:
                self._add_rarer(value, kind)

    def array_of(self, tensor: object) -> Array:
        return self.views[id(tensor)] if id(tensor) in self.views else as_array(tensor)

    def _add_rarer(self, value: Any, kind: Any) -> None:
        if callable(value):
            self.form.append(fingerprint(value))
        elif kind is list:
            self._add_list(value)
        elif isinstance(value, tuple | list):
            self.form += (kind, len(value))
            self.add(value)
        elif is_data(value):
            self.form.append(kind)
            self.scalars.append(value)
        elif is_tensor(value):
            _learn_tensor_type(value, kind)
            self.add([value])
        elif kind is Packed:
            self.form += (kind, value._rank)
            self._add_array(value._storage, value._storage)
            self.scalars.append(value._table)
            self.weight += len(value)
        elif dataclasses.is_dataclass(kind):
            record_type: Any = kind
            fields = fields_of(value)
            self.form += (record_type, tuple(fields))
            self.add(fields.values())
        else:
            self.form.append(fingerprint(value))

    def _add_array(self, tensor: object, array: Array) -> None:
        is_own = tensor is array
        self.form.append((array.dtype.name, len(array.shape), array.gpu, array._library, array.readonly, is_own))
        self.layouts += (array.shape, array.strides)
        self.addresses.append(array.address)
        self.tensors.append(tensor)

    def _add_other_tensor(self, tensor: Any) -> None:
        if isinstance(tensor, np.ndarray) or is_on_host(tensor):
            # A later tensor may still need PyTorch, so the walk goes on.
            self.form.append(Unreadable)
            return
        try:
            self.views[id(tensor)] = array = self.array_of(tensor)
        except (TypeError, ValueError):
            raise Unreadable from None
        self._add_array(tensor, array)

    def _add_list(self, members: list[Any]) -> None:
        inner = Reading([], [], [], [], [])
        inner.views = self.views
        inner.add(members)
        kinds = inner.form
        if members and len(inner.tensors) == len(kinds) == kinds.count(kinds[0]) == len(members):
            self.form += (list, kinds[0])
            self.layouts += (tuple(inner.layouts[::2]), tuple(inner.layouts[1::2]))
            self.addresses.append(tuple(inner.addresses))
            self.tensors.append(members)
            self.weight += len(members)
            return
        self.form += (list, len(members), *kinds)
        self.layouts += inner.layouts
        self.scalars += inner.scalars
        self.addresses += inner.addresses
        self.tensors += inner.tensors
        self.weight += inner.weight - _WEIGHT


def _learn_tensor_type(value: Any, kind: type) -> None:
    torch = sys.modules.get("torch")
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        TORCH_TYPES.add(kind)
    elif is_fake(value):
        raise NeedsPyTorch
    elif torch and isinstance(value, torch.Tensor):
        # A subclass may change what any attribute means.
        raise Unreadable
    else:
        _other_tensor_types.add(kind)


def flat(entries: Sequence[Any], lists: Sequence[int]) -> list[Any]:
    """One entry for each tensor, where those at the positions `lists` stand for several."""
    found = list(entries)
    for position in reversed(lists):
        found[position : position + 1] = entries[position]
    return found
