"""Reads a Llama's sizes and weights, from safetensors or from a GGUF file, under GGUF's names."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from steps import Weights

from tilewright import kernels

_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_OTHER_NAMES = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_GGUF_FORMATS = "q4_0", "q8_0", "q4_k", "q5_k", "q6_k", "mxfp4"


class Checkpoint(NamedTuple):
    """`tensors` has `Weights` for each matrix, and each norm's vector. Rotary pairs are neighbouring rows."""

    layers: int
    heads: int
    key_heads: int
    eps: float
    frequencies: np.ndarray
    tensors: dict[str, Any]


def as_weights(matrix, format=None):
    return Weights(matrix) if format is None else Weights.of(kernels.quantize(matrix, format))


def from_folder(folder, device, format=None):
    """With a `format`, the matrices are quantized as they are read."""
    from safetensors import safe_open

    config = json.loads((Path(folder) / "config.json").read_bytes())
    if config.get("model_type") not in ("llama", "mistral") or config.get("sliding_window"):
        raise ValueError(f"{folder} holds a {config.get('model_type')}, and not a Llama with full attention")
    heads, names = config["num_attention_heads"], dict(_OTHER_NAMES)
    dim, layers = config.get("head_dim") or config["hidden_size"] // heads, config["num_hidden_layers"]
    names |= {f"model.layers.{n}.{old}": f"blk.{n}.{new}" for n in range(layers) for old, new in _LAYER_NAMES.items()}
    tensors = {}
    for path in sorted(Path(folder).glob("*.safetensors")):
        with safe_open(path, "pt", device) as file:
            for stored in [key for key in file.keys() if not key.endswith("inv_freq")]:  # noqa: SIM118
                if (name := names.get(stored.removesuffix(".weight"))) is None:
                    raise ValueError(f"{path} has {stored}, for which this model has no place")
                tensor = file.get_tensor(stored)
                if name.endswith(("attn_q", "attn_k")):
                    tensor = tensor.view(-1, 2, dim // 2, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
                tensors[name] = tensor if tensor.ndim == 1 else as_weights(tensor, format)
    if not tensors:
        raise ValueError(f"{folder} has no safetensors files")
    rope = {"rope_theta": config.get("rope_theta", 1e4)} | (
        config.get("rope_parameters") or config.get("rope_scaling") or {}
    )
    key_heads = config.get("num_key_value_heads", heads)
    return Checkpoint(layers, heads, key_heads, config["rms_norm_eps"], _frequencies(dim, rope), tensors)


def _frequencies(dim, rope):
    plain = rope["rope_theta"] ** -(np.arange(0, dim, 2) / dim)
    if (kind := rope.get("rope_type", rope.get("type", "default"))) == "default":
        return plain
    if kind != "llama3":
        raise ValueError(f"the rotary embedding is scaled as {kind!r}, and this model knows only 'llama3'")
    turns = rope["original_max_position_embeddings"] * plain / (2 * math.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return plain * (kept + (1 - kept) / rope["factor"])


def from_gguf(path, device):
    """Quantized matrices keep their bytes."""
    import gguf

    reader, like, tensors = gguf.GGUFReader(path), torch.empty(0, device=device), {}
    fields = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("tokenizer")}
    if fields["general.architecture"] != "llama" or fields.get("llama.expert_count"):
        raise ValueError(f"{path} holds a {fields['general.architecture']}, and not a Llama without experts")
    for stored in reader.tensors:
        name, format = stored.name.removesuffix(".weight"), stored.tensor_type.name.lower()
        shape = [int(extent) for extent in reversed(stored.shape)]
        if format in _GGUF_FORMATS:
            tensors[name] = Weights.of(kernels.Quantized.from_bytes(stored.data, format, shape, like=like))
        elif dtype := {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}.get(format):
            tensor = torch.tensor(stored.data).view(dtype).to(device)
            tensors[name] = tensor if len(shape) == 1 else Weights(tensor)
        else:
            raise ValueError(f"{stored.name} is {format}, and the quantized formats are {', '.join(_GGUF_FORMATS)}")
    heads = fields["llama.attention.head_count"]
    dim = tensors["blk.0.attn_q"].values.shape[0] // heads
    frequencies = _frequencies(dim, {"rope_theta": fields.get("llama.rope.freq_base", 1e4)})
    frequencies /= tensors.pop("rope_freqs").cpu().numpy() if "rope_freqs" in tensors else 1
    key_heads, eps = (
        fields.get("llama.attention.head_count_kv", heads),
        fields["llama.attention.layer_norm_rms_epsilon"],
    )
    return Checkpoint(fields["llama.block_count"], heads, key_heads, eps, frequencies, tensors)
