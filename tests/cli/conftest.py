"""A tiny model that can chat: the golden Llama, with a tokenizer of single bytes and a template."""

import json
import shutil
from pathlib import Path

import pytest

GOLDEN = Path(__file__).parent.parent / "golden" / "llama"
SPECIAL = ["<unk>", "<s>", "</s>"]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant:{% endif %}"


def byte_tokenizer():
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    shifted = [byte for byte in range(256) if byte not in plain]
    spelling = {byte: chr(byte) for byte in plain} | {byte: chr(256 + i) for i, byte in enumerate(shifted)}
    tokens = SPECIAL + [spelling[byte] for byte in [10, *range(32, 127), *range(128, 240)]]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "added_tokens": [{"id": i, "content": text, "special": True, **flags} for i, text in enumerate(SPECIAL)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
            "pair": [],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": {text: i for i, text in enumerate(tokens)}, "merges": []},
    }


@pytest.fixture(autouse=True)
def private_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def model(tmp_path):
    folder = shutil.copytree(GOLDEN, tmp_path / "model", copy_function=shutil.copyfile)
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "chat_template": TEMPLATE}))
    return folder


@pytest.fixture
def edit(model):
    """Changes fields of one of the model's JSON files."""

    def change(name, **fields):
        (model / name).write_text(json.dumps(json.loads((model / name).read_text()) | fields))

    return change


@pytest.fixture
def run(bitfurl, model):
    """The JSON of `bitfurl run` on the CPU."""

    def run_json(*arguments, **options):
        return json.loads(bitfurl("run", model, "--json", "--device=cpu", "--threads=1", *arguments, **options).stdout)

    return run_json


@pytest.fixture
def refused(bitfurl):
    """Runs a command that must fail with no output but one line on standard error, and returns that line."""

    def check(*arguments, status=1, **options):
        done = bitfurl(*arguments, status=status, **options)
        assert done.stdout == ""
        assert done.stderr.startswith("bitfurl: ")
        assert done.stderr.count("\n") == 1
        return done.stderr

    return check
