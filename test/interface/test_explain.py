import dataclasses
import runpy
from html.parser import HTMLParser

import pytest

import tilewright as tw
from support.small_kernels import product
from tilewright.core.errors import Note

HALVES = tw.spec(tw.float16, 2)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_both_forms_hold_everything_in_the_report(target):
    compiled = product.compile(HALVES, HALVES, HALVES, target=target)
    report, page = compiled._binary.report, Page(compiled.explain().html())
    assert report.buffers
    for text in (" ".join(compiled.explain().split()), page.text):
        assert f"{compiled.registers} a thread" in text
        assert ("Tensor memory" in text) == (target == "sm_100a")
        assert all(each.name in text for each in (*report.buffers, *report.roles))
        assert all(note.text in text for note in report.remarks)
    panes = [attributes["data-pane"] for _, attributes in page.tags if "data-pane" in attributes]
    assert panes == ["tile", "async", "placed", "nvvm", "ptx"]
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


def test_names_and_source_stay_text(tmp_path):
    markup = "</pre><img src=x><script>alert(1)</script>"
    path = tmp_path / 'größe"<img src=y>.py'
    path.write_text(f"def copy(x, out):\n    out.store((0,), x.load((0,), (32,)))  # {markup}\n")
    vector = tw.spec(tw.float32, 1)
    binary = tw.jit(runpy.run_path(path)["copy"]).compile(vector, vector)._binary
    report = dataclasses.replace(binary.report, remarks=(Note(markup),))
    explanation = tw.Compiled(dataclasses.replace(binary, report=report)).explain()

    page = Page(explanation.html())
    assert page.text.count(markup) == 2
    assert path.name in page.text
    assert [tag for tag, _ in page.tags if tag in ("img", "script")] == ["script"]
    ((tag, attributes),) = Page(explanation._repr_html_()).tags
    assert (tag, attributes["srcdoc"]) == ("iframe", explanation.html())
