"""Trainers that do not train on a CPU save and load steps with their own code. We must go on from the same one."""

import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock, patch

import jax
import optax
import pytest
from etils import epath
from flax.training.train_state import TrainState

from small_models import TOKENS, save_model
from support import shardwright
from trainer_process import trainer_process

pytestmark = pytest.mark.full


def resumed(run):
    return Path(shardwright("resume", run, "--deep").stdout.rstrip("\n"))


def assert_we_need_what_it_needs(trainer, run, go_on):
    """`go_on` loads the run's latest step as the trainer does, and returns its folder."""
    step = Path(go_on())
    assert resumed(run) == step
    assert f"\n{trainer} · 2 steps" in shardwright("steps", run, "--check").stdout
    shardwright("validate", step, "--strict")
    needed, missed = [], []
    for file in sorted(path for path in step.rglob("*") if path.is_file()):
        content = file.read_bytes()
        for fault in ("cut short", "deleted"):
            file.write_bytes(content[: len(content) // 2]) if fault == "cut short" else file.unlink()
            try:
                go_on()
            except Exception:
                needed.append(file)
                try:
                    shardwright("validate", step, status=1)
                    assert resumed(run) != step, "resume takes it"
                except AssertionError as failure:
                    missed.append(f"{file.relative_to(step)} {fault}: {failure}")
        file.write_bytes(content)
    assert needed
    assert not missed


def test_we_go_on_from_the_step_that_bridge_takes(tmp_path):
    model, run = save_model("llama", tmp_path / "hf"), tmp_path / "run"
    with trainer_process("bridge_steps.py", os.environ["SHARDWRIGHT_SITE_BRIDGE"]) as bridge:
        for step in (5, 10):
            bridge("save_step", 1, model, run, step)
        assert_we_need_what_it_needs("megatron-bridge", run, lambda: bridge("go_on", 1, run, TOKENS))


@pytest.fixture
def maxtext():
    """Its module for checkpoints, with stand-ins for the rest of MaxText."""

    def load(name):
        file = importlib.metadata.distribution("maxtext").locate_file(f"maxtext/{name}.py")
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, file))
        module.__loader__.exec_module(module)
        return module

    packages = ["checkpoint_conversion.utils", "common", "common.goodput", "input_pipeline", "layers", "utils"]
    stand_ins = {f"maxtext.{name}": MagicMock() for name in [*packages, "trainers.diloco.utils"]}
    common, utils = stand_ins["maxtext.common"], stand_ins["maxtext.utils"]
    common.checkpoint_context, utils.globals = load("common/checkpoint_context"), load("utils/globals")
    for name in ("CheckpointManager", "ReplicatorCheckpointManager"):
        setattr(common.emergency_checkpointing, name, type(name, (), {}))
    stand_ins["maxtext.input_pipeline"].multihost_dataloading.MultiHostDataLoadIterator = type("Iterator", (), {})
    common.train_state_nnx.TrainStateNNX = type("State", (), {})
    common.snapshotting.should_restore_snapshot.return_value = False
    utils.gcs_utils.mkdir_and_check_permissions = epath.Path
    with patch.dict(sys.modules, stand_ins):
        yield load("common/checkpointing")


def test_we_go_on_from_the_step_that_maxtext_takes(maxtext, tmp_path):
    weights = {"params": {"token_embedder": {"embedding": jax.random.normal(jax.random.key(0), (64, 32))}}}
    state = TrainState.create(apply_fn=None, params=weights, tx=optax.adamw(0.01)).apply_gradients(grads=weights)
    state = jax.tree.map(jax.numpy.asarray, state)

    def manager():
        return maxtext.create_orbax_checkpoint_manager(str(tmp_path), True, False, 5)

    def go_on():
        latest = manager()
        restored, _ = maxtext.load_state_if_possible(latest, None, "", "", 1, state)
        assert restored["items"].step == 1
        return tmp_path / str(maxtext.latest_step(latest))

    for step in (5, 10):
        assert maxtext.save_checkpoint(manager(), step, state)
    assert_we_need_what_it_needs("maxtext", tmp_path, go_on)
