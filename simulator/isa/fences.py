"""Memory fences and proxy fences."""

import numpy as np

from tilewright.simulator.clocks import GLOBAL_PROXY, INIT_FENCE, SHARED_PROXY, Clock
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa.ordering import SCOPES, within
from tilewright.simulator.threads import Threads


@decodes("fence", "membar")
def fence(instruction: Instruction) -> Step:
    semantics = instruction.take("sc", "acq_rel", "acquire", "release")
    scope = instruction.need(*SCOPES, "gl").replace("gl", "gpu")
    instruction.take_prefixed("sync_restrict::")

    def step(threads: Threads) -> None:
        block, clocks = threads.block, threads.block.clocks
        if semantics != "release" and clocks.observed:
            observers: dict[Clock, list[int]] = {}
            for thread in clocks.observed.keys() & threads.ids.tolist():
                observers.setdefault(clocks.observed[thread], []).append(thread)
            for clock, ids in observers.items():
                clocks.acquire(np.array(ids), within(block, scope, clock))
        if semantics != "acquire":
            for warp in threads.in_units(32):
                clocks.fenced.update(dict.fromkeys(warp.ids.tolist(), (clocks.release(warp.ids), scope)))

    return step


@decodes("fence.proxy.async")
def proxy_fence(instruction: Instruction) -> Step:
    space = instruction.take("global", "shared::cta", "shared::cluster")
    planes = [SHARED_PROXY] * (space != "global") + [GLOBAL_PROXY] * (space in (None, "global"))

    def step(threads: Threads) -> None:
        clocks = threads.block.clocks
        for plane in planes:
            clocks.fence_own(threads.ids, plane)
            # The ISA lets any thread between the writer and the reader fence. Strictly, shared memory's writer does.
            if plane == GLOBAL_PROXY or not threads.block.machine.strict:
                clocks.fence_known(threads.ids, plane)

    return step


@decodes("fence.mbarrier_init")
def mbarrier_init_fence(instruction: Instruction) -> Step:
    instruction.ignore("release", "cluster")

    def step(threads: Threads) -> None:
        threads.block.clocks.fence_own(threads.ids, INIT_FENCE)
        threads.block.clocks.fence_known(threads.ids, INIT_FENCE)

    return step
