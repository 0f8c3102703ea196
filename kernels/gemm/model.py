"""Estimates a product's time from its waves of tiles, what each step costs an SM, and the traffic to DRAM.

Times are microseconds. `python -m bench.refit` measures an H100 and fits `Costs` to it. Every number here may be an
array, so that one call weighs many schedules, or many problems.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tilewright as tw

# The unit in which the constants count an accumulator's rows.
FRAGMENT_ROWS = 64
# One step along K fills a 128-byte swizzle. That is also a line of L2, and the most that one row of a TMA box holds.
STEP_BYTES = 128
_SECTOR_BYTES = 32
MOST_PARTS = 32
# About this much shared memory stages the results, and the rest holds operands.
_STAGING_BYTES = 32 << 10
# Of the card that was measured.
_MEASURED_SMS = 132
# The SMs that lie near one another, and those of all groups that are left over from larger clusters.
_GROUP_SMS, _SCATTERED_SMS = 16, 12


class Costs(NamedTuple):
    launch: float = 5.31
    # In one step: for each accumulator element; for each row that MMAs read; for each line fetched; at least.
    multiply: float = 1.53e-05
    read: float = 0.000485
    fetch: float = 0.00062
    step: float = 0.104
    # For each line, if all SMs fetch at once.
    crowded_fetch: float = 0.00144
    # That is divided by a power of the tiles that use the line. Neighbouring blocks have the larger operand in common.
    neighbours: float = 0.298
    strangers: float = 0.222
    # Blocks drift apart, so those powers are divided by one and this much for each step that a block takes.
    drift: float = 0.0016
    # What a row costs, in lines, if it is: padding; short; partly padding; across two lines.
    padding: float = 2.2
    short_row: float = 0.556
    overhang: float = 0.835
    straddle: float = 0.333
    # What a row adds if its tile begins within a line, because tiles are not a whole number of panels.
    shifted_row: float = 0.814
    # For each row that begins within a sector, if all SMs fetch at once. L2 serves few of those at a time.
    split_row: float = 0.00324
    # A multicast divides a block's lines by this power of its receivers. Keeping in step adds to each tile.
    multicast: float = 0.236
    pairing: float = 0.251
    # Starting any cluster.
    cluster: float = 0.735
    # From asking for a stage to having it, which the ring of stages has to cover.
    latency: float = 0.937
    # Moving a line also takes power, which lowers the clock even where the move itself is hidden. So does a busy SM.
    fetch_power: float = 0.00014
    crowded_power: float = 0.101
    # The share by which a long product slows down at the power limit, and the time in which half of that sets in.
    heat: float = 0.356
    warming: float = 1100.0
    # The share by which MMAs slow down where each warpgroup holds two fragments.
    tall_group: float = 0.013
    # For each tile, and for each of its elements; a swapped tile's are transposed on their way out.
    tile: float = 0.201
    store: float = 2.86e-05
    transposed_store: float = 4.08e-05
    last_store: float = 4.39e-05
    # The share by which stores slow down for each halving of their boxes, if a tile is not a whole number of panels.
    narrow_store: float = 0.176
    dram_byte: float = 3.2e-07
    written_byte: float = 2.42e-07
    # DRAM reaches half its bandwidth with this many MiB asked for at once.
    starvation: float = 0.00255
    # DRAM's time grows by this share if each row is read only one line at a time, and by less for longer runs.
    scattering: float = 0.0449
    strided_scattering: float = 0.0426
    # Adding the parts of K in a second kernel: at least, for each part, and for each element of each.
    second_kernel: float = 1.46
    partial_sum: float = 0.178
    partial_element: float = 1.57e-06
    # Adding them in the last program to finish: at least, and for each element of each part of one tile.
    join: float = 4.06
    joined_element: float = 5.5e-05
    # Adding them in the first block of a cluster, for each element of each other block's part.
    handed_element: float = 5.99e-05
    # Programs at different steps share nothing in L2, which slows their fetches by this share.
    out_of_step: float = 1.41
    # How sharply the larger of two overlapping costs hides the smaller: within an SM, and against DRAM.
    overlap: float = 8.9
    dram_overlap: float = 5.1


# The share by which a step grows if each product is awaited and added, and no third warpgroup hides that.
_PROMOTION = 0.035
# What unpacking a row of quantized weights adds to a step. A warpgroup that is alone on its SM takes this much longer.
_UNPACK, _LONE_UNPACKING = 1.45e-3, 0.25
# What a copy before a product adds at least, since the product can fetch nothing until it has ended.
_COPY_LAUNCH = 2.2


def costs_on(device: tw.Device) -> Costs:
    """Only Hopper's are measured. A B200 has twice its MMA rate, 8 TB/s for 3.35, and epilogues beside the MMAs."""
    costs = Costs()
    if device.mma and device.mma.name == "mma_sync":
        # Every warp reads its own operands, and the same threads multiply and copy.
        return costs._replace(multiply=costs.multiply * 1.6, read=costs.read * 2, fetch_power=costs.fetch)
    if not device.has_tmem:
        return costs
    halved = {name: getattr(costs, name) / 2 for name in ("multiply", "step", "crowded_fetch")}
    # One instruction takes 128 rows, so the right operand is read half as often.
    halved |= {"read": costs.read * 2 / 3, "dram_byte": costs.dram_byte * 3.35 / 8, "multicast": 1.0}
    hidden = dict.fromkeys(("store", "transposed_store", "tall_group"), 0.0)
    return costs._replace(**halved | hidden | {"last_store": costs.last_store + costs.store})


