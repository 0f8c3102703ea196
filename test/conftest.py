import gc
import itertools
import os
from collections import defaultdict
from dataclasses import dataclass

import pytest

import tilewright as tw
from tilewright.core.targets import as_target

# One of each family of tensor cores.
SIMULATED = [os.environ["TILEWRIGHT_TARGET"]] if os.getenv("TILEWRIGHT_TARGET") else ["sm_90a", "sm_100a", "sm_86"]


def pytest_addoption(parser):
    parser.addoption("--every-target", action="store_true", help="run each case of a test on all simulated targets")


def device_of(item):
    return item.callspec.params.get("device") if hasattr(item, "callspec") else None


def in_turn(items):
    """Every case runs on some target, and every test but a costly one on all: the targets take the cases in turn."""
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        if (device := device_of(item)) in SIMULATED:
            tests[item.function][item.name.replace(device, "", 1)].append(item)
    left_out = set()
    costly_turns = itertools.count()
    for cases in tests.values():
        is_costly = next(iter(cases.values()))[0].get_closest_marker("costly")
        turns = costly_turns if is_costly else itertools.count()
        chosen = [runs[next(turns) % len(runs)] for runs in cases.values()]
        others = [run for runs in cases.values() for run in runs if run not in chosen]
        for run in others:
            if is_costly or device_of(run) in map(device_of, chosen):
                left_out.add(run)
            else:
                chosen.append(run)
    return [item for item in items if item not in left_out]


def pytest_collection_finish():
    # Collecting has imported PyTorch and the like, whose objects would make each full collection take seconds.
    gc.freeze()


def is_possible(item):
    """A test of a unit, or of a feature, does not exist for a target without it."""
    marker, device = item.get_closest_marker("needs"), device_of(item)
    target = os.getenv("TILEWRIGHT_TARGET") if item.get_closest_marker("gpu") else device
    return not (marker and target) or marker.args[0](as_target(target))


def pytest_collection_modifyitems(config, items):
    items[:] = filter(is_possible, items)
    if not config.getoption("--every-target"):
        items[:] = in_turn(items)
    if needing := [item for item in items if item.get_closest_marker("gpu")]:
        from tilewright.runtime.devices import no_gpu

        if reason := no_gpu():
            for item in needing:
                item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {reason}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Under TILEWRIGHT_TARGET, a GPU stands in for another, and may lack some of its instructions."""
    try:
        return (yield)
    except (tw.LaunchError, AssertionError) as error:
        if "has an instruction of" in str(error):
            pytest.skip(str(error))
        raise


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

    @property
    def has_tma(self):
        return as_target(self.target).tma is not None

    @property
    def has_tmem(self):
        return as_target(self.target).has_tmem

    @property
    def mma(self):
        return as_target(self.target).mma.name

    @property
    def early_load(self):
        """The op of a load that runs ahead."""
        return "tw.tma_load" if self.has_tma else "tw.async_load"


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
