"""`torch.compile(backend="tilewright")`. Whole models skip Inductor's C++ compiler, which would take minutes."""

import re

import pytest

import tilewright as tw
from support import needs
from support.models import import_transformers

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def fresh_dynamo(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def interpreted(monkeypatch):
    """Inductor's graph passes run, and ours among them, and then the graph is interpreted."""
    from torch._inductor import compile_fx
    from torch._inductor.virtualized import V

    def interpret(graph, inputs, **_):
        compile_fx.view_to_reshape(graph)
        with V.set_fake_mode(compile_fx.fake_tensor_prop(graph, inputs)):
            compile_fx._recursive_post_grad_passes(graph, is_inference=not torch.is_grad_enabled())
        graph.recompile()
        return torch._functorch.aot_autograd.make_boxed_func(graph.forward)

    whole = compile_fx.compile_fx
    monkeypatch.setattr(
        compile_fx, "compile_fx", lambda *args, **named: whole(*args, **{"inner_compile": interpret} | named)
    )
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield


def compiled(function, **named):
    return torch.compile(function, backend="tilewright", options={"tilewright.report": True}, **named)


def gated(x, gate, up, down):
    return x + F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def gated_operands(rows, device="cpu"):
    shapes = (2, rows, 32), (48, 32), (48, 32), (32, 48)
    return [(torch.randn(shape, device=device) / 4).half() for shape in shapes]


@needs.own_gpu
def test_a_gated_layer_is_two_kernels_at_any_length(device, capsys):
    ours = compiled(gated, dynamic=None)
    # On a GPU, Inductor may pad a product whose rows are not a multiple of 8, which parts it from its users.
    for rows in (4, 8, 12):
        operands = gated_operands(rows, "cpu" if device.simulated else "cuda")
        expected = gated(*(each.double() for each in operands))
        torch.testing.assert_close(ours(*operands).double(), expected, rtol=2**-9, atol=2**-9)
    assert len(device.launches) == 6
    assert "took two products of 8x32 and 32x48, with " in capsys.readouterr().err


def test_a_cached_graph_needs_nothing_from_the_pass(monkeypatch):
    from tilewright.inductor.backend import Replacements

    operands = gated_operands(5)
    with tw.simulate() as run:
        first = torch.compile(gated, backend="tilewright")(*operands)
        torch._dynamo.reset()
        monkeypatch.setattr(Replacements, "__call__", lambda *_: pytest.fail("the graph was compiled again"))
        assert torch.equal(torch.compile(gated, backend="tilewright")(*operands), first)
    assert len(run.launches) == 4


def test_tensors_on_the_host_are_left_with_the_reason(interpreted, capsys):
    operands = gated_operands(5)
    torch.testing.assert_close(compiled(gated)(*operands), gated(*operands))
    assert "left a product of 10x48 and 48x32: it is on the cpu device" in capsys.readouterr().err


def test_norms_are_taken_with_their_gradients(interpreted, capsys):
    def norms(x, weight, bias):
        inner = F.rms_norm(F.layer_norm(x, (24,), weight, bias), (24,), weight, 1e-3)
        return F.layer_norm(inner, (3, 24)).sin().sum()

    operands = [torch.randn(shape, requires_grad=True) for shape in ((3, 24), 24, 24)]
    with tw.simulate():
        found = torch.autograd.grad(compiled(norms)(*operands), operands)
    torch.testing.assert_close(found, torch.autograd.grad(norms(*operands), operands))
    report = capsys.readouterr().err
    assert "took a layer norm of 3x24" in report and "took an RMS norm" in report
    assert "left a layer norm of 3x24: it is not along the last axis alone" in report


def small(name, **named):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    kind = getattr(import_transformers(), name)
    return kind(kind.config_class(**sizes | named)).eval()


TOKENS = torch.arange(24).view(2, 12) % 40
PADDING = (torch.arange(12) >= torch.tensor([[0], [3]])).long()
DECODER = {"vocab_size": 40, "num_key_value_heads": 1}
MODELS = {
    "BertModel": ({"vocab_size": 40}, {"input_ids": TOKENS, "attention_mask": PADDING}, "with mul, erf"),
    "ViTModel": ({"image_size": 8, "patch_size": 4}, {"pixel_values": torch.ones(2, 3, 8, 8).cumsum(3)}, "erf"),
    "MixtralModel": (DECODER | {"num_local_experts": 4}, {"input_ids": TOKENS}, "took a grouped product"),
}


@pytest.mark.parametrize("name", MODELS)
def test_unmodified_models_give_their_own_results(interpreted, capsys, name):
    config, inputs, fused = MODELS[name]
    model, tolerance = small(name, **config), 2**-4 if name == "MixtralModel" else 1e-4
    model = model.bfloat16() if name == "MixtralModel" else model
    with torch.no_grad(), tw.simulate():
        torch.testing.assert_close(compiled(model)(**inputs)[0], model(**inputs)[0], rtol=tolerance, atol=tolerance)
    report = capsys.readouterr().err
    assert "took attention" in report and fused in report


def test_llama_generates_the_same_tokens_with_padding_and_a_static_cache(interpreted):
    model = small("LlamaForCausalLM", **DECODER)
    options = {"attention_mask": PADDING, "max_new_tokens": 3, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(TOKENS, **options)
    model.forward = compiled(model.forward)
    with tw.simulate() as run:
        assert torch.equal(model.generate(TOKENS, **options), expected)
    assert run.launches


def test_a_training_step_under_autocast_has_the_same_gradients(interpreted, capsys):
    model = small("LlamaForCausalLM", **DECODER).train()

    def loss():
        with torch.autocast("cpu", torch.float16):
            return model(input_ids=TOKENS, labels=TOKENS, use_cache=False).loss

    expected = torch.autograd.grad(loss(), list(model.parameters()))
    with tw.simulate():
        found = torch.autograd.grad(compiled(loss)(), list(model.parameters()))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= 2**-6 * theirs.abs().max()
    report = capsys.readouterr().err
    assert all(f"took {what}" in report for what in ("a cross entropy", "attention backward", "two products"))


def positions():
    return torch.arange(6)[:, None], torch.arange(6)


def changed_later():
    mask = torch.ones(6, 6, dtype=torch.bool)
    mask[:, 2].fill_(False)
    return mask


MASKS = {
    "all true": (lambda: (positions()[0] >= 0).expand(2, 1, 6, 6), "nothing"),
    "causal": (lambda: torch.ge(*positions()), "the future"),
    "causal, to add": (lambda: torch.where(torch.ge(*positions()), 0.0, -torch.inf), "the future"),
    "causal, with a slope": (lambda: torch.where(torch.ge(*positions()), positions()[1] / 2, -torch.inf), None),
    "a window": (lambda: torch.sub(*positions()).abs() < 2, None),
    "changed later": (changed_later, None),
    "random": (lambda: torch.rand(6, 6) < 2, None),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_constant_mask_is_dropped_if_it_hides_nothing_or_the_future(interpreted, capsys, name):
    (mask, hidden), q = MASKS[name], torch.randn(2, 2, 6, 16)

    def attend(q):
        return F.scaled_dot_product_attention(q, q, q, mask())

    with tw.simulate(), torch.inference_mode():
        torch.testing.assert_close(compiled(attend)(q), attend(q))
    assert re.findall("took a mask .* that hides (.*)", capsys.readouterr().err) == [hidden] * bool(hidden)
