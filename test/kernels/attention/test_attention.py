import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import needs
from tilewright.kernels import attention

# For behaviour that the host decides, one target is enough.
one_target = pytest.mark.parametrize("device", ["sm_90a", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng((seed, *shape)).standard_normal(shape).astype(dtype)


def operands(queries, keys, dim=64, batch=1, heads=(1, 1), dtype=np.float16):
    q = normal(batch, heads[0], queries, dim, dtype=dtype)
    return q, *(normal(batch, heads[1], keys, dim, dtype=dtype, seed=seed) for seed in (1, 2))


def assert_right(q, k, v, causal=False, scale=None):
    out = attention(q, k, v, causal, scale=scale, out=np.full((*q.shape[:3], v.shape[3]), np.nan, q.dtype))
    keys, values = (np.repeat(each.astype(float), q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q.astype(float) @ keys.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    seen = np.tri(*scores.shape[2:], k.shape[2] - q.shape[2], bool) | (not causal)
    weights = np.exp(np.where(seen, scores, -np.inf) - scores.max(3, keepdims=True, initial=-1e300, where=seen))
    weights /= np.maximum(weights.sum(3, keepdims=True), 1)
    # The weights and the result are each rounded once. A row without keys must be exactly zero.
    allowed = max(float(ml_dtypes.finfo(q.dtype).eps), 2**-18) * (weights @ abs(values))
    assert (abs(out.astype(float) - weights @ values) <= allowed).all()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(130, 130), (70, 300), (270, 100), (128, 128), (1, 129), (70, 0)])
def test_any_lengths(device, queries, keys, causal):
    assert_right(*operands(queries, keys), causal)


@pytest.mark.parametrize(("dim", "dtype"), [(128, ml_dtypes.bfloat16), (256, np.float16), (20, np.float32)])
def test_head_sizes_and_dtypes(device, dim, dtype):
    assert_right(*operands(*((66, 140) if dim > 20 else (9, 40)), dim, dtype=dtype), causal=True)


@pytest.mark.parametrize("dim", [20, 100])
def test_unaligned_heads_take_little_more_code(device, dim):
    attention(*operands(66, 140), causal=True)
    assert_right(*operands(66, 140, dim), causal=True)
    aligned, unaligned = (launch.ptx.count("\n") for launch in device.launches)
    assert unaligned < 2 * aligned


@one_target
def test_grouped_heads_stored_by_position(device):
    q, k, v = normal(2, 9, 4, 64), normal(2, 20, 2, 64, seed=1), normal(2, 20, 2, 40)
    assert_right(*(each.swapaxes(1, 2) for each in (q, k, v)), causal=True)


@pytest.mark.parametrize("scale", [0.0, -0.3, 8.0, 1e-60, 1e9, -1e38, 1e60])
@one_target
def test_scales(device, scale):
    assert_right(*operands(20, 140), causal=True, scale=scale)


@pytest.mark.parametrize(("dtype", "largest"), [(np.float16, 6e4), (ml_dtypes.bfloat16, 2e18), (np.float32, 2e18)])
def test_equal_scores_of_any_size_weigh_the_same(device, dtype, largest):
    sizes = np.geomspace(1, largest, 16)
    q = np.broadcast_to(np.concatenate([sizes, -sizes])[:, None], (1, 1, 32, 64)).astype(dtype)
    k, v = np.full((1, 1, 256, 64), largest, dtype), np.ones((1, 1, 256, 64), dtype)
    v[:, :, 128:] = 3
    assert (attention(q, k, v) == 2).all()


@one_target
def test_huge_scores_pick_the_best_key(device):
    q, k, v = operands(20, 300)
    assert_right(q * 4096, k * 4096, v, causal=True)


def test_a_hidden_nan_spreads_from_values_but_not_from_keys(device):
    q, k, v = operands(8, 8)
    clean = attention(q, k, v, causal=True)
    k[0, 0, 7] = np.nan
    assert (attention(q, k, v, causal=True)[0, 0, :7] == clean[0, 0, :7]).all()

    q, k, v = operands(8, 8)
    v[0, 0, 7, 5] = np.nan
    out = attention(q, k, v, causal=True)
    assert np.isnan(out[..., 5]).all()
    assert (np.delete(out, 5, 3) == np.delete(clean, 5, 3)).all()


@pytest.mark.parametrize("sms", [1, 2, 3])
def test_the_causal_order_visits_every_tile(sms):
    with tw.simulate(sms=sms):
        assert_right(*operands(9, 20, heads=(5, 1)), causal=True)


@needs.tma
def test_operands_come_by_tma_and_blackwell_uses_tensor_memory(device):
    attention(*operands(130, 130))
    (launch,) = device.launches
    assert "does not use" not in launch.explain()
    assert (launch.tmem_columns > 0) == device.has_tmem


Q, K, V = operands(8, 16, heads=(4, 2))


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((Q[0], K, V), {}, ValueError, r"q has the shape .* \(batch, heads, length, dim\)"),
        ((Q[:, :3], K, V), {}, ValueError, "3 heads, which is not a multiple of k's 2"),
        ((Q, K, V[:, :, :9]), {}, ValueError, "only their last extents may differ"),
        ((Q[..., :32], K, V), {}, ValueError, "batch and dim must agree"),
        ((Q, K.astype("f4"), V), {}, TypeError, "q is float16 but k is float32"),
        (operands(1, 1, 320), {}, ValueError, "the most is 256"),
        ((Q, K, V), {"scale": float("nan")}, ValueError, "scale must be finite"),
        ((Q, K, V, 0.125), {}, TypeError, "causal must be True or False, not 0.125"),
        ((Q, K, V), {"out": K}, ValueError, "out has the shape"),
        ((K, K, V), {"out": V}, ValueError, "out overlaps v"),
    ],
)
def test_refusals(arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        attention(*arguments, **keywords)
