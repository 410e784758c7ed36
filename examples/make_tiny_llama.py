"""Write two of the examples with the real libraries: python make_tiny_llama.py FOLDER.

tiny-llama  A two-layer Llama with random weights, trained for three steps and saved with its Adam state by four
            ranks: FSDP over 2 times tensor parallelism over 2.
tiny-run    Its weights after 100, 200 and 300 steps, and a save that was cut short. Step 300 has two planted faults.
"""

import os
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Placement, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from transformers import LlamaConfig, LlamaForCausalLM

RANKS = 4
STEPS = 3
STEPS_OF_RUN = (100, 200, 300, 400)


def placements(name: str, tensor: torch.Tensor) -> list[Placement]:
    """Where FSDP2 over Llama's usual tensor-parallel plan puts a parameter or its moment."""
    if tensor.dim() == 1:
        return [Shard(0), Replicate()]
    if "o_proj" in name or "down_proj" in name:
        return [Shard(0), Shard(1)]
    return [_StridedShard(0, split_factor=2), Shard(0)]


def sharded(node: Any, mesh: DeviceMesh, name: str = "") -> Any:
    if isinstance(node, dict):
        return {key: sharded(child, mesh, f"{name}.{key}") for key, child in node.items()}
    if isinstance(node, torch.Tensor) and node.dim() > 0:
        return distribute_tensor(node, mesh, placements(name, node))
    return node


def train(model: LlamaForCausalLM, optimizer: torch.optim.Optimizer, steps: int) -> None:
    for _ in range(steps):
        optimizer.zero_grad()
        tokens = torch.randint(model.config.vocab_size, (4, 16))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()


def save_run(model: LlamaForCausalLM, optimizer: torch.optim.Optimizer, mesh: DeviceMesh) -> None:
    for before, step in pairwise((STEPS, *STEPS_OF_RUN)):
        train(model, optimizer, step - before)
        weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        if step == 300:
            weights["model.layers.1.mlp.up_proj.weight"][29, 5] = torch.nan
            weights["model.layers.0.mlp.gate_proj.weight"][12:24] = 0
        folder = Path(f"tiny-run/step-{step}")
        dcp.save(sharded({"model": weights, "step": step}, mesh), checkpoint_id=folder)
        if dist.get_rank() == 0 and step != STEPS_OF_RUN[-1]:
            model.config.save_pretrained(folder)
    if dist.get_rank() == 0:
        for file in folder.iterdir():
            if file.name != "__0_0.distcp":
                file.unlink()


def save(rank: int, folder: Path, rendezvous: str) -> None:
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    config = LlamaConfig.from_dict(
        {
            "architectures": ["LlamaForCausalLM"],
            "vocab_size": 64,
            "hidden_size": 16,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    train(model, optimizer, STEPS)
    weights, moments = get_state_dict(model, optimizer)
    mesh = init_device_mesh("cpu", (2, 2))
    os.chdir(folder)  # DCP records the path that it is given.
    dcp.save(sharded({"model": weights, "optim": moments, "step": STEPS}, mesh), checkpoint_id="tiny-llama")
    if rank == 0:
        config.save_pretrained("tiny-llama")
    save_run(model, optimizer, mesh)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(save, (Path(sys.argv[1]).resolve(), f"{scratch}/store"), nprocs=RANKS)
