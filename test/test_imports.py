"""Which package may import which."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw

ROOT = Path(__file__).parents[1]
PACKAGES = {"core", "dialect", "kernels", "language", "pipelines", "runtime", "simulator"}
# "public" is the top-level package with its own modules.
ALLOWED = {
    "core": set(),
    "dialect": {"core", "mlir"},
    "language": {"core", "dialect", "mlir"},
    "pipelines": {"core", "dialect", "mlir"},
    "simulator": {"core"},
    "runtime": {"core", "simulator"},
    "tilewright": {*PACKAGES, "public"},
    "kernels": {"public"},
}


def imports(folder):
    """Each file of a package, with each dotted name that it imports."""
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def layer_of(name):
    root, package, *_ = *name.split("."), None
    return {"mlir": "mlir", "tilewright": package if package in PACKAGES else "public"}.get(root)


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_package_imports_only_the_layers_below_it(folder):
    found = list(imports(folder))
    assert found
    assert [(path.name, name) for path, name in found if layer_of(name) not in {None, folder, *ALLOWED[folder]}] == []


def test_the_kernel_library_uses_only_public_names():
    used = {name.split(".")[1] for _, name in imports("kernels") if name.startswith("tilewright.")}
    for path in (ROOT / "kernels").rglob("*.py"):
        attributes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Attribute)]
        used |= {node.attr for node in attributes if getattr(node.value, "id", None) == "tw"}
    assert used
    assert used <= {*tw.__all__, "kernels"}


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import tilewright", "mlir cuda numpy torch"),
        ("import tilewright as tw; tw.jit(lambda x: x), tw.constexpr, tw.load_kernel, tw.check", "mlir torch"),
        ("import tilewright.simulator", "mlir cuda tilewright.dialect tilewright.pipelines tilewright.runtime"),
    ],
)
def test_what_an_import_leaves_unloaded(statement, absent):
    program = f"{statement}\nimport sys\nprint(*[name for name in sys.argv[1:] if name in sys.modules])"
    result = subprocess.run([sys.executable, "-c", program, *absent.split()], capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (0, []), result.stderr


def test_every_public_name_exists():
    assert all(getattr(tw, name) is not None for name in tw.__all__)
    with pytest.raises(AttributeError, match="no attribute 'trace'"):
        tw.trace  # noqa: B018
