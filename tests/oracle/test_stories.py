"""A small trained model gives the text that was published with it."""

import json

import pytest
from support.logits import TARGETS, generate


@pytest.mark.parametrize("target", TARGETS)
def test_stories260k_gives_its_48_tokens(binary, shared_data, target):
    model = shared_data / "stories260K"
    expected = json.loads((model / "expected.json").read_text())
    assert generate(binary, model, target, expected["prompt_tokens"], 48).tokens == expected["greedy_tokens"]
