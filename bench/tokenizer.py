"""Times `bitfurl tokenize` beside the `tokenizers` library, on one thread.

    python bench/tokenizer.py FOLDER...

Each side is charged its processor time, the median of interleaved runs. Ours includes printing the ids, and
excludes loading, which is timed on an empty text. Theirs is its fastest call, the one that tracks no offsets.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import time
from pathlib import Path

from tokenizers import Tokenizer

MEGABYTE = 1_000_000


def texts() -> dict[str, str]:
    root = Path(__file__).resolve().parent.parent
    files = sorted([*root.glob("docs/*.md"), *root.glob("src/**/*.c")])
    once = "".join(file.read_text() for file in files)
    rng = random.Random(0)
    return {
        "prose and code": (once * (MEGABYTE // len(once) + 1))[:MEGABYTE],
        "Chinese": "".join(chr(rng.randrange(0x4E00, 0x5600)) for _ in range(MEGABYTE // 3)),
        "no spaces": "".join(rng.choices("etaoinshrdlu", k=MEGABYTE)),
        "no spaces, 4 MB": "".join(rng.choices("etaoinshrdlu", k=4 * MEGABYTE)),
        "only spaces": " " * MEGABYTE,
    }


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_ours(binary: str, folder: Path, text: str) -> tuple[float, list[int]]:
    start = children_seconds()
    done = subprocess.run([binary, "tokenize", str(folder)], input=text.encode(), capture_output=True, check=True)
    return children_seconds() - start, json.loads(done.stdout)


def run_theirs(peer: Tokenizer, text: str) -> tuple[float, list[int]]:
    start = time.process_time()
    encoding = peer.encode_batch_fast([text])[0]
    return time.process_time() - start, encoding.ids


def compare(binary: str, folder: Path, runs: int) -> None:
    peer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    load_s = min(run_ours(binary, folder, "")[0] for _ in range(runs))
    print(f"{folder.name}: loads in {load_s:.2f} s")
    for name, text in texts().items():
        ours, theirs = [], []
        for _ in range(runs):
            our_s, our_ids = run_ours(binary, folder, text)
            their_s, their_ids = run_theirs(peer, text)
            if our_ids != their_ids:
                raise SystemExit(f"{folder}: the ids differ on {name}")
            ours.append(max(our_s - load_s, 1e-3))
            theirs.append(their_s)
        ratios = [their_s / our_s for our_s, their_s in zip(ours, theirs, strict=True)]
        rate = len(text.encode()) / MEGABYTE / statistics.median(ours)
        spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
        print(f"  {name:16} {rate:5.1f} MB/s  {statistics.median(ratios):5.1f}x ({spread})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="each holds a tokenizer.json")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for folder in arguments.folders:
        compare(os.environ.get("BITFURL", "build/bitfurl"), folder, arguments.runs)


if __name__ == "__main__":
    main()
