"""Ranks without a GPU for any release of Megatron Core, and so for Megatron-LM, Megatron-Bridge and NeMo."""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from multiprocessing.connection import wait
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

os.environ.update(
    OMP_NUM_THREADS="1",
    GLOO_SOCKET_IFNAME="lo",
    MASTER_ADDR="127.0.0.1",
    CUDA_DEVICE_MAX_CONNECTIONS="1",
    TORCHDYNAMO_DISABLE="1",
)
warnings.simplefilter("ignore")

import torch  # noqa: E402
import torch._dynamo  # noqa: E402
import torch.distributed as dist  # noqa: E402


def pretend_cuda() -> None:
    """Sends Megatron's device calls to the CPU. Nothing that decides file content is replaced."""

    def on_cpu(factory: Callable) -> Callable:
        def call(*args: Any, **kwargs: Any) -> torch.Tensor:
            if str(kwargs.get("device")).startswith("cuda"):
                kwargs["device"] = "cpu"
            return factory(*args, **kwargs)

        return call

    for name in ("tensor", "empty", "zeros", "ones", "full", "arange", "empty_like"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    for name in ("synchronize", "set_device", "manual_seed", "set_rng_state", "_lazy_call"):
        setattr(torch.cuda, name, lambda *a, **k: None)
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.get_rng_state = lambda *a, **k: torch.arange(16, dtype=torch.uint8)
    torch.cuda.random.get_rng_state = torch.cuda.get_rng_state
    torch.cuda.get_device_capability = lambda *a: (8, 0)
    torch.cuda.get_device_properties = lambda *a: argparse.Namespace(major=8, minor=0)
    torch.cuda.Stream = torch.cuda.current_stream = torch.cuda.nvtx = MagicMock()
    torch.cuda.stream = lambda _: contextlib.nullcontext()
    torch.cuda.FloatTensor = torch.FloatTensor
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *a, **k: self
    plain_type = torch.Tensor.type
    torch.Tensor.type = lambda self, *a, **k: (
        plain_type(self, *a, **k) if a or k else plain_type(self).replace("torch.", "torch.cuda.")
    )
    # Megatron spawns a queue manager per rank; forking it saves importing everything again.
    torch.multiprocessing.get_context = lambda _=None: multiprocessing.get_context("fork")


def pretend_cuda_in(*endings: str) -> None:
    """For the modules of Megatron's with these names, which make a `torch.device` of the GPU's number."""
    for name, module in list(sys.modules.items()):
        if name.startswith("megatron.") and name.endswith(endings):
            module.torch = SimpleNamespace(**vars(torch) | {"device": lambda *_: torch.device("cpu")})


def run(world: int, work: Callable[..., Any], *args: Any) -> Any:
    """Forks `world` ranks, calls work(*args) on each and returns rank 0's result."""
    with tempfile.TemporaryDirectory() as scratch:

        def rank_main(rank: int) -> None:
            os.dup2(2, 1)
            pretend_cuda()
            pretend_cuda_in("rotary_pos_embedding")
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world))
            dist.init_process_group("gloo", f"file://{scratch}/store", rank=rank, world_size=world)
            result = work(*args)
            if rank == 0:
                torch.save(result, f"{scratch}/result")
            dist.barrier()

        sys.stdout.flush()
        fork = multiprocessing.get_context("fork")
        alive = [fork.Process(target=rank_main, args=(rank,)) for rank in range(world)]
        for process in alive:
            process.start()
        while alive:
            wait([process.sentinel for process in alive])
            codes = [process.exitcode for process in alive]
            alive = [process for process, code in zip(alive, codes, strict=False) if code is None]
            if any(codes):
                for process in alive:
                    process.kill()
                raise RuntimeError("a rank failed")
        return torch.load(f"{scratch}/result", weights_only=False)


@torch.no_grad()
def logits_of(chunks: list[torch.nn.Module], prompt: list[int] | str) -> torch.Tensor:
    """Sends tokens, or the inputs in a file, through every rank's chunks of a Megatron Core model in their order.

    The logits of a layer that predicts a further token follow the model's own.
    """
    from megatron.core import parallel_state, tensor_parallel

    tensor_parallel.model_parallel_cuda_manual_seed(0)
    if isinstance(prompt, str):
        inputs = torch.load(prompt)
    else:
        inputs = dict(input_ids=torch.tensor([prompt]), position_ids=torch.arange(len(prompt))[None])
    group = parallel_state.get_pipeline_model_parallel_group()
    passed: list[Any] = [None]
    for chunk in chunks:
        for rank in dist.get_process_group_ranks(group):
            if rank == dist.get_rank():
                chunk.eval().set_input_tensor(passed[0])
                passed = [output_of(chunk, inputs)]
            dist.broadcast_object_list(passed, rank, group)
    return passed[0][0].float()


def output_of(chunk: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    model, states = getattr(chunk, "language_model", chunk), []
    if getattr(model, "mtp_process", False):
        model.mtp.layers[0].final_layernorm.register_forward_hook(lambda *call: states.append(call[-1]))
    output = chunk(**inputs, attention_mask=None, runtime_gather_output=True)
    output = (output[0] if isinstance(output, tuple) else output).clone()
    if not states:
        return output
    head = model.shared_embedding_or_output_weight() if model.share_embeddings_and_output_weights else None
    predicted, _ = model.output_layer(states[0], weight=head, runtime_gather_output=True)
    return torch.cat([output, predicted[:-1].transpose(0, 1)], 1)


def serve(*jobs: Callable) -> None:
    """Runs the jobs that trainer_process.py asks for, each on ranks of its own, so that the imports are made once."""
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as answers:
        for line in sys.stdin:
            name, ranks, arguments, file = json.loads(line)
            try:
                torch.save(run(ranks, next(job for job in jobs if job.__name__ == name), *arguments), file)
                print("done", file=answers)
            except RuntimeError:
                print("failed", file=answers)
