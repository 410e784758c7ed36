"""Running the program, running gloo ranks, and comparing what torch loads."""

import json
import multiprocessing
import os
import subprocess
import tempfile
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from load_with_torch import describe

ROOT = Path(__file__).resolve().parents[2]
CORPUS = ROOT / "tests/fixtures/corpus"


def shardwright(*arguments, status=0):
    command = [ROOT / "build/bin/shardwright", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == status, done.stderr
    return done


def convert(source, target, *options):
    """Converts, verifies, and returns the report."""
    return json.loads(shardwright("convert", source, target, "--verify", "--json", *options).stdout)


def left_out(report):
    return [name for omission in report["left_out"] for name in omission["names"]]


def listing(path):
    """`ls --json --sha256`, with the tensors in the form that load_with_torch gives."""
    listed = json.loads(shardwright("ls", path, "--json", "--sha256").stdout)
    return listed | {"tensors": {tensor.pop("name"): tensor for tensor in listed["tensors"]}}


def gathered(node):
    """A nested state with its DTensors whole. Every rank must call it."""
    if isinstance(node, dict):
        return {key: gathered(child) for key, child in node.items()}
    return node.full_tensor() if isinstance(node, DTensor) else node


def assert_same(found, wanted, where="the root"):
    """The same classes, nesting, values and bits."""
    assert type(found) is type(wanted), where
    if torch.is_tensor(wanted) or isinstance(wanted, np.ndarray):
        assert describe(found) == describe(wanted), where
        assert getattr(found, "requires_grad", None) == getattr(wanted, "requires_grad", None), where
    elif isinstance(wanted, Mapping):
        assert set(found) == set(wanted), where
        for key in wanted:
            assert_same(found[key], wanted[key], f"{where}.{key}")
    elif isinstance(wanted, list | tuple):
        for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            assert_same(ours, theirs, f"{where}.{index}")
    elif not hasattr(wanted, "__dict__") or isinstance(wanted, type):
        assert found == wanted, where
    if hasattr(wanted, "__dict__") and not isinstance(wanted, type):
        assert_same(vars(found), vars(wanted), where)


def _be_rank(rank, count, rendezvous, work, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{rendezvous}", timedelta(minutes=3), count, rank)
    work(*arguments)
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(count, work, *arguments):
    """Calls `work` on `count` gloo ranks on loopback. A failure on any is raised here."""
    # The ranks are forked from one process that has torch loaded, which saves seconds for each.
    multiprocessing.set_forkserver_preload(["torch.distributed.fsdp", "torch.distributed.checkpoint", "torch._dynamo"])
    with tempfile.TemporaryDirectory() as scratch:
        everything = (count, f"{scratch}/rendezvous", work, arguments)
        torch.multiprocessing.start_processes(_be_rank, everything, nprocs=count, start_method="forkserver")
