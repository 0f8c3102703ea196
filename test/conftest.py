import os
from dataclasses import dataclass

import pytest

import tilewright as tw

SIMULATED = [os.environ["TILEWRIGHT_TARGET"]] if os.getenv("TILEWRIGHT_TARGET") else ["sm_90a", "sm_100a"]


def pytest_collection_modifyitems(items):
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
