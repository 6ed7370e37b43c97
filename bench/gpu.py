#!/usr/bin/env python3
"""Measures the GPU back end beside its own BF16 path, cuBLAS and PyTorch, and prints each figure beside its target.

    make all build/bench/gpu_products
    bench/gpu.py run                            the default sections: about four minutes on an H100
    bench/gpu.py run --repeats 3 tune decode    some of them, added to the same results file
    bench/gpu.py report build/gpu.json --plot speed.svg        needs no GPU

The card must be otherwise idle. CUDA_VISIBLE_DEVICES chooses it.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from gpu_host import Host
from gpu_report import render
from gpu_results import Results
from gpu_runs import DEFAULT_SECTIONS, SECTIONS, commands

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"


def load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text())["runs"])
    except (OSError, ValueError, KeyError, TypeError) as problem:
        sys.exit(f"{path} is not a results file ({problem}); name one that `gpu.py run` wrote")


def save(path: Path, runs: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.write_text(json.dumps({"runs": runs}, indent=1) + "\n")
    draft.replace(path)


def measure(flags: argparse.Namespace) -> int:
    """Each run is saved as it ends. One that several sections share is made once."""
    runs = load(flags.results) if flags.results.exists() else {}
    save(flags.results, runs)
    sections = [name for name in SECTIONS if name in (flags.sections or DEFAULT_SECTIONS)]
    names = list(dict.fromkeys(name for section in sections for name in SECTIONS[section]))
    host = Host()
    deadline = time.monotonic() + flags.time_limit
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        known = commands(flags, Path(folder))
        for done, name in enumerate(names):
            seconds_left = deadline - time.monotonic()
            if seconds_left < 1:
                print(f"out of time; not run: {', '.join(names[done:])}", file=sys.stderr)
                failures += 1
                break
            run = runs[name] = host.run(known[name], seconds_left) | {"shrink": flags.shrink}
            save(flags.results, runs)
            failures += "error" in run
            print(f"{name}: {run['seconds']:.1f} s {run.get('error', '')}".rstrip(), file=sys.stderr, flush=True)
    print(render(Results(runs), sections))
    return 1 if failures else 0


def report(flags: argparse.Namespace) -> int:
    results = Results({name: run for path in flags.results for name, run in load(path).items()})
    print(render(results, [section for section, names in SECTIONS.items() if results.runs.keys() & set(names)]))
    if flags.plot:
        # Only the plot needs matplotlib.
        from gpu_plot import draw

        draw(results, flags.plot)
    return 0


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(dest="mode", required=True)
    run = modes.add_parser("run", help="measure; exits 1 if a run failed, but not for a missed target")
    run.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all but the tuning")
    run.add_argument("--results", type=Path, default=BUILD / "gpu.json", help="runs are added to this file")
    run.add_argument("--bitfurl", type=Path, default=BUILD / "bitfurl")
    run.add_argument("--shapes", type=Path, default=HERE / "shapes", help="the folder of the models' configs")
    run.add_argument("--model", type=Path, help="a real model's folder, for the loading figure")
    run.add_argument("--repeats", type=positive, help="behind each median, in place of each run's own 1 to 3")
    run.add_argument("--time-limit", type=positive, default=1800, metavar="SECONDS", help="for all the runs together")
    run.add_argument("--shrink", type=positive, default=1, metavar="N", help="a trial, with token counts divided by N")
    show = modes.add_parser("report", help="print the tables in Markdown, and draw the plot")
    show.add_argument("results", type=Path, nargs="+", help="where two files have the same run, the later counts")
    show.add_argument("--plot", type=Path, metavar="FILE", help="an .svg or a .png")
    flags = parser.parse_args()
    if flags.mode == "run" and (unknown := set(flags.sections) - SECTIONS.keys()):
        run.error(f"there is no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    if flags.mode == "run" and not flags.bitfurl.is_file():
        run.error(f"{flags.bitfurl} is missing; run make")
    return flags


def main() -> int:
    flags = parse_flags()
    try:
        return measure(flags) if flags.mode == "run" else report(flags)
    except (OSError, ImportError) as problem:
        sys.exit(f"gpu.py: {problem}")


if __name__ == "__main__":
    sys.exit(main())
