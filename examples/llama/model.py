"""A Llama's state, and the launches of one step. All that changes between steps is on the device."""

import steps
import torch

from tilewright import kernels


class Llama:
    """It holds one sequence of up to `capacity` tokens. A `temperature` of zero takes the likeliest token."""

    def __init__(self, checkpoint, capacity, temperature=0.0, seed=0):
        self.checkpoint, self.temperature, self.seed = checkpoint, float(temperature), seed
        tensors, dim = checkpoint.tensors, 2 * len(checkpoint.frequencies)
        self.head = tensors.get("output", tensors["token_embd"])
        device = tensors["output_norm"].device

        def zeros(*shape, dtype=torch.float32):
            return torch.zeros(shape, dtype=dtype, device=device)

        self.frequencies = torch.tensor(checkpoint.frequencies, dtype=torch.float32, device=device)
        self.hidden, self.inner = zeros(len(tensors["output_norm"])), zeros(len(tensors["blk.0.ffn_up"].values))
        self.q, self.attended = zeros(2, 1, checkpoint.heads, 1, dim, dtype=torch.float16)
        self.caches = zeros(checkpoint.layers, 2, 1, checkpoint.key_heads, capacity, dim, dtype=torch.float16)
        self.logits, self.best = zeros(len(self.head.values)), zeros(1, dtype=torch.int64)
        self.tokens = zeros(capacity, dtype=torch.int32)
        self.start, self.given, self.length = (zeros(1, dtype=torch.int32) for _ in range(3))

    def begin(self, prompt):
        if not 0 < len(prompt) <= len(self.tokens):
            raise ValueError(f"the prompt has {len(prompt)} tokens, and must have from 1 to {len(self.tokens)}")
        self.tokens[: len(prompt)] = torch.tensor(prompt)
        self.given.fill_(len(prompt))
        self.length.zero_()

    def step(self):
        """Takes in one token, and samples the next."""
        tensors, eps, hidden = self.checkpoint.tensors, self.checkpoint.eps, self.hidden
        steps.embed[1](tensors["token_embd"], self.tokens, self.given, self.length, self.best, hidden)
        for layer, (keys, values) in enumerate(self.caches):
            own = {name.split(".")[2]: each for name, each in tensors.items() if name.startswith(f"blk.{layer}.")}
            weights = own["attn_q"], own["attn_k"], own["attn_v"]
            written = self.q[0, :, 0], keys[0], values[0], self.q.shape[3]
            steps.attend_inputs(hidden, own["attn_norm"], eps, weights, self.frequencies, self.length, *written)
            kernels.attention(self.q, keys, values, key_range=(self.start, self.length), out=self.attended)
            steps.add_product(self.attended.view(-1), own["attn_output"], hidden)
            steps.gated(hidden, own["ffn_norm"], eps, own["ffn_gate"], own["ffn_up"], self.inner)
            steps.add_product(self.inner, own["ffn_down"], hidden)
        drawing = self.temperature, self.seed, self.length, self.logits, self.best
        steps.sample(hidden, tensors["output_norm"], eps, self.head, *drawing)

    def generate(self, prompt, count):
        """Yields up to `count` tokens. On a GPU, every step after the first replays one graph."""
        self.begin(prompt)
        self.step()
        step = self.step
        if self.hidden.is_cuda:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self.step()
            step = graph.replay
        for length in range(1, min(len(prompt) + count, len(self.tokens) + 1)):
            if length > 1:
                step()
            if length >= len(prompt):
                yield int(self.best.item()) & 0xFFFFFFFF
