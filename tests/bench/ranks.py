"""Ranks of torch.distributed on one machine, and what each holds of a Llama."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard


def join(rank: int, ranks: int, folder: Path) -> DeviceMesh:
    """The ranks meet through a file in `folder`, and talk over loopback."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder.resolve()}/store", rank=rank, world_size=ranks)
    return init_device_mesh("cpu", (ranks,))


def tensor_parallel_axis(name: str) -> int:
    return 1 if "o_proj" in name or "down_proj" in name else 0


def row_axis(_name: str) -> int:
    return 0


def column_axis(_name: str) -> int:
    return 1


def place(whole: torch.Tensor, axis: int, mesh: DeviceMesh) -> DTensor:
    """This rank's part of a matrix that is cut along `axis`. Every rank has all of a vector."""
    if whole.dim() == 1:
        return DTensor.from_local(whole, mesh, [Replicate()])
    part = whole.chunk(mesh.size(), axis)[mesh.get_local_rank()]
    return DTensor.from_local(part.contiguous(), mesh, [Shard(axis)])
