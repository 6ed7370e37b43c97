"""Files from other writers read as the safetensors library reads them."""

import json
import struct

import numpy as np
import pytest

safetensors = pytest.importorskip("safetensors")


def entropy(data):
    shares = np.unique(np.frombuffer(data, dtype="<u2"), return_counts=True)[1] / (len(data) // 2)
    return float(-np.sum(shares * np.log2(shares)))


def assert_agrees(bitfurl, path):
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    expected = dict(entry for file in files for entry in safetensors.deserialize(file.read_bytes()))
    ours = json.loads(bitfurl("inspect", path, "--json").stdout)["tensors"]
    assert sorted(tensor["name"] for tensor in ours) == sorted(expected), path
    for tensor in ours:
        theirs = expected[tensor["name"]]
        assert (tensor["dtype"], tensor["shape"]) == (theirs["dtype"], theirs["shape"])
        assert tensor["bytes"] == len(theirs["data"])
        # The entropy is that of the tensor's own bytes only if they were read from the right place.
        if theirs["dtype"] == "BF16" and theirs["data"]:
            assert tensor["entropy"] == pytest.approx(entropy(theirs["data"]), abs=1e-4)


def test_files_of_other_writers(bitfurl, shared_data):
    files = sorted((shared_data / "safetensors").glob("*.safetensors"))
    assert files
    for path in (*files, shared_data / "safetensors/sharded", shared_data / "stories260K"):
        assert_agrees(bitfurl, path)


@pytest.mark.parametrize(
    "dtype",
    ["F4", "F6_E2M3", "F6_E3M2", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ", "C64"],
)
def test_rare_types_have_the_size_that_the_library_gives_them(bitfurl, tmp_path, dtype):
    path = tmp_path / "model.safetensors"
    accepted = 0
    for size in (4, 6, 8, 64):
        header = json.dumps({"a": {"dtype": dtype, "shape": [8], "data_offsets": [0, size]}}).encode()
        path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(size))
        try:
            safetensors.deserialize(path.read_bytes())
        except safetensors.SafetensorError:
            bitfurl("inspect", path, status=1)
        else:
            assert_agrees(bitfurl, path)
            accepted += 1
    assert accepted == 1
