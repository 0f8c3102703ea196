"""The GPUs that we compile for. Every hardware limit has its home here.

A target is made of units and features. This file holds the plain facts about them, which the host reads without MLIR.
The module of `pipelines/hardware/` that has a unit's name knows how to use it.
"""

import enum
import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from tilewright.core.dtypes import DType

WARP_SIZE = 32
WARPGROUP_WARPS = 4
# Registers, and bytes of shared memory, are handed out in multiples of these.
REGISTER_UNIT = 8
SHARED_UNIT = 128


class Feature(enum.Enum):
    """What some GPUs lack, apart from whole units. Each value is how a message names it."""

    CLUSTERS = "clusters"
    MULTICAST = "multicast"
    TENSOR_MEMORY = "tensor memory"
    REGISTER_REALLOCATION = "register reallocation"  # setmaxnreg
    DEPENDENT_LAUNCH = "dependent launch"  # griddepcontrol
    LAUNCH_CONTROL = "cluster launch control"  # clusterlaunchcontrol
    TRANSACTION_BARRIERS = "transaction barriers"  # mbarrier.try_wait and expect_tx, and fence.proxy.async
    ELECTION = "thread election"  # elect.sync
    MATRIX_STORES = "matrix stores"  # stmatrix
    FP8_CONVERSIONS = "fp8 conversions"
    BF16_ATOMICS = "bf16 atomics"
    VECTOR_ATOMICS = "vector atomics"
    F32_PAIRS = "arithmetic on pairs of f32"  # fma.f32x2


@dataclass(frozen=True)
class MmaUnit:
    """A family of tensor-core instructions.

    One instruction multiplies up to `rows` by `depth_bytes` of the left operand with up to `most_columns` of the right.
    """

    name: str
    # The names of the operands' dtypes. float32 is multiplied as tf32.
    dtypes: frozenset[str]
    accumulator: Literal["registers", "tmem"]
    rows: int
    most_columns: int = 256
    # Any multiple of this many columns suits every dtype and order of the operands.
    column_step: int = 16
    depth_bytes: int = 32
    # How many warps hold, or read, one accumulator between them.
    warps: int = WARPGROUP_WARPS
    # Whether one instruction can serve both blocks of a cluster of two.
    joins_blocks: bool = False
    # Whether sums of fp8 products keep only about 14 bits, even in a float32 accumulator.
    truncates_fp8_sums: bool = False
    # Whether it takes fp8 and fp4 with a scale for each short block along K.
    has_block_scales: bool = False
    # Whether its instructions run on while the warps that started them do something else.
    is_asynchronous: bool = True

    def takes(self, dtype: DType) -> bool:
        return dtype.name in self.dtypes


@dataclass(frozen=True)
class CopyUnit:
    """A way to copy between global and shared memory while the threads do something else."""

    name: str
    # Addresses, strides and the lengths of rows are multiples of this many bytes.
    alignment: int = 16


@dataclass(frozen=True)
class TmaUnit(CopyUnit):
    """The tensor memory accelerator, which copies boxes of a tensor."""

    most_axes: int = 5
    most_box_extent: int = 256


_MMA_FLOATS = frozenset({"float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2"})

WGMMA = MmaUnit("wgmma", _MMA_FLOATS | {"int8"}, accumulator="registers", rows=64, truncates_fp8_sums=True)
TCGEN05 = MmaUnit(
    "tcgen05", _MMA_FLOATS | {"int8"}, accumulator="tmem", rows=128, joins_blocks=True, has_block_scales=True
)
MMA_SYNC = MmaUnit(
    "mma_sync",
    _MMA_FLOATS | {"int8"},
    accumulator="registers",
    rows=16,
    most_columns=8,
    column_step=8,
    is_asynchronous=False,
)
TMA = TmaUnit("tma")
CP_ASYNC = CopyUnit("cp_async")


