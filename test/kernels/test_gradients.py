"""The gradients of the norms, of epilogues and of the loss, against PyTorch in f64."""

import pytest

import tilewright as tw
from tilewright import kernels

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture
def compare(device):
    generator, place = torch.Generator().manual_seed(0), "cpu" if device.simulated else "cuda"

    def compare(ours, theirs, *shapes, dtype=torch.float32, tolerance=1e-5):
        inputs = [torch.randn(shape, generator=generator).to(place, dtype).requires_grad_() for shape in shapes]
        wide = [each.detach().double().requires_grad_() for each in inputs]
        got, expected = ours(*inputs), theirs(*wide)
        grad = torch.randn(got.shape, generator=generator).to(got)
        found = [got, *torch.autograd.grad(got, inputs, grad)]
        for mine, right in zip(found, [expected, *torch.autograd.grad(expected, wide, grad.double())], strict=True):
            assert mine.shape == right.shape
            assert (mine - right).abs().max() <= tolerance * right.abs().max()

    return compare


NORMS = {
    "rms": (kernels.rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), (3, 50, 100), (100,)),
    "layer": (kernels.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), (70, 300), (300,), (300,)),
    "wide layer": (kernels.layer_norm, lambda x, w: F.layer_norm(x, w.shape, w), (2, 17000), (17000,)),
    "layer in chunks": (kernels.layer_norm, lambda x, w: F.layer_norm(x, w.shape, w), (2, 9000), (9000,)),
    "l2": (kernels.l2_norm, lambda x: F.normalize(x, dim=-1), (5, 33)),
    "group": (
        lambda x, *p: kernels.group_norm(x, 3, *p),
        lambda x, *p: F.group_norm(x, 3, *p),
        (7, 6, 5, 4),
        (6,),
        (6,),
    ),
    "softmax": (
        lambda x, mask: kernels.softmax(x, 0.5, mask, axis=1),
        lambda x, mask: (x / 2 + mask).softmax(1),
        (2, 40, 3),
        (40, 1),
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms(compare, name):
    compare(*NORMS[name])


def gated(gate, up, bias, residual):
    return tw.silu(gate * 20 + bias) * tw.gelu(up) + tw.where(up > 0, tw.sqrt(tw.abs(residual)), residual)


def test_an_epilogue_trains_with_its_extras(compare):
    def theirs(x, w1, w2, bias, residual):
        up = x @ w2
        return F.silu(x @ w1 * 20 + bias) * F.gelu(up) + torch.where(up > 0, residual.abs().sqrt(), residual)

    def ours(x, w1, w2, bias, residual):
        return kernels.matmul(x, (w1, w2), bias, residual, epilogue=gated)

    compare(ours, theirs, (2, 9, 16), (16, 24), (16, 24), (24,), (2, 9, 24), tolerance=1e-4)


def test_an_op_without_a_derivative_is_refused_at_its_line():
    def bits(acc):
        return (acc.view(tw.int32) + 1).view(tw.float32)

    x = torch.ones(8, 8, requires_grad=True)
    with tw.simulate(), pytest.raises(tw.CompileError, match="has no derivative") as caught:
        kernels.matmul(x, x, epilogue=bits).sum().backward()
    assert caught.value.span.line == bits.__code__.co_firstlineno + 1


def test_a_quantized_product_passes_its_gradient_to_x(compare, device):
    w = torch.randn(40, 64, generator=torch.Generator().manual_seed(1)).to("cpu" if device.simulated else "cuda")
    q = kernels.quantize(w, "q8_0")
    weights = kernels.dequantize(q).double()
    compare(lambda x: kernels.quantized_matmul(x, q), lambda x: x @ weights.T, (2, 5, 64))


@pytest.mark.parametrize("largest_slab", [0, 1 << 29], ids=["in the backward pass", "in the forward pass"])
def test_linear_cross_entropy(compare, monkeypatch, largest_slab):
    labels = torch.tensor([[0, 599, -100, 256, 17], [511, 3, 3, -100, 512]])
    monkeypatch.setattr("tilewright.kernels.gemm.cross_entropy._SLAB_ELEMENTS", 5120)
    monkeypatch.setattr("tilewright.kernels.gemm.cross_entropy._LARGEST_ROW_SLAB", largest_slab)

    def ours(x, w):
        return kernels.linear_cross_entropy(x, w, labels.to(x.device))

    def theirs(x, w):
        return F.cross_entropy((x @ w.T).flatten(0, 1), labels.to(x.device).flatten())

    compare(ours, theirs, (2, 5, 16), (600, 16), dtype=torch.float16, tolerance=2**-8)


@pytest.mark.costly
def test_cross_entropy_in_several_slabs_has_the_same_gradients_twice(device):
    generator, where = torch.Generator().manual_seed(0), "cpu" if device.simulated else "cuda"
    inputs = [torch.randn(rows, 16, generator=generator).to(where).requires_grad_() for rows in (70, 100)]
    labels = torch.randint(100, (70,), generator=generator).to(where)
    expected = torch.autograd.grad(3 * F.cross_entropy(inputs[0].double() @ inputs[1].double().T, labels), inputs)
    loss = 3 * kernels.linear_cross_entropy(*inputs, labels)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(loss, inputs, retain_graph=True), expected)


