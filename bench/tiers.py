#!/usr/bin/env python3
"""Measures the memory tiers with synthetic weights, and prints each figure beside its target.

    make all build/bench/tiers_engine
    bench/tiers.py                                 on a GPU: every section
    bench/tiers.py restore wake                    some of them
    bench/tiers.py --device cpu --shape bench/shapes/llama-3.2-1b.json disk plan

Every run is watched from outside, and held to its budgets. The card must be otherwise idle.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_card import Card

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
MIB = 1 << 20
SAMPLE_SECONDS = 0.01
FORMATS = ("packed", "bf16")
SHORT_CONTEXT = 512
HOST_PROCESS_BYTES = 640 * MIB  # beside a GPU: the driver's, and the disk's ring
SMALL_HOST_BYTES = 400 * MIB
OFFLOADING_BYTES = 48 * MIB  # on a GPU: the landing, and more scratch


class RunError(Exception):
    pass


def resident_bytes(pid: int) -> tuple[int, int]:
    """Anonymous and pinned memory, and all that is resident. Some kernels give only the latter."""
    status = Path(f"/proc/{pid}/status").read_text()
    kib = {name: int(value) for name, value in re.findall(r"^(\w+):\s+(\d+) kB$", status, re.MULTILINE)}
    whole = kib.get("VmRSS", 0)
    return 1024 * (kib["RssAnon"] + kib["RssShmem"] if "RssAnon" in kib else whole), 1024 * whole


@dataclass
class Budgets:
    memory: int = 0
    host: int = 0
    disk: int = 0


@dataclass
class Session:
    flags: argparse.Namespace
    cache: Path
    card: Card = field(default_factory=Card)
    runs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_gpu(self) -> bool:
        return bool(self.flags.device != "cpu")

    def plan(self, shape: Path, context: int, budgets: Budgets | None = None) -> dict[str, Any]:
        words = [self.flags.build / "bitfurl", "plan", shape, "--json", "--device", self.flags.device]
        sizes = zip(("--memory", "--host-memory", "--disk-cache"), vars(budgets or Budgets()).values(), strict=True)
        words += [f"--context={context}", *(f"{flag}={size}" for flag, size in sizes if size)]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RunError(done.stderr.strip())
        return dict(json.loads(done.stdout))

    def watch(self, words: list[object]) -> dict[str, Any]:
        before = self.card.used_bytes() or 0
        peaks = {"peak_gpu_bytes": 0, "peak_host_bytes": 0, "peak_resident_bytes": 0}
        start = time.monotonic()
        environment = os.environ | {"XDG_CACHE_HOME": str(self.cache)}
        with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True, env=environment) as process:
            while process.poll() is None:
                if time.monotonic() - start > self.flags.time_limit:
                    process.kill()
                    raise RunError(f"stopped after {self.flags.time_limit} s")
                now = ((self.card.used_bytes() or 0) - before, *resident_bytes(process.pid))
                peaks = {name: max(peak, value) for (name, peak), value in zip(peaks.items(), now, strict=True)}
                time.sleep(SAMPLE_SECONDS)
            output = process.communicate()[0]
        if process.returncode != 0:
            raise RunError(f"exit {process.returncode}")
        return dict(json.loads(output)) | peaks | {"seconds": round(time.monotonic() - start, 1)}

    def run(self, mode: str, shape: Path, weights: str, budgets: Budgets, lengths: tuple[int, int, int]) -> Any:
        """`lengths` are the context, the prompt and the steps."""
        program = self.flags.build / "bench" / "tiers_engine"
        run = self.watch([program, mode, shape, self.flags.device, weights, *vars(budgets).values(), *lengths])
        self.runs.append({"mode": mode, "shape": shape.stem, "weights": weights, **vars(budgets), **run})
        print(f"  {json.dumps(self.runs[-1])}", file=sys.stderr, flush=True)
        limits = {"NVML": (run["peak_gpu_bytes"], budgets.memory), "RSS": (run["peak_host_bytes"], budgets.host)}
        if not self.is_gpu:
            limits = {"RSS": (run["peak_host_bytes"], budgets.memory and budgets.memory + budgets.host)}
        for name, (peak, limit) in limits.items():
            if peak and limit:
                figure = f"{peak / MIB:.0f} of {limit / MIB:.0f} MiB"
                report(f"{weights}, peak by {name}", figure, "within", peak <= limit)
        return run


def report(what: str, figure: str, target: str = "", is_met: bool | None = None) -> None:
    verdict = {None: "", True: "met", False: "MISSED"}[is_met]
    print(f"  {what:<38}{figure:<44}{target:<12}{verdict}".rstrip(), flush=True)


def report_least(what: str, ratio: float, least: float, detail: str) -> None:
    form = "{:.0%}" if least < 1 else "{:.2f}x"
    report(what, f"{form.format(ratio)} ({detail})", form.format(least), ratio >= least)


def report_forecast(what: str, forecast: float, real: float, most: float) -> None:
    error = forecast / real - 1
    report(what, f"{error:+.1%} ({forecast:.4g} for {real:.4g})", f"{most:.0%}", abs(error) <= most)


def offload(session: Session, to_disk: bool, is_small: bool = False) -> None:
    """With a budget of half the packed size. The small shape, for a slow disk, also gets room for all but weights."""
    shape = HERE / "shapes" / "small-0.4b.json" if is_small else session.flags.shape
    sizes = session.plan(shape, SHORT_CONTEXT, Budgets(2048 * MIB * is_small))
    memory = sizes["packed_bytes"] // 2
    if is_small:
        memory += sizes["packed"]["memory_bytes"] - sizes["packed_bytes"] + OFFLOADING_BYTES
    runs = {}
    for weights in FORMATS:
        budgets = Budgets(memory, (SMALL_HOST_BYTES if is_small else HOST_PROCESS_BYTES) * session.is_gpu)
        if to_disk:
            budgets.disk = sizes[weights]["weight_bytes"]
        else:
            told = session.plan(shape, SHORT_CONTEXT, Budgets(memory))[weights]
            if not told["runs"]:
                raise RunError(told["problem"])
            budgets.host = told["tier_bytes"]["host"] * 103 // 100 + 128 * MIB
        run = runs[weights] = session.run("decode", shape, weights, budgets, (SHORT_CONTEXT, 1, session.flags.steps))
        if to_disk and run["disk_weight_bytes"] == 0:
            raise RunError("no weight went to the disk; use a larger --shape")
        speed, link = run["link_bytes"] / run["step_ms"] / 1e6, run["link_gb_per_s"]
        report_least(f"{weights}, share of the link", speed / link, 0.85, f"{speed:.2f} of {link:.2f} GB/s")
    packed, bf16 = (runs[weights]["step_ms"] for weights in FORMATS)
    report_least("packed over bf16", bf16 / packed, 1.6, f"{packed:.1f} and {bf16:.1f} ms a token")
    hashes = {run["logits_hash"] for run in runs.values()}
    report("logits", " and ".join(sorted(hashes)), "identical", len(hashes) == 1)


def largest(session: Session, weights: str) -> None:
    run = session.run("decode", HERE / "shapes" / "llama-3.3-70b.json", weights, Budgets(), (SHORT_CONTEXT, 1, 2))
    offloaded = f"{run['host_weight_bytes'] / 1e9:.1f} GB on the host"
    report(f"70B, {weights}", f"{run['step_ms']:.0f} ms a token, {offloaded}", "runs", is_met=True)


def restore(session: Session) -> None:
    shape, prompt = session.flags.shape, session.flags.prompt
    context = prompt + 96
    kv_bytes = session.plan(shape, context)["packed"]["sequence_bytes"]
    budgets = Budgets(host=7 * kv_bytes + HOST_PROCESS_BYTES * session.is_gpu)
    run = session.run("restore", shape, "packed", budgets, (context, prompt, 0))
    computed = run["recompute_ms"]
    for what, restored in (("after a pause", run["restore_ms"]), ("with no pause", run["busy_restore_ms"])):
        report_least(f"restored {what}", computed / restored, 5, f"{restored:.1f} and {computed:.1f} ms")
    report("computed in a full cache", f"{run['busy_recompute_ms']:.1f} ms")
    report("tokens from the cache", f"{run['cached_tokens']} of {prompt}")


def wake(session: Session) -> None:
    sizes = session.plan(session.flags.shape, SHORT_CONTEXT)["packed"]
    weight_bytes = sizes["weight_bytes"]
    budgets = Budgets(sizes["memory_bytes"] + weight_bytes // 2, weight_bytes * 204 // 100 + HOST_PROCESS_BYTES)
    run = session.run("wake", session.flags.shape, "packed", budgets, (SHORT_CONTEXT, 1, 0))
    if run["wakes"] == 0:
        raise RunError("both models fitted, so none was woken; use a larger --shape")
    speed, link = run["weight_bytes"] / run["wake_ms"] / 1e6, run["link_gb_per_s"]
    report_least("waking, share of the link", speed / link, 0.85, f"{run['wake_ms']:.0f} ms, link {link:.1f} GB/s")


def forecast(session: Session) -> None:
    """The run fills one whole context, as the plan assumes."""
    shape, context = session.flags.shape, session.flags.prompt + 96
    told = session.plan(shape, context)["packed"]
    run = session.run("decode", shape, "packed", Budgets(), (context, context - 1, 8 * session.flags.steps))
    if real := run["peak_gpu_bytes" if session.is_gpu else "peak_host_bytes"]:
        report_forecast("plan's memory, GB", told["tier_bytes"]["device"] / 1e9, real / 1e9, 0.02)
    if not session.is_gpu:  # where scratch that is never written is not resident
        report_forecast(
            "the same, against what it allocated", told["tier_bytes"]["device"] / 1e9, run["counted_bytes"] / 1e9, 0.02
        )
    report_forecast("plan's tokens a second", told["tokens_per_s"], 1e3 / run["step_ms"], 0.15)


SECTIONS: dict[str, Callable[[Session], None]] = {
    "plan": forecast,
    "restore": restore,
    "wake": wake,
    "host": lambda session: offload(session, to_disk=False),
    "disk": lambda session: offload(session, to_disk=True),
    "disk-small": lambda session: offload(session, to_disk=True, is_small=True),
    "70b": lambda session: largest(session, "packed"),
    "70b-bf16": lambda session: largest(session, "bf16"),
}
CPU_SECTIONS = ("plan", "restore", "disk")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shape", type=Path, default=HERE / "shapes" / "qwen3-8b.json")
    parser.add_argument("--prompt", type=int, default=4000, help="tokens to restore, and about the context to plan for")
    parser.add_argument("--steps", type=int, default=3, help="offloaded steps in each of three timings")
    parser.add_argument("--folder", type=Path, help="on the disk to measure (default: the temporary folder)")
    parser.add_argument("--build", type=Path, default=BUILD)
    parser.add_argument("--time-limit", type=float, default=600, help="seconds for any one run")
    parser.add_argument("--results", type=Path, help="a file for every run's figures, as JSON")
    flags = parser.parse_args()
    known = CPU_SECTIONS if flags.device == "cpu" else tuple(SECTIONS)
    if unknown := set(flags.sections) - set(known):
        parser.error(f"{flags.device} has no section {', '.join(sorted(unknown))}; use {', '.join(known)}")
    failures = 0
    with tempfile.TemporaryDirectory(dir=flags.folder) as cache:
        session = Session(flags, Path(cache))
        for name in flags.sections or known:
            print(name, flush=True)
            try:
                SECTIONS[name](session)
            except (RunError, OSError) as problem:
                report("failed", str(problem))
                failures += 1
            if flags.results:
                flags.results.write_text(json.dumps(session.runs, indent=1) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
