from collections import Counter

import pytest

from fuzz import model
from fuzz.compare import check
from fuzz.kernels import generate

SEEDS = range(18)


def test_random_kernels_agree_with_numpy_and_a_third_reach_each_feature():
    outcomes = [check(seed) for seed in SEEDS]
    assert not "\n".join(str(outcome) for outcome in outcomes if outcome.failures)
    reached = Counter(feature for outcome in outcomes for feature in outcome.features)
    assert min(reached[feature] for feature in ("TMA", "warp roles", "TMem")) >= len(SEEDS) / 3


@pytest.mark.gpu
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_random_kernels_agree_with_numpy_on_the_gpu(seed):
    outcome = check(seed, ["gpu"])
    assert not outcome.failures, str(outcome)


def test_a_seed_names_one_kernel():
    assert generate(7) == generate(7) != generate(8)


def test_a_wrong_result_is_reported_with_the_source(monkeypatch):
    store = model.Tensor.store
    monkeypatch.setattr(model.Tensor, "store", lambda self, offsets, tile: store(self, offsets, tile + 1))
    report = str(check(0, ["sm_90a"]))
    assert "seed 0 on sm_90a: wrong result" in report and "def kernel(" in report
