"""`examples/llama` against `transformers`, on a tiny model with random weights."""

import importlib
from pathlib import Path

import pytest

import tilewright as tw
from support.models import import_transformers

torch = pytest.importorskip("torch")
PROMPT = [3, 17, 5]
ROPE = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "llama")
    return importlib.import_module("checkpoints"), importlib.import_module("model").Llama


@pytest.fixture
def reference(tmp_path):
    transformers = import_transformers()
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 1}
    rope = ROPE | {"original_max_position_embeddings": 32}
    config = transformers.LlamaConfig(vocab_size=44, num_hidden_layers=2, rope_parameters=rope, **sizes)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(float(parameter.ndim == 1), 0.15)
    model.save_pretrained(tmp_path)
    return model


@pytest.mark.costly
def test_logits_and_greedy_tokens_match(device, example, reference, tmp_path):
    checkpoints, Llama = example
    model = Llama(checkpoints.from_folder(tmp_path, "cpu" if device.simulated else "cuda"), capacity=8)
    tokens = list(model.generate(PROMPT, 2))
    expected = reference(torch.tensor([PROMPT + tokens[:1]])).logits[0]
    torch.testing.assert_close(model.logits.cpu(), expected[-1], rtol=0, atol=5e-3)
    assert tokens == expected[-2:].argmax(1).tolist()


def test_a_gguf_file_gives_the_logits_of_the_same_weights_quantized_here(example, reference, tmp_path):
    (checkpoints, Llama), gguf = example, pytest.importorskip("gguf")
    plain, writer = checkpoints.from_folder(tmp_path, "cpu"), gguf.GGUFWriter(tmp_path / "tiny.gguf", "llama")
    writer.add_block_count(2)
    writer.add_head_count(2)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(plain.eps)
    factors = 1e4 ** -(torch.arange(16) / 16) / plain.frequencies
    for name, tensor in (plain.tensors | {"rope_freqs": factors.float()}).items():
        kind = gguf.GGMLQuantizationType["F32" if torch.is_tensor(tensor) else "Q4_0"]
        values = tensor if torch.is_tensor(tensor) else tensor.values
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(values.numpy(), kind), raw_dtype=kind)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    with tw.simulate():
        read = checkpoints.from_gguf(tmp_path / "tiny.gguf", "cpu"), checkpoints.from_folder(tmp_path, "cpu", "q4_0")
        first, second = models = [Llama(each, capacity=4) for each in read]
        assert len({next(model.generate(PROMPT[:2], 1)) for model in models}) == 1
    torch.testing.assert_close(first.logits, second.logits, rtol=0, atol=2e-3)
