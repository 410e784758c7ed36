"""A usual FSDP2 loop trains a transformers model, saves `get_state_dict` with DCP, and resumes.

with trainer_process("fsdp_training.py") as fsdp:
    run = fsdp("train", ranks, folder_of_the_model, until, options)
"""

from pathlib import Path

import cpu_ranks

# isort: split
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

# Naming a class imports its code, which is then done once, before the ranks are forked.
BUILDER, _ = transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM

DEFAULTS = dict(
    load=None,  # A step to go on from.
    fresh=False,  # Load the weights and the step, but keep a new optimizer.
    save=None,  # A folder for the step.
    save_at=None,  # By default, the last step.
    roots="model,optimizer",  # Or "model,optim", "app", or "top" for the weights beside "optimizer".
    flatten=False,
    groups="one",  # Or "decay": no weight decay for vectors, which come second.
    frozen=None,  # A part of parameters' names.
    rates=None,  # The learning rate of each step from 0. By default it falls from `lr`.
    batches=None,  # For each step from 0, its samples of one token more than the model sees.
    clip=None,
    lr=1e-2,
    betas=(0.9, 0.95),
    eps=1e-8,
    weight_decay=0.1,
)


def sharded_model(folder, frozen):
    """With the weights in `folder`, if it has any."""
    torch.manual_seed(0)
    model = BUILDER.from_config(transformers.AutoConfig.from_pretrained(folder), experts_implementation="eager")
    if any(Path(folder).glob("*.safetensors")):
        # On these ranks, `from_pretrained` leaves RoPE's frequencies uninitialised.
        model.load_state_dict(BUILDER.from_pretrained(folder).state_dict())
    model.float()
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not frozen or frozen not in name)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model.train(), mesh=mesh)


def optimizer_for(model, options):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [dict(params=trained)]
    if options["groups"] == "decay":
        groups = [
            dict(params=[parameter for parameter in trained if parameter.ndim > 1]),
            dict(params=[parameter for parameter in trained if parameter.ndim == 1], weight_decay=0.0),
        ]
    settings = {key: options[key] for key in ("lr", "eps", "weight_decay")}
    optimizer = torch.optim.AdamW(groups, betas=tuple(options["betas"]), **settings)
    rates = options["rates"]

    def factor(step):
        return rates[min(step, len(rates) - 1)] / options["lr"] if rates else 1 / (1 + step / 4)

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def arranged(weights, optimizer, roots):
    if roots == "top":
        return weights | {"optimizer": optimizer}
    if roots == "app":
        return {"app": {"model": weights, "optim": optimizer}}
    return dict(zip(roots.split(","), (weights, optimizer), strict=True))


class Loop:
    def __init__(self, folder, options):
        self.options, self.step = options, 0
        self.model = sharded_model(folder, options["frozen"])
        self.optimizer, self.scheduler = optimizer_for(self.model, options)
        self.how = StateDictOptions(flatten_optimizer_state_dict=options["flatten"])

    def state(self):
        weights, optimizer = get_state_dict(self.model, self.optimizer, options=self.how)
        progress = {"lr_scheduler": self.scheduler.state_dict(), "step": self.step}
        return arranged(weights, optimizer, self.options["roots"]) | progress, weights, optimizer

    def load(self, path):
        state, weights, optimizer = self.state()
        dcp.load(state, checkpoint_id=path)
        set_state_dict(
            self.model, self.optimizer, model_state_dict=weights, optim_state_dict=optimizer, options=self.how
        )
        self.scheduler.load_state_dict(state["lr_scheduler"])
        self.step = state["step"]
        if self.options["fresh"]:
            self.optimizer.state.clear()

    def own_samples(self):
        if self.options["batches"]:
            batch = torch.tensor(self.options["batches"][self.step])
        else:
            batch = torch.randint(16, (12, 9), generator=torch.Generator().manual_seed(self.step))
        return batch[dist.get_rank() :: dist.get_world_size()]

    def take_step(self):
        tokens = self.own_samples()
        logits = self.model(tokens[:, :-1]).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        if self.options["clip"]:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.options["clip"])
        self.optimizer.step()
        self.scheduler.step()
        self.optimizer.zero_grad()
        self.step += 1

    @torch.no_grad()
    def snapshot(self):
        kinds = dict(weights={}, exp_avg={}, exp_avg_sq={})
        for name, parameter in self.model.named_parameters():
            state = {"weights": parameter} | self.optimizer.state.get(parameter, {})
            for kind in (kind for kind in kinds if kind in state):
                kinds[kind][name] = state[kind].full_tensor().clone()
        return kinds


def train(folder, until, options=None):
    """Returns the snapshots "loaded", "saved" and "final", "step" as it was loaded, and each step's "lr"."""
    options = DEFAULTS | (options or {})
    loop = Loop(folder, options)
    if options["load"]:
        loop.load(options["load"])
    run = dict(step=loop.step, lr=[], loaded=loop.snapshot())
    while True:
        if options["save"] and loop.step == (options["save_at"] or until):
            dcp.save(loop.state()[0], checkpoint_id=options["save"])
            run["saved"] = loop.snapshot()
        if loop.step >= until:
            return run | {"final": loop.snapshot()}
        run["lr"].append(loop.optimizer.param_groups[0]["lr"])
        loop.take_step()


if __name__ == "__main__":
    cpu_ranks.serve(train)
