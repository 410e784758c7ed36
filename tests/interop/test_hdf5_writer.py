"""h5py reads what we write as whole tensors and plain values."""

import hashlib
import json
import shutil

import h5py
import numpy as np
import pytest
import torch

from support import CORPUS, assert_same, convert, left_out, listing, shardwright

AS_BYTES = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu]
IN_NUMPY = [torch.float64, torch.float32, torch.float16, torch.complex64, torch.complex128]
IN_NUMPY += [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


def written(tmp_path, state, *options, target="out"):
    torch.save(state, tmp_path / "state.pt")
    report = convert(tmp_path / "state.pt", tmp_path / target, "--to", "hdf5", *options)
    return tmp_path / target, report


def noise(dtype, *shape):
    return torch.randint(256, (*shape, dtype.itemsize), dtype=torch.uint8).view(dtype).squeeze(-1)


def raw(tensor):
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize(("target", "options"), [("out", ["--layout", "fsdp=3"]), ("out", []), ("out.h5", [])])
def test_every_dtype_reads_whole(tmp_path, target, options):
    torch.manual_seed(0)
    state = {str(dtype): noise(dtype, 7, 5) for dtype in [*IN_NUMPY, *AS_BYTES, torch.complex32]}
    state["bool"] = torch.rand(7, 5) > 0.5
    state["bfloat16"] = torch.arange(65536).to(torch.uint16).view(torch.bfloat16)
    path, _ = written(tmp_path, state, *options, target=target)
    with h5py.File(path if path.is_file() else path / "index.h5") as file:
        assert list(file) == list(state)
        for dtype in [*IN_NUMPY, "bool"]:
            wanted = state[str(dtype)].numpy()
            found = file[str(dtype)][...]
            assert (found.dtype, found.shape, found.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
        for dtype in [*AS_BYTES, torch.complex32]:
            assert file[str(dtype)][...].tobytes() == raw(state[str(dtype)])
            assert f"torch.{file[str(dtype)].attrs['dtype']}" == str(dtype)
        np.testing.assert_array_equal(file["bfloat16"][...].astype(np.float32), state["bfloat16"].float().numpy())


@pytest.mark.parametrize("case", ["dcp-fsdp2-tp", "megatron-llama-tp2pp2", "orbax-small-chunks", "hdf5-sharded"])
def test_a_moved_folder_reads_as_the_tool_that_saved_the_source_saw_it(tmp_path, case):
    expected = json.loads((CORPUS / case / "expected.json").read_text())
    convert(CORPUS / case / expected["path"], tmp_path / "out", "--to", "hdf5")
    moved = shutil.move(tmp_path / "out", tmp_path / "elsewhere")
    with h5py.File(moved / "index.h5") as file:
        assert file.attrs["shardwright_layout"] == 1
        assert file.attrs["world_size"] == len(list(moved.glob("rank-*.h5")))
        for name, tensor in expected["tensors"].items():
            array = np.asarray(file[name][()])
            if tensor["dtype"] == "bfloat16":
                array = (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
            assert list(array.shape) == tensor["shape"], name
            assert hashlib.sha256(array.tobytes()).hexdigest() == tensor["sha256"], name


def test_a_rank_file_has_its_part_and_its_absence_shows(tmp_path):
    weight = torch.arange(40.0).reshape(10, 4)
    path, _ = written(tmp_path, {"keep_50%": weight}, "--layout", "fsdp=3")
    with h5py.File(path / "rank-00001.h5") as file:
        part = file["keep_50%"]
        assert (list(part.attrs["global_shape"]), list(part.attrs["global_offset"])) == ([10, 4], [4, 0])
        np.testing.assert_array_equal(part, weight[4:8])
    (path / "rank-00001.h5").unlink()
    weight[4:8] = torch.nan
    with h5py.File(path / "index.h5") as file:
        np.testing.assert_array_equal(file["keep_50%"], weight)
    assert "rank-00001.h5 is missing" in shardwright("ls", path, "--sha256", status=2).stderr


def nested_state():
    tied = torch.randn(6, 2)
    return {
        "model": {"embed.weight": tied, "head.weight": tied, "a/b": torch.ones(2), "a%2Fb": torch.zeros(2)},
        "state": {0: {"step": torch.tensor(3.0)}, 1: {"pair": (torch.ones(0, 3), "text é")}},
        "groups": [{"lr": 0.1, "betas": (0.9, 0.95), "params": [0, 1], "fused": None, "amsgrad": False}],
        "odd": {"seed": 2**100, "bytes": b"\0\1", "nul": "a\0", "none": {}, "no": (), "best": float("-inf")},
    }


def test_values_are_datasets_and_the_nesting_comes_back(tmp_path):
    state = nested_state()
    path, report = written(tmp_path, state | {"kind": torch.float16}, "--layout", "fsdp=2")
    assert left_out(report) == ["kind"]
    with h5py.File(path / "index.h5") as file:
        assert file["groups.0.lr"][()] == 0.1
        assert file["groups.0.amsgrad"][()] is np.False_
        assert file["groups.0.fused"].shape is None
        assert json.loads(file["groups.0.betas"][()]) == [0.9, 0.95]
        assert file["state.1.pair.1"].asstr()[()] == "text é"
        assert file["state.0.step"][()] == 3
        assert file["odd.bytes"][()].tobytes() == b"\0\1"
        np.testing.assert_array_equal(file["model.head.weight"], state["model"]["head.weight"])
        [escaped] = [node for node in file.values() if node.attrs.get("name") == "model.a/b"]
        np.testing.assert_array_equal(escaped, [1, 1])
    convert(path, tmp_path / "back.pt", "--to", "torch")
    back = torch.load(tmp_path / "back.pt")
    assert_same(back, state)
    assert back["model"]["embed.weight"].data_ptr() == back["model"]["head.weight"].data_ptr()


def test_h5py_can_edit_it(tmp_path):
    path, _ = written(tmp_path, {"model": {"w": torch.ones(4)}, "step": 1}, target="out.h5")
    with h5py.File(path, "r+") as file:
        file["step"][()] = 2
        file.move("model.w", "model.v")
        file["new"] = np.arange(3)
    found = listing(path)
    assert (list(found["tensors"]), found["values"]) == (["model.v", "new"], {"step": 2})


def test_a_later_version_of_the_layout_is_refused(tmp_path):
    path, _ = written(tmp_path, {"w": torch.ones(4)})
    with h5py.File(path / "index.h5", "r+") as file:
        file.attrs["shardwright_layout"] = 2
    assert "newer Shardwright" in shardwright("ls", path, status=2).stderr
