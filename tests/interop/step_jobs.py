"""Trainer, accelerate and verl train, save and resume on CPU ranks. Each job gives a run as resume_judge.py takes it.

All train for six steps on the same global batches. One that starts anew saves after the third, and also gives that
snapshot, as "saved". With `fresh`, one that resumes forgets the moments that it loaded.
"""

import os
import sys
from pathlib import Path

import cpu_ranks

os.environ["DS_ACCELERATOR"] = "cpu"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures/make"))

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
import transformers  # noqa: E402
from accelerate import Accelerator, FullyShardedDataParallelPlugin  # noqa: E402
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import FullyShardedDataParallel  # noqa: E402
from torch.distributed.fsdp.wrap import ModuleWrapPolicy  # noqa: E402
from torch.distributed.tensor import DTensor  # noqa: E402
from torch.utils.data import DataLoader, DistributedSampler  # noqa: E402
from torchdata.stateful_dataloader import StatefulDataLoader  # noqa: E402
from transformers import MixtralForCausalLM, Trainer, TrainerCallback, TrainingArguments  # noqa: E402

from resume_judge import MOMENTS  # noqa: E402
from trainers import tiny  # noqa: E402
from trainers.with_accelerate import pass_for_gpus  # noqa: E402
from trainers.with_trainer import deepspeed_settings  # noqa: E402
from trainers.with_verl import CheckpointHandler, FSDPCheckpointManager, ppo_driver  # noqa: E402

BATCH, SAVED_AT, STEPS, RATE = 12, 3, 6, 0.01
# Three ranks divide none of these, and four leave one without a row of the keys.
SIZES = dict(vocab_size=17, hidden_size=8, intermediate_size=11, num_attention_heads=4, num_key_value_heads=1)
SAMPLES = [
    {"input_ids": row, "labels": row}
    for row in torch.randint(17, (8 * BATCH, 8), generator=torch.Generator().manual_seed(0))
]


def model_of(kind):
    torch.manual_seed(0)
    sizes = SIZES | dict(num_hidden_layers=2, use_cache=False, initializer_range=0.2)
    if kind == "experts":
        config = MixtralForCausalLM.config_class(**sizes, num_local_experts=2, experts_implementation="eager")
        return MixtralForCausalLM(config)
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=kind == "tied", num_labels=1, classifier_dropout=0.0)
    config.architectures = ["LlamaForCausalLM"]
    return (transformers.LlamaForTokenClassification if kind == "critic" else transformers.LlamaForCausalLM)(config)


def as_launched():
    os.environ.update(MASTER_PORT="0", LOCAL_WORLD_SIZE=os.environ["WORLD_SIZE"])
    return dist.get_rank(), dist.get_world_size()


def on_mesh_of(parameter, moment):
    """A moment that verl has loaded keeps its file's mesh, which is equal to the job's but need not have its groups."""
    if not isinstance(moment, DTensor):
        return moment
    assert (moment.device_mesh, moment.placements) == (parameter.device_mesh, parameter.placements)
    mesh, whole = parameter.device_mesh, dict(shape=moment.shape, stride=moment.stride())
    return DTensor.from_local(moment.to_local(), mesh, moment.placements, **whole)


def snapshot(model, optimizer):
    if isinstance(model, FullyShardedDataParallel):
        with FullyShardedDataParallel.summon_full_params(model):
            weights = {name: weight.detach().clone() for name, weight in model.named_parameters()}
        state = FullyShardedDataParallel.full_optim_state_dict(model, optimizer, rank0_only=False)["state"]
        return dict(weights=weights) | {
            kind: {name: own[kind].clone() for name, own in state.items()} for kind in MOMENTS
        }
    named = {name.removeprefix("module."): parameter for name, parameter in model.named_parameters()}
    if optimizer is None:
        found = {kind: {name: safe_get_full_optimizer_state(p, kind) for name, p in named.items()} for kind in MOMENTS}
        found["weights"] = {name: safe_get_full_fp32_param(p) for name, p in named.items()}
    else:
        found = {kind: {name: on_mesh_of(p, optimizer.state[p][kind]) for name, p in named.items()} for kind in MOMENTS}
        found["weights"] = named
    return {kind: {name: tiny.whole(tensor) for name, tensor in own.items()} for kind, own in found.items()}


def forget_moments(optimizer):
    for state in optimizer.state.values():
        for value in state.values():
            value.zero_()


def trainer(run, options):
    """`options` may have "model", "fsdp" (the type of state dict), "zero" (the stage), "resume" and "fresh"."""
    _, ranks = as_launched()
    fsdp, zero, result = options.get("fsdp"), options.get("zero"), {}
    if fsdp or zero:
        pass_for_gpus()
    settings = TrainingArguments(
        run,
        max_steps=STEPS,
        save_steps=SAVED_AT,
        save_strategy="no" if options.get("resume") else "steps",
        per_device_train_batch_size=BATCH // ranks,
        learning_rate=RATE,
        weight_decay=0.1,
        optim="adamw_torch",
        use_cpu=not (fsdp or zero),
        dataloader_pin_memory=False,
        report_to=[],
        disable_tqdm=True,
        fsdp=bool(fsdp),
        fsdp_config={"state_dict_type": fsdp} if fsdp else None,
        deepspeed=deepspeed_settings(zero) if zero else None,
    )

    class Watcher(TrainerCallback):
        def on_train_begin(self, *_, **__):
            if options.get("resume"):
                result["loaded"] = now()
            if options.get("fresh"):
                forget_moments(job.optimizer.optimizer)

        def on_step_end(self, _, state, *__, **___):
            if state.global_step == SAVED_AT:
                result["saved"] = now()

    def now():
        if zero == 2:  # DeepSpeed links parameters to their moments only once, which may be before there are any.
            job.optimizer.optimizer._hp_optimizer_states_linked = False
            job.optimizer.optimizer._lazy_init_hp_params_optimizer_state()
        return snapshot(job.model, None if zero else job.optimizer)

    job = Trainer(model_of(options.get("model")), settings, train_dataset=SAMPLES, callbacks=[Watcher()])
    job.train(resume_from_checkpoint=options.get("resume"))
    return result | dict(final=now())


