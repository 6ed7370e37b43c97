"""Cuts a real model down to its first layers and its first tokens, small enough to carry to a GPU host.

The result talks nonsense, but its weights are trained ones. Point FURL_TEST_MODEL at it.
"""

import argparse
import json
import re
import shutil
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file

COPIED_WITH_TOKENIZER = ("tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")


def cut_weights(source: Path, output: Path, layers: int, vocabulary: int) -> None:
    kept = {}
    for shard in sorted(source.glob("model*.safetensors")):
        with safe_open(shard, "pt") as file:
            for name in file.offset_keys():
                layer = re.search(r"\blayers\.(\d+)\.", name)
                if name.endswith(("embed_tokens.weight", "lm_head.weight")):
                    kept[name] = file.get_slice(name)[:vocabulary].clone()
                elif not layer or int(layer[1]) < layers:
                    kept[name] = file.get_tensor(name)
    save_file(kept, output / "model.safetensors", metadata={"format": "pt"})


def without_cut_tokens(config: dict[str, Any], vocabulary: int) -> dict[str, Any]:
    def keep(value: Any) -> Any:
        if isinstance(value, list):
            return [token for token in value if token < vocabulary] or None
        return value if value is not None and value < vocabulary else None

    return {key: keep(value) if key.endswith("_token_id") else value for key, value in config.items()}


def cut_configs(source: Path, output: Path, layers: int, vocabulary: int) -> None:
    for path in (source / "config.json", *source.glob("generation_config.json")):
        config = without_cut_tokens(json.loads(path.read_text()), vocabulary)
        if path.name == "config.json":
            config["num_hidden_layers"] = min(layers, config["num_hidden_layers"])
            config["vocab_size"] = min(vocabulary, config["vocab_size"])
            if config.get("layer_types"):
                config["layer_types"] = config["layer_types"][:layers]
        (output / path.name).write_text(json.dumps(config, indent=2))


def cut_tokenizer(source: Path, output: Path, vocabulary: int) -> None:
    """BPE numbers its tokens in the order of their merges, so the first ones are a whole tokenizer."""
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    if any(token["id"] >= vocabulary for token in tokenizer["added_tokens"]):
        print("The special tokens lie past the cut, so there is no tokenizer: give prompts with --tokens.")
        return
    model = tokenizer["model"]
    model["vocab"] = {piece: number for piece, number in model["vocab"].items() if number < vocabulary}
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    model["merges"] = [pair for pair in pairs if all(piece in model["vocab"] for piece in (*pair, "".join(pair)))]
    (output / "tokenizer.json").write_text(json.dumps(tokenizer))
    for name in COPIED_WITH_TOKENIZER:
        if (source / name).exists():
            shutil.copyfile(source / name, output / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a Hugging Face folder")
    parser.add_argument("output", type=Path, help="a folder to make")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--vocabulary", type=int, default=4096)
    options = parser.parse_args()
    if not (options.source / "config.json").is_file():
        parser.error(f"{options.source} has no config.json")
    if options.output.exists():
        parser.error(f"{options.output} exists; name a new folder")
    options.output.mkdir(parents=True)
    cut_weights(options.source, options.output, options.layers, options.vocabulary)
    cut_configs(options.source, options.output, options.layers, options.vocabulary)
    if (options.source / "tokenizer.json").exists():
        cut_tokenizer(options.source, options.output, options.vocabulary)
    print(f"{options.output}: {sum(file.stat().st_size for file in options.output.iterdir()) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
