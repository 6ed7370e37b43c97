"""bitfurl and huggingface_hub each use what the other has downloaded."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.mock_hub import FIRST, NAME, ranges

pytest.importorskip("huggingface_hub")


def run_library(code):
    """In a process of its own, since huggingface_hub reads the environment once."""
    command = [sys.executable, "-c", f"from huggingface_hub import *\n{code}"]
    env = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def test_huggingface_hub_accepts_our_cache(hub, pull):
    folder = pull()
    code = f"""
cache = scan_cache_dir()
assert not cache.warnings and [set(repo.refs) for repo in cache.repos] == [{{"main"}}], cache
assert snapshot_download("{NAME}", local_files_only=True) == snapshot_download("{NAME}")
print(hf_hub_download("{NAME}", "{FIRST}", local_files_only=True))"""
    assert run_library(code) == str(folder / FIRST)
    assert ranges(hub) == [None]


def test_we_accept_huggingface_hubs_cache(hub, pull, bitfurl):
    folder = Path(run_library(f'print(snapshot_download("{NAME}"))'))
    hub.api.requests.clear()
    assert json.loads(bitfurl("tokenize", NAME, "ab").stdout) == [0, 1]
    assert pull(HF_HUB_OFFLINE=1) == folder
    assert hub.api.requests == []
    assert pull() == folder
    assert ranges(hub) == [None]
