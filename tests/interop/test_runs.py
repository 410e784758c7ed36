"""Runs that the real trainers wrote: we go on from the step that they would."""

import json

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from load_with_torch import describe
from support import ROOT, listing, shardwright

pytestmark = pytest.mark.filterwarnings("ignore")


def resumed(run, *options):
    return shardwright("resume", run, *options).stdout.rstrip("\n")


def described(tensors):
    return {name: describe(tensor) for name, tensor in tensors.items()}


def trainer_for(run, steps):
    model = LlamaForCausalLM(LlamaConfig.from_pretrained(ROOT / "examples/tiny-llama"))
    tokens = torch.arange(8)
    settings = TrainingArguments(run, max_steps=steps, save_steps=4, use_cpu=True, report_to=[], disable_tqdm=True)
    return Trainer(model, settings, train_dataset=[{"input_ids": tokens, "labels": tokens}] * 8)


def test_a_transformers_run_goes_on_from_the_step_that_we_choose(tmp_path):
    trainer_for(tmp_path, 12).train()
    steps = json.loads(shardwright("steps", tmp_path, "--check", "--json").stdout)["steps"]
    assert [(step["step"], step["state"]) for step in steps] == [(4, "finished"), (8, "finished"), (12, "finished")]
    assert resumed(tmp_path, "--deep") == get_last_checkpoint(tmp_path)
    state = torch.load(tmp_path / "checkpoint-12/optimizer.pt")["state"]
    moments = {f"optimizer.state.{index}.{name}": tensor for index in state for name, tensor in state[index].items()}
    assert listing(tmp_path)["tensors"] == described(load_file(tmp_path / "checkpoint-12/model.safetensors") | moments)

    # transformers still takes a step whose optimizer was cut short, and then fails on it.
    optimizer = tmp_path / "checkpoint-12/optimizer.pt"
    optimizer.write_bytes(optimizer.read_bytes()[:-100])
    with pytest.raises((RuntimeError, OSError)):
        trainer_for(tmp_path, 13).train(resume_from_checkpoint=True)
    assert resumed(tmp_path) == str(tmp_path / "checkpoint-8")
    trainer = trainer_for(tmp_path, 13)
    trainer.train(resume_from_checkpoint=resumed(tmp_path))

    trainer.save_model()
    assert listing(tmp_path)["path"] == str(tmp_path)
    assert resumed(tmp_path) == get_last_checkpoint(tmp_path)


def test_a_dcp_save_that_fails_before_its_commit_is_passed_over(tmp_path):
    class Interrupted(dcp.FileSystemWriter):
        def finish(self, *_arguments, **_keywords):
            raise OSError

    states = {step: {"weight": torch.full((4, 4), float(step))} for step in (9, 10, 11)}
    for step in (9, 10):
        dcp.save(states[step], checkpoint_id=tmp_path / f"step-{step}")
    with pytest.raises(dcp.CheckpointException):
        dcp.save(states[11], storage_writer=Interrupted(tmp_path / "step-11"))
    assert list((tmp_path / "step-11").glob("*.distcp"))
    assert resumed(tmp_path, "--deep") == str(tmp_path / "step-10")
    assert listing(tmp_path)["tensors"] == described(states[10])
