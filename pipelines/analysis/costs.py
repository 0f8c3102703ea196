"""What an op costs one thread: cycles on each unit, and registers. One estimate serves every pass."""

import math
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.dtypes import DTYPES
from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.types import bits_of, element_of, is_tile, layout_of, shape_of, space_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.buffers import slot_of
from tilewright.pipelines.analysis.flow import has_effect
from tilewright.pipelines.hardware.units import mma_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import ancestors, block_of, body_of, is_elementwise, precedes, users
from tilewright.pipelines.planning.timeline import Action, Cost, Timeline, timeline

# What a thread needs beside its tiles, for addresses, descriptors and counters.
OTHER_REGISTERS = 20
# A quarter of an SM gives 4 special functions a cycle, and 16 results of other ops than f32 sums and products.
# https://docs.nvidia.com/cuda/cuda-c-programming-guide/#arithmetic-instructions
_SPECIAL_CYCLES, _HALF_RATE_CYCLES = 8, 2
_FULL_RATE = {"arith.addf", "arith.subf", "arith.mulf", "math.fma", "arith.truncf", "arith.extf"}
_SPECIAL = {"math.exp", "math.exp2", "math.log", "math.log2", "math.rsqrt", "math.sqrt", "math.tanh", "math.erf"}
_DIVIDING = {"arith.divf", "arith.floordivsi", "arith.divsi", "arith.remsi"}
_DIVISION_CYCLES = 10
# A shuffle; and a load of what other threads have just stored, with its barrier.
_SHUFFLE_STALL, _EXCHANGE_STALL = 25, 60
_Moving = tw.Broadcast | tw.Reshape | tw.Permute


def registers_of(value: ir.Value) -> int:
    """Of a tile that has a layout. Booleans are predicates, which are computed where they are used."""
    if not is_tile(value) or element_of(value).width == 1:
        return 0
    return -(-layout_of(value).register_count * bits_of(value) // 32)


def is_free(op: ir.OpView, free: set[ir.OpView]) -> bool:
    """Whether an op may as well be repeated wherever its result is needed. `free` holds the earlier such ops."""
    if op.regions or isinstance(op, tw.MemoryAccess | tw.BufferDeclaration | tw.Reduce | tw.Product) or has_effect(op):
        return False
    tiles = [operand for operand in op.operands if is_tile(operand)]
    if isinstance(op, _Moving | tw.Item) or not tiles:
        return True
    return is_elementwise(op) and all(_is_made_of_scalars(tile.owner, free) for tile in tiles)


def _is_made_of_scalars(op: ir.OpView | ir.Block, free: set[ir.OpView]) -> bool:
    while isinstance(op, _Moving):
        op = op.source.owner
    return op in free or isinstance(op, tw.Iota | tw.Splat | arith.ConstantOp)


def cost_of(kernel: Kernel, op: ir.OpView, warps: int) -> Cost:
    """For one warp of a role of so many, and for its warpgroup's share of a product."""
    if isinstance(op, tw.Product):
        return Cost(tensor=_product_cycles(kernel, op, warps))
    if isinstance(op, scf.IfOp):
        arms = ([cost_of(kernel, inner, warps) for inner in block] for region in op.regions for block in region)
        return min((Cost(*map(sum, zip(*arm, strict=True))) for arm in arms), key=sum)
    count = max((layout_of(tile).register_count for tile in (*op.operands, *op.results) if is_tile(tile)), default=0)
    name = op.operation.name
    if isinstance(op, tw.Reduce):
        lanes = math.prod(digit.size for digit in layout_of(op.sources[0]).lanes if digit.axis == op.axis)
        return Cost(arithmetic=count, stall=_SHUFFLE_STALL * (lanes.bit_length() - 1))
    if isinstance(op, tw.TileAccess):
        is_exchange = space_of(op.memory) == "shared" and op.only_reads and slot_of(op.memory) is None
        return Cost(arithmetic=registers_of(op.tile), stall=_EXCHANGE_STALL * is_exchange)
    if not is_elementwise(op) or not op.operands:
        return Cost()
    if name in _SPECIAL or name in _DIVIDING:
        return Cost(arithmetic=count * (_DIVISION_CYCLES if name in _DIVIDING else 1), special=count * _SPECIAL_CYCLES)
    return Cost(arithmetic=count * (1 if name in _FULL_RATE else _HALF_RATE_CYCLES))


def timeline_of(kernel: Kernel, loop: ir.OpView) -> Timeline:
    """Of a loop's statements in the order in which they stand."""
    warps, free, actions = kernel.role_around(loop).warps, set[ir.OpView](), []
    for op in _statements(body_of(loop)):
        if is_free(op, free):
            free.add(op)
        else:
            actions.append(Action(cost_of(kernel, op, warps), op.pending if isinstance(op, tw.WgmmaWait) else None))
    return timeline(actions)


def _statements(block: ir.Block) -> Iterator[ir.OpView]:
    """A branch with products in it is taken to run."""
    for op in list(block)[:-1]:
        arms = (
            arm for region in op.regions for arm in region if any(isinstance(each, tw.Product) for each in walk(arm))
        )
        yield from [op] if (arm := next(arms, None)) is None else _statements(arm)


def _product_cycles(kernel: Kernel, op: tw.Product, warps: int) -> int:
    (rows, columns), depth = shape_of(op.acc), shape_of(op.a)[1]
    dtype = next(dtype for dtype in DTYPES.values() if dtype.mlir == str(element_of(op.a)))
    groups = max(warps // WARPGROUP_WARPS, 1) if is_tile(op.acc) else 1
    return present(mma_of(kernel.target)).latency(rows, columns, depth, dtype, not is_tile(op.a)).busy // groups


def registers_around(loop: ir.OpView) -> int:
    """Of the tiles that are made before a loop, and used in it or after it."""
    total, free, inside = 0, set[ir.OpView](), set(walk(loop))
    for statement in reversed([loop, *ancestors(loop)]):
        block = block_of(statement)
        values = list(block.arguments)
        for op in list(block)[: list(block).index(statement)]:
            if is_free(op, free):
                free.add(op)
            else:
                values += op.results
        for value in filter(registers_of, values):
            if any(user in inside or precedes(loop, user) for user in users(value)):
                total += registers_of(value)
    return total
