"""Lowers buffers to their addresses, and sends each load and store to the lowering for its memory."""

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.types import space_of
from tilewright.pipelines.analysis.places import stride_of
from tilewright.pipelines.hardware.units import tmem_mma_of
from tilewright.pipelines.ir.integer import value_of
from tilewright.pipelines.lowering.context import Lowering, lowers
from tilewright.pipelines.lowering.global_memory import load_global, store_global
from tilewright.pipelines.lowering.shared_access import load_shared, store_shared


@lowers(tw.Alloc)
def _alloc(lowering: Lowering, op: tw.Alloc) -> ir.Value:
    return value_of(present(op.offset))


@lowers(tw.Reinterpret)
def _reinterpret(lowering: Lowering, op: tw.Reinterpret) -> ir.Value:
    return value_of(lowering.address(op.source))


@lowers(tw.StageOf)
def _stage(lowering: Lowering, op: tw.StageOf) -> ir.Value:
    return value_of(lowering.address(op.source) + lowering.address(op.slot) * stride_of(op.source.owner))


@lowers(tw.Load)
def _load(lowering: Lowering, op: tw.Load) -> object:
    match space_of(op.memory):
        case "global":
            return load_global(lowering, op)
        case "shared":
            return load_shared(lowering, op)
        case _:
            return tmem_mma_of(lowering.target, op).lower_load(lowering, op)


@lowers(tw.Store)
def _store(lowering: Lowering, op: tw.Store) -> None:
    match space_of(op.memory):
        case "global":
            store_global(lowering, op)
        case "shared":
            store_shared(lowering, op)
        case _:
            tmem_mma_of(lowering.target, op).lower_store(lowering, op)
