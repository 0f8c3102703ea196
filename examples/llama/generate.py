"""Generates text with a Llama, on Tilewright's kernels alone. Without a GPU it runs on the simulator, very slowly.

python examples/llama/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "The capital of France is"
"""

import argparse
import contextlib
from pathlib import Path

import checkpoints
import huggingface_hub
import torch
import transformers
from model import Llama

import tilewright as tw


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face Hub, a folder of safetensors, or a GGUF file")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate (default 64)")
    parser.add_argument("--temperature", type=float, default=0.0, help="default 0, which takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quantize", metavar="FORMAT", help="for safetensors: q4_0, q8_0 or another of quantize's")
    options = parser.parse_args()
    path, device = Path(options.model), "cuda" if torch.cuda.is_available() else "cpu"
    if not path.exists():
        path = Path(huggingface_hub.snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors"]))
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        if path.is_file():
            checkpoint = checkpoints.from_gguf(path, device)
            tokenizer = transformers.AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name)
        else:
            checkpoint = checkpoints.from_folder(path, device, options.quantize)
            tokenizer = transformers.AutoTokenizer.from_pretrained(path)
        prompt, printer = tokenizer.encode(options.prompt), transformers.TextStreamer(tokenizer)
        model = Llama(checkpoint, len(prompt) + options.tokens, options.temperature, options.seed)
        printer.put(torch.tensor(prompt))
        for token in model.generate(prompt, options.tokens):
            if token == tokenizer.eos_token_id:
                break
            printer.put(torch.tensor([token]))
        printer.end()


if __name__ == "__main__":
    main()
