"""Cache keys for compile-time values, functions included.

A function's key is its code and the present value of everything that the code names, so a lambda made afresh finds
the kernel of the last one, and a changed global does not. Computing a key can also collect guards, which tell much
more quickly whether the key would still come out the same.
"""

import dis
import enum
import functools
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from tilewright.core.dtypes import DType

# How to read a value again, the value if its identity proves it unchanged, and its key.
Guard: TypeAlias = tuple[Callable[[], object], object, Hashable]

_ATOMS = frozenset({int, bool, str, bytes, type(None), type(...), range, DType, types.BuiltinFunctionType})
_LIBRARIES = frozenset({*sys.stdlib_module_names, "ml_dtypes", "numpy", "tilewright", "torch"})
_MISSING, _MUTABLE = object(), object()


def fingerprint(value: object, guards: dict[object, Guard] | None = None) -> Hashable:
    """A key that is equal for two values only if a kernel traced with either would come out the same."""
    kind = type(value)
    return (kind, value) if kind in _ATOMS else _Walk(guards).key(value)


def still_hold(guards: Iterable[Guard]) -> bool:
    for read, value, key in guards:  # noqa: SIM110  (a generator would double the cost of every launch's check)
        if (now := read()) is not value and fingerprint(now) != key:
            return False
    return True


class _Walk:
    def __init__(self, guards: dict[object, Guard] | None) -> None:
        self._guards = guards
        self._seen: dict[int, tuple[int, object]] = {}
        self._absent: dict[int, set[str]] = {}

    def key(self, value: Any) -> Hashable:
        kind: Any = type(value)
        if kind in _ATOMS:
            return kind, value
        if kind is float:
            return kind, value.hex()  # tells -0.0 from 0.0, and makes NaN equal itself
        if kind is types.FunctionType:
            return self._repeat(value) or self._function(value)
        if isinstance(value, tuple):
            return kind, *map(self.key, value)
        if isinstance(value, np.generic):
            return kind, value.tobytes()
        if isinstance(value, enum.Enum) or _is_fixed(value):
            return kind, value
        if repeat := self._repeat(value):
            return repeat
        if kind is types.MethodType:
            return kind, self.key(value.__func__), self.key(value.__self__)
        if isinstance(value, functools.partial):
            return kind, self.key(value.func), self.key(value.args), self.key(tuple(value.keywords.items()))
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()) and _in_library(kind.__module__):
            return kind, self.key(value.__wrapped__)
        if _is_frozen(kind):
            return self.key(kind), *map(self.key, vars(value).values())
        if self._guards is not None and id(value) not in self._guards:
            self._guards[id(value)] = _guard_of(value)
        return kind, self._state(value)

    def _repeat(self, value: object) -> Hashable:
        """A key for a value that this walk has already met, which ends cycles; otherwise None."""
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return None

    def _function(self, function: types.FunctionType) -> Hashable:
        code, namespace = function.__code__, function.__globals__
        parts: list[Hashable] = [code]
        if function.__defaults__ or function.__kwdefaults__:
            parts.append(self.key((function.__defaults__, *(function.__kwdefaults__ or {}).items())))
        fixed = _in_library(namespace.get("__name__"))
        for name, cell, paths in _names_read(code):
            if cell is not None:
                assert function.__closure__
                holder = function.__closure__[cell]
                parts.append(self._follow(_cell_value, holder, name, paths))
            elif fixed:
                continue
            elif name in namespace:
                parts.append(self._follow(dict.get, namespace, name, paths))
            else:
                parts.append(None)
                self._guard_absence(namespace, name)
        return tuple(parts)

    def _guard_absence(self, namespace: dict[str, object], name: str) -> None:
        """Built-ins are many, so one guard checks that a module has come to define none of those in use."""
        if self._guards is not None:
            if (names := self._absent.get(id(namespace))) is None:
                names = self._absent[id(namespace)] = set()
                self._guards[id(names)] = functools.partial(namespace.keys().isdisjoint, names), True, _MISSING
            names.add(name)

    def _follow(self, get: Callable[..., object], holder: object, name: str, paths: "_Paths") -> Hashable:
        """The key of what the code reads through `name`: only the attributes that it names, if it names any."""
        value = get(holder, name, _MISSING)
        if self._guards is not None and (id(holder), name) not in self._guards:
            read = functools.partial(get, holder, name, _MISSING)
            # A property or a method is a new object at each reading, so only its key can be compared.
            self._guards[id(holder), name] = read, value, fingerprint(value) if read() is not value else _MISSING
        if value is _MISSING:
            return None
        if _is_fixed(value):
            return value
        if None in paths or type(value) in _ATOMS or isinstance(value, _CONTAINERS):
            return self.key(value)
        return tuple([self._follow(read_attribute, value, step, rest) for step, rest in paths.items() if step])

    def _state(self, value: Any) -> Hashable:
        if isinstance(value, dict | types.MappingProxyType):
            return self.key(tuple(value.items()))
        if isinstance(value, list | set | frozenset):
            return self.key(tuple(value))
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, staticmethod | classmethod):
            return self.key(value.__func__)
        if isinstance(value, property):
            return self.key(value.fget)
        if isinstance(value, type | types.ModuleType):
            members = [item for item in vars(value).items() if item[0] == "__call__" or not item[0].startswith("__")]
            return value, self.key((*members, *getattr(value, "__bases__", ())))
        if hasattr(value, "__dlpack__"):
            return _Identity(value), getattr(value, "_version", None)
        if isinstance(value, types.SimpleNamespace) or not _in_library(type(value).__module__):
            slots = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ())]
            state = (*getattr(value, "__dict__", {}).items(), *[getattr(value, name, None) for name in slots])
            # A subclass of a built-in type, such as int, keeps state where we cannot see it.
            built_in = any(base.__module__ == "builtins" for base in type(value).__mro__[:-1])
            return self.key((type(value), state)), repr(value) if built_in and not state else None
        if type(value).__module__.startswith("torch.nn"):
            return self.key(vars(value))
        # What cannot be hashed may change in ways that we cannot see, so its key equals no other.
        return value if isinstance(value, Hashable) else object()


