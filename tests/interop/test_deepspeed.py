"""Fresh checkpoints from the pinned DeepSpeed list as zero_to_fp32 and the engine itself see them."""

import json
import subprocess
import sys

import pytest

from load_with_torch import load, summarize
from support import ROOT, convert, listing

SLOW = [
    "stage1",
    "stage2",
    "11-ranks",
    "stage2-12-ranks",
    "one-rank",
    "bf16-optimizer",
    "bf16-master",
    "elastic",
    "round-robin",
    "no-frozen",
    "sgd",
    "no-zero",
]


def make(name, folder):
    """Trains and saves in a process of its own, since DeepSpeed patches torch. Returns the tag and what it holds."""
    command = [sys.executable, ROOT / "tests/fixtures/make/make_deepspeed.py", folder, name]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == 0, done.stderr
    case = folder / f"deepspeed-{name}"
    expected = json.loads((case / "expected.json").read_text())
    return case / expected["path"], expected


def assert_as_expected(found, expected):
    fields = ("dtype", "shape", "sha256")
    tensors = {name: {field: tensor[field] for field in fields} for name, tensor in found["tensors"].items()}
    if expected.get("exhaustive", True):
        assert tensors == expected["tensors"]
    else:
        assert expected["tensors"].items() <= tensors.items()
    assert expected["values"].items() <= found["values"].items()


@pytest.mark.parametrize("name", ["stage3", *(pytest.param(name, marks=pytest.mark.full) for name in SLOW)])
def test_a_fresh_checkpoint_merges_as_deepspeed_merges_it(name, tmp_path):
    tag, expected = make(name, tmp_path)
    listed = listing(tag)
    assert (listed["format"], listed["notes"]) == ("deepspeed", [])
    assert_as_expected(listed, expected)

    # weights_only=True, so the result names no class of DeepSpeed's.
    convert(tag, tmp_path / "merged.pt", "--to", "torch")
    assert_as_expected(summarize(load(tmp_path / "merged.pt", trust=False, mmap=True)), expected)
