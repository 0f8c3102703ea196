"""Tensor maps in memory: reading one for a copy, editing one, and the fences between the two."""

import numpy as np

from tilewright.core.errors import HazardError
from tilewright.simulator import memory, tensor_map
from tilewright.simulator.clocks import HAPPENED
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa.ordering import SCOPES, take_space
from tilewright.simulator.machine import Block, Unit
from tilewright.simulator.memory import WINDOW_SHIFT, Region
from tilewright.simulator.operands import Array
from tilewright.simulator.shadow import Access
from tilewright.simulator.tensor_map import FIELD_OFFSETS, FIELDS, MAP_BYTES, Tiling
from tilewright.simulator.threads import Threads


class AcquiredMaps(Unit):
    """For each map that this block has acquired: its bytes then, and the fences that saw those bytes."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.maps: dict[int, tuple[bytes, dict[int, Access]]] = {}


def _words(address: int) -> Array:
    return np.arange(address, address + MAP_BYTES, 16)


def _read(thread: Threads, space: str, address: int) -> Array:
    block = thread.block
    access = block.access(thread, False, agent=thread.leader)
    return memory.load(access, block.clocks.viewpoint(thread.ids), space, _words(address), 16)


def fetch_map(thread: Threads, address: int) -> Tiling:
    block, machine = thread.block, thread.block.machine
    if address >> WINDOW_SHIFT or address % 64:
        raise thread.hazard("invalid tensor map: it must be 64-byte aligned, in parameter, constant or global memory")
    data, region = _read(thread, "global", address).tobytes(), machine.memory.find(address)
    if unreleased := machine.edited_maps.get(address):
        raise thread.hazard("missing fence.proxy.tensormap release after a tensor map's edit", unreleased.describe())
    # A map that the host wrote is often used with no fence, though the hardware may have cached an older one.
    if address in machine.edited_maps or (machine.strict and isinstance(region, Region) and region.is_global):
        acquired, fences = block.unit(AcquiredMaps).maps.get(address, (b"", {}))
        known = block.clocks.snapshot(thread.ids).times[HAPPENED]
        if acquired != data or not any((known[fence.agents] >= fence.stamp).any() for fence in fences.values()):
            raise thread.hazard(
                "missing fence.proxy.tensormap acquire before this block's use of a map in global memory"
            )
    try:
        return tensor_map.decode(data)
    except HazardError as error:
        raise thread.hazard(str(error)) from None


@decodes("tensormap.replace")
def replace_field(instruction: Instruction) -> Step:
    instruction.ignore("tile", "b1024")
    name, space = instruction.need(*FIELD_OFFSETS), take_space(instruction)
    field, offset = FIELDS[name], FIELD_OFFSETS[name]
    address, read_value = instruction.address(0), instruction.read(-1, instruction.take_type(("b32", "b64")))
    read_axis = instruction.read(1, "u32") if field.shape else None

    def step(threads: Threads) -> None:
        block = threads.block
        axes = read_axis(threads) if read_axis else np.zeros(1, np.uint32)
        if field.shape and axes.max() >= field.shape[0]:
            raise threads.hazard(f"invalid tensor map: there is no {name} for dimension {axes.max()}")
        access, maps = block.access(threads, True), address(threads)
        data = read_value(threads).astype(field.base)[:, None].view(np.uint8)
        memory.store(access, block.clocks.viewpoint(threads.ids), space, maps + offset + axes * data.shape[1], data)
        if space != "shared":
            block.machine.edited_maps.update(dict.fromkeys(maps.tolist(), access))

    return step


@decodes("tensormap.cp_fenceproxy")
def publish_map(instruction: Instruction) -> Step:
    instruction.convene()
    instruction.ignore("global", "shared::cta", "tensormap::generic", "release", *SCOPES)
    target, source = instruction.address(0), instruction.address(1)

    def step(threads: Threads) -> None:
        threads.require_whole(32)
        block = threads.block
        for warp in threads.in_units(32):
            address, thread = warp.uniform(target(warp), "the map's address"), next(warp.each())
            data = _read(thread, "shared", warp.uniform(source(warp), "the map's address"))
            access = block.access(thread, True, agent=thread.leader)
            memory.store(access, block.clocks.viewpoint(thread.ids), "global", _words(address), data)
            block.machine.edited_maps[address] = None

    return step


@decodes("fence.proxy.tensormap::generic")
def map_fence(instruction: Instruction) -> Step:
    instruction.need(*SCOPES)

    def release(threads: Threads) -> None:
        edited, known = threads.block.machine.edited_maps, threads.block.clocks.snapshot(threads.ids)
        for address, edit in edited.items():
            times = known.of(edit.block.cluster.number) if edit else None
            if edit and times is not None and (times[HAPPENED, edit.agents] >= edit.stamp).all():
                edited[address] = None

    if instruction.need("release", "acquire") == "release":
        return release
    address = instruction.address(0)

    def acquire(threads: Threads) -> None:
        maps = threads.block.unit(AcquiredMaps).maps
        for at, team in threads.by_value(address(threads)):
            data = _read(next(team.each()), "generic", at).tobytes()
            if at not in maps or maps[at][0] != data:
                maps[at] = data, {}
            maps[at][1].setdefault(instruction.pc << 10 | int(team.ids[0]), threads.block.access(team, False))

    return acquire
