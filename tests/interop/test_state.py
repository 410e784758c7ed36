"""All that trainers put beside the tensors survives, or the report says what did not."""

import argparse
import collections
import random
import zipfile

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from load_with_torch import summarize
from support import assert_same, convert, left_out, listing, shardwright

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

Moments = collections.namedtuple("Moments", "mean variance count")


class Unknown:
    def __init__(self):
        self.table = torch.arange(3.0)
        self.words = {"a", "b"}


class Counting(nn.Linear):
    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]


def training_state(steps):
    torch.manual_seed(steps)
    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    for _ in range(steps):
        model(torch.randn(4, 3)).square().sum().backward()
        optimizer.step()
        schedule.step()
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedule": schedule.state_dict(),
        "scaler": torch.amp.GradScaler("cpu", enabled=False).state_dict(),
        "rng": {"torch": torch.get_rng_state(), "python": random.Random(steps).getstate()},
    }


def odd_state():
    torch.manual_seed(0)
    base = torch.randn(6, 8)
    phase = torch.randn(3, dtype=torch.complex64)
    return {
        "views": [base.T, base[1:5:2, 3:], base[0].expand(3, 8), phase.conj(), phase.clone().conj().imag],
        "wants_gradients": torch.randn(2, requires_grad=True),
        "parameter": nn.Parameter(torch.randn(2), requires_grad=False),
        "module": nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)),
        "args": argparse.Namespace(lr=1e-3, mask=torch.ones(2, dtype=torch.bool)),
        "moments": Moments(torch.randn(2), torch.randn(2), 7),
        "batch": collections.UserDict(tokens=torch.arange(4)),
        "arrays": (np.arange(6, dtype=">i2").reshape(2, 3), np.asfortranarray(np.eye(3)[:2])),
        "unknown": Unknown(),
        7: {"größe": 2**80, "dtype": torch.bfloat16, "shape": torch.Size([2, 3]), "raw": b"\0\xff", "none": {}},
    }


def deflate(file):
    with zipfile.ZipFile(file) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in records.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("container", ["zip", "deflated", "protocol 5"])
def test_a_torch_file_is_listed_and_written_again_as_it_was(container, tmp_path):
    torch.save(odd_state(), tmp_path / "source.pt", pickle_protocol=5 if container == "protocol 5" else 2)
    if container == "deflated":
        deflate(tmp_path / "source.pt")
    assert listing(tmp_path / "source.pt")["tensors"] == summarize(odd_state())["tensors"]
    convert(tmp_path / "source.pt", tmp_path / "out.pt")
    assert_same(
        torch.load(tmp_path / "out.pt", weights_only=False), torch.load(tmp_path / "source.pt", weights_only=False)
    )
    assert zipfile.ZipFile(tmp_path / "out.pt").testzip() is None


def test_a_legacy_file_becomes_a_zip_that_loads_with_weights_only(tmp_path):
    torch.save(training_state(2), tmp_path / "source.pt", _use_new_zipfile_serialization=False)
    convert(tmp_path / "source.pt", tmp_path / "out.pt")
    assert_same(torch.load(tmp_path / "out.pt", weights_only=True, mmap=True), training_state(2))


def test_tied_weights_stay_tied_through_a_cast(tmp_path):
    weight = torch.randn(4, 3)
    torch.save({"embed": weight, "head": weight}, tmp_path / "source.pt")
    convert(tmp_path / "source.pt", tmp_path / "out.pt", "--dtype", "bf16")
    loaded = torch.load(tmp_path / "out.pt")
    assert loaded["embed"].data_ptr() == loaded["head"].data_ptr()
    assert torch.equal(loaded["head"], weight.bfloat16())


def test_dcp_load_fills_a_training_state_from_a_converted_torch_file(tmp_path):
    torch.save(training_state(3), tmp_path / "source.pt")
    report = convert(tmp_path / "source.pt", tmp_path / "dcp", "--to", "dcp", "--layout", "fsdp=2")
    assert left_out(report) == []

    dcp.save(training_state(3), checkpoint_id=tmp_path / "by_torch")
    states = {name: training_state(1) for name in ("dcp", "by_torch")}
    for name, state in states.items():
        dcp.load(state, checkpoint_id=tmp_path / name)
        dcp_to_torch_save(tmp_path / name, tmp_path / f"{name}.pt")
    assert_same(states["dcp"], states["by_torch"])
    assert_same(states["dcp"]["model"], training_state(3)["model"])
    assert_same(torch.load(tmp_path / "dcp.pt"), torch.load(tmp_path / "by_torch.pt"))


