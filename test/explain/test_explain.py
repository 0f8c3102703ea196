import dataclasses
import itertools
import re
import runpy
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import tilewright as tw
from support.small_kernels import product
from tilewright import kernels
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


def halves(*shape):
    return np.zeros(shape, np.float16)


@tw.jit
def half_lanes(x, out):
    wide, narrow = tw.tmem((64, 32), tw.float32), tw.tmem((64, 16), tw.float32)
    wide.store((0, 0), x.load((0, 0), (64, 32)))
    narrow.store((0, 0), x.load((0, 32), (64, 16)))
    out.store((0, 0), wide.load((0, 0), (64, 32)))
    out.store((0, 32), narrow.load((0, 0), (64, 16)))


CALLS = {
    "attention": lambda: kernels.attention(*(halves(1, 1, 256, 128) for _ in "qkv")),
    "matmul": lambda: kernels.matmul(halves(128, 128), halves(128, 128)),
    "softmax": lambda: kernels.softmax(halves(1, 32768)),
    "half_lanes": lambda: half_lanes[1](np.zeros((64, 48), np.float32), np.zeros((64, 48), np.float32)),
}


@pytest.fixture(scope="module", params=[*itertools.product(CALLS, ["sm_90a", "sm_100a"]), ("saved", "1")], ids="-".join)
def explained(request):
    name, target = request.param
    if name == "saved":
        return tw.load_kernel(Path(__file__).parents[1] / "stored" / "version_1.twk")
    with tw.simulate(target, sms=2 if name == "softmax" else 1) as device:
        CALLS[name]()
    return device.launches[0]


def printed_table(compiled, title):
    """The rows of a table in the text, each as a dictionary."""
    section = next((part for part in compiled.explain().split("\n\n") if part.startswith(f"{title}\n")), None)
    if section is None:
        return []
    header, *lines = section.splitlines()[1:]
    columns = list(re.finditer(r"\S+(?: \S+)*", header))
    ends = [column.start() for column in columns[1:]] + [None]
    return [{c[0]: line[c.start() : end].strip() for c, end in zip(columns, ends, strict=True)} for line in lines]


def bytes_in(size):
    number, unit = size.split()
    return float(number) * {"B": 1, "KiB": 1024}[unit]


def test_shared_memory_adds_up(explained):
    rows = printed_table(explained, "Shared memory")
    assert bool(rows) == bool(explained.shared_bytes)
    if not rows:
        return
    *rows, total = rows
    assert sum(int(row["adds (bytes)"]) for row in rows) == int(total["adds (bytes)"]) == explained.shared_bytes
    assert all(int(row["adds (bytes)"]) >= 0 for row in rows)
    for row in (row for row in rows if row["name"] != "padding"):
        count, _, size = row["size"].rpartition(" x ")
        offsets = [int(offset) for offset in row["offsets"].split(", ") if offset != "..."]
        if "..." in row["offsets"]:
            offsets = range(offsets[0], offsets[-1] + 1, offsets[1] - offsets[0])
        assert len(set(offsets)) == int(count or 1)
        assert row["shares with"] or int(row["adds (bytes)"]) == pytest.approx(len(offsets) * bytes_in(size), rel=1e-3)


def test_tensor_memory_adds_up(explained):
    columns = [int(row["adds (columns)"]) for row in printed_table(explained, "Tensor memory")] or [0]
    assert sum(columns[:-1]) == columns[-1] == explained.tmem_columns
    assert min(columns) >= 0


def test_rings_take_what_their_buffers_add(explained):
    buffers = printed_table(explained, "Shared memory")
    rings = [ring for ring in printed_table(explained, "Rings") if ring["in all"].endswith("B")]
    for ring in rings:
        names = ring["buffers"].split(", ")
        added = sum(int(row["adds (bytes)"]) for row in buffers if row["name"] in names)
        # Two tiles that are interleaved each have such a ring.
        added /= rings.count(ring)
        assert len(set(names)) == len(names)
        assert int(ring["stages"]) * bytes_in(ring["each stage"]) == pytest.approx(added, rel=1e-3)
        assert bytes_in(ring["in all"]) == pytest.approx(added, rel=1e-3)


def test_roles_have_every_warp_and_register_of_the_block(explained):
    rows = [row for row in printed_table(explained, "Warp roles") if row["role"] != "total"]
    threads = int(re.search(r"\.maxntid (\d+)", explained.ptx)[1])
    assert f"{threads // 32} warps" in explained.explain()
    assert sum(int(row["threads"] or 0) for row in rows) == threads
    assert sum(int(row["registers in all"]) for row in rows) == threads * explained.registers
    shares = set(re.findall(r"setmaxnreg\S+\s+(\d+)", explained.ptx)) or {str(explained.registers)}
    assert {row["registers a thread"] for row in rows if row["threads"]} == shares


def test_no_buffer_hides_another_in_the_maps(explained):
    drawn = set()
    for picture in re.findall(r"<svg.*?</svg>", explained.explain().html()):
        rects = [rect for rect in ElementTree.fromstring(picture).iter("rect") if len(rect)]
        drawn |= {rect[0].text.partition(" · ")[0] for rect in rects}
        boxes = [
            [(float(r.get(at)), float(r.get(size))) for at, size in (("x", "width"), ("y", "height"))] for r in rects
        ]
        for one, other in itertools.combinations(boxes, 2):
            overlaps = [min(a + m, b + n) - max(a, b) for (a, m), (b, n) in zip(one, other, strict=True)]
            assert min(overlaps) < 0.2  # coordinates are rounded to tenths
    assert drawn == {buffer.name for buffer in explained._binary.report.buffers}


def test_the_terms_that_are_used_are_defined(explained):
    findings, terms = explained.explain().split("\n\nTerms\n")
    meanings = dict(re.split(r"  +", line.strip(), maxsplit=1) for line in terms.splitlines())
    jargon = "TMA MMA swizzle mbarrier ring stage staging persistent dense aligned live region lanes spill idle mailbox"
    assert {word for word in jargon.split() if re.search(rf"\b{word}", findings)} <= set(meanings)
    assert ("tensor memory" in meanings) or explained.target == "sm_90a"
    page = Page(explained.explain().html())
    assert all(meaning in page.text for meaning in meanings.values())
