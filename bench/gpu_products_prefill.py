"""The peer for prefill: a Llama or Qwen decoder in PyTorch BF16, with cuBLAS and fused attention.

Projections that share an input are joined, norms and attention are PyTorch's fused kernels, and only the last token
goes through the head. Weights are random. It prints one JSON object, with the fastest attention kernel's figures.
"""

import argparse
import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from model_shape import read_config
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

TRIALS = 5


def weight(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda") * shape[-1] ** -0.5


@dataclass
class Layer:
    qkv: Tensor
    output: Tensor
    gate_up: Tensor
    down: Tensor


class Decoder:
    def __init__(self, config: dict[str, Any], tokens: int) -> None:
        width, mlp_width = config["hidden_size"], config["intermediate_size"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config["num_key_value_heads"]
        self.head_dim: int = config["head_dim"]
        self.norms_heads: bool = config["model_type"] == "qwen3"
        self.embedding = weight(config["vocab_size"], width)
        self.layers = [
            Layer(
                weight((self.heads + 2 * self.kv_heads) * self.head_dim, width),
                weight(width, self.heads * self.head_dim),
                weight(2 * mlp_width, width),
                weight(width, mlp_width),
            )
            for _ in range(config["num_hidden_layers"])
        ]
        self.gains = torch.ones(max(width, self.head_dim), dtype=torch.bfloat16, device="cuda")
        self.tokens = torch.randint(config["vocab_size"], (tokens,), device="cuda")
        frequencies = 1e6 ** -torch.linspace(0, 1, self.head_dim // 2, device="cuda")
        angles = torch.outer(torch.arange(tokens, device="cuda"), frequencies).repeat(1, 2)[:, None]
        self.cosines, self.sines = angles.cos().bfloat16(), angles.sin().bfloat16()

    def norm(self, values: Tensor) -> Tensor:
        return functional.rms_norm(values, values.shape[-1:], self.gains[: values.shape[-1]], 1e-6)

    def turn(self, heads: Tensor) -> Tensor:
        heads = self.norm(heads) if self.norms_heads else heads
        first, second = heads.chunk(2, -1)
        return torch.addcmul(heads * self.cosines, torch.cat((-second, first), -1), self.sines)

    def attend(self, qkv: Tensor) -> Tensor:
        heads = qkv.unflatten(1, (-1, self.head_dim))
        turned = self.turn(heads[:, : -self.kv_heads])
        parts = turned[:, : self.heads], turned[:, self.heads :], heads[:, -self.kv_heads :]
        queries, keys, values = (part.transpose(0, 1)[None] for part in parts)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
        return mixed[0].transpose(0, 1).flatten(1)

    def prefill(self) -> Tensor:
        residual = self.embedding[self.tokens]
        for layer in self.layers:
            residual.addmm_(self.attend(self.norm(residual) @ layer.qkv.T), layer.output.T)
            gate, up = (self.norm(residual) @ layer.gate_up.T).chunk(2, -1)
            residual.addmm_(functional.silu(gate) * up, layer.down.T)
        return (self.norm(residual[-1:]) @ self.embedding.T).argmax()


def time_prefill(decoder: Decoder) -> list[float]:
    """In milliseconds, without a first run that warms up."""
    times = []
    for _ in range(1 + TRIALS):
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        decoder.prefill()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return times[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a model's config.json")
    parser.add_argument("--prompt", type=int, default=4096, help="tokens")
    arguments = parser.parse_args()
    times = {}
    with torch.inference_mode():
        decoder = Decoder(read_config(arguments.config), arguments.prompt)
        for kernel in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
            try:
                with sdpa_kernel(kernel):
                    times[kernel.name.lower()] = time_prefill(decoder)
            except RuntimeError:
                if not times:
                    raise
    best = min(times, key=lambda name: statistics.median(times[name]))
    milliseconds = statistics.median(times[best])
    result = {
        "peer": f"PyTorch {torch.__version__}",
        "attention": best,
        "prompt": arguments.prompt,
        "prefill_ms": milliseconds,
        "prefill_spread_ms": max(times[best]) - min(times[best]),
        "prefill_tokens_per_s": 1000 * arguments.prompt / milliseconds,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
