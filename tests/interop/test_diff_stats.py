"""The figures of stats and diff against float64 NumPy, on what torch saved."""

import argparse
import json

import numpy as np
import pytest
import torch

from support import convert, shardwright

FLOATS = [torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2]
DTYPES = [*FLOATS, torch.float8_e4m3fnuz, torch.int64, torch.int32, torch.int8, torch.bool, torch.complex64]


def drawn(dtype, seed):
    generator = torch.Generator().manual_seed(seed)
    normal = torch.randn(301, 517, generator=generator, dtype=torch.complex128 if dtype.is_complex else torch.float64)
    return normal > 0 if dtype == torch.bool else (normal * 9 + 1).to(dtype)


def widened(tensor):
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64).numpy()


def saved(state, folder, layout):
    torch.save(state, folder.with_suffix(".pt"))
    convert(folder.with_suffix(".pt"), folder, "--to", "dcp", "--layout", layout)
    return folder


def report(*arguments, status):
    return json.loads(shardwright(*arguments, "--json", status=status).stdout)


def part(array, shard):
    return array[tuple(slice(start, start + n) for start, n in zip(shard["offset"], shard["shape"], strict=True))]


def assert_statistics(found, array, dtype):
    numbers = np.abs(array) if dtype.is_complex else array
    finite = numbers[np.isfinite(numbers)]
    least_normal = torch.finfo(dtype).tiny if dtype.is_floating_point else 0
    counts = {
        "count": numbers.size,
        "nan": np.isnan(numbers).sum(),
        "inf": np.isinf(numbers).sum(),
        "zeros": (finite == 0).sum(),
        "subnormals": ((finite != 0) & (np.abs(finite) < least_normal)).sum(),
    }
    assert {key: found[key] for key in counts} == counts
    figures = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "std": finite.std()}
    figures["norm"] = np.linalg.norm(finite)
    assert {key: found[key] for key in figures} == pytest.approx(figures, rel=1e-11)
    histogram = found["histogram"]
    borders = histogram["start"] + histogram["bin_width"] * np.arange(len(histogram["counts"]) + 1)
    assert histogram["counts"] == np.histogram(finite, borders)[0].tolist()


def test_stats_agree_with_numpy(tmp_path):
    state = {str(dtype): drawn(dtype, 0) for dtype in DTYPES}
    state["special"] = drawn(torch.float16, 1) * 1e-5
    state["special"][5, :3] = torch.tensor([np.nan, np.inf, -np.inf])
    tensors = report("stats", saved(state, tmp_path / "ckpt", "fsdp=3"), "--by", "shard", status=1)["tensors"]
    assert {found["name"] for found in tensors} == set(state)
    for found in tensors:
        tensor = state[found["name"]]
        assert_statistics(found, widened(tensor), tensor.dtype)
        assert len(found["shards"]) == 3
        for shard in found["shards"]:
            assert_statistics(shard, part(widened(tensor), shard), tensor.dtype)


@pytest.mark.parametrize("tolerance", [None, (0.5, 0.25)], ids=["exact", "tolerant"])
def test_diff_agrees_with_numpy(tolerance, tmp_path):
    changed = (drawn(torch.float32, 2) > 12).numpy()
    left = {str(dtype): drawn(dtype, 0) for dtype in DTYPES}
    right = {
        name: torch.from_numpy(np.where(changed, widened(drawn(tensor.dtype, 1)), widened(tensor))).to(tensor.dtype)
        for name, tensor in left.items()
    }
    left["mixed"], right["mixed"] = left["torch.float32"], right["torch.bfloat16"]
    options = ["--atol", tolerance[0], "--rtol", tolerance[1]] if tolerance else []
    paths = saved(left, tmp_path / "left", "fsdp=3"), saved(right, tmp_path / "right", "fsdp=4")
    mismatches = report("diff", *paths, *options, status=1)["mismatch"]

    assert {found["name"] for found in mismatches} == set(left)
    assert mismatches == sorted(mismatches, key=lambda found: -found["relative_l2"])
    for found in mismatches:
        a, b = widened(left[found["name"]]), widened(right[found["name"]])
        differs = ~np.isclose(a, b, atol=tolerance[0], rtol=tolerance[1]) if tolerance else a != b
        if not tolerance and not np.iscomplexobj(a):
            differs |= np.signbit(a) != np.signbit(b)
        assert found["differing"] == differs.sum()
        assert found["first_index"] == np.argwhere(differs)[0].tolist()
        assert found["max_abs"] == pytest.approx(np.abs(a - b).max(), rel=1e-14)
        assert found["relative_l2"] == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(a), rel=1e-11)
        assert [shard["differing"] for shard in found["shards"]] == [part(differs, s).sum() for s in found["shards"]]
        assert len(found["shards"]) == 7
        assert found["explanation"] is None


def test_real_training_steps_have_no_explanation_and_numpys_history(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 32))
    optimizer = torch.optim.AdamW(model.parameters())
    weights = []
    for step in range(3):
        optimizer.zero_grad()
        model(torch.randn(8, 64)).square().mean().backward()
        optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(state, tmp_path / "state.pt")
        (tmp_path / "run").mkdir(exist_ok=True)
        convert(tmp_path / "state.pt", tmp_path / f"run/step-{step}", "--to", "dcp", "--layout", "fsdp=2")
        weights.append({f"model.{name}": widened(tensor) for name, tensor in model.state_dict().items()})

    found = report("diff", tmp_path / "run", tmp_path / "run", "--left-step", 0, "--right-step", 1, status=1)
    assert {mismatch["role"] for mismatch in found["mismatch"]} == {"model", "optimizer", "bookkeeping"}
    assert [mismatch["name"] for mismatch in found["mismatch"] if mismatch["explanation"]] == []

    history = report("stats", tmp_path / "run", "--over-steps", "--weights-only", status=0)
    assert {tensor["name"] for tensor in history["tensors"]} == set(weights[0])
    for tensor in history["tensors"]:
        arrays = np.stack([state[tensor["name"]].ravel() for state in weights])
        assert [point["norm"] for point in tensor["steps"]] == pytest.approx(np.linalg.norm(arrays, axis=1), rel=1e-11)
        changes = np.linalg.norm(np.diff(arrays, axis=0), axis=1)
        assert [point["change"] for point in tensor["steps"][1:]] == pytest.approx(changes, rel=1e-11)


def test_values_are_compared_in_depth(tmp_path):
    def state(late):
        return {
            "same": {"set": {"a", "b"} if late else {"b", "a"}, "nan": float("nan"), "range": range(3)},
            "text": "x" * 5000 + str(late),
            "args": argparse.Namespace(lr=0.1 + late * 1e-9),
            "object": range(3 + late),
            "sparse": torch.tensor([0.0, 1.0 + late]).to_sparse(),
            "count": 2**62 + late,
            "kind": torch.tensor(1) if late else 1,
        }

    torch.save(state(0), tmp_path / "early.pt")
    torch.save(state(1), tmp_path / "late.pt")

    def differing(*options):
        found = report("diff", tmp_path / "early.pt", tmp_path / "late.pt", *options, status=1)
        return {mismatch["name"] for mismatch in found["mismatch"]}

    assert differing() == {"text", "args.lr", "object", "sparse", "count", "kind"}
    assert differing("--atol", 1e-6) == {"text", "object", "sparse", "count", "kind"}
    assert differing("--tensors-only") == {"sparse"}
