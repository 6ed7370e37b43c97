#!/usr/bin/env python3
"""Times a Llama-like shape with no LoRA adapter, with one and with four. Flags that it does not know go to `bench`."""

import argparse
import json
import math
import random
import struct
import tempfile
from pathlib import Path
from typing import Any

from measuring import run
from model_shape import projections, read_config


def write_adapter(folder: Path, config: dict[str, Any], rank: int) -> None:
    """On every projection, in F32 as PEFT saves it."""
    header, end = {}, 0
    for layer in range(config["num_hidden_layers"]):
        for module, (rows, cols) in projections(config).items():
            part = "mlp" if module in {"gate", "up", "down"} else "self_attn"
            for factor, shape in (("A", (rank, cols)), ("B", (rows, rank))):
                place = [end, end := end + 4 * math.prod(shape)]
                name = f"model.layers.{layer}.{part}.{module}_proj.lora_{factor}.weight"
                header[name] = {"dtype": "F32", "shape": shape, "data_offsets": place}
    values = b"".join(struct.pack("<f", random.gauss(0, 0.01)) for _ in range(10007))
    text = json.dumps(header).encode()
    data = (values * (end // len(values) + 1))[:end]
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("config", type=Path)
    parser.add_argument("--binary", default="build/bitfurl")
    parser.add_argument("--rank", type=int, default=16)
    flags, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        write_adapter(Path(folder), read_config(flags.config), flags.rank)
        for count in (0, 1, 4):
            command = [flags.binary, "bench", "--shape", flags.config, "--weights=packed", "--json", *others]
            for row in run([*command, *count * ["--lora", folder]])[0]:
                print(
                    f"{count} adapters, batch {row['batch']}: {row['weight_bytes'] / 1e6:.0f} MB of weights, "
                    f"{row['decode_ms_per_step']:.2f} ms a step [{row['decode_spread']:.1%}], "
                    f"prefill at {row['prefill_tokens_per_s']:.0f} tokens a second",
                    flush=True,
                )


if __name__ == "__main__":
    main()
