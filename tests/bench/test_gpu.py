"""The GPU benchmark's arithmetic and bookkeeping, on made-up rows whose ratios are plain to see."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path("bench/gpu.py").resolve()


def gpu(*arguments, path=os.environ["PATH"]):
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path}, check=False)


def row(ms, batch=1, weights="packed", **more):
    fixed = {"prompt": 64, "steps": 10, "repeats": 1, "tuned_knobs": 0, "bf16_read_ms": 4.8, "step_bytes": 1000}
    return fixed | {"decode_ms_per_step": ms, "batch": batch, "weights": weights} | more


def run(output, card="H100", **more):
    return {"output": output, "card": {"name": card, "uuid": card}, "shrink": 1} | more


def report(folder, *files, flags=()):
    paths = [folder / f"{index}.json" for index in range(len(files))]
    for path, runs in zip(paths, files, strict=True):
        path.write_text(json.dumps({"runs": runs}))
    result = gpu("report", *paths, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_figures_are_met_missed_or_not_measured(tmp_path):
    text = report(tmp_path, {"decode": run([row(4), row(5, weights="bf16")])})
    for cell in ("1.200x (≥ 1.25x: MISSED)", "1.250x (≥ 1.2x: met)", "not measured (≥ 1.12x)"):
        assert cell in text
    assert "nan" not in text


def test_files_merge_and_the_later_run_counts(tmp_path):
    products = run([{"batch": 1, "shape": "8x8", "cublas_us": 1}, {"batch": 1, "shape": "all", "cublas_us": 6000}])
    text = report(tmp_path, {"decode": run([row(9)]), "products": products}, {"decode": run([row(4)], "H200")})
    for part in ("1.200x (≥ 1.1x: met)", "1.500x (≥ 1x: met)", "different cards"):
        assert part in text


def test_wide_batches_face_the_best_bf16(tmp_path):
    runs = {"batches": run([row(5, 16), row(6, 16, "bf16")]), "batches bf16 wide": run([row(5.25, 16, "bf16")])}
    assert "1.050x (≥ 1.1x: MISSED)" in report(tmp_path, runs)


def test_attention_and_memory_are_differences(tmp_path):
    long = row(6, prompt=990, step_bytes=16.4e9, read_gb_per_s=3000, weight_bytes=11e9)
    runs = {
        "bare context": run({"interpreter_bytes": 1e7}, peak_gpu_bytes=5e8, peak_host_bytes=11e7),
        "context 4096": run([row(4, step_bytes=11e9)], peak_host_bytes=35e7),
        "context 32768": run([long], kv_bytes_per_token=1e6, peak_gpu_bytes=12.65e9),
    }
    text = report(tmp_path, runs)
    for cell in ("90.0% (≥ 85%: met)", "150 (≤ 200: met)", "250 (≤ 200: MISSED)"):
        assert cell in text


def test_a_failed_run_loses_neither_its_rows_nor_other_runs(tmp_path):
    rows = json.dumps([row(4)])
    bitfurl = program(tmp_path / "bitfurl", f"echo '{rows}'; echo 'the hashes differ' >&2; exit 1")
    results = tmp_path / "results.json"
    for section in ("decode", "load"):
        assert gpu("run", section, "--bitfurl", bitfurl, "--results", results).returncode == 1
    text = gpu("report", results).stdout
    for part in ("1.200x", "decode failed:** exit 1: the hashes differ", "products failed", "load failed"):
        assert part in text


def test_traffic_comes_from_the_largest_launch(tmp_path):
    (tmp_path / "log").write_text(
        '==PROF== Connected\n"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n'
        '"0","run_steps<1, 1>","dram__bytes_read.sum","byte","2,000"\n'
        '"0","run_steps<1, 1>","dram__bytes_write.sum","byte","900"\n'
        '"1","run_steps<1, 1>","dram__bytes_read.sum","byte","10,200"\n'
        '"1","run_steps<1, 1>","dram__bytes_write.sum","byte","50"\n'
    )
    program(tmp_path / "ncu", f'until [ "$1" = --log-file ]; do shift; done; cp {tmp_path}/log "$2"; shift 2; "$@"')
    bitfurl = program(tmp_path / "bitfurl", f"echo '{json.dumps([row(4)])}'")
    flags = ["--bitfurl", bitfurl, "--results", tmp_path / "results.json"]
    text = gpu("run", "traffic", *flags, path=f"{tmp_path}:{os.environ['PATH']}").stdout
    assert "2.0% (≤ 3%: met)" in text
    assert "0.5% (≤ 1%: met)" in text


def test_a_file_that_is_not_results_is_refused_and_kept(tmp_path):
    results = tmp_path / "notes.json"
    results.write_text("[1]")
    result = gpu("run", "--bitfurl", program(tmp_path / "bitfurl", ""), "--results", results)
    assert result.returncode == 1
    assert "is not a results file" in result.stderr
    assert results.read_text() == "[1]"


def test_the_plot_has_only_what_was_measured(tmp_path):
    pytest.importorskip("matplotlib")
    report(tmp_path, {"decode": run([row(4), row(5, 8)], "H200")}, flags=["--plot", tmp_path / "plot.svg"])
    picture = (tmp_path / "plot.svg").read_text()
    assert "bitfurl, packed" in picture
    assert "cuBLAS" not in picture
    assert "vLLM" not in picture
