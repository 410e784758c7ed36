"""Checkpoints in which each rank wrote on its own, so that the reader must work out how they join."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from load_with_torch import summarize
from support import convert, left_out, listing, on_ranks, shardwright

PLACEMENTS = {
    "hsdp": [Replicate(), Shard(0)],
    "two_axes": [Shard(1), Shard(0)],
    "one_axis_twice": [Shard(0), Shard(0)],
    "fsdp_over_tp": [_StridedShard(0, split_factor=2), Shard(0)],
}


def whole_tensors():
    generator = torch.Generator().manual_seed(1)
    return {f"{name}.{rows}": torch.randn(rows, 7, generator=generator) for name in PLACEMENTS for rows in (1, 5, 16)}


def save_on_each_rank(folder):
    rank = dist.get_rank()
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))

    def save(state, name):
        (folder / name).parent.mkdir(exist_ok=True)
        torch.save(state, folder / name)

    weights = {
        name: distribute_tensor(tensor, mesh, PLACEMENTS[name.split(".")[0]], src_data_rank=None)
        for name, tensor in whole_tensors().items()
    }
    save(weights, f"verl/model_world_size_4_rank_{rank}.pt")
    save({"position": 100 + rank, "epoch": 2}, f"verl/extra_state_world_size_4_rank_{rank}.pt")
    save(weights, f"rank_first/rank{rank}_model.pt")

    stage = torch.full((4, 3), float(rank // 2))
    save({"layer": distribute_tensor(stage, mesh["inner"], [Shard(0)])}, f"stages/rank{rank}.pt")

    drifted = distribute_tensor(torch.ones(4, 3), mesh, PLACEMENTS["hsdp"])
    drifted.to_local()[0, 0] += rank
    save({"drifted": drifted, "steady": weights["hsdp.16"]}, f"drifted/rank{rank}.pt")

    own = {"rng": torch.tensor([rank]), "position": rank, "epoch": 2, "weight": weights["hsdp.16"]}
    dcp.save(own, checkpoint_id=folder / "no_collectives", use_collectives=False)
    save(own, f"one_file_each/rank{rank}.pt")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    on_ranks(4, save_on_each_rank, folder)
    return folder


@pytest.mark.parametrize("name", ["verl", "rank_first"])
def test_dtensors_join_whatever_their_placement(saved, name):
    listed = listing(saved / name)
    assert listed["tensors"] == summarize(whole_tensors())["tensors"]
    assert listed["notes"] == []


def test_each_ranks_own_state_is_kept(saved):
    positions = {f"extra_state.position.rank_{rank}": 100 + rank for rank in range(4)}
    assert listing(saved / "verl")["values"] == positions | {"extra_state.epoch": 2}


def test_pipeline_stages_that_share_a_name_are_not_taken_for_replicas(saved, tmp_path):
    refusal = shardwright("convert", saved / "stages", tmp_path / "out", "--to", "dcp", status=2).stderr
    assert "rank2.pt" in refusal and "'layer'" in refusal


def test_replicas_that_differ_are_refused_and_named(saved, tmp_path):
    refusal = shardwright("convert", saved / "drifted", tmp_path / "out", "--to", "dcp", status=2)
    assert "--allow replicas-differ" in refusal.stderr
    report = convert(saved / "drifted", tmp_path / "out", "--to", "dcp", "--allow", "replicas-differ")
    assert left_out(report) == ["drifted on other ranks"]


@pytest.mark.parametrize("name", ["no_collectives", "one_file_each"])
def test_every_ranks_position_and_generator_reach_the_target(saved, tmp_path, name):
    assert left_out(convert(saved / name, tmp_path / "out.pt", "--to", "torch")) == []
    state = torch.load(tmp_path / "out.pt")
    assert state["epoch"] == 2
    assert state["position"] == {f"rank_{rank}": rank for rank in range(4)}
    assert {rank: rng.item() for rank, rng in state["rng"].items()} == state["position"]
