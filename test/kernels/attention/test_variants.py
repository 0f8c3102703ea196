"""Masks, ranges, windows, score functions, packing, pages and decoding, with their gradients, against f64."""

import math

import pytest

import tilewright as tw
from support import needs
from tilewright.kernels import attention, packed_attention, paged_attention

torch = pytest.importorskip("torch")


@pytest.fixture
def randn(device):
    generator = torch.Generator().manual_seed(0)

    def draw(*shape, dtype=torch.float16, grad=False):
        values = torch.randn(shape, generator=generator).to(dtype)
        return values.to("cpu" if device.simulated else "cuda").requires_grad_(grad)

    return draw


def reference(q, k, v, change=lambda s, i, j: s, kept=1):
    """The result and the log-sum-exp. `change` gets the scores, and each one's query and key."""
    k, v = (each.double().repeat_interleave(q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    i, j = (torch.arange(each.shape[-2], device=q.device) for each in (q, k))
    scores = change(q.double() @ k.mT * q.shape[-1] ** -0.5, i[:, None], j)
    is_blind = (scores == -math.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
    return (weights * kept) @ v, scores.logsumexp(-1)


def banded(left, right, diagonal):
    return lambda s, i, j: s.masked_fill((j < i + diagonal - left) | (j > i + diagonal + right), -math.inf)


def assert_close(got, expected):
    torch.testing.assert_close(got.double(), expected, rtol=2**-8, atol=2**-8)


def assert_same_gradients(got, expected, inputs, randn):
    assert_close(got.detach(), expected.detach())
    grad = randn(*got.shape, dtype=got.dtype)
    found = torch.autograd.grad(got, inputs, grad)
    for ours, theirs in zip(found, torch.autograd.grad(expected, inputs, grad.double()), strict=True):
        assert (ours.double() - theirs.double()).abs().max() <= 2**-8 * (1 + theirs.abs().max())


@pytest.mark.parametrize(("queries", "keys", "window"), [(70, 300, (130, 5)), (140, 100, (20, 0))])
@pytest.mark.costly
def test_a_window_with_grouped_heads(randn, queries, keys, window):
    q, k, v = inputs = randn(1, 2, queries, 40, grad=True), *(randn(1, 1, keys, d, grad=True) for d in (40, 24))
    expected, _ = reference(q, k, v, banded(*window, keys - queries))
    assert_same_gradients(attention(q, k, v, window=window), expected, inputs, randn)


@pytest.mark.costly
def test_deterministic_gradients_need_no_atomics(randn, device):
    q, k, v = inputs = randn(1, 4, 70, 32, grad=True), *(randn(1, 1, 200, 32, grad=True) for _ in range(2))
    expected, _ = reference(q, k, v, banded(math.inf, 0, 130))
    torch.use_deterministic_algorithms(True)
    try:
        assert_same_gradients(attention(q, k, v, True), expected, inputs, randn)
    finally:
        torch.use_deterministic_algorithms(False)
    assert not any("cp.reduce" in launch.ptx or "add.f32 [" in launch.ptx for launch in device.launches)


@needs.wgmma
@pytest.mark.parametrize(("window", "adds_to_sums"), [(None, True), ((200, 0), False)])
def test_only_few_keys_are_walked_twice(randn, device, window, adds_to_sums):
    q, k, v = inputs = randn(1, 2, 20, 32, grad=True), *(randn(1, 1, 2400, 32, grad=True) for _ in range(2))
    expected, _ = reference(q, k, v, banded(window[0] if window else math.inf, 0, 2380))
    assert_same_gradients(attention(q, k, v, True, window=window), expected, inputs, randn)
    assert any("cp.reduce" in launch.ptx for launch in device.launches) == adds_to_sums


@pytest.mark.parametrize("is_additive", [False, True])
@pytest.mark.costly
def test_a_mask_may_hide_whole_rows(randn, is_additive):
    q, k, v = inputs = [randn(2, 1, length, 32, grad=True) for length in (20, 70, 70)]
    seen = randn(2, 1, 20, 70) > 0
    seen[:, :, 3] = False
    bias = torch.where(seen, randn(20, 70) * is_additive, -math.inf)
    expected, _ = reference(q, k, v, lambda s, i, j: s + bias)
    assert_same_gradients(attention(q, k, v, mask=bias if is_additive else seen), expected, inputs, randn)


@pytest.mark.costly
def test_keys_outside_a_range_may_be_nan(randn, device):
    q, k, v = randn(3, 2, 20, 64, grad=True), randn(3, 2, 150, 64), randn(3, 2, 150, 64)
    starts, stops = (torch.tensor(each, device=q.device) for each in ([5, -3, 90], [140, 2**40, 90]))
    j = torch.arange(150, device=q.device)
    inside = ((j >= starts[:, None]) & (j < stops[:, None]))[:, None, :, None]
    k, v = (each.masked_fill(~inside, math.nan).requires_grad_() for each in (k, v))
    diagonals = stops.clamp(max=150).view(3, 1, 1, 1) - 20

    def change(s, i, j):
        return s.masked_fill(~inside.mT | (j > i + diagonals), -math.inf)

    expected, _ = reference(q, k.masked_fill(~inside, 0), v.masked_fill(~inside, 0), change)
    got = attention(q, k, v, causal=True, key_range=(starts, stops))
    assert device.launches[0].mlir("async").count("tw.tma_load") == 3 * device.has_tma
    assert_same_gradients(got, expected, (q, k, v), randn)


def capped_with_biases(s, b, h, i, j, cap, slopes, by_distance):
    return tw.where(j <= i, cap * tw.tanh(s / cap) - slopes[h] * (i - j) / 16 + by_distance[(i - j) % 8], -math.inf)


@pytest.mark.costly
def test_a_score_function_and_its_extras_are_differentiated(randn):
    q, k, v = (randn(1, 2, 40, 32, grad=True) for _ in range(3))
    slopes, table = (randn(length, dtype=torch.float32, grad=True) for length in (2, 8))

    def change(s, i, j):
        biased = 2 * torch.tanh(s / 2) - slopes[:, None, None] * (i - j) / 16 + table[(i - j) % 8]
        return biased.masked_fill(j > i, -math.inf)

    got, lse = attention(q, k, v, score=capped_with_biases, extra=(2.0, slopes, table), return_lse=True)
    expected, totals = reference(q, k, v, change)
    assert_same_gradients(got + lse[..., None], expected + totals[..., None], (q, k, v, slopes, table), randn)


@pytest.mark.costly
def test_dropout_draws_the_same_in_both_passes(randn):
    q, k, v = inputs = [randn(1, 2, 48, 48, grad=True) for _ in range(3)]
    with torch.no_grad():
        identity = torch.eye(48).to(v).expand_as(v).contiguous()
        kept, other = (attention(q * 0, k, identity, dropout=0.25, seed=seed) > 0 for seed in (7, None))
    assert abs(kept.double().mean() - 0.75) < 0.03 and (kept != other).any() and (kept[0, 0] != kept[0, 1]).any()
    expected, _ = reference(q, k, v, kept=kept / 0.75)
    assert_same_gradients(attention(q, k, v, dropout=0.25, seed=7), expected, inputs, randn)


@pytest.mark.parametrize(("dim", "dtype"), [(192, torch.float16), (16, torch.float32)])
def test_gradients_of_wide_heads_and_of_f32(randn, dim, dtype):
    q, k, v = inputs = [randn(1, 1, 33, dim, dtype=dtype, grad=True) for _ in range(3)]
    assert_same_gradients(attention(q, k, v, causal=True), reference(q, k, v, banded(99, 0, 0))[0], inputs, randn)


@pytest.mark.costly
def test_packed_sequences_do_not_see_one_another(randn):
    q, k, v = inputs = randn(90, 2, 32, grad=True), randn(160, 1, 32, grad=True), randn(160, 1, 32, grad=True)
    q_ends, k_ends = [70, 70, 75, 85], [10, 14, 14, 155]
    parts = []
    for q_start, q_end, k_start, k_end in zip([0, *q_ends], q_ends, [0, *k_ends], k_ends, strict=False):
        own = [each.transpose(0, 1) for each in (q[q_start:q_end], k[k_start:k_end], v[k_start:k_end])]
        parts.append(reference(*own, banded(999, 0, k_end - k_start - q_end + q_start))[0].transpose(0, 1))
    got = packed_attention(q, k, v, *(torch.tensor(each, device=q.device) for each in (q_ends, k_ends)), causal=True)
    assert_same_gradients(got, torch.cat([*parts, parts[0][:5] * 0]), inputs, randn)


@pytest.mark.parametrize(("heads", "key_heads", "queries"), [(6, 2, 1), (5, 1, 3), (1, 1, 1)])
def test_decoding_shares_tiles_and_splits_keys(randn, device, heads, key_heads, queries):
    q, k, v = randn(1, heads, queries, 64), randn(1, key_heads, 1100, 64), randn(1, key_heads, 1100, 64)
    got, lse = attention(q, k, v, causal=True, return_lse=True)
    expected, totals = reference(q, k, v, banded(9999, 0, 1100 - queries))
    assert_close(got, expected)
    assert_close(lse, totals)
    (launch,) = device.launches
    merges_in_cluster = device.target == "sm_90a" and heads // key_heads * queries < 8
    assert ("tw.hand_in" if merges_in_cluster else "tw.grid_wait") in launch.mlir("async")


@pytest.mark.parametrize(
    ("size", "dim", "dtype"),
    [(16, 64, torch.float16), (24, 32, torch.float16), (128, 64, torch.float8_e4m3fn), (64, 576, torch.float16)],
)
def test_pages_hold_nan_where_they_are_unused(randn, size, dim, dtype):
    count, lengths, is_latent = -(-150 // size), [150, 0, 17], dim == 576
    q, cache = randn(3, 4, 1, dim), randn(2, 3, count * size, 1, dim).to(dtype).half()
    table = torch.randperm(3 * count, generator=torch.Generator().manual_seed(1)).view(3, count).to(q.device)
    for batch, length in enumerate(lengths):
        cache[:, batch, length:] = math.nan
    pages = torch.empty_like(cache).view(2, -1, size, 1, dim)
    pages[:, table.flatten()] = cache.view_as(pages)
    table[1], pages = -5, pages.to(dtype)
    values, value_pages = (cache[0, ..., :512], pages[0, ..., :512]) if is_latent else (cache[1], pages[1])
    got = paged_attention(q, pages[0], value_pages, table, torch.tensor(lengths, device=q.device))
    for batch, length in enumerate(lengths):
        own = (each[batch, :length].transpose(0, 1) for each in (cache[0], values))
        assert_close(got[batch], reference(q[batch], *own)[0])


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"window": (-1, 0)}, "window must be"),
        ({"dropout": 1.0}, "dropout must be"),
        ({"mask": torch.ones(3, 3, dtype=torch.bool)}, "does not broadcast"),
        ({"key_range": (torch.zeros(2, dtype=torch.int32),) * 2}, r"key_range has the shape \(2,\), but must be \(1\)"),
        ({"extra": (1.0,)}, "extra must be"),
    ],
)
def test_a_bad_argument_is_named(named, message):
    with tw.simulate(), pytest.raises((TypeError, ValueError), match=message):
        attention(*[torch.ones(1, 1, 4, 8).half()] * 3, **named)