@dataclass(frozen=True)
class Target:
    """One architecture, named as ptxas names it. It has only the units and the features that it lists."""

    name: str
    capability: tuple[int, int]
    ptx_version: int
    mma: MmaUnit | None = None
    copies: tuple[CopyUnit, ...] = ()
    features: frozenset[Feature] = frozenset()
    # The most that one block can have, and what an SM has for all its blocks.
    shared_bytes: int = 232_448
    sm_shared_bytes: int = 233_472
    sm_registers: int = 65_536
    thread_registers: int = 255
    block_warps: int = 32
    sm_warps: int = 64
    sm_blocks: int = 32
    # These limits bind only where the target has clusters, or tensor memory.
    cluster_blocks: int = 8
    tmem_columns: int = 512
    tmem_least_columns: int = 32
    # For the dtypes that `mma` does not take.
    spare_mma: MmaUnit | None = None
    # LLVM keeps to this older chip's instructions, so that it can stand in for the target.
    baseline: str | None = None

    def __str__(self) -> str:
        return self.name

    def __post_init__(self) -> None:
        accumulates_in_tmem = self.mma is not None and self.mma.accumulator == "tmem"
        if self.has(Feature.TENSOR_MEMORY) != accumulates_in_tmem:
            raise ValueError(f"{self} must have tensor memory and an MMA unit that accumulates there, or neither")

    @property
    def units(self) -> tuple[MmaUnit | CopyUnit, ...]:
        return (*filter(None, (self.mma, self.spare_mma)), *self.copies)

    def runs_code_for(self, other: "Target") -> bool:
        """Whether this target has every kind of unit, and every feature, that another has."""
        has_units = {unit.name for unit in other.units} <= {unit.name for unit in self.units}
        return has_units and other.features <= self.features

    def can_stand_in_for(self, other: "Target") -> bool:
        """Whether this GPU runs another target's PTX. All have `mma.sync`, also where we have no use for it."""
        # LLVM gives a later chip instructions that no feature names, such as `add.f32x2`.
        is_older = (TARGETS[other.baseline] if other.baseline else other).capability <= self.capability
        return (
            is_older
            and other.shared_bytes <= self.shared_bytes
            and replace(self, spare_mma=MMA_SYNC).runs_code_for(other)
        )

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    @property
    def tma(self) -> TmaUnit | None:
        return next((unit for unit in self.copies if isinstance(unit, TmaUnit)), None)

    @property
    def compute_warps_copy(self) -> bool:
        """Whether the warps that compute also start the copies. Asynchronous MMAs would not see those in time."""
        return self.tma is None and CP_ASYNC in self.copies and not (self.mma and self.mma.is_asynchronous)

    @property
    def has_tmem(self) -> bool:
        return self.has(Feature.TENSOR_MEMORY)

    @property
    def has_int8_mma(self) -> bool:
        return self.mma is not None and "int8" in self.mma.dtypes

    @property
    def mma_columns(self) -> int:
        return self.mma.most_columns if self.mma else 0

    @property
    def tma_rank(self) -> int:
        return self.tma.most_axes if self.tma else 0

    @property
    def tma_box(self) -> int:
        return self.tma.most_box_extent if self.tma else 0

    def registers_for(self, warps: int) -> int:
        """The most registers that each thread of a block can have. Each quarter of an SM serves every fourth warp."""
        share = self.sm_registers // (_round_up(warps, WARPGROUP_WARPS) * WARP_SIZE)
        return min(share // REGISTER_UNIT * REGISTER_UNIT, self.thread_registers)

    def shared_bytes_for(self, blocks: int) -> int:
        """What each may have, if an SM is to hold so many blocks."""
        reserved_bytes = self.sm_shared_bytes - self.shared_bytes
        return (self.sm_shared_bytes // blocks - reserved_bytes) // SHARED_UNIT * SHARED_UNIT

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int, tmem_columns: int) -> int:
        """How many blocks an SM holds at once, if each has these threads, registers a thread, bytes and columns."""
        warps = -(-threads // WARP_SIZE)
        warp_registers = _round_up(max(registers, 1), REGISTER_UNIT) * WARP_SIZE
        # A warp takes all its registers from one quarter of the SM.
        quarter_warps = self.sm_registers // WARPGROUP_WARPS // warp_registers
        by_warps = min(self.sm_warps, quarter_warps * WARPGROUP_WARPS) // warps
        reserved_bytes = self.sm_shared_bytes - self.shared_bytes
        by_bytes = self.sm_shared_bytes // (_round_up(shared_bytes, SHARED_UNIT) + reserved_bytes)
        by_columns = self.tmem_columns // max(tmem_columns, 1)
        return min(self.sm_blocks, by_warps, by_bytes, by_columns)


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


_HOPPER_FEATURES = frozenset(
    {
        Feature.CLUSTERS,
        Feature.MULTICAST,
        Feature.REGISTER_REALLOCATION,
        Feature.DEPENDENT_LAUNCH,
        Feature.TRANSACTION_BARRIERS,
        Feature.ELECTION,
        Feature.MATRIX_STORES,
        Feature.FP8_CONVERSIONS,
        Feature.BF16_ATOMICS,
        Feature.VECTOR_ATOMICS,
    }
)
_BLACKWELL_FEATURES = _HOPPER_FEATURES | {Feature.TENSOR_MEMORY, Feature.LAUNCH_CONTROL, Feature.F32_PAIRS}

_GEFORCE_FEATURES = _HOPPER_FEATURES - {Feature.MULTICAST}
_ADA_MMA = replace(MMA_SYNC, truncates_fp8_sums=True)
_GEFORCE_MMA = replace(MMA_SYNC, has_block_scales=True)
_SMALL_SM: dict[str, Any] = {"shared_bytes": 101_376, "sm_shared_bytes": 102_400, "sm_warps": 48, "sm_blocks": 24}
_B200 = Target("sm_100a", (10, 0), 88, TCGEN05, (TMA, CP_ASYNC), _BLACKWELL_FEATURES)

TARGETS = {
    target.name: target
    for target in (
        Target("sm_90a", (9, 0), 87, WGMMA, (TMA, CP_ASYNC), _HOPPER_FEATURES),
        _B200,
        replace(
            _B200,
            name="sm_103a",
            capability=(10, 3),
            mma=replace(TCGEN05, dtypes=_MMA_FLOATS),
            spare_mma=replace(MMA_SYNC, dtypes=frozenset({"int8"})),
        ),
        Target("sm_80", (8, 0), 87, MMA_SYNC, (CP_ASYNC,), shared_bytes=166_912, sm_shared_bytes=167_936),
        Target("sm_86", (8, 6), 87, MMA_SYNC, (CP_ASYNC,), **dict[str, Any](_SMALL_SM, sm_blocks=16)),
        Target("sm_89", (8, 9), 87, _ADA_MMA, (CP_ASYNC,), frozenset({Feature.FP8_CONVERSIONS}), **_SMALL_SM),
        Target(
            "sm_120a", (12, 0), 87, _GEFORCE_MMA, (TMA, CP_ASYNC), _GEFORCE_FEATURES, baseline="sm_90a", **_SMALL_SM
        ),
        Target(
            "sm_121a", (12, 1), 88, _GEFORCE_MMA, (TMA, CP_ASYNC), _GEFORCE_FEATURES, baseline="sm_90a", **_SMALL_SM
        ),
    )
}
DEFAULT_TARGET = TARGETS["sm_90a"]


def as_target(name: "str | Target") -> Target:
    if isinstance(name, Target):
        return name
    if not isinstance(name, str) or name not in TARGETS:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]


def requested_target() -> Target | None:
    """The target that TILEWRIGHT_TARGET names, if any."""
    try:
        return as_target(name) if (name := os.environ.get("TILEWRIGHT_TARGET")) else None
    except ValueError as error:
        raise ValueError(f"TILEWRIGHT_TARGET: {error}") from None
