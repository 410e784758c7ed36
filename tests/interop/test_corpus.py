"""The real libraries load what each writer makes of each sound case."""

import json

import pytest
import torch

from load_with_torch import load, summarize
from support import CORPUS, convert, listing, shardwright

CASES = {file.parent.name: json.loads(file.read_text()) for file in sorted(CORPUS.glob("*/expected.json"))}
SOUND = [name for name, expected in CASES.items() if "error" not in expected]
# These hold NumPy arrays or classes, which weights_only=True refuses in the source too.
NEED_TRUST = {"dcp-objects", "torch-fsdp-per-rank", "torch-numpy-namespace", "torch-protocol-5", "torch-module"}
NEED_TRUST |= {name for name in SOUND if CASES[name]["format"].startswith("megatron")}


@pytest.fixture(autouse=True)
def stock_weights_only():
    """Importing Megatron, as other tests do, makes weights_only=True accept more classes."""
    added = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()
    yield
    torch.serialization.add_safe_globals(added)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["dcp", "dcp --layout fsdp=3", "torch", "safetensors"])
@pytest.mark.parametrize("name", SOUND)
def test_the_real_library_loads_the_same_tensors_and_values(name, target, tmp_path):
    expected = CASES[name]
    if "--layout" in target and name == "megatron-optim-dp-reshardable":
        # A layout maps the buckets, to what Megatron itself has saved of the same run by parameter.
        expected = CASES["megatron-optim-fully-reshardable"]
    wanted = {
        name: {field: tensor[field] for field in ("dtype", "shape", "sha256")}
        for name, tensor in expected["tensors"].items()
        if target != "safetensors" or tensor["dtype"] != "complex128"
    }
    unfit = [f"--exclude={name}" for name in expected["tensors"].keys() - wanted.keys()]
    source = CORPUS / name / expected["path"]
    if "--layout" in target and expected["format"].startswith("megatron"):
        # Other sizes of these axes rightly change the args and the padding.
        saved = listing(source)["layout"] or {}
        target += "".join(f",{axis}={saved[axis]}" for axis in ("tp", "pp", "vpp") if axis in saved)
    if "--layout" in target and name == "safetensors-fp8-blocks":
        refusal = shardwright("convert", source, tmp_path / "out", "--to", *target.split(), status=2)
        assert "inside a block" in refusal.stderr
        return
    # safetensors holds no optimizer's plain values, and one case has unwritten datasets on purpose.
    allowed = ["--allow=state-lost,objects-lost"] if target == "safetensors" else []
    allowed += ["--allow=never-written"] if name == "hdf5-storage" else []
    convert(source, tmp_path / "out", "--to", *target.split(), *unfit, *allowed)

    loaded = summarize(load(tmp_path / "out", trust=name in NEED_TRUST, mmap=True))
    if expected.get("exhaustive", True):
        assert loaded["tensors"] == wanted
    else:
        assert wanted.items() <= loaded["tensors"].items()
    if target != "safetensors":
        assert expected.get("values", {}).items() <= loaded["values"].items()
