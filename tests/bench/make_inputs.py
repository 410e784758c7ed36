"""Write the race's inputs with the real libraries. Those that FOLDER has already are left alone.

hf        a Llama of TinyLlama's shape (22 layers: 1.1 B parameters, 2.2 GB of bfloat16)
lora      a rank-16 PEFT adapter on all of its linear layers
dcp       the same weights from 4 ranks, tensor-parallel: split by rows or by columns
dcp-b     dcp with every element moved slightly, as by one more training step
rows      the same weights from 4 ranks, all split by rows
orbax     the same weights as Orbax saves them by default: OCDBT and zstd
float32   half of the weights in float32, which makes as many bytes
moe       a DeepSeek-V3 of 2 GB, in 5 layers of 256 small experts
buckets   Megatron's default save of two such layers at tp=2,dp=2, after a step: 2.2 GB, most of it optimizer
wide      the index of a 512-rank save of 600 tensors (307,200 shards) over sparse files
"""

import argparse
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint import metadata as index
from torch.distributed.checkpoint.filesystem import _StorageInfo

from ranks import join, place, row_axis, tensor_parallel_axis


def write_model(hf: Path, layers: int) -> None:
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=4,
        vocab_size=32000,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(hf, max_shard_size="100GB")


def write_moe(target: Path) -> None:
    from transformers import AutoModelForCausalLM, DeepseekV3Config

    config = DeepseekV3Config(
        hidden_size=1024,
        intermediate_size=2048,
        moe_intermediate_size=256,
        num_hidden_layers=6,
        first_k_dense_replace=1,
        num_attention_heads=8,
        num_key_value_heads=8,
        vocab_size=4096,
        num_nextn_predict_layers=0,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(target, max_shard_size="100GB")


def write_buckets(target: Path, layers: int) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "interop"))
    from trainer_process import trainer_process

    # A parameter takes 14 bytes here, and 2 in the other inputs.
    layers = max(layers // 11, 1)
    flags = f"""--num-layers {layers} --vocab-size {8192 * layers} --hidden-size 2048 --ffn-hidden-size 5632
        --num-attention-heads 32 --group-query-attention --num-query-groups 4 --normalization RMSNorm --swiglu
        --disable-bias-linear --position-embedding-type rope --max-position-embeddings 16 --bf16
        --untie-embeddings-and-output-weights --use-distributed-optimizer --tensor-model-parallel-size 2
        --global-batch-size 2 --lr-warmup-iters 0"""
    with trainer_process("megatron_training.py") as megatron:
        megatron("train", 4, [*flags.split(), "--save", target], 1, {"snapshots": False})


def write_lora(hf: Path, target: Path) -> None:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(hf, dtype=torch.bfloat16), lora).save_pretrained(target)


def write_rank(rank: int, hf: Path, target: Path, axis_of: Callable[[str], int], factor: float) -> None:
    mesh = join(rank, 4, target.parent)
    weights = load_file(hf / "model.safetensors")
    dcp.save(
        {name: place(whole, axis_of(name), mesh) * factor for name, whole in weights.items()}, checkpoint_id=target
    )
    dist.destroy_process_group()


def write_dcp(hf: Path, target: Path, axis_of: Callable[[str], int] = tensor_parallel_axis, factor: float = 1) -> None:
    torch.multiprocessing.spawn(write_rank, (hf, target, axis_of, factor), nprocs=4)


def write_orbax(hf: Path, target: Path) -> None:
    import ml_dtypes
    import orbax.checkpoint as ocp

    weights = load_file(hf / "model.safetensors")
    arrays = {name: tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) for name, tensor in weights.items()}
    ocp.PyTreeCheckpointer().save(target, arrays)


def write_float32(hf: Path, target: Path) -> None:
    weights = load_file(hf / "model.safetensors")
    room, wide = sum(tensor.nbytes for tensor in weights.values()), {}
    for name, tensor in weights.items():
        if 2 * tensor.nbytes <= room:
            room -= 2 * tensor.nbytes
            wide[name] = tensor.float()
    target.mkdir()
    save_file(wide, target / "model.safetensors")


def write_wide(target: Path, ranks: int = 512, tensors: int = 600) -> None:
    target.mkdir()
    rows, columns = 16, 8192
    blob = rows * columns * 2 + 1577
    files = [f"__{rank}_0.distcp" for rank in range(ranks)]
    entries, places = {}, {}
    for number in range(tensors):
        name = f"model.layers.{number // 10}.block{number % 10}.weight"
        chunks = [
            index.ChunkStorageMetadata(torch.Size([rank * rows, 0]), torch.Size([rows, columns]))
            for rank in range(ranks)
        ]
        entries[name] = index.TensorStorageMetadata(
            index.TensorProperties(torch.bfloat16), torch.Size([ranks * rows, columns]), chunks
        )
        for rank, chunk in enumerate(chunks):
            places[index.MetadataIndex(name, chunk.offsets, rank)] = _StorageInfo(files[rank], number * blob, blob)
    (target / ".metadata").write_bytes(pickle.dumps(index.Metadata(entries, storage_data=places)))
    for file in files:
        with open(target / file, "wb") as sparse:
            sparse.truncate(tensors * blob)


FROM_MODEL: dict[str, Callable[[Path, Path], None]] = {
    "lora": write_lora,
    "dcp": write_dcp,
    "dcp-b": partial(write_dcp, factor=1.01),
    "rows": partial(write_dcp, axis_of=row_axis),
    "orbax": write_orbax,
    "float32": write_float32,
}


def make(folder: Path, name: str, layers: int) -> Path:
    """An input gets its name only when it is complete."""
    if not (folder / name).exists():
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            target = Path(staging) / name
            if name == "hf":
                write_model(target, layers)
            elif name == "moe":
                write_moe(target)
            elif name == "buckets":
                write_buckets(target, layers)
            elif name == "wide":
                write_wide(target)
            else:
                FROM_MODEL[name](make(folder, "hf", layers), target)
            target.rename(folder / name)
    return folder / name


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("inputs", nargs="+", choices=["hf", "moe", "buckets", "wide", *FROM_MODEL])
    parser.add_argument("--layers", type=int, default=22)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for wanted in options.inputs:
        make(options.folder.resolve(), wanted, options.layers)
