"""Races that show only when a real card is kept busy, at widths too large for the conformance suite."""

import json

import pytest
from support.logits import skip_without_gpu

SHAPE = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 8192,
    "max_position_embeddings": 4096,
}


@pytest.mark.parametrize(
    ("batches", "prompt", "steps", "repeats"),
    [("1", 1024, 0, 60), ("1,8,16,64", 100, 150, 3)],
    ids=["prefill", "decode"],
)
def test_every_repeat_of_both_formats_gives_one_hash(bitfurl, tmp_path, batches, prompt, steps, repeats):
    skip_without_gpu()
    shape = tmp_path / "config.json"
    shape.write_text(json.dumps(SHAPE))
    work = ["--batch", batches, "--prompt", prompt, "-n", steps, "--repeats", repeats]
    # bench fails if any repeat differs from the first.
    rows = json.loads(bitfurl("bench", "--shape", shape, "--device", "cuda", "--untuned", "--json", *work).stdout)
    packed, bf16 = ([row["logits_hash"] for row in rows if row["weights"] == kind] for kind in ("packed", "bf16"))
    assert packed == bf16
    assert len(set(packed)) == len(batches.split(","))