def test_dcp_becomes_the_torch_file_that_torch_makes_of_it_with_keys_that_the_optimizer_loads(tmp_path):
    state = training_state(2) | {"numpy": np.random.RandomState(1).get_state(), "pair": (nn.Linear(2, 2), 5)}
    dcp.save(state, checkpoint_id=tmp_path / "dcp")
    dcp_to_torch_save(tmp_path / "dcp", tmp_path / "by_torch.pt")
    convert(tmp_path / "dcp", tmp_path / "out.pt", "--to", "torch")
    ours, theirs = (torch.load(tmp_path / name, weights_only=False) for name in ("out.pt", "by_torch.pt"))
    theirs["optimizer"]["state"] = {int(key): value for key, value in theirs["optimizer"]["state"].items()}
    assert_same(ours, theirs)


@pytest.mark.parametrize("between", ["dcp", "orbax", "hdf5"])
def test_a_scheduler_keeps_its_integer_keys_through_any_container(between, tmp_path):
    def made():
        optimizer = torch.optim.SGD(nn.Linear(2, 2).parameters(), lr=1.0)
        return optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [1], gamma=0.5)

    optimizer, scheduler = made()
    state = {"weight": torch.ones(2), "optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    torch.save(state, tmp_path / "source.pt")
    convert(tmp_path / "source.pt", tmp_path / "between", "--to", between)
    convert(tmp_path / "between", tmp_path / "back.pt", "--to", "torch")
    back = torch.load(tmp_path / "back.pt")
    optimizer, scheduler = made()
    optimizer.load_state_dict(back["optimizer"])
    scheduler.load_state_dict(back["scheduler"])
    optimizer.step()
    scheduler.step()
    assert scheduler.get_last_lr() == [0.5]


def test_weights_only_keeps_what_load_state_dict_needs(tmp_path):
    saved, fresh = Counting(2, 2), Counting(2, 2)
    saved.calls = 3
    dcp.save({"model": saved.state_dict(), "step": 9}, checkpoint_id=tmp_path / "dcp")
    convert(tmp_path / "dcp", tmp_path / "out.pt", "--to", "torch", "--weights-only", "--strip-prefix", "model.")
    fresh.load_state_dict(torch.load(tmp_path / "out.pt"))
    assert_same(fresh.state_dict(), saved.state_dict())


def test_tensors_inside_an_unknown_object_are_not_dropped_or_left_uncast_in_silence(tmp_path):
    torch.save({"weight": torch.ones(2), "unknown": Unknown()}, tmp_path / "source.pt")
    arguments = tmp_path / "source.pt", tmp_path / "out.safetensors", "--to", "safetensors", "--dtype", "bf16"
    assert "--allow objects-lost" in shardwright("convert", *arguments, status=2).stderr
    report = convert(*arguments, "--allow", "objects-lost")
    assert list(load_file(tmp_path / "out.safetensors")) == ["weight"]
    assert [omission["names"] for omission in report["left_out"] if "inside" in omission["reason"]] == [["unknown"]]
    assert any("not cast: 'unknown'" in note for note in report["warnings"])


def test_a_sparse_tensor_travels_where_it_can_and_is_refused_elsewhere(tmp_path):
    torch.save({"weight": torch.ones(2), "links": torch.eye(4).to_sparse()}, tmp_path / "source.pt")
    convert(tmp_path / "source.pt", tmp_path / "out.pt")
    assert torch.equal(torch.load(tmp_path / "out.pt")["links"].to_dense(), torch.eye(4))
    assert (
        "'links'"
        in shardwright("convert", tmp_path / "source.pt", tmp_path / "st", "--to=safetensors", status=2).stderr
    )


def test_keys_that_dcp_would_confuse_are_refused_until_one_is_renamed(tmp_path):
    torch.save({"a.b": torch.zeros(1), "a": {"b": torch.ones(1)}}, tmp_path / "source.pt")
    assert "'a.b'" in shardwright("convert", tmp_path / "source.pt", tmp_path / "dcp", "--to=dcp", status=2).stderr
    convert(tmp_path / "source.pt", tmp_path / "dcp", "--to", "dcp", "--rename", "b#2=c")
    dcp_to_torch_save(tmp_path / "dcp", tmp_path / "out.pt")
    assert_same(torch.load(tmp_path / "out.pt"), {"a.b": torch.zeros(1), "a": {"c": torch.ones(1)}})
