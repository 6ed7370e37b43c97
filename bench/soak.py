#!/usr/bin/env python3
"""Soaks a `bitfurl serve` of its own in mixed and rude traffic, under the smallest memory budget that loads.

    bench/soak.py MODEL --threads 1
    bench/soak.py --shape bench/shapes/llama-3.2-1b.json --device cuda --context 4096

It prints each check, and exits with 1 if any fails. MODEL comes first, and unknown flags go to the server.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from gpu_card import Card
from serve_process import ServerError, ServerProcess, message, serving
from soak_clients import Client
from soak_requests import COMPLETIONS, Author, Case, has_ended, read_reply

TEMPLATE = "{{ bos_token }}{% for message in messages %}{{ message.content }} {% endfor %}"
HELD = ("kv_used_bytes", "queue_length", "requests_running", "requests_waiting")
SAMPLES = 120
SETTLING_S = 30
CARD = Card()


@dataclass
class Sample:
    resident_mib: float
    card_mib: float  # or 0 if it is not seen on a GPU
    descriptors: int
    threads: int
    metrics: dict[str, float]


@dataclass
class Record:
    before: Sample
    during: list[Sample]
    after: Sample
    counts: Counter[str]
    violations: list[str]
    cached_before: int  # tokens of a prompt that no client sends
    cached_after: int
    exit_status: int


def take_sample(server: ServerProcess) -> Sample:
    memory = server.status("VmRSS") / 1024, (CARD.process_bytes(server.process.pid) or 0) / 2**20
    return Sample(*memory, server.descriptors(), server.status("Threads"), server.metrics())


def settle(server: ServerProcess, descriptors: int) -> Sample:
    """The server learns only after a while that the last clients have gone."""
    deadline = time.monotonic() + SETTLING_S
    while True:
        time.sleep(0.1)
        sample = take_sample(server)
        is_idle = sample.descriptors <= descriptors and not any(sample.metrics[name] for name in HELD)
        if is_idle or time.monotonic() > deadline:
            return sample


def answer_alone(server: ServerProcess, cases: Sequence[Case]) -> None:
    for case in cases:
        status, body = server.send(message(case.path, case.body | {"cache_prompt": False}))
        case.alone = read_reply(body)
        if status != 200 or not has_ended(case.alone):
            raise ServerError(f"{case.path} failed even alone: {body[-400:].decode(errors='replace')}")


def cached_tokens(server: ServerProcess) -> int:
    body = {"prompt": [1] * 100, "max_tokens": 1, "cache_salt": "left alone"}
    return int(server.ask(COMPLETIONS, body)["usage"]["prompt_tokens_details"]["cached_tokens"])


def soak(server: ServerProcess, flags: argparse.Namespace) -> Record:
    descriptors = server.descriptors()
    author = Author(server, flags.seed)
    cases = [author.case(number) for number in range(flags.requests)]
    answer_alone(server, cases)
    cached_tokens(server)
    cached_before = cached_tokens(server)
    before = settle(server, descriptors)
    clients = [Client(server, cases, flags.seed * flags.clients + i, flags.seconds) for i in range(flags.clients)]
    during: list[Sample] = []
    with ThreadPoolExecutor(len(clients)) as pool:
        runs = [pool.submit(client.run, i) for i, client in enumerate(clients)]
        while len(during) < 4 or time.monotonic() < clients[0].end:
            wait(runs, flags.seconds / SAMPLES)
            during.append(take_sample(server))
        for run in runs:
            run.result()
    after = settle(server, before.descriptors)
    counts = sum((client.counts for client in clients), Counter[str]())
    violations = [violation for client in clients for violation in client.violations]
    return Record(before, during, after, counts, violations, cached_before, cached_tokens(server), server.stop())


def judge_growth(samples: list[float], most_mib: float, where: str) -> tuple[bool, str]:
    """The first quarter fills the cache and the allocator's pools."""
    medians = [statistics.median(samples[len(samples) * i // 4 : len(samples) * (i + 1) // 4]) for i in range(4)]
    seen = f"{', '.join(f'{mib:.1f}' for mib in medians)} MiB {where}, as each quarter's median"
    return medians[3] - medians[1] <= most_mib, seen


def judge(record: Record, growth_mib: float) -> dict[str, tuple[bool, str]]:
    """Whether each check passes, and what was seen."""
    before, during, after, counts = record.before, record.during, record.after, record.counts
    rise = {name: value - before.metrics.get(name, 0) for name, value in after.metrics.items()}
    on_card = [sample.card_mib for sample in during]
    most_kv = max(sample.metrics["kv_used_bytes"] + sample.metrics["kv_cached_bytes"] for sample in during)
    capacity = before.metrics["kv_capacity_bytes"]
    threads = {sample.threads for sample in (before, *during, after)}
    return {
        "replies": (
            counts["equal"] > 0 and not record.violations,
            f"{counts['equal']} equal to those given alone; {len(record.violations)} exchanges went wrong",
        ),
        "rudeness": (
            all(counts[manner] for manner in ("read_slowly", "leave", "send_nonsense")),
            f"{counts['read_slowly']} read slowly, {counts['leave']} left, {counts['send_nonsense']} malformed, "
            f"{counts['trickle']} trickled, {counts['queue full']} met a full queue",
        ),
        "pre-emption": (
            rise["preemptions_total"] > 0,
            f"{rise['preemptions_total']:.0f} times in {rise['generation_tokens_total']:.0f} tokens",
        ),
        "sharing": (
            rise["prefix_cache_hits_total"] > 0,
            f"{rise['prefix_cache_hits_total']:.0f} of {rise['prefix_cache_queries_total']:.0f} prompt tokens",
        ),
        "eviction": (
            record.cached_after < record.cached_before,
            f"an idle prompt had {record.cached_before} tokens cached before, and {record.cached_after} after",
        ),
        "budget": (most_kv <= capacity, f"at most {most_kv / 2**20:.1f} of {capacity / 2**20:.1f} MiB of KV"),
        "pages": (
            not any(after.metrics[name] for name in HELD),
            ", ".join(f"{name} {after.metrics[name]:.0f}" for name in HELD),
        ),
        "memory": judge_growth([sample.resident_mib for sample in during], growth_mib, "resident"),
        **({"GPU memory": judge_growth(on_card, growth_mib, "on the card")} if any(on_card) else {}),
        "descriptors": (
            after.descriptors <= before.descriptors,
            f"{before.descriptors} before, {max(s.descriptors for s in during)} at most, {after.descriptors} after",
        ),
        "threads": (len(threads) == 1, ", ".join(map(str, sorted(threads)))),
        "exit": (record.exit_status == 0, f"status {record.exit_status} on SIGTERM"),
    }


def with_template(model: str, scratch: Path) -> str:
    """A folder that has no chat template borrows one, so that every dialect is spoken."""
    folder = Path(model).absolute()
    settings = folder / "tokenizer_config.json"
    if not settings.is_file() or "chat_template" in settings.read_text() or any(folder.glob("chat_template*")):
        return model
    for path in folder.iterdir():
        (scratch / path.name).symlink_to(path)
    (scratch / "chat_template.jinja").write_text(TEMPLATE)
    return str(scratch)


def smallest_budget(command: Sequence[object]) -> str:
    try:
        with serving([*command, "--memory", "1K"]):
            raise ServerError("the server started with a budget of 1K")
    except ServerError as refusal:
        if not (found := re.search(r"--memory (\d+\w+)", str(refusal))):
            raise
        return found[1]


def run(flags: argparse.Namespace, server_flags: Sequence[str]) -> Record:
    with tempfile.TemporaryDirectory() as scratch:
        source = ["--shape", flags.shape] if flags.shape else [with_template(flags.model, Path(scratch))]
        command = [flags.bitfurl.absolute(), "serve", *source, "--reproducible", "--host-memory", 0]
        command += ["--context", flags.context, "--max-queue", max(flags.clients, 16), *server_flags]
        with serving([*command, "--memory", flags.memory or smallest_budget(command)]) as server:
            print(server.log(), end="", file=sys.stderr)
            try:
                return soak(server, flags)
            except (OSError, HTTPException) as problem:
                raise ServerError(f"{problem!r}; the server said: {server.log()[-2000:]}") from problem


def parse_flags(words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    is_model_first = bool(words) and not words[0].startswith("-")
    parser.set_defaults(model=words[0] if is_model_first else None)
    parser.add_argument("--shape", help="a config.json for synthetic weights, which allow only /v1/completions")
    parser.add_argument("--bitfurl", type=Path, default=Path(__file__).resolve().parents[1] / "build/bitfurl")
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--requests", type=int, default=240, help="different ones, each first answered alone")
    parser.add_argument("--context", type=int, default=512, help="the longest prompts fill 70%% of it")
    parser.add_argument("--memory", help="default: the smallest that loads")
    parser.add_argument("--growth", type=float, default=2, help="MiB allowed from the second quarter to the last")
    parser.add_argument("--seed", type=int, default=1)
    flags, server_flags = parser.parse_known_args(words[is_model_first:])
    if bool(flags.model) == bool(flags.shape):
        parser.error("give either MODEL, first, or --shape")
    if flags.seconds <= 0 or flags.clients < 4 or flags.requests < 1 or flags.context < 256:
        parser.error("it takes some time, a request, 4 clients and a context of 256, at least")
    return flags, server_flags


def report(record: Record, growth_mib: float) -> int:
    """Returns the exit status."""
    checks = judge(record, growth_mib)
    for name, (has_passed, seen) in checks.items():
        print(f"{'ok' if has_passed else 'FAILED':6}  {name:11}  {seen}")
    for violation in record.violations[:10]:
        print(violation)
    return int(not all(has_passed for has_passed, _ in checks.values()))


def main() -> None:
    flags, server_flags = parse_flags(sys.argv[1:])
    try:
        sys.exit(report(run(flags, server_flags), flags.growth))
    except ServerError as problem:
        sys.exit(f"soak.py: {problem}")


if __name__ == "__main__":
    main()
