"""Remakes tests/model/rope_cases.json: configs, and the frequencies that Transformers computes from each.

Usage: python tests/oracle/make_rope_cases.py
"""

import copy
import json
from pathlib import Path
from typing import Any

from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

OUTPUT = Path(__file__).resolve().parent.parent / "model" / "rope_cases.json"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = "original_max_position_embeddings"

CONFIGS: list[dict[str, Any]] = [
    {"head_dim": 16},
    {"head_dim": 64, "rope_theta": 100000, "rope_scaling": None},
    {"head_dim": 128, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    {"head_dim": 20, "rope_theta": 5.0, "rope_parameters": {"rope_theta": 777.7}},
    {"head_dim": 16, "rope_theta": 300.0, "rope_scaling": {}, "rope_parameters": {"rope_type": "default"}},
    {"head_dim": 80, "rope_theta": 1e5, "rope_scaling": {"type": "linear", "factor": 3}},
    {"head_dim": 16, "rope_scaling": {"type": "linear", "factor": 2.0}, "rope_parameters": {"rope_theta": 50.0}},
    {"head_dim": 128, "rope_theta": 500000.0, "rope_scaling": {**LLAMA3, TRAINED: 8192}},
    {"head_dim": 64, "rope_parameters": {**LLAMA3, "factor": 32.0, TRAINED: 8192, "rope_theta": 500000.0}},
    {"head_dim": 96, "rope_scaling": {**LLAMA3, "factor": 5.3, "low_freq_factor": 0.7, TRAINED: 1000}},
    {"head_dim": 32, "rope_scaling": LLAMA3},
    {"head_dim": 32, "rope_scaling": {**LLAMA3, TRAINED: 8192}, TRAINED: 256},
]


def case(fields: dict[str, Any]) -> str:
    config = {"model_type": "llama", "num_hidden_layers": 1, "max_position_embeddings": 16384, **fields}
    frequencies = LlamaRotaryEmbedding(LlamaConfig.from_dict(copy.deepcopy(config))).inv_freq
    # Nine digits name a float exactly.
    return json.dumps({"config": config, "frequencies": [float(f"{value:.9g}") for value in frequencies.tolist()]})


if __name__ == "__main__":
    OUTPUT.write_text('{"cases": [\n' + ",\n".join(map(case, CONFIGS)) + "\n]}\n")
