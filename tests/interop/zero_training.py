"""A real DeepSpeed training loop on CPU ranks, which trainer_process.py serves.

A recipe is a dict with the `zero` section of the config, and optionally further `config`, `ep` for a model with
experts, `frozen` for the end of further frozen names, `split` for the arguments that make the experts' groups, and
`by_path` to give DeepSpeed the config as a file.
"""

import json
import os
import sys
from pathlib import Path

os.environ.update(DS_ACCELERATOR="cpu", OMP_NUM_THREADS="1", TORCHDYNAMO_DISABLE="1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures/make"))

import deepspeed
import torch
import torch._dynamo
import torch.distributed as dist
import transformers
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from torch import nn

from torch_cases import on_ranks

# Left on, DeepSpeed compiles a shared-memory all-reduce. gloo does the same job.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True

EXPERTS = 4
BATCH = 12
MOMENTS = ("exp_avg", "exp_avg_sq")


class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(5, 5)
        self.register_buffer("shift", torch.zeros(5, dtype=torch.bfloat16))

    def forward(self, hidden):
        return self.linear(hidden).tanh() + self.shift.to(hidden.dtype)


class Net(nn.Module):
    """No size divides by the number of ranks, so that cuts fall inside rows."""

    def __init__(self, ep=None, is_data_first=False):
        super().__init__()
        self.ep, self.is_data_first = ep, is_data_first
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.embed = nn.Embedding(11, 5)
        self.up = nn.Linear(5, 7)
        self.frozen = nn.Linear(7, 3).requires_grad_(False)
        self.down = nn.Linear(3, 5)
        routing = dict(min_capacity=0, capacity_factor=EXPERTS, use_rts=False)
        self.moes = nn.ModuleList(MoE(5, Expert(), EXPERTS, ep, **routing) for _ in range(2 if ep else 0))
        self.head = nn.Linear(5, 11, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.zeros(5))
        for name, tensor in self.state_dict().items():
            seed = int.from_bytes(self.whole_name(name).encode(), "little") % 1_000_003
            tensor.copy_(torch.randn(tensor.shape, generator=torch.Generator().manual_seed(seed)) / 2)

    def whole_name(self, name):
        """With the number that an expert has among those of all ranks."""
        before, marker, after = name.partition("deepspeed_experts.")
        if not marker:
            return name
        number, rest = after.split(".", 1)
        rank = dist.get_rank()
        place = rank // (dist.get_world_size() // self.ep) if self.is_data_first else rank % self.ep
        return f"{before}{marker}{place * EXPERTS // self.ep + int(number)}.{rest}"

    def forward(self, tokens):
        embedded = self.embed(tokens)
        hidden = self.down(self.frozen(self.up(embedded * self.scale.to(embedded.dtype)).tanh()))
        for moe in self.moes:
            hidden = hidden + moe(hidden)[0]
        return (self.head(hidden) * self.gain).float().log_softmax(-1).gather(-1, tokens.roll(1, -1)[..., None]).mean()


def optimizer_groups(model):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [
        {"params": [one for one in trained if one.ndim > 1], "weight_decay": 0.1, "name": "decayed"},
        {"params": [one for one in trained if one.ndim <= 1], "weight_decay": 0.0, "name": "plain"},
    ]


def schedule(optimizer):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)


def config_of(recipe):
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "zero_optimization": {"reduce_bucket_size": 1000} | recipe["zero"],
    } | recipe.get("config", {})


def engine_of(recipe, lr=0.01):
    config = config_of(recipe)
    deepspeed.init_distributed("gloo")
    model = Net(recipe.get("ep"), config.get("use_data_before_expert_parallelism", False))
    for name, parameter in model.named_parameters():
        if recipe.get("frozen") and name.endswith(recipe["frozen"]):
            parameter.requires_grad_(False)
    groups = optimizer_groups(model)
    if model.ep:
        groups = split_params_into_different_moe_groups_for_optimizer(groups, **recipe.get("split", {}))
    optimizer = torch.optim.AdamW(groups, lr=lr, eps=1e-6)
    if recipe.get("by_path"):
        if dist.get_rank() == 0:
            Path("ds_config.json").write_text(json.dumps(config))
        dist.barrier()
        config = "ds_config.json"
    return deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=schedule, config=config)[0]


def batch(step, is_shared=False):
    """The ranks divide it. In 16 bits another division would round otherwise, so there each takes it whole."""
    tokens = torch.randint(11, (BATCH, 6), generator=torch.Generator().manual_seed(step))
    return tokens if is_shared else tokens.chunk(dist.get_world_size())[dist.get_rank()]


def train(engine, steps):
    for _ in range(steps):
        engine.backward(engine(batch(engine.global_steps, engine.bfloat16_enabled() or engine.fp16_enabled())))
        engine.step()


def flat_parts(engine):
    """Before stage 3: this rank's part of the master weights of each group."""
    return [group["params"][0] for group in engine.optimizer.optimizer.param_groups]


