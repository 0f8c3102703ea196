from pathlib import Path

from tilewright.pipelines.manager import PASSES


def test_each_pass_has_a_lit_test_of_its_name_that_runs_it():
    tests = {path.stem: path.read_text() for path in Path(__file__).parent.glob("*.mlir")}
    assert sorted(tests) == sorted(PASSES)
    assert [name for name, text in tests.items() if f"--{name}" not in text.split() or "FileCheck" not in text] == []
