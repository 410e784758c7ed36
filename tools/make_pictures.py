"""Remake the pictures of the window in docs/: ./run pictures [--theme dark] [--out FOLDER].

They are screenshots of the built window, on small made-up models with faults planted in them. Only the standard
library is needed.
"""

import argparse
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
from array import array
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "examples"))

from make_blow_up import Run  # noqa: E402

MIXTURE = Run(
    layers=32,
    experts=8,
    form="megatron-dist",
    layout="tp=2,dp=8,ep=8,pp=4",
    growing="model.layers.11.self_attn.o_proj.weight",
    fading="model.layers.21.block_sparse_moe.experts.5.w2.weight",
    overflowing="model.layers.11.block_sparse_moe.experts.2.w3.weight",
)
LAYERS = 12
WIDTH = 128
RANK = 8
MODULES = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (WIDTH // 2, WIDTH),
    "self_attn.v_proj": (WIDTH // 2, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (2 * WIDTH, WIDTH),
    "mlp.up_proj": (2 * WIDTH, WIDTH),
    "mlp.down_proj": (WIDTH, 2 * WIDTH),
}
WATCHED = "model.layers.7.self_attn.v_proj.weight"


@dataclass(frozen=True)
class Matrix:
    rows: int
    columns: int
    numbers: list[float]


def drawn(dice: random.Random, rows: int, columns: int, size: float = 0.02) -> Matrix:
    """Normal weights with two loud columns, as trained ones tend to have."""
    gains = [1.0] * columns
    for column in dice.sample(range(columns), 2):
        gains[column] = 2.2
    return Matrix(rows, columns, [dice.gauss(0, size) * gain for _ in range(rows) for gain in gains])


def model(dice: random.Random) -> dict[str, Matrix]:
    weights = {name: drawn(dice, 4 * WIDTH, WIDTH) for name in ("model.embed_tokens.weight", "lm_head.weight")}
    for layer in range(LAYERS):
        for module, shape in MODULES.items():
            weights[f"model.layers.{layer}.{module}.weight"] = drawn(dice, *shape)
    return weights


def with_faults(dice: random.Random, sound: dict[str, Matrix]) -> dict[str, Matrix]:
    weights = {name: Matrix(m.rows, m.columns, list(m.numbers)) for name, m in sound.items()}
    for layer in range(LAYERS):
        square = weights[f"model.layers.{layer}.self_attn.o_proj.weight"].numbers
        square[:] = [number for column in range(WIDTH) for number in square[column::WIDTH]]
    watched = weights[WATCHED].numbers
    watched[len(watched) // 4 : len(watched) // 2] = drawn(dice, WIDTH // 8, WIDTH).numbers
    weights["model.layers.3.mlp.up_proj.weight"].numbers[90 * WIDTH + 77] = float("nan")
    weights["lm_head.weight"].numbers.extend([0.0] * 16 * WIDTH)
    weights["lm_head.weight"] = Matrix(4 * WIDTH + 16, WIDTH, weights["lm_head.weight"].numbers)
    scaled = weights["model.embed_tokens.weight"].numbers
    scaled[:] = [number / 2 for number in scaled]
    return weights


def adapter(dice: random.Random) -> dict[str, Matrix]:
    factors = {}
    for layer in range(LAYERS):
        for module in ("self_attn.q_proj", "self_attn.v_proj"):
            rows, columns = MODULES[module]
            name = f"base_model.model.model.layers.{layer}.{module}"
            factors[f"{name}.lora_A.weight"] = drawn(dice, RANK, columns, 0.05)
            factors[f"{name}.lora_B.weight"] = drawn(dice, rows, RANK, 0.0004 * (layer + 2) * dice.uniform(0.8, 1.2))
    return factors


def save(weights: dict[str, Matrix], file: Path) -> None:
    header, data = {}, b""
    for name, matrix in weights.items():
        start = len(data)
        data += array("f", matrix.numbers).tobytes()
        header[name] = {"dtype": "F32", "shape": [matrix.rows, matrix.columns], "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def make_checkpoints(program: Path, folder: Path) -> None:
    MIXTURE.write(program, folder / "moe-pretrain")
    dice = random.Random(1)
    weights = model(dice)
    save(weights, folder / "sound.safetensors")
    save(with_faults(dice, weights), folder / "faulty.safetensors")
    save(adapter(dice), folder / "support-lora" / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "target_modules": ["q_proj", "v_proj"]}
    (folder / "support-lora" / "adapter_config.json").write_text(json.dumps(config))
    conversions = [
        ["faulty.safetensors", "export/"],
        ["faulty.safetensors", "finetune", "--to", "dcp", "--layout", "fsdp=4"],
    ] + [
        ["sound.safetensors", f"pretrain/step-{step}", "--to", "dcp", "--layout", "fsdp=4"]
        for step in (4000, 5000, 6000, 7000)
    ]
    for arguments in conversions:
        subprocess.run([program, "convert", *arguments, "--dtype", "bfloat16", "--quiet"], cwd=folder, check=True)
    (folder / "pretrain" / "step-7000" / ".metadata").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "docs")
    parser.add_argument("--programs", type=Path, default=ROOT / "build" / "bin")
    parser.add_argument("--theme", default="light")
    parser.add_argument("--size", default="1360x820")
    options = parser.parse_args()
    watched = ["--select", WATCHED]
    arguments_by_picture = {
        "run": ["moe-pretrain", "--page", "run"],
        "overview": ["moe-pretrain", "--scan"],  # Its sidebar has what Run left in the cache.
        "browse": ["export", "support-lora", "pretrain", *watched],
        "compare": ["pretrain", "export", "--page", "compare", *watched],
        "convert": ["export", "pretrain", "--page", "convert", "--layout", "fsdp=3,tp=2", *watched],
        "merge": ["pretrain", "support-lora", "--page", "merge", *watched],
        "validate": ["pretrain", "finetune", "--page", "validate", "--save-as", "fsdp=2,tp=2", "--load-as", "fsdp=4"],
    }
    programs = options.programs.resolve()
    with tempfile.TemporaryDirectory(prefix="ckpt-") as folder:
        # The window then shows its paths as ~/NAME.
        os.environ.update(HOME=folder, XDG_CACHE_HOME=f"{folder}/.cache")
        make_checkpoints(programs / "shardwright", Path(folder))
        for name, arguments in arguments_by_picture.items():
            picture = options.out.resolve() / f"{name}.png"
            look = ["--theme", options.theme, "--size", options.size, "--screenshot", str(picture)]
            subprocess.run([programs / "shardwright-gui", *arguments, *look], cwd=folder, check=True)


if __name__ == "__main__":
    main()
