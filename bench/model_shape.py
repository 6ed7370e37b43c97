"""A model's config, for the benchmarks that make up its weights."""

import json
from pathlib import Path
from typing import Any


def read_config(path: Path) -> dict[str, Any]:
    """Takes a config.json or its folder, and fills in the heads' sizes where it leaves them out."""
    given = json.loads((path / "config.json" if path.is_dir() else path).read_text())
    heads = given["num_attention_heads"]
    defaults = {"head_dim": given["hidden_size"] // heads, "num_key_value_heads": heads}
    return dict(given) | {name: given.get(name) or value for name, value in defaults.items()}


def projections(config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    """The rows and columns of each matrix in a layer like Llama's."""
    width, inner = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
    return attention | {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
