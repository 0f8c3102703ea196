"""Which package may import which."""

import ast
import graphlib
import re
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
# The parts of two packages, from the lowest layer up, with what each may import. "tilewright" is the public names.
PARTS = {
    "runtime": {
        "symbolic": "",
        "strided": "symbolic",
        "cache": "core symbolic",
        "cuda": "core cache",
        "export": "core cache cuda",
        "views": "core symbolic strided cuda",
        "devices": "core cuda views",
        "recording": "core cache cuda",
        "transfer": "core strided cuda views recording",
        "arrays": "core symbolic strided cuda views devices recording transfer",
        "launch": "core simulator symbolic strided cache cuda views devices recording transfer arrays",
        "checking": "core cuda views devices transfer arrays launch",
    },
    "tilewright": {
        "entries": "",
        "explain": "core",
        "pytorch": "core runtime entries",
        "jit": "core language pipelines runtime entries explain pytorch",
        "tuning": "core pipelines runtime jit",
        "transfers": "core runtime kernels",
        "tilewright": "core language runtime jit tuning transfers",
        "inductor": "core runtime kernels pytorch tilewright",
        "cli": "core runtime jit tilewright kernels",
        "__main__": "cli",
    },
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


def module_name(path):
    words = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["tilewright", *(word for word in words if word not in ("tilewright", "__init__"))])


@pytest.fixture(scope="module")
def graph():
    """The modules that each module of `PARTS` imports, inside functions and under TYPE_CHECKING too."""
    modules = {module_name(path) for folder in ALLOWED for path in (ROOT / folder).rglob("*.py")}
    found = {module_name(path): set() for folder in PARTS for path in (ROOT / folder).rglob("*.py")}
    for folder in PARTS:
        for path, name in imports(folder):
            if name.partition(".")[0] == "tilewright":
                found[module_name(path)].add(name if name in modules else name.rpartition(".")[0])
    return found


def part_of(module, folder):
    """The part of `folder` that a module lies in, or else its package."""
    words = module.split(".")[1:] or ["tilewright"]
    return words[1] if words[0] == folder and len(words) > 1 else words[0]


def test_no_modules_import_each_other(graph):
    assert graph["tilewright.jit.launching"] >= {"tilewright.pytorch.dynamo", "tilewright.entries"}
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("folder", PARTS)
def test_a_part_imports_only_what_the_table_allows(graph, folder):
    for path in (ROOT / folder).rglob("*.py"):
        module = module_name(path)
        part = part_of(module, folder)
        allowed = [] if module == "tilewright.runtime" else [part, *PARTS[folder][part].split()]
        assert [name for name in graph[module] if part_of(name, folder) not in allowed] == [], module


@pytest.mark.parametrize("folder", PARTS)
def test_the_table_is_in_layers(folder):
    below = PACKAGES - {folder}
    for part, allowed in PARTS[folder].items():
        assert set(allowed.split()) <= below, part
        below.add(part)


@pytest.mark.parametrize("folder", PARTS)
def test_each_subpackage_says_what_the_table_does(folder):
    for path in (ROOT / folder).glob("*/__init__.py"):
        _, _, said = ast.get_docstring(ast.parse(path.read_bytes())).partition("May import:")
        assert re.findall(r"`(\w+)`", said) == PARTS[folder][path.parent.name].split(), path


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


@pytest.mark.parametrize(
    "first", ["import tilewright.jit", "import tilewright.jit.kernel", "from tilewright.jit import compiled"]
)
def test_jit_is_the_decorator_whatever_is_imported_first(first):
    program = f"{first}\nimport tilewright as tw\nfrom tilewright import jit\nprint(jit is tw.jit, jit(lambda x: x))"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "True <kernel <lambda>>\n", result.stderr


def test_every_public_name_exists():
    assert all(getattr(tw, name) is not None for name in tw.__all__)
    with pytest.raises(AttributeError, match="no attribute 'trace'"):
        tw.trace  # noqa: B018
