"""Finds figures in the GPU benchmark's runs. One that was not measured is NaN, and so is whatever is made from it."""

import math
from dataclasses import dataclass
from typing import Any

from gpu_runs import WIDE_BATCHES

STEP_MS = "decode_ms_per_step"
GPU_PEAK, HOST_PEAK = "peak_gpu_bytes", "peak_host_bytes"


def number(record: dict[str, Any], field: str) -> float:
    value = record.get(field)
    return math.nan if value is None else float(value)


def ratio(above: float, below: float) -> float:
    return above / below if below > 0 else math.nan


def least(*values: float) -> float:
    return min((value for value in values if not math.isnan(value)), default=math.nan)


@dataclass
class Results:
    runs: dict[str, Any]

    def run(self, name: str) -> dict[str, Any]:
        return dict(self.runs.get(name, {}))

    def rows(self, name: str) -> list[dict[str, Any]]:
        output = self.run(name).get("output")
        return output if isinstance(output, list) else []

    def row(self, name: str, batch: int = 1, weights: str = "packed") -> dict[str, Any]:
        return next((row for row in self.rows(name) if (row["batch"], row["weights"]) == (batch, weights)), {})

    def step_ms(self, name: str, batch: int = 1, weights: str = "packed") -> float:
        return number(self.row(name, batch, weights), STEP_MS)

    def whole_step(self, batch: int) -> dict[str, Any]:
        return self.row("batches" if batch in WIDE_BATCHES else "decode", batch)

    def best_bf16_ms(self, batch: int) -> float:
        names = ("decode", "batches", "batches bf16 wide", "batches bf16 cublas")
        return least(*(self.step_ms(name, batch, "bf16") for name in names))

    def products_ms(self, batch: int, side: str) -> float:
        chains = (row for row in self.rows("products") if (row["batch"], row["shape"]) == (batch, "all"))
        return number(next(chains, {}), f"{side}_us") / 1000

    def card(self, name: str) -> str:
        """Its name, from bitfurl itself where the management library gave none."""
        named = (row["processor"] for row in self.rows(name) if "processor" in row)
        return str(self.run(name).get("card", {}).get("name") or next(named, ""))

    def context_mb(self, peak: str) -> float:
        bare = self.run("bare context")
        others = 0 if peak == GPU_PEAK else number(bare.get("output", {}), "interpreter_bytes")
        return math.nan if "error" in bare else (number(bare, peak) - others) / 1e6

    def beyond_context_mb(self, name: str, peak: str) -> float:
        return number(self.run(name), peak) / 1e6 - self.context_mb(peak) if self.rows(name) else math.nan

    def kv_mb(self, name: str) -> float:
        """What the run's largest batch used, which is a little less than what it reserved."""
        tokens = max((row["batch"] * (row["prompt"] + row["steps"]) for row in self.rows(name)), default=math.nan)
        return float(tokens * number(self.run(name), "kv_bytes_per_token") / 1e6)

    def extra_gpu_mb(self, name: str) -> float:
        weights_mb = number(self.row(name), "weight_bytes") / 1e6
        return self.beyond_context_mb(name, GPU_PEAK) - weights_mb - self.kv_mb(name)
