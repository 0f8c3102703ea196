import gc
import os
from collections import defaultdict
from dataclasses import dataclass

import pytest

import tilewright as tw

# One of each family of tensor cores.
SIMULATED = [os.environ["TILEWRIGHT_TARGET"]] if os.getenv("TILEWRIGHT_TARGET") else ["sm_90a", "sm_100a", "sm_86"]


def pytest_addoption(parser):
    parser.addoption("--every-target", action="store_true", help="run each case of a test on all simulated targets")


def in_turn(items):
    """A test runs on every target. If it has several cases, all run on the first, and the others take them in turn."""
    cases = defaultdict(list)
    for item in items:
        if (target := getattr(item, "callspec", None) and item.callspec.params.get("device")) in SIMULATED[1:]:
            cases[item.function, target].append(item)
    others = len(SIMULATED) - 1
    left_out = {
        item
        for (_, target), own in cases.items()
        for number, item in enumerate(own)
        if len(own) >= others and number % others != SIMULATED.index(target) - 1
    }
    return [item for item in items if item not in left_out]


def pytest_collection_finish():
    # Collecting has imported PyTorch and the like, whose objects would make each full collection take seconds.
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--every-target"):
        items[:] = in_turn(items)
    if needing := [item for item in items if item.get_closest_marker("gpu")]:
        from tilewright.runtime.devices import no_gpu

        if reason := no_gpu():
            for item in needing:
                item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {reason}"))


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    """One cache for the run, which its workers and subprocesses share."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str((base.parent if os.getenv("PYTEST_XDIST_WORKER") else base) / "cache"))
        yield


@dataclass
class DeviceUnderTest:
    target: str
    simulated: bool
    launches: list


@pytest.fixture(params=[*SIMULATED, pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Runs a test on the simulator for each target, and on the GPU. `launches` lists the Compiled of each launch."""
    if request.param != "gpu":
        with tw.simulate(request.param) as run:
            yield DeviceUnderTest(request.param, True, run.launches)
        return

    from tilewright.runtime.cuda.kernels import GpuKernel
    from tilewright.runtime.devices import target_for

    launches, launch = [], GpuKernel.launch

    def noting(self, *args):
        launches.append(self.source)
        launch(self, *args)

    monkeypatch.setattr(GpuKernel, "launch", noting)
    yield DeviceUnderTest(target_for([]).name, False, launches)
