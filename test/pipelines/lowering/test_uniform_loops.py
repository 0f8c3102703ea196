"""What keeps ptxas's uniform registers in a loop of MMAs."""

import re

import numpy as np
import pytest

import tilewright as tw
from support.small_kernels import product


@tw.jit
def transposed_product(a, b, out):
    for m, n in tw.tiles(out.shape, (144, 128)):
        acc = tw.zeros((128, 144))
        for k in range(0, a.shape[1], 64):
            acc = tw.dot(b.load((n, k), (128, 64)), a.load((m, k), (144, 64)).T, acc)
        out.store((m, n), acc.T)


def test_the_lane_that_stores_for_a_block_does_not_name_the_arena():
    x = np.zeros((256, 256), np.float16)
    stores = re.findall(
        r"cp\.async\.bulk\.tensor\.2d\.global.*", transposed_product.compile(x, x, x.copy(), target="sm_90a").ptx
    )
    assert stores
    assert not any("tw_arena" in store for store in stores)


@pytest.mark.parametrize("options", [{"pingpong": True}, {"stages": 1}], ids=str)
def test_the_lane_that_arrives_at_a_ring_of_one_stage_does_not_name_the_arena(options):
    x = tw.spec(tw.float16, 2)
    arrivals = re.findall(
        r"mbarrier\.arrive\.shared.*", product.options(**options).compile(x, x, x, target="sm_90a").ptx
    )
    assert arrivals
    assert not any("tw_arena" in arrival for arrival in arrivals)
