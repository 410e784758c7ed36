"""Saves checkpoints with the installed Orbax, TensorStore and Flax. Usage: save_with_orbax.py FOLDER GROUP

Each case is a file or folder in FOLDER. expected.json there says what was handed to the library. It runs as a process
of its own, since JAX fixes its devices when it starts and does not survive a fork.
"""

# ruff: noqa: E402

import json
import os
import sys
from pathlib import Path
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=48"

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import tensorstore as ts
from flax import serialization
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from load_with_orbax import is_tensor, leaves, tensors

RANDOM = np.random.default_rng(0)
CONFIG = {"loss": float("nan"), "best": float("-inf"), "seed": 2**100, "note": 'a "NaN"', "sizes": [1, 2.5]}


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape, np.float32).astype(dtype)


def mesh_of(**axes):
    shape = tuple(axes.values())
    return Mesh(np.array(jax.devices()[: np.prod(shape)]).reshape(shape), tuple(axes))


def place(array, mesh, *spec):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*spec)))


def state():
    mesh = mesh_of(data=2, fsdp=3, tp=4)
    return {
        "embedding": place(normal(1206, 520), mesh, ("data", "fsdp"), "tp"),
        "stacked": place(normal(5, 66, 28, dtype=jnp.bfloat16), mesh, None, "fsdp", "tp"),
        "layers": [{"scale": place(normal(35), mesh), "zeros": place(np.zeros((6, 8), np.int8), mesh, "fsdp")}] * 12,
        "odd.key é?>": {"on/host": normal(7, 3, dtype=np.float16)},
        "count": place(np.int32(0), mesh),
        "plain": {"step": 2**40, "rate": 3e-4, "done": False, "run/name": "tiny", "nothing": None},
    }


def save(path, tree, save_args=None, **options):
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(path, tree, save_args=save_args)
    return tree


def small_chunks(path):
    tree = state()
    sizes = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=20_000), tree)
    return save(path, tree, sizes, use_zarr3=True, use_compression=False)


def manager_step(path):
    tree = state()
    with ocp.CheckpointManager(path) as manager:
        items = ocp.args.Composite(state=ocp.args.PyTreeSave(tree), config=ocp.args.JsonSave(CONFIG))
        manager.save(70, args=items, custom_metadata={"epoch": 3})
    return {"state": tree, "config": CONFIG, "custom_metadata": {"epoch": 3}}


def v1_step(path):
    items = {"model_params": state(), "config": {"width": 520}}
    ocp.v1.save_checkpointables(path, items, custom_metadata={"epoch": 4})
    return items | {"custom_metadata": {"epoch": 4}}


def v1_tree(path):
    tree = state()
    ocp.v1.save(path, tree)
    return {"state": tree}


def in_parts(path):
    first, second = {"a": normal(3)}, {"later": {"b": normal(2, 5)}}
    for part in (first, second):
        ocp.v1.partial.save(path, part)
    ocp.v1.partial.finalize(path)
    return {"state": first | second}


def rewritten(path, driver, metadata, **database):
    """An item whose array TensorStore has stored with settings that Orbax has no option for."""
    array = normal(37, 50, 9)
    array[:8, :20] = array[16:32, 40:] = 0
    save(path, {"w": array}, use_ocdbt=False, use_zarr3=driver == "zarr3")
    store = {"driver": "file", "path": f"{path}/w/"}
    if database:
        store = {"driver": "ocdbt", "base": f"file://{path}/", "path": "w/", "config": database}
    spec = {"driver": driver, "kvstore": store, "metadata": metadata}
    stored = ts.open(spec, create=True, delete_existing=True, dtype=ts.float32, shape=array.shape).result()
    stored.write(normal(*array.shape)).result()
    stored.write(array).result()
    flags = {"use_ocdbt": bool(database), "store_array_data_equal_to_fill_value": False}
    (path / "_METADATA").write_text(json.dumps(json.loads((path / "_METADATA").read_text()) | flags))
    return {"w": array}


def inner_chunks(path, index_location, endian, **database):
    codecs = [{"name": "bytes", "configuration": {"endian": endian}}, {"name": "zstd"}]
    inner = {"chunk_shape": [8, 10, 4], "codecs": codecs, "index_location": index_location}
    metadata = {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [16, 40, 8]}},
        "codecs": [{"name": "sharding_indexed", "configuration": inner}],
    }
    return rewritten(path, "zarr3", metadata, **database)


def unsharded_zarr3(path):
    grid = {"name": "regular", "configuration": {"chunk_shape": [8, 20, 5]}}
    return rewritten(path, "zarr3", {"chunk_grid": grid, "chunk_key_encoding": {"name": "v2"}})


def flax_file(path):
    tree = {"w": normal(3, 333, 7), "many": {f"b{i}": normal(i + 1) for i in range(20)}, "step": -70_000, "lr": 0.25}
    with mock.patch.object(serialization, "MAX_CHUNK_SIZE", 2000):
        path.write_bytes(serialization.to_bytes(tree))
    return tree


def flax_set(path):
    """As transformers shards a Flax model."""
    path.mkdir()
    parts = {f"flax_model-0000{i}-of-00002.msgpack": {f"layer{i}": {"kernel": normal(4, 5)}} for i in (1, 2)}
    for name, part in parts.items():
        (path / name).write_bytes(serialization.to_bytes(part))
    files = {f"{layer}/kernel": name for name, part in parts.items() for layer in part}
    (path / "flax_model.msgpack.index.json").write_text(json.dumps({"weight_map": files}))
    return {layer: weights for part in parts.values() for layer, weights in part.items()}


def large(path):
    """One chunk of 2 GiB, and more chunks side by side than there is memory to decode at once."""
    side_by_side = place(normal(2048, 48 * 1024), mesh_of(tp=48), None, "tp")
    return save(path, {"whole": normal(16384, 32768), "side_by_side": side_by_side}, use_zarr3=True)


GROUPS = {
    "usual": {
        "zarr2": lambda path: save(path, state()),
        "zarr3": lambda path: save(path, state(), use_zarr3=True),
        "zarr2-files": lambda path: save(path, state(), use_ocdbt=False),
        "zarr3-files": lambda path: save(path, state(), use_ocdbt=False, use_zarr3=True),
        "small-chunks": small_chunks,
        "manager": manager_step,
        "v1-step": v1_step,
        "v1-tree": v1_tree,
        "in-parts": in_parts,
        "inner-chunks": lambda path: inner_chunks(path, "start", "big"),
        "numbered-manifests": lambda path: inner_chunks(
            path, "end", "little", manifest_kind="numbered", max_decoded_node_bytes=100, compression=None
        ),
        "unsharded-zarr3": unsharded_zarr3,
        "blosc": lambda path: rewritten(path, "zarr", {}),
        "flax-file": flax_file,
        "flax-set": flax_set,
    },
    "large": {"large": large},
}


def main():
    folder = Path(sys.argv[1]).resolve()
    expected = {}
    for name, case in GROUPS[sys.argv[2]].items():
        tree = case(folder / name)
        values = {key: leaf for key, leaf in leaves(tree) if not is_tensor(leaf)}
        expected[name] = {"tensors": tensors(tree), "values": values}
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
