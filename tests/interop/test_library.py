"""The real frameworks load what MPI ranks saved with the library."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from load_with_torch import describe
from support import ROOT, gathered, on_ranks

GPT = {
    "embedding.word_embeddings.weight": (192, 16),
    "decoder.layers.self_attention.linear_qkv.layer_norm_weight": (8, 16),
    "decoder.layers.self_attention.linear_qkv.weight": (8, 48, 16),
    "decoder.layers.self_attention.linear_proj.weight": (8, 16, 16),
    "decoder.layers.mlp.linear_fc1.layer_norm_weight": (8, 16),
    "decoder.layers.mlp.linear_fc1.weight": (8, 48, 16),
    "decoder.layers.mlp.linear_fc2.weight": (8, 16, 24),
    "optimizer.state.exp_avg.decoder.layers.mlp.linear_fc2.weight": (8, 16, 24),
    "decoder.final_layernorm.weight": (16,),
    "output_layer.weight": (192, 16),
    "output_layer.bias": (192,),
}
MLP = {"w1.kernel": (32, 40), "w1.bias": (40,), "w2.kernel": (40, 32), "w2.bias": (32,)}


def pattern(name, shape):
    """What tests/scenarios/pattern.h gives for seed 1."""
    start = 7919
    for letter in name.encode():
        start = (start * 31 + letter) % 65521
    steps = sum(index * step for index, step in zip(np.indices(shape)[::-1], (1, 1009, 20011), strict=False))
    return ((start + steps) % 65521 + 1).astype(np.float32)


def on_four_ranks(*words):
    command = [ROOT / "tests/scenarios/on_ranks.sh", "4", ROOT / "build/bin/scenario-rank", *words]
    subprocess.run(command, check=True, timeout=300)


def printed_by(script, *arguments):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    on_four_ranks("save-gpt", folder, "tp2-dp2", "64", "1", "dcp", "megatron-dist", "hdf5")
    return folder


def load_onto_a_mesh(path):
    mesh = init_device_mesh("cpu", (2,))
    state = {name: distribute_tensor(torch.zeros(shape), mesh, [Shard(len(shape) - 1)]) for name, shape in GPT.items()}
    state["iteration"] = 0
    dcp.load(state, checkpoint_id=path)
    whole = gathered(state)
    assert whole["iteration"] == 10
    for name, shape in GPT.items():
        assert np.array_equal(whole[name].numpy(), pattern(name, shape)), name


def test_pytorch_loads_what_four_ranks_saved_onto_two(saved):
    assert len(list((saved / "dcp-parallel").glob("*.distcp"))) == 4
    on_ranks(2, load_onto_a_mesh, saved / "dcp-parallel")


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_pytorch_loads_stateful_objects_and_the_single_file(tmp_path):
    on_four_ranks("save-async", tmp_path)
    plain = torch.load(tmp_path / "plain.ckpt", weights_only=True)
    assert (plain["weight"].tolist(), plain["step"]) == ([1, 2, 3], 7)
    state = {"scheduler": {"lr": 0, "name": "", "is_warm": False}, "loader": {"epoch": 0, "position/shard_2_4": 0}}
    dcp.load(state, checkpoint_id=tmp_path / "async", no_dist=True)
    assert state["scheduler"] == {"lr": 0.25, "name": "cosine", "is_warm": True}
    assert state["loader"] == {"epoch": 3, "position/shard_2_4": [102]}


def test_megatron_loads_what_four_ranks_saved(saved):
    found = printed_by("megatron_cpu.py", "plain", saved / "megatron-dist-parallel")
    assert found == {name: describe(torch.from_numpy(pattern(name, shape))) for name, shape in GPT.items()}


def test_h5py_reads_what_four_ranks_saved(saved):
    with h5py.File(saved / "hdf5-parallel/index.h5") as index:
        for name, shape in GPT.items():
            assert np.array_equal(index[name][...], pattern(name, shape)), name


def test_tunix_restores_the_managers_step(tmp_path):
    on_four_ranks("save-step", tmp_path, "tunix", "2", "2")
    found = printed_by("tunix_steps.py", tmp_path)
    assert (found["step"], found["metadata"]) == (1, {"foo": 1, "data": {"name": "c4", "share": 0.5}})
    assert found["shard"] == [8, 20]
    assert found["model"] == {name: pattern(name, shape).tolist() for name, shape in MLP.items()}
    hyperparameters = {"learning_rate": 0.5, "b1": 0.75, "b2": 0.875, "eps": 0.125}
    hyperparameters |= {"eps_root": 0.0625, "weight_decay": 0.25}
    wanted = {f"opt_state.hyperparams.{name}": value for name, value in hyperparameters.items()}
    wanted |= {"step": 1, "opt_state.count": 1, "opt_state.inner_state.0.count": 1}
    for moment in ("opt_state.inner_state.0.mu", "opt_state.inner_state.0.nu"):
        wanted |= {f"{moment}.{name}": pattern(f"{moment}.{name}", shape).tolist() for name, shape in MLP.items()}
    assert found["optimizer"] == wanted
