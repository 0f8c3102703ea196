"""Finds the code behind the units that a target names."""

import functools
import importlib
from typing import TypeVar

from mlir import ir

from tilewright.core.targets import MmaUnit, Target
from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import Asynchronous, RunsOn
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import is_tile
from tilewright.pipelines.hardware.protocol import CopyMethod, GlobalRead, MmaFamily, RegisterMma, TmemMma, Unit
from tilewright.pipelines.ir.kernel import Kernel

_UnitT = TypeVar("_UnitT", bound=Unit)


@functools.cache
def units_of(target: Target) -> dict[str, Unit]:
    """By name. A unit's module is imported only for a target that has the unit."""
    kinds = {facts: importlib.import_module(f"{__package__}.{facts.name}.unit").UNIT for facts in target.units}
    return {
        facts.name: kind(target, facts) if isinstance(facts, MmaUnit) else kind(target) for facts, kind in kinds.items()
    }


def mma_of(target: Target) -> MmaFamily | None:
    return next((unit for unit in units_of(target).values() if isinstance(unit, MmaFamily)), None)


def mma_for(target: Target, op: tw.Product, warps: int) -> MmaFamily | None:
    """The first family with which so many warps can compute a product."""
    families = (unit for unit in units_of(target).values() if isinstance(unit, MmaFamily))
    return next((family for family in families if family.obstacle(op, warps) is None), None)


def copy_method_for(target: Target, read: GlobalRead) -> CopyMethod | None:
    """The unit that could make a read asynchronous, if the target has one."""
    methods = (unit for unit in units_of(target).values() if isinstance(unit, CopyMethod))
    return next((method for method in methods if method.serves(read)), None)


def unit_of(target: Target, op: tw.Op) -> Unit | None:
    """The unit that an op runs on, if it needs one. It is an error if the target lacks that unit."""
    runs_on = RunsOn.of(op)
    return None if runs_on is None else _required(units_of(target).get(runs_on.unit), target, op)


def copy_method_of(target: Target, copy: tw.Op) -> CopyMethod:
    """The unit behind an asynchronous copy."""
    unit = unit_of(target, copy)
    return _required(unit if isinstance(unit, CopyMethod) else None, target, copy)


def register_mma_of(target: Target, product: tw.Op) -> RegisterMma:
    """The unit behind a product that accumulates in registers."""
    unit = unit_of(target, product)
    return _required(unit if isinstance(unit, RegisterMma) else None, target, product)


def tmem_mma_of(target: Target, op: tw.Op) -> TmemMma:
    """The unit that owns tensor memory, for an op that involves it."""
    unit = mma_of(target)
    return _required(unit if isinstance(unit, TmemMma) else None, target, op)


def _required(unit: _UnitT | None, target: Target, op: tw.Op) -> _UnitT:
    if unit is None:
        raise error_at(op, f"{op.name} cannot run on {target}")
    return unit


def tensor_core_obstacle(target: Target, op: tw.Product, warps: int) -> str | None:
    """Why so many warps must compute a product with ordinary arithmetic, or None."""
    mma = mma_of(target)
    return mma.obstacle(op, warps) if mma else f"{target} has no MMA unit"


def is_register_mma(op: ir.OpView) -> bool:
    """Whether an op is an asynchronous product that accumulates in its warps' registers."""
    return isinstance(op, tw.Product) and Asynchronous.of(op) is not None and is_tile(op.acc)


def accumulates_in_registers(op: ir.OpView) -> bool:
    """Whether an op is a product on tensor cores that fix the layouts of its tiles."""
    return isinstance(op, tw.Product) and RunsOn.of(op) is not None and is_tile(op.acc)


def has_register_mmas(kernel: Kernel) -> bool:
    return any(map(is_register_mma, kernel.walk(tw.Product)))


def wants_pingpong(kernel: Kernel) -> bool:
    """Whether the author has asked for two compute roles, on a target where compute roles start MMAs and go on."""
    return bool(kernel.options.pingpong) and "wgmma" in units_of(kernel.target)
