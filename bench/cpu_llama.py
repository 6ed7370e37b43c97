"""llama.cpp's side of bench/cpu.py, through llama-cpp-python. Each timing is a process of its own, and prints JSON."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import llama_cpp
from cpu_gguf import write_model
from model_shape import read_config

LOAD_COPIED, LOAD_MAPPED = 0, 1  # llama_load_mode


def time_tokens(context: Any, count: int) -> float:
    """The seconds for one batch, with logits for its last token."""
    tokens = (llama_cpp.llama_token * count)(*range(100, 100 + count))
    start = time.perf_counter()
    if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, count)) != 0:
        sys.exit("llama_decode failed")
    llama_cpp.llama_synchronize(context)
    return time.perf_counter() - start


def time_model(flags: argparse.Namespace) -> dict[str, float]:
    llama_cpp.llama_backend_init()
    loading = llama_cpp.llama_model_default_params()
    loading.load_mode = LOAD_MAPPED if flags.mapped else LOAD_COPIED
    model = llama_cpp.llama_model_load_from_file(bytes(flags.gguf), loading)
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = flags.prompt + flags.steps + 1
    settings.n_threads = settings.n_threads_batch = flags.threads
    settings.flash_attn_type = int(not flags.no_flash)
    context = model and llama_cpp.llama_init_from_model(model, settings)
    if not context:
        sys.exit(f"llama.cpp cannot load {flags.gguf}")
    for count in (min(flags.prompt, 32), 1):
        time_tokens(context, count)
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), True)
    prefill = time_tokens(context, flags.prompt)
    decode = sum(time_tokens(context, 1) for _ in range(flags.steps))
    return {"prefill_tokens_per_s": flags.prompt / prefill, "decode_ms_per_step": 1e3 * decode / max(flags.steps, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("--write", type=Path, metavar="SHAPE", help="write the model, and time nothing")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--prompt", type=int, default=64)
    parser.add_argument("-n", dest="steps", type=int, default=0)
    parser.add_argument("--no-flash", action="store_true", help="turn flash attention off")
    parser.add_argument("--mapped", action="store_true", help="map the file, where otherwise it is copied")
    flags = parser.parse_args()
    if flags.write:
        write_model(read_config(flags.write), flags.gguf)
        print(json.dumps({"version": llama_cpp.__version__, "build": llama_cpp.llama_print_system_info().decode()}))
    else:
        print(json.dumps(time_model(flags)))


if __name__ == "__main__":
    main()
