"""Adds to the site what lies outside `docs/`, and writes the reference of the public names from their docstrings."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
_SOURCE_LINK = re.compile(r"\]\((?:\.\./)?((?:examples|test)\b[^)]*)\)")
PACKAGES = "tilewright", "tilewright.kernels", "tilewright.simulator", "tilewright.pipelines"


def on_files(files: Files, config: Any) -> Files:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    files.append(File.generated(config, "reference.md", content="\n\n".join(_reference())))
    for page in list(files.documentation_pages()):
        for name in _SOURCE_LINK.findall(page.content_string):
            if _page_of(name) not in files.src_uris:
                files.append(File.generated(config, _page_of(name), content=_listing(ROOT / name)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _SOURCE_LINK.sub(lambda link: f"]({_page_of(link[1])})", markdown)


def _page_of(name: str) -> str:
    return f"source/{name}.md"


def _listing(path: Path) -> str:
    """A file, or the Python files of a folder, as a page."""
    sources = sorted(path.glob("*.py")) if path.is_dir() else [path]
    return "\n".join(
        f"# {each.relative_to(ROOT)}\n\n````{each.suffix[1:]}\n{each.read_text(encoding='utf-8')}````\n"
        for each in sources
    )


def _reference() -> Iterator[str]:
    yield "# Public names"
    for package in map(importlib.import_module, PACKAGES):
        yield f"## {package.__name__}"
        members = {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}
        described = {name: each for name, each in members.items() if inspect.isclass(each) or inspect.isroutine(each)}
        if constants := [f"`{name}`" for name in members if name not in described]:
            yield f"Constants: {', '.join(constants)}."
        for name, member in described.items():
            yield from _entry("###", name, member)
            for part in (part for part in vars(member) if inspect.isclass(member) and not part.startswith("_")):
                if inspect.isroutine(method := getattr(member, part, None)):
                    yield from _entry("####", f"{name}.{part}", method)


def _entry(heading: str, name: str, member: Any) -> Iterator[str]:
    yield f"{heading} {name}"
    if inspect.isroutine(member):
        signature = inspect.signature(member)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
        yield f"```python\n{name}{inspect.Signature(bare)}\n```"
    yield inspect.getdoc(member) or ""