class Operand(NamedTuple):
    """How a factor lies in memory: dense `across` K or along it, in rows that may begin within lines or sectors.

    One that `is_widened` has been copied into whole lines, so no tile hangs over its edge.
    """

    across: Any = False
    straddles: Any = False
    splits_sectors: Any = False
    is_widened: Any = False

    @staticmethod
    def of(across: bool, pitch_bytes: int) -> "Operand":
        # Plain truths make a `Product` a constant of the launcher's trace.
        return Operand(across, bool(pitch_bytes % STEP_BYTES), across and bool(pitch_bytes % _SECTOR_BYTES))


class Problem(NamedTuple):
    """All of a product but M. If `b` is quantized, it has `packing` times fewer bytes, and threads unpack it."""

    batches: Any
    n: Any
    k_bytes: Any
    accumulators: int
    device: tw.Device
    promote: bool = False
    a: Operand = Operand()
    b: Operand = Operand()
    itemsize: int = 2
    packing: float | None = None

    @property
    def right_bytes(self) -> float:
        """Of all the right operands, over those of one that is not quantized."""
        return self.accumulators / (self.packing or 1)


class Tiles(NamedTuple):
    """One entry in each array for each schedule."""

    rows: NDArray[Any]
    columns: NDArray[Any]
    depth_bytes: NDArray[Any]
    swapped: NDArray[Any]
    split: NDArray[Any]
    pingpong: NDArray[Any]
    # The blocks of a cluster that take neighbouring tiles, along M and along N.
    blocks_down: NDArray[Any]
    blocks_across: NDArray[Any]
    stream_k: NDArray[Any]
    # The blocks of a cluster that share each tile's steps, or 1.
    sharing: NDArray[Any]

    @property
    def paired(self) -> NDArray[Any]:
        return np.asarray(self.blocks_down * self.blocks_across > 1)

    @property
    def clustered(self) -> NDArray[Any]:
        return np.asarray(self.paired | (self.sharing > 1))


