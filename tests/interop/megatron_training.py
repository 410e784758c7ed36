"""Megatron-LM trains, saves and resumes on CPU ranks, with its own set-up, step, optimizer and scheduler.

    with trainer_process("megatron_training.py") as megatron:
        run = megatron("train", ranks, flags, until)

The flags give the model, the layout, --ckpt-format, --load and --save.
"""

import re
from collections import defaultdict
from unittest.mock import patch

import cpu_ranks
import megatron_cpu as cpu
import megatron_jobs

# isort: split
import megatron.core.optimizer
import torch
import torch.distributed as dist
from megatron.core.distributed import finalize_model_grads
from megatron.core.optimizer import distrib_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.rerun_state_machine import RerunDataIterator
from megatron.core.utils import get_model_config, to_local_if_dtensor

# The same on any number of ranks. Later flags overrule these.
TRAINING = """--global-batch-size 4 --attention-dropout 0 --hidden-dropout 0 --moe-router-load-balancing-type none
    --lr-decay-style cosine --lr-warmup-iters 2 --min-lr 1e-4 --weight-decay 0.1 --rerun-mode disabled
    --no-gradient-reduce-div-fusion"""


class FusedAdam(torch.optim.Optimizer):
    """Transformer Engine's, which counts steps in its groups.

    Megatron's fallback, torch's AdamW, cannot resume exactly: the loader gives all parameters one `step` tensor, which
    each of them then advances.
    """

    def __init__(self, params, lr, betas, eps, weight_decay, bias_correction=True, adam_w_mode=True, **_):
        assert bias_correction and adam_w_mode
        super().__init__(params, dict(lr=lr, bias_correction=True, betas=betas, eps=eps, weight_decay=weight_decay))

    @torch.no_grad()
    def step(self):
        for group in filter(lambda group: group["params"], self.param_groups):
            step = group["step"] = group.get("step", 0) + 1
            first, second = group["betas"]
            for parameter in group["params"]:
                # Megatron-FSDP's ranks save together, so each needs state even where it has no rows.
                state = self.state[parameter]
                if not state:
                    state.update(exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter))
                if parameter.grad is None:
                    continue
                weight, gradient, mean, square = map(
                    to_local_if_dtensor, (parameter, parameter.grad, state["exp_avg"], state["exp_avg_sq"])
                )
                mean.lerp_(gradient, 1 - first)
                square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                spread = (square / (1 - second**step)).sqrt() + group["eps"]
                weight.addcdiv_(mean, spread, value=-group["lr"] / (1 - first**step))


def pretend_fused_adam():
    vars(megatron.core.optimizer).update(Adam=FusedAdam, USING_PYTORCH_OPTIMIZER=False)
    vars(distrib_optimizer).update(
        Adam=FusedAdam, HAVE_APEX_OR_TE=True, USING_TE_OPTIMIZER=True, quantize_param_shard=lambda *_: None
    )


def pretend_float16_module():
    """Megatron-FSDP looks for the halves of SwiGLU inside the wrapper that only a model of 16 bits has."""
    find = torch.nn.Module.get_parameter
    torch.nn.Module.get_parameter = lambda self, name: find(self, name.replace("module.module.", "module."))


