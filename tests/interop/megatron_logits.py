"""Compute float32 logits with the installed Megatron, for each job in a JSON list.

    megatron_logits.py '[{"run": FOLDER, "flags": "..."}, {"run": FOLDER, "told": "..."}]'

With flags it makes a model and saves it in `run`. Without, it loads `run` into the model that the args there describe,
as far as Megatron restores them, and the flags that the user was told to give. The logits go to `run`.logits.
It is a program of its own, since megatron_cpu changes torch for the whole process.
"""

import functools
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures/make"))

import megatron_cpu as cpu  # noqa: E402
from megatron_cases import weights  # noqa: E402

TOKENS = torch.arange(16)[None] * 7 % 97
RESTORED = {*cpu.ARCHITECTURE, "rotary_base", "moe_router_pre_softmax"} - {"qk_layernorm"}


def start(flags, inherited=None):
    def model(*arguments, plain=cpu.GPTModel, **options):
        args = cpu.get_args()
        return plain(
            *arguments,
            rope_scaling=args.use_rope_scaling,
            rope_scaling_factor=args.rope_scaling_factor,
            seq_len_interpolation_factor=args.rotary_seq_len_interpolation_factor,
            **options,
        )

    cpu.GPTModel = functools.wraps(cpu.GPTModel, updated=())(model)
    return cpu.start(flags, inherited)


def saved(run, flags):
    model = start(f"{flags} --ckpt-format torch_dist --save {run}")
    for shard in cpu.local_shards(model):
        shard.data.data.copy_(weights(shard.key, shard.global_shape, 3)[cpu.region(shard)].reshape(shard.data.shape))
    cpu.checkpointing.save_checkpoint(1, model, None, None, 0)
    return model


def loaded(run, told):
    args = vars(cpu.read_common(Path(run))["args"])
    described = {name: args[name] for name in RESTORED if name in args}
    flags = f"--load {run} --finetune --ckpt-format torch_dist --dist-ckpt-strictness raise_all {told}"
    model = start(flags, described)
    cpu.checkpointing.load_checkpoint(model, None, None)
    return model


def compute(run, flags, told):
    rotary_pos_embedding = sys.modules["megatron.core.models.common.embeddings.rotary_pos_embedding"]
    # The rotary embedding names a CUDA device itself.
    rotary_pos_embedding.torch = SimpleNamespace(**vars(torch) | {"device": lambda *_: torch.device("cpu")})
    torch.cuda.is_current_stream_capturing = lambda: False
    model = saved(run, flags) if flags else loaded(run, told)
    with torch.no_grad():
        return model[0].eval()(TOKENS, torch.arange(16)[None], None)[..., : cpu.get_args().vocab_size]


if __name__ == "__main__":
    for job in json.loads(sys.argv[1]):
        torch.save(cpu.run(1, compute, job["run"], job.get("flags"), job.get("told")), f"{job['run']}.logits")