@pytest.mark.costly
@pytest.mark.parametrize("spread", [0.25, 8.0], ids=["one base", "several bases"])
def test_cross_entropy_in_bf16_wherever_its_logits_lie(compare, spread):
    labels = torch.tensor([0, 599, -100, 256, 17, 511, 3])

    def ours(x, w):
        return kernels.linear_cross_entropy(x * spread, w, labels.to(x.device))

    def theirs(x, w):
        return F.cross_entropy(x * spread @ w.T, labels.to(x.device))

    compare(ours, theirs, (7, 16), (600, 16), dtype=torch.bfloat16, tolerance=2**-6)


@pytest.mark.costly
@pytest.mark.parametrize("rows, classes", [(520, 300), (130, 10)], ids=["labels added apart", "weights rewritten"])
def test_cross_entropy_in_bf16_with_labels_that_repeat_across_tiles_and_slabs(compare, rows, classes):
    labels = torch.randint(classes, (rows,), generator=torch.Generator().manual_seed(1))
    labels[::97], labels[3::11] = classes - 1, 2

    def ours(x, w):
        return kernels.linear_cross_entropy(x / 4, w, labels.to(x.device), ignore_index=2)

    def theirs(x, w):
        return F.cross_entropy(x / 4 @ w.T, labels.to(x.device), ignore_index=2)

    compare(ours, theirs, (rows, 16), (classes, 16), dtype=torch.bfloat16, tolerance=2**-6)


@pytest.mark.costly
def test_the_weights_gradient_of_one_slab_is_as_exact_as_pytorchs(device):
    generator, where = torch.Generator().manual_seed(0), "cpu" if device.simulated else "cuda"
    x, w = (torch.randn(rows, 16, generator=generator).bfloat16() / 2 for rows in (128, 600))
    labels = torch.randint(600, (128,), generator=generator)

    def gradient(loss, kind):
        weights = w.detach().to(kind).requires_grad_()
        return torch.autograd.grad(loss(x.to(kind), weights, labels.to(weights.device)), weights)[0].cpu()

    def plain(x, w, labels):
        return F.cross_entropy((x @ w.T).double(), labels)

    right = gradient(plain, torch.float64)
    ours, theirs = gradient(kernels.linear_cross_entropy, where), gradient(plain, "cpu")
    assert (ours - right).norm() <= 1.2 * (theirs - right).norm()


@pytest.mark.costly
@pytest.mark.parametrize("offset", [-200.0, 0.0, 39.0, 200.0])
def test_a_small_loss_keeps_its_digits_at_any_offset(device, offset):
    x, w = torch.zeros(1, 16), torch.zeros(100, 16)
    x[0, :2], w[:, 0], w[70, 1] = 1, offset, 10
    where, labels = "cpu" if device.simulated else "cuda", torch.tensor([70])
    loss = kernels.linear_cross_entropy(x.to(where), w.to(where), labels.to(where))
    assert loss.item() == pytest.approx(F.cross_entropy(x.double() @ w.double().T, labels).item(), rel=1e-3)


def test_a_compiled_training_step():
    def step(x, w, scale):
        heads = kernels.matmul(kernels.rms_norm(x, scale), w, scale, epilogue=added)[None, None]
        return kernels.linear_cross_entropy(kernels.attention(heads, heads, heads, True)[0, 0], w, torch.arange(8))

    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).requires_grad_() for shape in [(8, 16), (16, 16), (16,)]]
    with tw.simulate():
        compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(*(torch.autograd.grad(each(*inputs), inputs) for each in (step, compiled)))


def added(acc, bias):
    return acc + bias
