"""Writes a model for llama.cpp with a config's shape, and prints its size: cpu_gguf.py CONFIG OUT.gguf"""

import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from model_shape import projections, read_config


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Made-up words, since its server streams only what has text. The bytes come first, as its tokenizer expects."""
    kinds = gguf.TokenType
    tokens = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    tokens += [(f"\u2581w{token}", kinds.NORMAL) for token in range(len(tokens), size)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_scores([0.0] * size)


def matrix_shapes(shape: dict[str, Any]) -> dict[str, tuple[int, int]]:
    names = {"q": "attn_q", "k": "attn_k", "v": "attn_v", "o": "attn_output"}
    layer = {names.get(name, f"ffn_{name}"): size for name, size in projections(shape).items()}
    ends = ["token_embd"] if shape["tie_word_embeddings"] else ["token_embd", "output"]
    return dict.fromkeys(ends, (shape["vocab_size"], shape["hidden_size"])) | {
        f"blk.{i}.{name}": size for i in range(shape["num_hidden_layers"]) for name, size in layer.items()
    }


def write_model(shape: dict[str, Any], path: Path) -> None:
    """A Llama of that shape in BF16. Its speed does not depend on the values, so all matrices share one random run."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(shape["max_position_embeddings"])
    writer.add_vocab_size(shape["vocab_size"])
    writer.add_embedding_length(shape["hidden_size"])
    writer.add_feed_forward_length(shape["intermediate_size"])
    writer.add_block_count(shape["num_hidden_layers"])
    writer.add_head_count(shape["num_attention_heads"])
    writer.add_head_count_kv(shape["num_key_value_heads"])
    writer.add_key_length(shape["head_dim"])
    writer.add_value_length(shape["head_dim"])
    writer.add_rope_dimension_count(shape["head_dim"])
    writer.add_rope_freq_base(shape.get("rope_theta") or 10000.0)
    writer.add_layer_norm_rms_eps(shape["rms_norm_eps"])
    add_vocabulary(writer, shape["vocab_size"])

    matrices = matrix_shapes(shape)
    floats = np.random.default_rng(0).standard_normal(1_000_003, dtype=np.float32) * np.float32(0.02)
    values = np.resize((floats.view(np.uint32) >> 16).astype(np.uint16), max(r * c for r, c in matrices.values()))
    for name, (rows, cols) in matrices.items():
        weights = values[: rows * cols].reshape(rows, cols)
        writer.add_tensor(f"{name}.weight", weights, raw_dtype=gguf.GGMLQuantizationType.BF16)
    norms = [f"blk.{i}.{kind}_norm" for i in range(shape["num_hidden_layers"]) for kind in ("attn", "ffn")]
    for name in [*norms, "output_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(shape["hidden_size"], np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    _, config, out = sys.argv
    write_model(read_config(Path(config)), Path(out))
    print(Path(out).stat().st_size)
