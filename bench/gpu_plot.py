"""Draws the README's plot: the time of a token against the batch."""

import math
import sys
from pathlib import Path

import matplotlib
from gpu_results import STEP_MS, Results, number
from gpu_runs import BATCHES, WIDE_BATCHES
from matplotlib.figure import Figure

# Not ours: dangxingyu/megakernel-zoo measured these over HTTP, on an H100, with the same shape and token counts.
PUBLISHED_MS = {"vLLM": ("^", {1: 6.79}), "SGLang": ("s", {1: 6.03, 8: 6.84})}


def draw(results: Results, path: Path) -> None:
    if path.suffix not in (".svg", ".png"):
        sys.exit(f"{path}: the plot must be an .svg or a .png")
    steps = [results.whole_step(batch) for batch in BATCHES]
    if not any(steps):
        sys.exit("there is nothing to plot; run the sections decode and batches")
    card = results.card("decode") or results.card("batches")
    # Narrower batches do not use the kernels that can be timed alone.
    our_products = [results.products_ms(batch, "packed") if batch in WIDE_BATCHES else math.nan for batch in BATCHES]
    cublas_products = [results.products_ms(batch, "cublas") for batch in BATCHES]
    lines = (
        ("bitfurl, packed", [number(row, STEP_MS) for row in steps], "#c2410c", "o-", 2.4),
        ("bitfurl, BF16", [results.best_bf16_ms(batch) for batch in BATCHES], "#1d4ed8", "o-", 1.4),
        ("matrix products only: bitfurl, packed", our_products, "#c2410c", ".:", 1.2),
        ("matrix products only: cuBLAS, BF16", cublas_products, "#15803d", ".:", 1.2),
        ("only reading the BF16 weights", [number(row, "bf16_read_ms") for row in steps], "#444444", "--", 1),
    )
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label, times, color, style, width in lines:
        if not all(map(math.isnan, times)):
            axes.plot(BATCHES, times, style, label=label, color=color, linewidth=width, markersize=4.5)
    for peer, (marker, published) in PUBLISHED_MS.items() if "H100" in card else ():
        label = f"{peer}, BF16, as published by megakernel-zoo"
        axes.plot(list(published), list(published.values()), marker, label=label, color="#666666", fillstyle="none")
    axes.set_xscale("log", base=2)
    axes.set_xticks(BATCHES, [str(batch) for batch in BATCHES])
    axes.set_ylim(bottom=0)
    axes.set(xlabel="sequences in the batch", ylabel="ms a token (lower is better)")
    axes.set_title(f"Qwen3-8B's shape, synthetic weights, {card}", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.legend(frameon=False, fontsize=9, loc="upper left")
    # Text stays text, and the same results give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bitfurl"}):
        figure.savefig(path, dpi=130, metadata={"Date": None})
