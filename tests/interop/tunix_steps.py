"""Restores the latest step of a run with Tunix, onto a 4×2 mesh, and prints what arrived. Usage: tunix_steps.py RUN"""

import json
import sys

# First, because it sets up the CPU devices.
from restore_with_orbax import mesh_of, placed, tunix_manager

# isort: split

import optax
from flax import nnx

from load_with_orbax import leaves


class TwoLayers(nnx.Module):
    def __init__(self):
        self.w1 = nnx.Linear(32, 40, rngs=nnx.Rngs(0))
        self.w2 = nnx.Linear(40, 32, rngs=nnx.Rngs(0))


def main(run):
    model, _ = placed(TwoLayers(), mesh_of(fsdp=4, tp=2))
    optimizer = nnx.Optimizer(model, optax.inject_hyperparams(optax.adamw)(learning_rate=1e-3), wrt=nnx.Param)
    manager = tunix_manager(run)
    step, metadata = manager.maybe_restore(model, optimizer)
    manager.close()
    states = {"model": nnx.state(model), "optimizer": nnx.state(optimizer, nnx.optimizer.OptState)}
    arrays = {item: {name: a.tolist() for name, a in leaves(nnx.to_pure_dict(state))} for item, state in states.items()}
    shard = model.w1.kernel[...].addressable_shards[0].data.shape
    json.dump({"step": step, "metadata": metadata, "shard": shard} | arrays, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