_CONTAINERS = (tuple, list, dict, set, frozenset, float, np.generic)


def _guard_of(value: Any) -> Guard:
    """A container's members have guards of their own, so for it we need only see that it still holds the same ones."""
    holder = vars(value) if isinstance(value, type | types.ModuleType) else value
    if isinstance(holder, dict | types.MappingProxyType):
        views: list[Any] = [holder.keys(), holder.values()]
    elif type(holder) is list:
        views = [holder]
    else:
        return lambda: value, _MUTABLE, fingerprint(value)
    members = [*itertools.chain(*views)]
    size = len(holder)
    return lambda: len(holder) == size and all(map(operator.is_, itertools.chain(*views), members)), True, _MISSING


@functools.lru_cache(256)
def _is_frozen(kind: type) -> bool:
    """Whether instances are dataclasses whose attributes are all in their `__dict__` and cannot be assigned."""
    parameters = vars(kind).get("__dataclass_params__")
    return bool(parameters and parameters.frozen and kind.__bases__ == (object,) and "__slots__" not in vars(kind))


class _Identity:
    """Equal for one object, which it does not keep alive: that may be a large tensor."""

    def __init__(self, value: object) -> None:
        self._id = id(value)
        try:
            self._get: Callable[[], object] = weakref.ref(value)
        except TypeError:
            self._get = lambda: value

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._get() is other._get() is not None


def _cell_value(cell: types.CellType, name: str, default: object) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def read_attribute(holder: object, name: str, default: object) -> object:
    try:
        return getattr(holder, name)
    except Exception:  # a property that fails is the tracer's to report, if the kernel reaches it
        return default


@functools.cache
def _in_library(module: str | None) -> bool:
    """Whether a module is one whose globals nobody rebinds. The kernel library is treated as a user's code is."""
    return bool(module and module.partition(".")[0] in _LIBRARIES and not module.startswith("tilewright.kernels"))


def _is_fixed(value: object) -> bool:
    if isinstance(value, types.ModuleType):
        return _in_library(value.__name__)
    return isinstance(value, type) and value.__module__.partition(".")[0] in _LIBRARIES


# The chains of attributes that code reads from a value. A None among the keys means that it uses the value whole.
_Paths: TypeAlias = dict[str | None, "_Paths"]


@functools.lru_cache(4096)
def _names_read(code: types.CodeType) -> list[tuple[str, int | None, _Paths]]:
    """Each global and closure variable that code reads, with the variable's position in the closure."""
    roots: dict[tuple[str, int | None], _Paths] = {}
    pending = [code]
    while pending:
        inner = pending.pop()
        pending += [constant for constant in inner.co_consts if isinstance(constant, types.CodeType)]
        paths: _Paths | None = None
        for instruction in dis.get_instructions(inner):
            operation, name = instruction.opname, instruction.argval
            if operation == "EXTENDED_ARG":
                continue
            if paths is not None and operation in ("LOAD_ATTR", "LOAD_METHOD"):
                paths = paths.setdefault(name, {})
                continue
            if paths is not None:
                paths[None], paths = {}, None
            # pytest rewrites asserts to call "@pytest_ar", which leads to all of its state and is never traced.
            if operation in ("LOAD_GLOBAL", "LOAD_NAME") and name.isidentifier():
                paths = roots.setdefault((name, None), {})
            elif operation.endswith("DEREF") and operation.startswith("LOAD") and name in code.co_freevars:
                paths = roots.setdefault((name, code.co_freevars.index(name)), {})
    return [(name, cell, paths) for (name, cell), paths in roots.items()]
