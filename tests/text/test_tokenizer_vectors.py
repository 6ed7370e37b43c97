"""The published vectors for real tokenizers."""

import json
import lzma
import shutil

import pytest


@pytest.mark.parametrize("name", ["llama3.1", "phi-3", "qwen3"])
def test_every_vector_gives_its_ids(bitfurl, shared_data, tmp_path, name):
    source = shared_data / "tokenizers" / name
    (tmp_path / "tokenizer.json").write_bytes(lzma.decompress((source / "tokenizer.json.xz").read_bytes()))
    shutil.copy(source / "tokenizer_config.json", tmp_path)
    texts = (source / "cases.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [[int(word) for word in line.split()] for line in (source / "cases.out").read_text().splitlines()]
    assert len(texts) > 40
    assert [json.loads(bitfurl("tokenize", tmp_path, "--no-special", stdin=text).stdout) for text in texts] == expected
