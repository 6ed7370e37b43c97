"""The published vectors for real tokenizers."""

import json
import lzma
import shutil

import pytest


@pytest.mark.parametrize(
    ("name", "separator", "separator_id"),
    [("llama3.1", "<|eot_id|>", 128009), ("phi-3", "<s>", 1), ("qwen3", "<|im_end|>", 151645)],
)
def test_every_vector_gives_its_ids(bitfurl, shared_data, tmp_path, name, separator, separator_id):
    """Text between added tokens is encoded as if it stood alone, so one load serves for all the cases."""
    source = shared_data / "tokenizers" / name
    (tmp_path / "tokenizer.json").write_bytes(lzma.decompress((source / "tokenizer.json.xz").read_bytes()))
    shutil.copy(source / "tokenizer_config.json", tmp_path)
    texts = (source / "cases.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [[int(word) for word in line.split()] for line in (source / "cases.out").read_text().splitlines()]
    assert len(texts) == len(expected) > 40
    done = bitfurl("tokenize", tmp_path, "--no-special", stdin="".join(text + separator for text in texts))
    assert json.loads(done.stdout) == [token for ids in expected for token in [*ids, separator_id]]
