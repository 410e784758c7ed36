"""Write examples/tiny-llama with the real libraries: python make_tiny_llama.py FOLDER.

A two-layer Llama with random weights, trained for three steps and saved with its Adam state by four
ranks: FSDP over 2 times tensor parallelism over 2.
"""

import os
import sys
import tempfile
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
    for _ in range(STEPS):
        optimizer.zero_grad()
        tokens = torch.randint(config.vocab_size, (4, 16))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    state = sharded({"model": weights, "optim": moments, "step": STEPS}, init_device_mesh("cpu", (2, 2)))
    os.chdir(folder.parent)  # DCP records the path that it is given.
    dcp.save(state, checkpoint_id=folder.name)
    if rank == 0:
        config.save_pretrained(folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(save, (Path(sys.argv[1]).resolve(), f"{scratch}/store"), nprocs=RANKS)
