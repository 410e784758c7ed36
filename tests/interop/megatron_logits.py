"""Compute float32 logits with the installed Megatron, for each job in a JSON list.

    megatron_logits.py '[{"run": FOLDER, "flags": "..."}, {"run": FOLDER, "told": "..."}]'

With flags it makes a model and saves it in `run`. Without, it loads `run` into the model that the args there describe,
as far as Megatron restores them, and the flags that the user was told to give. The logits go to `run`.logits.
It is a program of its own, since megatron_cpu changes torch for the whole process.
"""

import functools
import json
import shlex
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures/make"))

import cpu_ranks  # noqa: E402
import megatron_cpu as cpu  # noqa: E402
import megatron_jobs  # noqa: E402
from megatron_cases import weights  # noqa: E402

TOKENS = torch.arange(16)[None] * 7 % 97


def start(flags):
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
    return cpu.start(flags)


def saved(run, flags):
    model = start(f"{flags} --ckpt-format torch_dist --save {run}")
    for shard in cpu.local_shards(model):
        shard.data.data.copy_(weights(shard.key, shard.global_shape, 3)[cpu.region(shard)].reshape(shard.data.shape))
    cpu.checkpointing.save_checkpoint(1, model, None, None, 0)
    return model


def loaded(run, told):
    flags = f"--load {run} --use-checkpoint-args --finetune --vocab-size 100 {told}"
    return megatron_jobs.compute(shlex.split(flags), TOKENS[0].tolist())[None]


def compute(run, flags, told):
    if not flags:
        return loaded(run, told)[..., :100]
    logits = cpu_ranks.logits_of(cpu.training.unwrap_model(saved(run, flags)), TOKENS[0].tolist())
    return logits[None, :, : cpu.get_args().vocab_size]


if __name__ == "__main__":
    for job in json.loads(sys.argv[1]):
        torch.save(cpu.run(1, compute, job["run"], job.get("flags"), job.get("told")), f"{job['run']}.logits")
