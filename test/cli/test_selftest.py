import numpy as np
import pytest

from tilewright.cli import paths, selftest
from tilewright.cli.parser import main


def test_the_report_names_what_a_path_uses(capsys):
    assert main(["selftest", "mxfp8", "--target", "sm_103a"]) == 0
    assert "right      not run  tcgen05.cp, kind::mxf8f6f4" in capsys.readouterr().out


def test_a_wrong_element_fails_the_command(monkeypatch, capsys):
    monkeypatch.setitem(paths.PATHS, "off", lambda: paths.Outcome(np.array([1, np.nan]), np.array([1, 2])))
    assert main(["selftest", "off", "--target", "sm_103a"]) == 1
    assert "off, on the simulator: 1 of 2 elements differ; at (1,) there is nan, not 2" in capsys.readouterr().out


def test_a_path_runs_in_a_process_of_its_own(monkeypatch):
    assert selftest._fault_on_gpu("buffer") is None
    monkeypatch.setattr(selftest, "_PATIENCE_SECONDS", 0)
    assert "no result after 0 seconds" in selftest._fault_on_gpu("buffer")


def test_an_unknown_path_is_refused(capsys):
    assert main(["selftest", "nvfp5"]) == 1
    assert "there is no path named 'nvfp5'; the paths are float16," in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("name", paths.PATHS)
def test_each_path_is_right_on_the_gpu(name):
    fault = selftest._fault(paths.PATHS[name])
    assert fault is None, fault
