"""How many blocks an SM holds, and the persistent grids that follow."""

import dataclasses

import pytest

import tilewright as tw
from support.small_kernels import add
from tilewright.core.targets import TARGETS
from tilewright.runtime.cuda import gpu

BLACKWELL = TARGETS["sm_100a"]


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "columns", "blocks"),
    [
        (128, 64, 0, 256, 2),
        (128, 64, 0, 288, 1),
        (128, 32, 0, 32, 16),
        (1024, 32, 0, 32, 2),
        (32, 16, 0, 0, 32),
        (256, 128, 0, 64, 2),
        (256, 129, 0, 64, 1),
        # Each quarter holds three warps of 136 registers, though the whole file would hold fifteen.
        (160, 136, 0, 64, 2),
        # Each block costs 1 KiB more than it asks for.
        (128, 64, 113 << 10, 64, 2),
        (128, 64, (113 << 10) + 1, 64, 1),
        (384, 168, 227 << 10, 512, 1),
    ],
)
def test_the_scarcest_resource_decides(threads, registers, shared_bytes, columns, blocks):
    assert BLACKWELL.resident_blocks(threads, registers, shared_bytes, columns) == blocks


@pytest.mark.parametrize(
    ("columns", "cluster", "driver_says", "programs"),
    [(256, 1, 1, 296), (512, 1, 1, 148), (256, 1, 2, 296), (128, 2, 74, 296), (256, 4, 35, 70), (0, 1, 3, 444)],
)
def test_blocks_share_an_sm_that_the_driver_counts_as_full(monkeypatch, columns, cluster, driver_says, programs):
    vector = tw.spec(tw.float32, 1)
    binary = add.compile(vector, vector, vector, target=BLACKWELL)._binary
    launch = dataclasses.replace(binary.launch, threads=128, tmem_columns=columns, cluster=cluster)
    device = object.__new__(gpu.Gpu)
    device._target, device._requested = BLACKWELL, None
    monkeypatch.setattr(gpu, "call", lambda *_: driver_says)
    assert device._resident_programs(None, dataclasses.replace(binary, launch=launch), 148) == programs
