"""Trainer, accelerate and verl go on from our step on other ranks as if they had never stopped."""

import functools
import json
import os

import pytest

from parameter_orders import models_of, tree_of
from resume_judge import ACROSS_FRAMEWORKS, assert_resumed
from support import ROOT, convert, shardwright
from tiny_models import FAMILIES
from trainer_process import trainer_process

pytestmark = pytest.mark.full

SHARDED, GATHERED = dict(fsdp="SHARDED_STATE_DICT"), dict(fsdp="FULL_STATE_DICT")
TIED, EXPERTS = dict(model="tied"), dict(model="experts")


@pytest.fixture(scope="module")
def job():
    with trainer_process("step_jobs.py", os.environ["SHARDWRIGHT_SITE_TRAINERS"]) as call:
        yield call


@pytest.fixture(scope="module")
def trained(job, tmp_path_factory):
    """Gives the folder that a job saved to, its unbroken run, and its own resume with a fresh optimizer."""

    @functools.cache
    def once(name, ranks, text):
        folder, options = tmp_path_factory.mktemp(name), json.loads(text)
        unbroken = job(name, ranks, folder, options)
        step = folder / "checkpoint-3" if name == "trainer" else folder
        return step, unbroken, job(name, ranks, folder, options | dict(resume=str(step), fresh=True))

    return lambda name, ranks, options: once(name, ranks, json.dumps(options))


def assert_goes_on(job, name, source, step, ranks, options):
    _, unbroken, control = source
    shardwright("validate", step)
    resumed = job(name, ranks, step, options | dict(resume=str(step)))
    assert_resumed(resumed, unbroken["saved"], unbroken["final"], control, ACROSS_FRAMEWORKS)


@pytest.mark.parametrize(
    ("name", "saved", "layout", "loading"),
    [
        ("trainer", TIED, "dp=1", TIED),
        ("trainer", TIED, "fsdp=3", TIED | SHARDED),
        ("trainer", EXPERTS, "fsdp=2", EXPERTS | SHARDED),
        ("trainer", SHARDED, "fsdp=3", SHARDED),
        ("trainer", SHARDED, "dp=3", {}),
        ("trainer", GATHERED, "fsdp=3", GATHERED),
        ("trainer", GATHERED, "dp=1", {}),
        ("trainer", dict(zero=2), "dp=3", dict(zero=2)),
        ("trainer", dict(zero=3), "dp=1", dict(zero=3)),
        ("accelerate", {}, "dp=3", {}),
        ("accelerate", {}, "fsdp=3", SHARDED),
        ("accelerate", SHARDED, "dp=1", {}),
    ],
    ids=str,
)
def test_a_step_of_two_ranks_resumes_on_others(job, trained, name, saved, layout, loading, tmp_path):
    source = trained(name, 2, saved)
    convert(source[0], tmp_path / "step", "--to", "trainer", "--layout", layout)
    assert_goes_on(job, name, source, tmp_path / "step", int(layout.partition("=")[2]), loading)


def test_the_way_back_from_a_dcp_has_integer_keys(job, trained, tmp_path):
    source = trained("trainer", 2, TIED)
    convert(source[0], tmp_path / "dcp", "--to", "dcp")
    convert(tmp_path / "dcp", tmp_path / "step", "--to", "trainer", "--layout", "dp=1")
    assert_goes_on(job, "trainer", source, tmp_path / "step", 1, TIED)


PPO = dict(strategy="fsdp2", critic=True)
FIRST_FSDP = dict(strategy="fsdp", critic=True) | TIED


@pytest.mark.parametrize(
    ("saved", "layout", "ranks", "changes"),
    [
        (PPO, "fsdp=3", 3, {}),
        (PPO, "fsdp=1", 1, {}),
        (PPO, "dp=2,fsdp=2", 4, dict(replicas=2)),
        (dict(strategy="fsdp2", workers=1), "fsdp=3", 3, {}),
        (FIRST_FSDP, "fsdp=3", 3, {}),
        (FIRST_FSDP, "fsdp=1", 1, {}),
        (dict(strategy="fsdp without a mesh"), "fsdp=3", 3, {}),
    ],
    ids=str,
)
def test_verl_resumes_a_step_of_two_ranks_on_others(job, trained, saved, layout, ranks, changes, tmp_path):
    source = trained("verl", 2, saved)
    convert(source[0], tmp_path / "run", "--to", "verl", "--layout", layout)
    assert_goes_on(job, "verl", source, tmp_path / "run", ranks, saved | changes)


MEGATRON = """--num-layers 2 --hidden-size 8 --ffn-hidden-size 12 --num-attention-heads 2 --vocab-size 16
    --make-vocab-size-divisible-by 8 --max-position-embeddings 16 --normalization RMSNorm --swiglu --disable-bias-linear
    --position-embedding-type rope --untie-embeddings-and-output-weights --use-distributed-optimizer"""


def test_verl_resumes_a_megatron_step_in_another_layout(tmp_path):
    with trainer_process("verl_megatron_jobs.py", os.environ["SHARDWRIGHT_SITE_TRAINERS"]) as megatron:
        flags = f"{MEGATRON} --tensor-model-parallel-size 2"
        saved = megatron("train", 2, flags, tmp_path / "theirs", {})["final"]
        own = megatron("train", 2, flags, tmp_path / "theirs", dict(resume=True))["final"]
        control = megatron("train", 2, flags, tmp_path / "theirs", dict(resume=True, fresh=True))
        # The weights are loaded apart, as the warning has it, once the optimizer is fully reshardable.
        for layout, ranks, divided, loads in [
            ("tp=2,dp=2", 4, flags, {}),
            (
                "pp=2",
                2,
                f"{MEGATRON} --pipeline-model-parallel-size 2",
                dict(loads=[["model"], ["optimizer", "extra"]]),
            ),
        ]:
            convert(tmp_path / "theirs", tmp_path / layout, "--to", "verl", "--layout", layout)
            resumed = megatron("train", ranks, divided, tmp_path / layout, dict(resume=True) | loads)
            assert_resumed(resumed, saved, own, control, ACROSS_FRAMEWORKS)


def test_the_orders_of_parameters_are_those_of_transformers():
    table = json.loads((ROOT / "converters/model/parameter_orders.json").read_text())
    wanted = {model_type: json.dumps(tree_of(models_of(model_type))) for model_type in FAMILIES}
    assert {model_type: json.dumps(row["is"]) for row in table for model_type in row["of"]} == wanted
