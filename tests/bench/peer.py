"""Each job of the race as a careful Python user does it: peer.py JOB ARGUMENT...

A job imports only the libraries that it needs, since that counts towards its time.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file

from ranks import column_axis, join, place, tensor_parallel_axis

State = dict[str, torch.Tensor]


def empty_state(source: str) -> State:
    entries = dcp.FileSystemReader(source).read_metadata().state_dict_metadata
    return {
        name: torch.empty(entry.size, dtype=entry.properties.dtype)
        for name, entry in entries.items()
        if isinstance(entry, dcp.TensorStorageMetadata)
    }


def load_whole(source: str) -> State:
    state = empty_state(source)
    dcp.load(state, checkpoint_id=source, no_dist=True)
    return state


def save_whole(state: State, target: str) -> None:
    Path(target).mkdir()
    save_file(state, Path(target) / "model.safetensors")


def ls(source: str) -> None:
    for name, entry in dcp.FileSystemReader(source).read_metadata().state_dict_metadata.items():
        print(name, entry.properties.dtype, tuple(entry.size), len(entry.chunks))


def export(source: str, target: str) -> None:
    save_whole(load_whole(source), target)


def reshard_rank(rank: int, source: str, target: str, axis_of: Callable[[str], int]) -> None:
    mesh = join(rank, 2, Path(target))
    state = {name: place(whole, axis_of(name), mesh) for name, whole in empty_state(source).items()}
    dcp.load(state, checkpoint_id=source)
    dcp.save(state, checkpoint_id=target)
    dist.destroy_process_group()


def reshard(source: str, target: str, axis_of: Callable[[str], int] = tensor_parallel_axis) -> None:
    Path(target).mkdir()
    torch.multiprocessing.start_processes(reshard_rank, (source, target, axis_of), 2, start_method="fork")


def columns(source: str, target: str) -> None:
    reshard(source, target, column_axis)


def diff(left: str, right: str) -> None:
    ours, theirs = load_whole(left), load_whole(right)
    for name, tensor in ours.items():
        if not torch.equal(tensor, theirs[name]):
            gap = tensor.float().sub_(theirs[name]).abs_()
            print(name, gap.max().item(), gap.norm().item(), gap.count_nonzero().item())


def merge(base: str, adapter: str, target: str) -> None:
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16)
    PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(target)


def orbax(source: str, target: str) -> None:
    import orbax.checkpoint as ocp

    arrays = ocp.PyTreeCheckpointer().restore(Path(source).resolve())
    state = {name: torch.from_numpy(array.view("int16")).view(torch.bfloat16) for name, array in arrays.items()}
    save_whole(state, target)


def megatron(source: str, target: str, groups: int = 4, head: int = 64) -> None:
    """Unstacks the layers and splits the fused weights, as the conversion scripts for a Llama do."""
    saved = load_whole(source)
    state = {
        "model.embed_tokens.weight": saved["embedding.word_embeddings.weight"][:32000],
        "model.norm.weight": saved["decoder.final_layernorm.weight"],
        "lm_head.weight": saved["output_layer.weight"][:32000],
    }
    stacks = {name.removeprefix("decoder.layers."): stack for name, stack in saved.items()}
    for layer, fused in enumerate(stacks["self_attention.linear_qkv.weight"]):
        grouped = fused.view(groups, -1, fused.shape[1])
        q, k, v = (part.flatten(0, 1) for part in grouped.split([grouped.shape[1] - 2 * head, head, head], 1))
        gate, up = stacks["mlp.linear_fc1.weight"][layer].chunk(2)
        parts = {
            "self_attn.q_proj": q,
            "self_attn.k_proj": k,
            "self_attn.v_proj": v,
            "self_attn.o_proj": stacks["self_attention.linear_proj.weight"][layer],
            "mlp.gate_proj": gate,
            "mlp.up_proj": up,
            "mlp.down_proj": stacks["mlp.linear_fc2.weight"][layer],
            "input_layernorm": stacks["self_attention.linear_qkv.layer_norm_weight"][layer],
            "post_attention_layernorm": stacks["mlp.linear_fc1.layer_norm_weight"][layer],
        }
        state |= {f"model.layers.{layer}.{name}.weight": part for name, part in parts.items()}
    save_whole(state, target)


def cast(source: str, target: str) -> None:
    wide = load_file(Path(source) / "model.safetensors")
    save_whole({name: tensor.to(torch.bfloat16) for name, tensor in wide.items()}, target)


def stats(source: str) -> None:
    for name, tensor in load_whole(source).items():
        numbers = tensor.float()
        print(name, *numbers.aminmax(), *torch.std_mean(numbers), numbers.norm(), numbers.count_nonzero())


def validate(source: str) -> None:
    """Loading finds missing shards, though it checks no CRC."""
    sys.exit(not all(tensor.isfinite().all() for tensor in load_whole(source).values()))


if __name__ == "__main__":
    jobs: list[Callable[..., None]] = [
        ls,
        export,
        reshard,
        columns,
        diff,
        merge,
        orbax,
        megatron,
        cast,
        stats,
        validate,
    ]
    {job.__name__: job for job in jobs}[sys.argv[1]](*sys.argv[2:])