def state_in_place(engine):
    """Before stage 3: where a weight lies in its flat buffer tells where its state does, in any order of packing."""
    zero = engine.optimizer
    flats = zero.bit16_groups_flat if hasattr(zero, "bit16_groups_flat") else zero.bf16_groups_flat
    groups = zero.bit16_groups if hasattr(zero, "bit16_groups") else zero.bf16_groups
    for flat, members, part, ranks in zip(flats, groups, flat_parts(engine), zero.real_dp_process_group, strict=True):
        state = zero.optimizer.state[part]
        own = {"weights": part.detach()} | {key: state.get(key, torch.zeros_like(part)) for key in MOMENTS}
        parts = [None] * dist.get_world_size(ranks)
        dist.all_gather_object(parts, own, ranks)
        for parameter in members:
            start = (parameter.data_ptr() - flat.data_ptr()) // flat.element_size()
            whole = {key: torch.cat([one[key] for one in parts])[start : start + parameter.numel()] for key in own}
            yield parameter, {key: tensor.view(parameter.shape).clone() for key, tensor in whole.items()}


def gathered_state(engine):
    for parameter in engine.module.parameters():
        if parameter.requires_grad:
            state = {"weights": safe_get_full_fp32_param(parameter)}
            has_moments = any(engine.optimizer.optimizer.state.values())
            for key in MOMENTS:
                state[key] = safe_get_full_optimizer_state(parameter, key) if has_moments else 0 * state["weights"]
            yield parameter, {key: tensor.detach().clone() for key, tensor in state.items()}


def snapshot(engine):
    """The master weights and moments of all ranks, by the names that they have in the whole model."""
    states = gathered_state(engine) if engine.zero_optimization_stage() == 3 else state_in_place(engine)
    whole_name = getattr(engine.module, "whole_name", str)
    of_ranks = [None] * dist.get_world_size()
    dist.all_gather_object(of_ranks, {whole_name(engine.param_names[one]): state for one, state in states})
    whole = {name: state for states in of_ranks for name, state in states.items()}
    return {kind: {name: state[kind] for name, state in whole.items()} for kind in ("weights", *MOMENTS)}


def train_and_save(recipe, folder):
    """Two steps, a save, and three more. Returns the state at the save and at the end."""
    engine = engine_of(recipe)
    train(engine, 2)
    engine.save_checkpoint(folder, client_state={"epoch": 7, "order": torch.arange(4)})
    saved = snapshot(engine)
    train(engine, 3)
    return saved, snapshot(engine)


def resume(recipe, folder):
    """Three steps from the save, and three from it with a fresh optimizer. Returns both as runs for resume_judge.py."""
    runs = []
    for loads_optimizer in (True, False):
        engine = engine_of(recipe)
        with deepspeed.zero.GatheredParameters(list(engine.module.parameters()), modifier_rank=0):
            for tensor in engine.module.state_dict().values():
                tensor.zero_()
        _, client = engine.load_checkpoint(folder, load_optimizer_states=loads_optimizer)
        assert (engine.global_steps, client["epoch"], client["order"].tolist()) == (2, 7, [0, 1, 2, 3])
        loaded = snapshot(engine)
        train(engine, 3)
        runs.append({"loaded": loaded, "final": snapshot(engine)})
    return runs


def train_language_model(model_folder, stage, folder):
    """As `train_and_save`, with the data, the groups and the schedule of fsdp_training.py."""
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.AutoConfig.from_pretrained(model_folder))
    engine = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(optimizer_groups(model), lr=0.01, betas=(0.9, 0.95)),
        lr_scheduler=lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step / 4)),
        config=config_of({"zero": {"stage": stage}}),
    )[0]
    for step in range(5):
        if step == 2:
            engine.save_checkpoint(folder, client_state={"step": step, "rng_state": torch.get_rng_state()[:8].clone()})
            saved = snapshot(engine)
        tokens = torch.randint(16, (12, 9), generator=torch.Generator().manual_seed(step))
        tokens = tokens[dist.get_rank() :: dist.get_world_size()]
        logits = engine(tokens[:, :-1]).logits
        engine.backward(nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()))
        engine.step()
    return saved, snapshot(engine)


def serve(*jobs):
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as answers:
        for line in sys.stdin:
            name, ranks, arguments, file = json.loads(line)
            job = next(job for job in jobs if job.__name__ == name)

            def work(job=job, arguments=arguments, file=file):
                result = job(*arguments)
                if dist.get_rank() == 0:
                    torch.save(result, file)

            try:
                on_ranks(ranks, work)
                print("done", file=answers)
            except (
                torch.multiprocessing.ProcessRaisedException,
                torch.multiprocessing.ProcessExitedException,
            ) as error:
                print(error, flush=True)
                print("failed", file=answers)


if __name__ == "__main__":
    # Naming a class imports its code, which is then done once, before the ranks are forked.
    _ = transformers.LlamaForCausalLM
    serve(train_and_save, resume, train_language_model)
