"""Save a model with the installed Megatron, and print its logical tensors.

    megatron_save.py FOLDER BACKEND RANKS FLAGS

With --load among the flags, it resumes from there first, optimizer and all.
A program of its own, since megatron_cpu changes torch for the whole process.
"""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures/make"))

import megatron_cpu as cpu  # noqa: E402
from megatron_cases import trained_optimizer, weights  # noqa: E402


def save(backend, flags):
    model = cpu.start(f"{flags} --ckpt-format {backend} --save run")
    for shard in cpu.local_shards(model):
        piece = weights(shard.key, shard.global_shape, 8 if "--load " in flags else 7)[cpu.region(shard)]
        shard.data.data.copy_(piece.reshape(shard.data.shape))
    optimizer, scheduler = trained_optimizer(model) if "--use-distributed-optimizer" in flags else (None, None)
    if "--load " in flags:
        # Megatron keeps `step` where FusedAdam does, and torch's Adam would look for it in each parameter's state.
        cpu.torch.optim.Adam.__setstate__ = cpu.torch.optim.Optimizer.__setstate__
        cpu.checkpointing.load_checkpoint(model, optimizer, scheduler, restore_training_state=True)
    cpu.checkpointing.save_checkpoint(20, model, optimizer, scheduler, 0)
    return cpu.gather(model)


if __name__ == "__main__":
    folder, backend, ranks, flags = sys.argv[1:]
    os.chdir(folder)
    print(json.dumps(cpu.describe(cpu.run(int(ranks), save, backend, flags))))
