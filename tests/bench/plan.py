"""Plan the conversion of DeepSeek-V3, with its real 671B shapes, to Megatron and back.

Both sources are indexes over sparse files, in a new folder inside FOLDER. The status is 1 if a plan takes over 10 s or
1 GiB, and 2 if a command fails.
"""

import argparse
import json
import math
import pickle
import shlex
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import metadata as index
from torch.distributed.checkpoint.filesystem import _StorageInfo
from transformers import AutoModelForCausalLM, DeepseekV3Config

from measure import duration, print_heading, print_row, run_of

HERE = Path(__file__).resolve().parent
MOST_SECONDS, MOST_MIB = 10, 1024
STAGES, EXPERT_RANKS = 16, 64
LAYOUT = "tp=2,ep=32,pp=16,layers=" + "+".join(["3"] + ["4"] * 14 + ["2"])
# What torch.save puts around a shard's elements.
FRAMING = 1577


def saved_shapes(config: DeepseekV3Config) -> Iterator[tuple[str, list[int]]]:
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    for name, tensor in model.state_dict().items():
        block, _, last = name.rpartition(".")
        if not block.endswith(".experts"):
            yield name, list(tensor.shape)
            continue
        modules = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
        for expert, module in product(range(len(tensor)), modules):
            yield f"{block}.{expert}.{module}.weight", [tensor.shape[1] // len(modules), tensor.shape[2]]


def write_hf(folder: Path) -> None:
    """The class's defaults are the published model's sizes."""
    config = DeepseekV3Config(architectures=["DeepseekV3ForCausalLM"], dtype="bfloat16", num_nextn_predict_layers=0)
    config.save_pretrained(folder)
    shapes, places = list(saved_shapes(config)), {}
    files = range(0, len(shapes), 280)
    for number, first in enumerate(files, 1):
        file, header, end = f"model-{number:05}-of-{len(files):05}.safetensors", {}, 0
        for name, shape in shapes[first : first + files.step]:
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end + 2 * math.prod(shape)]}
            places[name], end = file, end + 2 * math.prod(shape)
        text = json.dumps(header).encode()
        with (folder / file).open("wb") as sparse:
            sparse.truncate(sparse.write(struct.pack("<Q", len(text)) + text) + end)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def parts_along_axes(name: str, shape: list[int]) -> list[int]:
    """As many boxes as Megatron saves: one for each expert, gated half and tensor-parallel rank."""
    parts = [shape[0]] if len(shape) == 3 else []
    if len(shape) == 1 or "router" in name:
        return [1] * len(shape)
    return parts + ([1, 2] if "fc2" in name or "linear_proj" in name else [4 if "fc1" in name else 2, 1])


def write_megatron(folder: Path, tensors: list[dict[str, Any]]) -> None:
    entries, places, ends = {}, {}, [0] * (STAGES * EXPERT_RANKS)
    for number, tensor in enumerate(tensors):
        name, shape = tensor["name"], tensor["shape"]
        parts = parts_along_axes(name, shape)
        box = torch.Size(length // count for length, count in zip(shape, parts, strict=True))
        chunks: list[index.ChunkStorageMetadata] = []
        for cell in product(*map(range, parts)):
            origin = torch.Size(i * length for i, length in zip(cell, box, strict=True))
            rank = number * STAGES // len(tensors) * EXPERT_RANKS + len(chunks) * EXPERT_RANKS // math.prod(parts)
            length = 2 * box.numel() + FRAMING
            places[index.MetadataIndex(name, origin, len(chunks))] = _StorageInfo(
                f"__{rank}_0.distcp", ends[rank], length
            )
            chunks.append(index.ChunkStorageMetadata(origin, box))
            ends[rank] += length
        entries[name] = index.TensorStorageMetadata(index.TensorProperties(torch.bfloat16), torch.Size(shape), chunks)
    folder.mkdir()
    (folder / ".metadata").write_bytes(pickle.dumps(index.Metadata(entries, storage_data=places)))
    (folder / "metadata.json").write_text(json.dumps({"sharded_backend": "torch_dist", "sharded_backend_version": 1}))
    torch.save({}, folder / "common.pt")
    for rank, end in enumerate(ends):
        with (folder / f"__{rank}_0.distcp").open("wb") as sparse:
            sparse.truncate(end)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shardwright", type=Path, default=HERE.parent.parent / "build/bin/shardwright")
    options = parser.parse_args()
    program = str(options.shardwright.resolve())
    with tempfile.TemporaryDirectory(prefix="shardwright-bench-", dir=options.folder) as name:
        folder = Path(name)
        write_hf(folder / "hf")
        listing = subprocess.check_output([program, "ls", folder / "hf", "--names", "megatron", "--json"])
        write_megatron(folder / "megatron", json.loads(listing)["tensors"])
        print_heading("Plan", "Time", "Memory")
        all_hold = True
        for title, arguments in {
            "to Megatron": f"hf out --to megatron-dist --layout {LAYOUT}",
            "to Hugging Face": "megatron out --to hf --hf-assets hf/config.json",
        }.items():
            run = run_of(f"{shlex.quote(program)} convert {arguments} --dry-run", folder)
            holds = run.seconds <= MOST_SECONDS and run.peak_mib <= MOST_MIB
            print_row(title, duration(run.seconds) + ("" if holds else " MISSED"), f"{run.peak_mib:,.0f} MiB")
            all_hold = all_hold and holds
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
