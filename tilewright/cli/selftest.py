"""`tilewright selftest`: runs each path on the simulator and on the GPU, and compares both with NumPy."""

import multiprocessing
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.cli.paths import PATHS, Outcome
from tilewright.runtime.cuda.gpu import gpu_at
from tilewright.runtime.cuda.streams import current_gpu
from tilewright.runtime.devices import no_gpu

# A path takes seconds, so one that takes this long hangs.
_PATIENCE_SECONDS = 120
_NOTABLE = re.compile(r"wgmma(?=\.mma)|mma\.sync|kind::\w+|cta_group::2|tcgen05\.(?:cp|st)|try_cancel|bulk\.prefetch")


def selftest(names: Sequence[str], target: str | None) -> int:
    if unknown := [name for name in names if name not in PATHS]:
        raise ValueError(f"there is no path named {unknown[0]!r}; the paths are {', '.join(PATHS)}")
    gpu = None if no_gpu() else gpu_at(current_gpu())
    target = target or (gpu.target.name if gpu else "sm_100a")
    gpu = gpu if gpu and gpu.target.name == target else None
    where = f"the simulator and an {gpu.name}" if gpu else "the simulator alone, since there is no such GPU"
    print(f"Tilewright {tw.__version__}: {target} on {where}")
    width, failed = max(map(len, PATHS)), []
    print(f"  {'path':{width}}  simulator  GPU      uses")
    for name in names or PATHS:
        with tw.simulate(target) as run:
            simulated = _fault(PATHS[name])
        faults = {"simulator": simulated} | ({"GPU": _fault_on_gpu(name)} if gpu else {})
        verdicts = [*("WRONG" if fault else "right" for fault in faults.values()), "not run"]
        uses = dict.fromkeys(found for compiled in run.launches for found in _NOTABLE.findall(compiled.ptx))
        print(f"  {name:{width}}  {verdicts[0]:9}  {verdicts[1]:7}  {', '.join(uses)}", flush=True)
        failed += [f"{name}, on the {place}: {fault}" for place, fault in faults.items() if fault]
    print(*failed or ["Every result is right."], sep="\n")
    return int(bool(failed))


def _fault(path: Callable[[], Outcome]) -> str | None:
    try:
        found, expected, tolerance = path()
    except tw.Error as error:
        return f"{type(error).__name__}: {error}"
    wrong = np.argwhere(~(abs(found.astype(np.float64) - expected) <= tolerance))
    if not len(wrong):
        return None
    first: Any = tuple(wrong[0].tolist())
    return f"{len(wrong)} of {found.size} elements differ; at {first} there is {found[first]}, not {expected[first]}"


def _fault_on_gpu(name: str) -> str | None:
    """In a process of its own, since a fault ends the CUDA context, and a hang holds it."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(_fault, [PATHS[name]]).get(_PATIENCE_SECONDS)
        except multiprocessing.TimeoutError:
            return f"there is no result after {_PATIENCE_SECONDS} seconds"
