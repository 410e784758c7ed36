"""The real trainers run, and are started again to see which files they open. We must go on from the same step."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import ROOT, convert, shardwright

sys.path.insert(0, str(ROOT / "tests/fixtures/make"))

from trainers import CASES  # noqa: E402

pytestmark = pytest.mark.full

# verl reads this to find its step.
TRACKER = "latest_checkpointed_iteration.txt"


@dataclass
class Trained:
    folder: Path
    reads: list[Path]  # Relative to the folder, and without the tracker.

    @property
    def step(self):
        return Path("run", *self.reads[0].parts[1 : 3 if self.reads[0].parts[1] == "checkpoints" else 2])


def run_trainer(*arguments):
    command = [sys.executable, ROOT / "tests/fixtures/make/make_trainers.py", *arguments]
    environment = os.environ | {"PYTHONPATH": os.environ["SHARDWRIGHT_SITE_TRAINERS"]}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=900)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module", params=CASES)
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    run_trainer(folder, request.param)
    reads = json.loads((folder / request.param / "expected.json").read_text())["reads"]
    return Trained(folder / request.param, [Path("run", name) for name in reads if name != TRACKER])


def resumed(folder, *options):
    return Path(shardwright("resume", folder / "run", *options).stdout.rstrip("\n")).resolve()


def test_we_name_the_step_that_the_trainer_takes(trained):
    assert all(file.is_relative_to(trained.step) for file in trained.reads)
    assert resumed(trained.folder, "--deep") == (trained.folder / trained.step).resolve()
    shardwright("validate", trained.folder / trained.step, "--strict")


@pytest.mark.parametrize("fault", ["deleted", "cut short"])
def test_a_step_is_passed_over_without_any_file_that_the_trainer_reads(trained, fault, tmp_path):
    copy = shutil.copytree(trained.folder, tmp_path / "copy", symlinks=True)
    step, missed = (copy / trained.step).resolve(), []
    for name in trained.reads:
        # Trainer reads the config only if it is there, to compare releases.
        if fault == "deleted" and name.name == "config.json":
            continue
        content = (copy / name).read_bytes()
        if fault == "deleted":
            (copy / name).unlink()
        else:
            (copy / name).write_bytes(content[: len(content) // 2])
        try:
            shardwright("validate", step, status=1 if step.exists() else 2)
            assert resumed(copy) != step, "resume takes it"
        except AssertionError as failure:
            missed.append(f"{name}: {failure}")
        (copy / name).write_bytes(content)
    assert not missed


def test_transformers_loads_the_trained_weights(trained, tmp_path):
    step = trained.folder / trained.step
    has_assets = any(step.rglob("tokenizer.json"))
    convert(step, tmp_path / "hf", "--to", "hf", *([] if has_assets else ["--hf-assets", trained.folder / "assets"]))
    model, problems = AutoModelForCausalLM.from_pretrained(tmp_path / "hf", output_loading_info=True)
    assert not any(problems.values())
    wanted = load_file(trained.folder / "trained.safetensors")
    torch.testing.assert_close(model.state_dict(), wanted, rtol=0, atol=0, check_dtype=False)
    assert AutoTokenizer.from_pretrained(tmp_path / "hf").tokenize("a b") == ["a", "b"]


@pytest.mark.parametrize(
    ("case", "step", "options"),
    [
        ("trainer-plain", "checkpoint-5", ["--max-file-size", "1kB"]),
        ("trainer-fsdp", "checkpoint-5", ["--layout", "fsdp=3"]),
        ("trainer-deepspeed", "checkpoint-5", []),
        ("accelerate-fsdp", "checkpoints/checkpoint_9", ["--layout", "fsdp=1"]),
        ("lightning-plain", "epoch=0-step=5.ckpt", []),
        ("lightning-sharded", "epoch=0-step=5.ckpt", ["--layout", "fsdp=3"]),
    ],
)
def test_the_trainer_goes_on_from_our_step_as_from_its_own(case, step, options, tmp_path):
    source = ROOT / "tests/fixtures/trainers" / case / "run" / step
    theirs, ours = (tmp_path / side / "run" / ("last.ckpt" if "lightning" in case else step) for side in "ab")
    theirs.parent.mkdir(parents=True)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, theirs)
    convert(source, ours, *options)
    run_trainer("--go-on", case, tmp_path / "a", tmp_path / "b")
    wanted, found = (load_file(tmp_path / side / "restored.safetensors") for side in "ab")
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    if case.startswith("trainer"):  # The others do not go on with the same samples as a run without a break.
        torch.testing.assert_close(found, load_file(ROOT / "tests/fixtures/trainers" / case / "trained.safetensors"))