def accelerate(step, options):
    """Saves to `step`, or with "resume" goes on from it. As in accelerate's examples, the schedule counts ranks."""
    _, ranks = as_launched()
    plugin, result = None, {}
    if options.get("fsdp"):
        pass_for_gpus()
        plugin = FullyShardedDataParallelPlugin(
            fsdp_version=2, state_dict_type=options["fsdp"], auto_wrap_policy="transformer_based_wrap"
        )
    accelerator = Accelerator(cpu=not plugin, fsdp_plugin=plugin)
    model = model_of(options.get("model"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, 8 * ranks)
    model, optimizer, schedule, loader = accelerator.prepare(
        model, optimizer, schedule, DataLoader(SAMPLES, batch_size=BATCH // ranks)
    )
    done = SAVED_AT if options.get("resume") else 0
    if done:
        accelerator.load_state(step)
        result["loaded"] = snapshot(model, optimizer)
    if options.get("fresh"):
        forget_moments(optimizer)
    for number, batch in zip(range(done + 1, STEPS + 1), accelerator.skip_first_batches(loader, done), strict=False):
        accelerator.backward(model(**batch).loss)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if number == SAVED_AT:
            accelerator.save_state(step)
            model_of(options.get("model")).config.save_pretrained(step)
            result["saved"] = snapshot(model, optimizer)
    return result | dict(final=snapshot(model, optimizer))


class VerlWorker:
    """A model wrapped as verl's engine wraps it, with the methods of that which saving calls."""

    def __init__(self, model, strategy, replicas):
        ranks = dist.get_world_size()
        shape, names = ((replicas, ranks // replicas), ("ddp", "fsdp")) if replicas > 1 else ((ranks,), ("fsdp",))
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        if strategy == "fsdp2":
            self.model = tiny.sharded(model, mesh)
        else:
            # Without a mesh, as in verl's first releases, it saves ShardedTensors.
            self.model = FullyShardedDataParallel(
                model,
                auto_wrap_policy=ModuleWrapPolicy([type(model.model.layers[0])]),
                device_id=torch.device("cpu"),
                device_mesh=mesh if strategy == "fsdp" else None,
            )
        self.optimizer, self.schedule = tiny.optimizer_and_schedule(self.model.parameters())
        manager = FSDPCheckpointManager(self.model, self.optimizer, self.schedule, tiny.tokenizer())
        self.save_checkpoint, self.load_checkpoint = manager.save_checkpoint, manager.load_checkpoint
        self.get_data_parallel_rank = dist.get_rank
        self.is_mp_src_rank_with_outputs = lambda: True

    def learn(self, tokens):
        self.model(tokens).logits.square().mean().backward()
        self.optimizer.step()
        self.schedule.step()
        self.optimizer.zero_grad()


def verl(run, options):
    """`options` have "strategy", and may have "model", "replicas", "critic" (for PPO), "resume" and "fresh"."""
    (rank, ranks), result = as_launched(), {}
    is_ppo = options.get("critic")
    kinds = [options.get("model"), *["critic"] * bool(is_ppo)]
    workers = [VerlWorker(model_of(kind), options["strategy"], options.get("replicas", 1)) for kind in kinds]
    if is_ppo:
        loader = StatefulDataLoader(SAMPLES, batch_size=BATCH)
        saver = ppo_driver(run, *workers, loader)
    else:
        sampler = DistributedSampler(SAMPLES, ranks, rank, drop_last=True)
        loader = StatefulDataLoader(SAMPLES, BATCH // ranks, sampler=sampler, num_workers=options.get("workers", 0))
        saver = CheckpointHandler(*workers, loader, default_local_dir=run)

    def now():
        each = [snapshot(worker.model, worker.optimizer) for worker in workers]
        return {kind: {(i, n): t for i, own in enumerate(each) for n, t in own[kind].items()} for kind in each[0]}

    done = SAVED_AT if options.get("resume") else 0
    if done:
        saver.load_checkpoint()
        result["loaded"] = now()
    for worker in workers if options.get("fresh") else []:
        forget_moments(worker.optimizer)
    for number, batch in zip(range(done + 1, STEPS + 1), loader, strict=False):
        for worker in workers:
            worker.learn(batch["input_ids"][rank::ranks] if is_ppo else batch["input_ids"])
        if number == SAVED_AT:
            saver.save_checkpoint(number)
            result["saved"] = now()
    return result | dict(final=now())


if __name__ == "__main__":
    cpu_ranks.serve(trainer, accelerate, verl)
