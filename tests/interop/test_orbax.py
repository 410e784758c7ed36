"""What the pinned Orbax, TensorStore and Flax save is read as it was handed to them."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, listing, shardwright

ON_A_MESH = ["zarr2", "zarr3", "zarr2-files", "zarr3-files", "small-chunks", "manager/70", "v1-step", "v1-tree"]
OTHERS = ["in-parts", "inner-chunks", "numbered-manifests", "unsharded-zarr3", "blosc", "flax-file", "flax-set"]


def saved_group(folder, group):
    subprocess.run([sys.executable, Path(__file__).with_name("save_with_orbax.py"), folder, group], check=True)
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orbax")
    return folder, saved_group(folder, "usual")


def content(tensors):
    return {name: (tensor["dtype"], tensor["shape"], tensor["sha256"]) for name, tensor in tensors.items()}


def as_listed(value):
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@pytest.mark.parametrize("case", ON_A_MESH + OTHERS)
def test_tensors_and_values_are_those_saved(saved, case):
    folder, expected = saved
    wanted = expected[case.split("/")[0]]
    found = listing(folder / case)
    assert found["format"] == "orbax"
    assert content(found["tensors"]) == content(wanted["tensors"])
    assert found["values"] == {name: as_listed(value) for name, value in wanted["values"].items()}
    assert found["side_files"] == []


@pytest.mark.parametrize("case", ON_A_MESH)
def test_the_mesh_and_the_partition_specs_are_shown(saved, case):
    folder, expected = saved
    found = listing(folder / case)
    assert found["layout"] == {"data": 2, "fsdp": 3, "tp": 4}
    for name, tensor in expected[case.split("/")[0]]["tensors"].items():
        spec = ", ".join(repr(tuple(axes) if isinstance(axes, list) else axes) for axes in tensor.get("spec", []))
        wanted = f"P({spec}) on data=2,fsdp=3,tp=4" if "mesh" in tensor else None
        assert found["tensors"][name].get("sharding") == wanted, name


def test_an_absent_inner_chunk_is_damage_if_every_chunk_was_stored(saved, tmp_path):
    item = shutil.copytree(saved[0] / "inner-chunks", tmp_path / "item")
    metadata = json.loads((item / "_METADATA").read_text())
    (item / "_METADATA").write_text(json.dumps(metadata | {"store_array_data_equal_to_fill_value": True}))
    assert "[0:8, 0:10, 0:4] is missing" in shardwright("show", item, "w", "--slice", "0,0,0", status=2).stderr


@pytest.mark.full
def test_large_compressed_chunks_are_read_within_the_memory_cap(tmp_path):
    expected = saved_group(tmp_path, "large")["large"]
    command = [ROOT / "build/bin/shardwright", "ls", tmp_path / "large", "--json", "--sha256"]
    done = subprocess.run(["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True, check=True)
    found = {tensor["name"]: tensor for tensor in json.loads(done.stdout)["tensors"]}
    assert content(found) == content(expected["tensors"])
    assert int(done.stderr.split()[-1]) < 256 * 1024
    shutil.rmtree(tmp_path / "large")