def _ceil(numerator: Any, denominator: Any) -> Any:
    return -(-numerator // denominator)


def _overlapped(power: float, *costs: Any) -> Any:
    return sum(cost**power for cost in costs) ** (1 / power)


def estimate(problem: Problem, heights: NDArray[Any], tiles: Tiles) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each M and each schedule, the time, and the parts of K that go with it: enough to fill one wave."""
    m = heights[:, None]
    count = problem.batches * _ceil(m, tiles.rows) * _ceil(problem.n, tiles.columns)
    most = np.clip(problem.k_bytes // tiles.depth_bytes // 2, 2, MOST_PARTS)
    splits = np.where(tiles.split, np.clip(problem.device.sms // np.maximum(count, 1), 2, most), tiles.sharing)
    return time(problem, m, tiles, splits, costs_on(problem.device)), splits


def time(problem: Problem, m: Any, tiles: Tiles, splits: Any, costs: Costs, programs: Any = None) -> NDArray[Any]:
    """`programs` are those that share the steps under stream-K, by default one for each SM."""
    batches, n, k_bytes, accumulators, device = problem[:5]
    down = _ceil(m, tiles.rows * tiles.blocks_down) * tiles.blocks_down
    across = _ceil(n, tiles.columns * tiles.blocks_across) * tiles.blocks_across
    count, steps = batches * splits * down * across, _ceil(_ceil(k_bytes, tiles.depth_bytes), splits)
    programs = np.where(tiles.stream_k, device.sms if programs is None else programs, _usable_sms(device, tiles))
    full_waves, last_tiles = (count - 1) // programs, (count - 1) % programs + 1
    parts = np.where(tiles.stream_k, _parts_of(last_tiles, steps, programs), 1)

    elements = accumulators * tiles.rows * tiles.columns
    store = np.where(tiles.swapped, costs.transposed_store, costs.store) * elements
    panel = STEP_BYTES // 2
    store = store * (1 + costs.narrow_store * np.log2(panel / np.gcd(tiles.columns, panel)))
    # Tiles share their operands, so each brings only some of its rows from DRAM.
    own_rows = batches * splits * (m + problem.right_bytes * n) / count
    written = costs.written_byte * problem.itemsize * batches * accumulators * m * n / count
    is_lone_unpacker = (problem.packing is not None) & (full_waves == 0) & (_sides(tiles)[0] == FRAGMENT_ROWS)
    stages, readers = _stages(problem, tiles), _served_together(problem, m, tiles, steps * (full_waves + 1), costs)

    def wave(blocks: Any, share: Any) -> Any:
        crowding = blocks / _MEASURED_SMS
        step = _step(problem, m, tiles, crowding * (1 + costs.out_of_step * (share % 1 > 0)), readers, costs)
        busy = steps / share * tiles.depth_bytes / STEP_BYTES * step * (1 + costs.crowded_power * crowding)
        busy *= 1 + _LONE_UNPACKING * is_lone_unpacker
        busy += costs.tile + costs.pairing * tiles.paired + store * ~tiles.pingpong
        mebibytes_in_flight = stages * own_rows * tiles.depth_bytes / 2**20
        run = np.where(problem.b.across, tiles.columns * problem.itemsize, tiles.depth_bytes)
        scattering = np.where(problem.b.across, costs.strided_scattering, costs.scattering) * STEP_BYTES / run
        dram = costs.dram_byte * (1 + scattering) * own_rows * k_bytes / splits / share
        traffic = dram * (blocks + costs.starvation / mebibytes_in_flight) + written * blocks / share
        return _overlapped(costs.dram_overlap, busy, traffic)

    waves = full_waves * wave(programs, 1) + wave(last_tiles * parts, parts)
    # Under ping-pong only the last epilogue is exposed, and half as many warps run it.
    ends = costs.last_store * elements + tiles.pingpong * 2 * store
    summing = costs.second_kernel + splits * (
        costs.partial_sum + costs.partial_element * batches * accumulators * m * n
    )
    joining = costs.join + costs.joined_element * elements * np.ceil(parts)
    handing = (full_waves + 1) * costs.handed_element * _handed(problem, tiles)
    start = costs.launch + costs.cluster * tiles.clustered
    return np.asarray(start + waves + ends + tiles.split * summing + tiles.stream_k * joining + handing)


def _usable_sms(device: tw.Device, tiles: Tiles) -> Any:
    """A cluster lies within one group of SMs. An H100 holds 66 pairs, but only 39 clusters of three, and 30 of four."""
    size = tiles.sharing * tiles.blocks_down * tiles.blocks_across
    return np.where(size > 2, np.maximum((device.sms - _SCATTERED_SMS) // size - size % 2, 1) * size, device.sms)


def _handed(problem: Problem, tiles: Tiles) -> Any:
    """The f32 elements that the first block of a cluster gets from the others."""
    return (tiles.sharing - 1) * problem.accumulators * math.prod(_sides(tiles))


def _parts_of(tiles: Any, steps: Any, programs: Any) -> Any:
    """How many programs share a tile under stream-K, on average. Equal parts are preferred, as the compiler does."""
    most, even = np.clip(steps // 2, 1, MOST_PARTS), programs // tiles
    return np.where(
        (most <= even) | ((programs - even * tiles) * 7 < programs), np.minimum(most, even), programs / tiles
    )


def _sides(tiles: Tiles) -> tuple[Any, Any]:
    """The accumulator's rows, in whole fragments, and its columns."""
    tall = np.where(tiles.swapped, tiles.columns, tiles.rows)
    return _ceil(tall, FRAGMENT_ROWS) * FRAGMENT_ROWS, np.where(tiles.swapped, tiles.rows, tiles.columns)


def _stages(problem: Problem, tiles: Tiles) -> Any:
    (tall, wide), device = _sides(tiles), problem.device
    # An operand that is dense across K is fetched in whole panels.
    panel, right = STEP_BYTES // problem.itemsize, np.where(tiles.swapped, problem.a.across, problem.b.across)
    wide = np.where(right & (wide > panel // 2), _ceil(wide, panel) * panel, wide)
    slot_bytes = (tall / (problem.packing or 1) + problem.accumulators * wide) * tiles.depth_bytes
    return np.clip(
        (device.shared_bytes - _STAGING_BYTES - 4 * _handed(problem, tiles)) // slot_bytes, 1, device.most_stages
    )


def _step(problem: Problem, m: Any, tiles: Tiles, crowding: Any, readers: tuple[Any, Any], costs: Costs) -> Any:
    """What STEP_BYTES along K cost an SM."""
    (tall, wide), stages, accumulators = _sides(tiles), _stages(problem, tiles), problem.accumulators
    a_lines = _lines(problem.a, tiles.rows, m, problem.itemsize, costs)
    b_lines = _lines(problem.b, tiles.columns, problem.n, problem.itemsize, costs) * problem.right_bytes
    a_copies, b_copies = tiles.blocks_across, tiles.blocks_down
    fetched = a_lines / a_copies**costs.multicast + b_lines / b_copies**costs.multicast
    split_rows = _split_rows(problem.a, tiles.rows, m, problem.itemsize) / a_copies
    split_rows += _split_rows(problem.b, tiles.columns, problem.n, problem.itemsize) / b_copies
    steps = problem.batches * accumulators * m * problem.n * problem.k_bytes / STEP_BYTES
    least_time = costs.multiply * steps / problem.device.sms
    issuing = 1 + costs.heat * least_time / (least_time + costs.warming) + costs.tall_group * (tall > 3 * FRAGMENT_ROWS)
    # Two-block MMAs read half of the right operand in each block.
    read_columns = wide / (1 + tiles.paired * problem.device.has_tmem)
    step = costs.fetch_power * fetched + _overlapped(
        costs.overlap,
        accumulators * tall * (costs.multiply * wide * issuing + _UNPACK * (problem.packing is not None)),
        costs.read * accumulators * tall / FRAGMENT_ROWS * (FRAGMENT_ROWS + read_columns),
        costs.fetch * fetched,
        costs.crowded_fetch * (a_lines / readers[0] + b_lines / readers[1]) * crowding,
        costs.split_row * split_rows * crowding,
        costs.step * STEP_BYTES / tiles.depth_bytes,
        costs.latency * STEP_BYTES / tiles.depth_bytes / stages,
    )
    return step * (1 + _PROMOTION * (problem.promote & (tall < 3 * FRAGMENT_ROWS)))


def _served_together(problem: Problem, m: Any, tiles: Tiles, steps: Any, costs: Costs) -> tuple[Any, Any]:
    """How many blocks one read of L2 serves, for `a` and for `b`.

    Near SMs that ask for a line at about the same time share its read. Those of a cluster share only by multicast.
    """
    is_b_larger = tiles.columns * problem.accumulators >= tiles.rows

    def readers(users: Any, is_larger: Any, receivers: Any) -> Any:
        power = np.where(is_larger, costs.neighbours, costs.strangers) / (1 + costs.drift * steps)
        return np.where(tiles.clustered, receivers, np.minimum(users, _GROUP_SMS) ** power)

    of_a = readers(_ceil(problem.n, tiles.columns), ~is_b_larger, tiles.blocks_across)
    return of_a, readers(_ceil(m, tiles.rows), is_b_larger, tiles.blocks_down)


def _lines(operand: Operand, extent: Any, whole: Any, itemsize: int, costs: Costs) -> Any:
    """What a step fetches of an operand, whose tile has `extent` of the `whole` M or N."""
    strip = np.maximum(_ceil(extent, 32) * 8, 16)
    along = np.minimum(extent, whole + costs.padding * (-whole % strip)) * (1 + costs.straddle * operand.straddles)

    # Across K, each element of K is a row in each panel.
    panel = STEP_BYTES // itemsize
    is_short, panels = extent <= panel // 2, _ceil(np.minimum(extent, whole), panel)
    shifted = (1 - np.gcd(extent, panel) / panel) * (extent < whole)
    straddling = np.where(operand.straddles, costs.straddle, costs.shifted_row * shifted)
    rows = panels * np.where(is_short, costs.short_row + straddling * extent / panel, 1 + straddling)
    # Where there are few tiles, all wait for the one that hangs over the edge.
    overhangs = (whole % np.where(is_short, extent, panel) > 0) / np.sqrt(_ceil(whole, extent))
    return np.where(operand.across, panel * (rows + costs.overhang * overhangs * (1 - operand.is_widened)), along)


def _split_rows(operand: Operand, extent: Any, whole: Any, itemsize: int) -> Any:
    panel = STEP_BYTES // itemsize
    return operand.splits_sectors * panel * _ceil(np.minimum(extent, whole), panel)


def copy_time(size_bytes: int, device: tw.Device) -> float:
    """Of a kernel that copies an operand ahead of the product, which then finds it in L2."""
    costs = costs_on(device)
    return _COPY_LAUNCH + size_bytes * (costs.dram_byte + costs.written_byte)
