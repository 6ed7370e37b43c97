"""Runs one of the GPU benchmark's commands, and measures its memory, and the card's clocks and power, from outside."""

import importlib.util
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from gpu_card import Card
from gpu_runs import Command
from model_shape import read_config

SAMPLE_SECONDS = 0.05


def environment() -> dict[str, str]:
    """CUDA numbers the cards as the management library does, and finds the cuBLAS that came with PyTorch."""
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels.submodule_search_locations or []) if wheels else []
    folders = [str(library.parent) for root in roots for library in Path(root).glob("*/lib/libcublas.so.*")]
    search = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))
    return os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "LD_LIBRARY_PATH": search}


def kv_bytes_per_token(shape: Path) -> int:
    config = read_config(shape)
    return int(config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"] * 2 * 2)


def summarize(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """The first sample is from before the start. Clocks count only while the card draws near its peak power."""
    peak_watts = max(sample["watts"] or 0 for sample in samples)
    busy = [sample for sample in samples[1:] if (sample["watts"] or 0) >= 0.8 * peak_watts]
    summary: dict[str, Any] = {"peak_watts": peak_watts} if peak_watts else {}
    for clock in ("sm_mhz", "memory_mhz"):
        if values := [sample[clock] for sample in busy if sample[clock]]:
            summary[clock] = [min(values), max(values)]
    if samples[0]["used_bytes"] is not None:
        summary["peak_gpu_bytes"] = max(sample["used_bytes"] or 0 for sample in samples) - samples[0]["used_bytes"]
    return summary


class Host:
    def __init__(self) -> None:
        self.card = Card()
        self.environment = environment()

    def watch(self, words: list[str], deadline: float, run: dict[str, Any]) -> str:
        """Adds what it sees to `run`, and returns the standard output."""
        samples = [self.card.readings()]
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
            process = subprocess.Popen(words, stdout=output, stderr=errors, env=self.environment)
            ended = 0
            try:
                while not ended and time.monotonic() < deadline:
                    time.sleep(SAMPLE_SECONDS)
                    samples.append(self.card.readings())
                    ended, status, usage = os.wait4(process.pid, os.WNOHANG)
            finally:
                if not ended:
                    os.kill(process.pid, signal.SIGTERM)
                    _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            errors.seek(0)
            run |= summarize(samples) | {"peak_host_bytes": usage.ru_maxrss * 1024}
            run["notes"] = errors.read().strip().splitlines()[-20:]
            if not ended:
                run["error"] = "stopped at the time limit"
            elif process.returncode != 0:
                run["error"] = " ".join([f"exit {process.returncode}:", *run["notes"][-1:]])
            return output.read()

    def run(self, command: Command, most_seconds: float) -> dict[str, Any]:
        """A run that fails has an `error`, and keeps the rows that it printed before."""
        start = time.monotonic()
        run: dict[str, Any] = {
            "command": " ".join(Path(str(word)).name for word in command.words),
            "date": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
            "card": self.card.facts(),
        }
        try:
            run["output"] = command.parse(self.watch([str(word) for word in command.words], start + most_seconds, run))
            if command.shape:
                run["kv_bytes_per_token"] = kv_bytes_per_token(command.shape)
        except json.JSONDecodeError:
            run.setdefault("error", "it printed no JSON")
        except (OSError, ValueError, KeyError) as problem:
            run["error"] = f"{run.get('error', '')} {problem}".strip()
        return run | {"seconds": time.monotonic() - start}
