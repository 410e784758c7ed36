"""Write the example tiny-blow-up: python make_blow_up.py SHARDWRIGHT FOLDER.

It is a Megatron run of a made-up Llama on eight ranks. From step 5000 on, one rank's part of one weight grows
threefold with each save, and step 8000 holds a NaN there. Only the standard library is needed.
"""

import json
import math
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from array import array
from dataclasses import dataclass
from pathlib import Path

STEPS = range(1000, 9000, 1000)
FIRST_BAD_STEP = 5000
GROWTH = 3.0

Shapes = dict[str, tuple[int, ...]]
Weights = dict[str, list[float]]


@dataclass(frozen=True)
class Run:
    layers: int = 12
    width: int = 16
    experts: int = 0
    form: str = "megatron-legacy"
    layout: str = "tp=2,pp=4"
    growing: str = "model.layers.7.self_attn.o_proj.weight"
    fading: str = ""
    overflowing: str = "model.layers.7.self_attn.o_proj.weight"

    def config(self) -> dict[str, object]:
        sizes = {
            "vocab_size": 256,
            "hidden_size": self.width,
            "intermediate_size": self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "rms_norm_eps": 1e-5,
        }
        if self.experts:
            return {"model_type": "mixtral", "num_local_experts": self.experts, **sizes}
        return {"model_type": "llama", **sizes}

    def shapes(self) -> Shapes:
        width = self.width
        square = (width, width)
        block: Shapes = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        block |= {f"self_attn.{part}_proj": square for part in "qo"}
        block |= {f"self_attn.{part}_proj": (width // 2, width) for part in "kv"}
        if self.experts:
            block["block_sparse_moe.gate"] = (self.experts, width)
            block |= {f"block_sparse_moe.experts.{i}.w{k}": square for i in range(self.experts) for k in (1, 2, 3)}
        else:
            block |= {f"mlp.{part}_proj": square for part in ("gate", "up", "down")}
        shapes = {f"model.layers.{i}.{name}.weight": shape for i in range(self.layers) for name, shape in block.items()}
        return shapes | {
            "model.embed_tokens.weight": (256, width),
            "model.norm.weight": (width,),
            "lm_head.weight": (256, width),
        }

    def first_weights(self, dice: random.Random) -> Weights:
        """Most modules grow a little with depth, as trained ones do."""
        slopes: dict[str, float] = {}
        weights = {}
        for name, shape in self.shapes().items():
            keys = name.split(".")
            depth = int(keys[2]) / self.layers - 0.5 if keys[1] == "layers" else 0
            size = math.exp(slopes.setdefault(keys[-2], dice.uniform(0, 1.1)) * depth + dice.gauss(0, 0.04))
            mean = 1 if len(shape) == 1 else 0
            weights[name] = [size * dice.gauss(mean, 0.02) for _ in range(math.prod(shape))]
        return weights

    def advance(self, weights: Weights, step: int, dice: random.Random) -> None:
        for numbers in weights.values():
            numbers[:] = [1.01 * number + dice.gauss(0, 0.002) for number in numbers]
        if self.fading and step > FIRST_BAD_STEP:
            weights[self.fading] = [number / GROWTH for number in weights[self.fading]]
        if step >= FIRST_BAD_STEP:
            # Tensor parallelism cuts this weight by columns, so the right half is one rank's.
            for i in range(self.width**2):
                weights[self.growing][i] *= GROWTH if i % self.width >= self.width // 2 else 1
        if step == STEPS[-1]:
            weights[self.overflowing][self.width**2 - 3 * self.width - 3] = math.nan

    def write(self, program: Path, folder: Path) -> None:
        dice = random.Random(1)
        weights = self.first_weights(dice)
        folder.mkdir()
        for step in STEPS:
            self.advance(weights, step, dice)
            with tempfile.TemporaryDirectory() as scratch:
                model, saved = Path(scratch, "model"), Path(scratch, "saved")
                save(weights, self.shapes(), step, model / "pytorch_model.bin")
                (model / "config.json").write_text(json.dumps(self.config()))
                options = ["--to", self.form, "--layout", self.layout, "--dtype", "bfloat16", "--quiet"]
                subprocess.run([program, "convert", model, saved, *options], check=True)
                shutil.move(next(path for path in saved.iterdir() if path.is_dir()), folder / f"iter_{step:07}")
        (folder / "latest_checkpointed_iteration.txt").write_text(str(STEPS[-1]))


def pickled(*values: str | int) -> bytes:
    return b"".join(
        b"J" + struct.pack("<i", value)
        if isinstance(value, int)
        else b"X" + struct.pack("<I", len(value)) + value.encode()
        for value in values
    )


def save(weights: Weights, shapes: Shapes, step: int, file: Path) -> None:
    """As torch.save would."""
    file.parent.mkdir()
    members = pickled("iteration", step)
    with zipfile.ZipFile(file, "w") as archive:
        for key, (name, numbers) in enumerate(weights.items()):
            archive.writestr(f"model/data/{key}", array("f", numbers).tobytes())
            storage = b"(%bctorch\nFloatStorage\n%btQ" % (pickled("storage"), pickled(str(key), "cpu", len(numbers)))
            view = b"%b(%bt(%bt" % (pickled(0), pickled(*shapes[name]), pickled(*shapes[name][1:], 1))
            members += pickled(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(%b%b\x89}tR" % (storage, view)
        archive.writestr("model/data.pkl", b"\x80\x02}(%bu." % members)
        archive.writestr("model/version", "3\n")


if __name__ == "__main__":
    Run().write(Path(sys.argv[1]).resolve(), Path(sys.argv[2]) / "tiny-blow-up")
