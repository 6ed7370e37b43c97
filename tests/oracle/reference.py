"""Random models made by Transformers, and what Transformers computes from a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

# Each bends waves that are short enough to matter within a test's few hundred positions.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 96,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 20000.0, "factor": 3.0}


def randomize(name: str, parameter: Any) -> None:
    """Transformers starts norms at 1 and biases at 0, and its weights are so small that attention is uniform. Any of
    those would hide a fault."""
    if "norm" in name:
        parameter.uniform_(0.5, 1.5)
    elif name.endswith("bias"):
        parameter.normal_(0, 0.1)
    else:
        gain = 1.5 if "q_proj" in name or "k_proj" in name else 1
        parameter.normal_(0, gain / parameter.shape[1] ** 0.5)
        # A few very small weights fall outside their tile's window, and so take patches.
        parameter.mul_(torch.where(torch.rand_like(parameter) < 0.02, 2.0**-12, 1.0))


def spelled_for_any_version(fields: dict[str, Any]) -> dict[str, Any]:
    """Transformers 4 would save rope_parameters without obeying it, and 5 reads the older spelling too."""
    others = dict(fields)
    rope = dict(others.pop("rope_parameters", {}))
    return {**others, "rope_theta": rope.pop("rope_theta"), "rope_scaling": rope} if rope else others


def save_random_model(
    folder: Path, fields: dict[str, Any], seed: int, device: str = "cpu", max_shard_size: str = "5GB"
) -> None:
    """`fields` are those of config.json, model_type among them."""
    torch.manual_seed(seed)
    config = AutoConfig.for_model(**{"max_position_embeddings": 512, **spelled_for_any_version(fields)})
    with torch.device(device), torch.no_grad():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for name, parameter in model.named_parameters():
            randomize(name, parameter)
    model.save_pretrained(folder, max_shard_size=max_shard_size)


def load(folder: Path, dtype: Any, device: str = "cpu") -> Any:
    """Casting a loaded model to BF16 would round its RoPE frequencies too, and so overstate Transformers' error."""
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device).eval()


class Reference:
    """One model, in float32 and in BF16."""

    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self.exact = load(folder, torch.float32, device)
        self.rounded = load(folder, torch.bfloat16, device)
        self.known: dict[tuple[int, ...], tuple[Any, float]] = {}

    def logits(self, prompt: Sequence[int], tokens: Sequence[int]) -> tuple[Any, float]:
        """The float32 logits from which each of `tokens` was picked, and the RMS error of the same rows in BF16."""
        key = (len(prompt), *prompt, *tokens)
        if key not in self.known:
            inputs = torch.tensor([[*prompt, *tokens[:-1]]], device=self.exact.device)
            with torch.no_grad():
                exact = self.exact(inputs, logits_to_keep=len(tokens)).logits[0]
                rounded = self.rounded(inputs, logits_to_keep=len(tokens)).logits[0]
            self.known[key] = exact.cpu().numpy(), (rounded.float() - exact).square().mean().sqrt().item()
        return self.known[key]
