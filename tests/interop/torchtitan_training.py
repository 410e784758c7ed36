"""torchtitan's Trainer trains its Llama, and saves and resumes with its CheckpointManager.

with trainer_process("torchtitan_training.py", site) as torchtitan:
    run = torchtitan("train", ranks, folder_of_the_model, folder_of_the_run, until, options)
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import MagicMock

import cpu_ranks

# isort: split
import torch
import torch.distributed as dist
import transformers

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures/make"))

from trainers import tiny  # noqa: E402
from trainers import with_torchtitan as titan  # noqa: E402

# isort: split
import torchtitan.trainer  # noqa: E402
from torchtitan.components.data.loader import BaseDataLoader  # noqa: E402
from torchtitan.components.data.types import TokenizedTrainingMicrobatch  # noqa: E402


class Batches(BaseDataLoader):
    """Takes its position from the trainer's step, as a job must whose loader's state is not loaded."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        pass

    def __init__(self, config, **_):
        self.batches, self.engine = [], None

    def __iter__(self):
        for batch in self.batches[self.engine.num_completed_steps :]:
            for tokens in torch.tensor(batch)[dist.get_rank() :: dist.get_world_size()]:
                length = len(tokens) - 1
                # Over gloo, FSDP averages the gradients that torchtitan would have it sum.
                count = torch.tensor(length // dist.get_world_size())
                yield TokenizedTrainingMicrobatch(
                    input=tokens[:-1],
                    labels=tokens[1:],
                    positions=torch.arange(length),
                    padding_mask=torch.zeros(length, dtype=torch.bool),
                    loss_token_counts=count,
                    routing_token_counts=count[None],
                )

    def state_dict(self):
        return {"version": 1}

    def load_state_dict(self, state):
        pass


def optimizers_for(options):
    settings = dict(lr=options["lr"], betas=tuple(options["betas"]), eps=options["eps"])
    decays = {"norm": 0.0} if options["groups"] == "decay" else {}
    decays[".*"] = options["weight_decay"]
    return [titan.optim.AdamW.Config(pattern=name, weight_decay=decay, **settings) for name, decay in decays.items()]


def trainer_for(folder, run, until, options):
    titan.pretend_gpus()
    torchtitan.trainer.time = MagicMock(perf_counter=lambda: 0.0)  # It sleeps when it is done.
    os.environ["LOCAL_WORLD_SIZE"] = os.environ["WORLD_SIZE"]
    parallelism = titan.ParallelismConfig(enable_sequence_parallel=False)
    samples, length = len(options["batches"][0]), len(options["batches"][0][0]) - 1
    return titan.Trainer.Config(
        model=titan.llama(parallelism, transformers.AutoConfig.from_pretrained(folder), length),
        parallelism=parallelism,
        hf_assets_path=folder,
        dump_folder=".",
        dataloader=Batches.Config(),
        loss=titan.CrossEntropyLoss.Config(),
        activation_remat=None,
        optim=titan.optim.Optim.Config(
            optimizer=titan.optim.OptimizersContainer.Config(optimizers=optimizers_for(options)),
            lr_scheduler=titan.optim.LRSchedulersContainer.Config(**options["schedule"]),
            max_norm=1e9,
        ),
        training=titan.TrainingConfig(
            steps=until,
            max_context_length=length,
            num_tokens_per_microbatch_per_dp_rank=length,
            num_tokens_per_train_step=samples * length,
            mixed_precision_param="float32",
            disable_cuda_graphs=True,
        ),
        checkpointer=titan.CheckpointManager.Config(
            folder=run,
            interval=options.get("interval", 1000),
            load_only="interval" not in options,
            last_save_model_only=False,
            exclude_from_loading=options.get("excluded", []),
        ),
    ).build()


def snapshot(engine):
    """Under transformers' names, by torchtitan's own adapter."""
    (model,), (kinds, states) = engine.model_parts, ({}, {})
    for optimizer in engine.optim.optimizers:
        states |= optimizer.state
    for kind in ("weights", "exp_avg", "exp_avg_sq"):
        own = {name: ({"weights": part} | states.get(part, {})).get(kind) for name, part in model.named_parameters()}
        whole = {name: tiny.whole(part) for name, part in own.items() if part is not None}
        kinds[kind] = engine.state_dict_adapter.to_hf(whole)
    return kinds


def train(folder, run, until, options):
    """Goes on from the last step in `run`, if it has one.

    `options` has those of fsdp_training.py for the batches and for Adam, the scheduler's config as "schedule", and
    perhaps an "interval" to save at, what is "excluded" from loading, and "fresh" to forget the loaded moments.
    Returns the snapshots "loaded" and "final", one for each step in "after", and "step" as it was loaded.
    """
    trainer = trainer_for(folder, run, until, options)
    titan.with_plain_attention(trainer)
    engine, result = trainer.engine, {"after": {}}
    trainer.dataloader.batches, trainer.dataloader.engine = options["batches"], engine
    take_step = trainer.train_step

    def watched_step(batches):
        if "loaded" not in result:
            result.update(loaded=snapshot(engine), step=engine.num_completed_steps)
            for optimizer in engine.optim.optimizers if options.get("fresh") else ():
                optimizer.state.clear()
        take_step(batches)
        result["final"] = result["after"][engine.num_completed_steps] = snapshot(engine)

    trainer.train_step = watched_step
    trainer.train()
    trainer.close()
    return result


if __name__ == "__main__":
    cpu_ranks.serve(train)
