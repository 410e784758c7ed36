"""Restores with the installed Orbax and Tunix, on eight CPU devices. Usage: restore_with_orbax.py < REQUESTS

Standard input is a JSON object from names to lists of a function here and its arguments. Standard output has what each
returned, or its traceback. One process serves them all, since JAX takes seconds to start.
"""

# ruff: noqa: E402

import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from load_with_orbax import is_tensor, leaves, restore, tensors


def mesh_of(**axes):
    shape = tuple(axes.values())
    return Mesh(np.array(jax.devices()[: np.prod(shape)]).reshape(shape), tuple(axes))


def described(tree):
    values = {name: repr(leaf) for name, leaf in leaves(tree) if not is_tensor(leaf)}
    kinds = {name: f"{type(leaf).__name__} of {leaf.dtype}" for name, leaf in leaves(tree) if is_tensor(leaf)}
    return {"tensors": tensors(tree), "values": values, "kinds": kinds, "structure": str(jax.tree.structure(tree))}


def as_saved(folder):
    """An item or the trees of a step, as their own files say."""
    jax.config.update("jax_enable_x64", True)
    try:
        return described(restore(Path(folder), on_devices=True))
    finally:
        jax.config.update("jax_enable_x64", False)


def onto_another_mesh(folder):
    """An item, with each array cut in two along its last axis where that divides."""
    mesh = mesh_of(x=4, y=2)

    def target(leaf):
        spec = [None] * (len(leaf.shape) - 1) + ["y"] if leaf.shape and leaf.shape[-1] % 2 == 0 else []
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, PartitionSpec(*spec)))

    with ocp.StandardCheckpointer() as checkpointer:
        tree = checkpointer.metadata(folder).item_metadata.tree
        return described(checkpointer.restore(folder, jax.tree.map(target, tree)))


def with_manager(run):
    with ocp.CheckpointManager(run) as manager:
        step = manager.latest_step()
        return described(dict(manager.restore(step))) | {"custom": manager.metadata(step).custom_metadata}


def with_v1(step):
    return described(ocp.v1.load_checkpointables(step))


def tunix_manager(run):
    # The package's __init__ imports every trainer and model, with dozens of libraries that the manager does not use.
    sys.modules.setdefault("tunix", importlib.util.module_from_spec(importlib.util.find_spec("tunix")))
    return importlib.import_module("tunix.sft.checkpoint_manager").CheckpointManager(run)


class Model(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.List([nnx.Linear(8, 16, rngs=rngs), nnx.Linear(16, 8, rngs=rngs)])
        self.dropout = nnx.Dropout(0.1, rngs=rngs)


def placed(model, mesh):
    def place(array):
        return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*mesh.axis_names[: array.ndim])))

    nnx.update(model, jax.tree.map(place, nnx.state(model)))
    return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)


def trainer_state(model, optimizer):
    states = {"model_params": nnx.state(model), "optimizer_state": nnx.state(optimizer, nnx.optimizer.OptState)}
    return described({item: nnx.to_pure_dict(state) for item, state in states.items()})


def save_with_tunix(run):
    model, optimizer = placed(Model(nnx.Rngs(1)), mesh_of(fsdp=2, tp=2))
    optimizer.update(model, nnx.state(model, nnx.Param))
    manager = tunix_manager(run)
    manager.save(3, model, optimizer, force=True, custom_metadata={"epoch": 1, "sizes": [1, 2.5]})
    manager.close()
    return trainer_state(model, optimizer)


def with_tunix(run, has_dropout=True):
    model = Model(nnx.Rngs(2))
    if not has_dropout:
        del model.dropout
    model, optimizer = placed(model, mesh_of(fsdp=4, tp=2))
    manager = tunix_manager(run)
    step, custom = manager.maybe_restore(model, optimizer)
    manager.close()
    return trainer_state(model, optimizer) | {"step": step, "custom": custom}


def main():
    results = {}
    for name, (function, *arguments) in json.load(sys.stdin).items():
        try:
            results[name] = globals()[function](*arguments)
        except Exception:
            results[name] = {"failure": traceback.format_exc()}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