def own_samples(batches):
    """This rank's, from the run's position in the data on."""
    args, state = cpu.get_args(), cpu.global_vars.get_train_state()
    number = state.consumed_train_samples + cpu.parallel_state.get_data_parallel_rank()
    while True:
        if batches:
            yield torch.tensor([batches[number // args.global_batch_size][number % args.global_batch_size]])
        else:
            yield torch.randint(16, (1, args.seq_length + 1), generator=torch.Generator().manual_seed(number))
        number += cpu.parallel_state.get_data_parallel_world_size()


def forward_step(samples, model):
    tokens = next(samples)
    inputs, labels = tokens[:, :-1], tokens[:, 1:]
    losses = model(inputs, torch.arange(inputs.shape[1])[None], None, labels=labels)
    return losses, lambda output: (output.float().mean(), {})


def joined(pieces):
    """Whole tensors of every rank's (key, shape, region, data)."""
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, pieces)
    whole = {}
    for key, shape, region, data in (piece for rank in reversed(everyone) for piece in rank):
        whole.setdefault(key, torch.zeros(shape, dtype=data.dtype))[region] = data
    return whole


def sharded_state(model, optimizer):
    """Megatron itself says where each rank's part lies."""
    metadata = dict(distrib_optim_sharding_type="fully_reshardable", chained_optim_avoid_prefix=True)
    metadata["dp_cp_group"] = cpu.parallel_state.get_data_parallel_group(with_context_parallel=True)
    state = {i: chunk.sharded_state_dict(metadata=metadata) for i, chunk in enumerate(cpu.training.unwrap_model(model))}
    if optimizer:
        state["optimizer"] = optimizer.sharded_state_dict(state, metadata=metadata)
    cpu.apply_factories(state)
    shards = [leaf for leaf in cpu.nested_values(state) if isinstance(leaf, cpu.ShardedTensor)]
    return joined([(s.key, s.global_shape, cpu.region(s), s.data.detach().clone()) for s in shards])


def fsdp_state(model, optimizer):
    """The same of Megatron-FSDP, for a dense model with Transformer Engine's names and no tensor parallelism."""
    layers = defaultdict(list)
    states = getattr(optimizer, "chained_optimizers", [optimizer])[0].optimizer.state if optimizer else {}
    for name, parameter in model[0].param_and_grad_buffer.optimizer_named_parameters:
        key = re.sub(r"module\.|(?<=layers\.)\d+\.", "", name)
        layers[key].append(megatron_jobs.gathered(parameter))
        for kind in ("exp_avg", "exp_avg_sq") if optimizer else ():
            layers[f"optimizer.state.{kind}.{key}"].append(megatron_jobs.gathered(states[parameter][kind]))
    return {key: torch.stack(parts) if ".layers." in key else parts[0] for key, parts in layers.items()}


def snapshot(model, optimizer):
    """{"weights", "param", "exp_avg", "exp_avg_sq"}, each by the names of torch_dist."""
    read = fsdp_state if cpu.get_args().use_megatron_fsdp else sharded_state
    kinds = defaultdict(dict)
    for key, tensor in read(model, optimizer).items():
        kind, name = re.fullmatch(r"(?:optimizer\.state\.(?:fp32_)?(\w+)\.)?(.*)", key).groups("weights")
        kinds[kind][name] = tensor
    return dict(kinds)


def freeze(pattern):
    def hook(chunks):
        for chunk in chunks:
            for name, parameter in chunk.named_parameters():
                parameter.requires_grad_(not re.search(pattern, name))
        return chunks

    cpu.global_vars.get_run_config().model.pre_wrap_hooks.append(hook)


def train(flags, until, options=None):
    """Goes on from --load, if that is given, to the iteration `until`, and then saves to any --save.

    `options` may have "batches" (for each iteration from 0, its samples of --seq-length + 1 tokens), "save_at" (the
    iterations to save at, in place of the last), "frozen" (a pattern of parameters' names) and "snapshots" (False to
    take none of a large model).
    Returns the snapshots "loaded" and "final", "iteration" and "samples" as they were loaded, and each step's "lr".
    """
    options = options or {}
    flags = flags.split() if isinstance(flags, str) else flags
    if "--use-megatron-fsdp" in flags:
        megatron_jobs.pretend_fsdp_has_gpus()
        if "--bf16" not in flags:
            pretend_float16_module()
    pretend_fused_adam()
    cpu.training.report_memory = lambda *_, **__: None
    args = megatron_jobs.set_up([*TRAINING.split(), *flags])
    torch.manual_seed(args.seed + 100 * cpu.parallel_state.get_pipeline_model_parallel_rank())
    if "frozen" in options:
        freeze(options["frozen"])
    model, optimizer, scheduler = cpu.training.setup_model_and_optimizer(
        cpu.ModelType.encoder_or_decoder,
        cfg_container=cpu.global_vars.get_run_config(),
        pg_collection=ProcessGroupCollection.use_mpu_process_groups(),
    )
    config, state = get_model_config(model[0]), cpu.global_vars.get_train_state()
    config.grad_scale_func, config.finalize_model_grads_func = optimizer.scale_loss, finalize_model_grads

    def look():
        has_state = torch.tensor(int(any(group.get("step") for group in optimizer.param_groups)))
        dist.all_reduce(has_state, dist.ReduceOp.MAX)
        return snapshot(model, optimizer if has_state else None) if options.get("snapshots", True) else None

    run = dict(iteration=state.iteration, samples=state.consumed_train_samples, lr=[], loaded=look())
    samples = [RerunDataIterator(own_samples(options.get("batches"))) for _ in model]
    while True:
        if args.save and state.iteration in options.get("save_at", [until]):
            # The gaps in buckets would be saved with whatever this process had in its memory.
            with patch.object(torch, "empty", lambda *a, make=torch.empty, **k: make(*a, **k).zero_()):
                cpu.checkpointing.save_checkpoint(state.iteration, model, optimizer, scheduler, 0)
        if state.iteration >= until:
            return run | {"final": look()}
        run["lr"].append(optimizer.param_groups[0]["lr"])
        data, schedule = samples if len(model) > 1 else samples[0], get_forward_backward_func()
        cpu.training.train_step(forward_step, data, model, optimizer, scheduler, config, schedule, state.iteration)
        state.iteration += 1
        state.consumed_train_samples += args.global_batch_size


if __name__ == "__main__":
    cpu_ranks.serve(train)
