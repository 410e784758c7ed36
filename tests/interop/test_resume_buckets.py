"""Megatron resumes, in another layout, what we make of its default save: the buckets of `dp_reshardable`."""

import json
import re

import pytest

from load_with_torch import describe
from resume_judge import ACROSS_FRAMEWORKS, assert_resumed, assert_same_moments
from support import convert, listing, shardwright
from trainer_process import trainer_process

pytestmark = pytest.mark.full
# No size is a multiple of 64, so the buckets have gaps.
MODEL = """--use-distributed-optimizer --hidden-size 24 --ffn-hidden-size 20 --num-attention-heads 4 --vocab-size 17
    --make-vocab-size-divisible-by 10 --position-embedding-type rope --max-position-embeddings 16 --no-save-rng"""
LLAMA = f"{MODEL} --normalization RMSNorm --swiglu --disable-bias-linear"
UNTIED = "--untie-embeddings-and-output-weights"
TP, PP, EP = (f"--{axis}-model-parallel-size 2" for axis in ("tensor", "pipeline", "expert"))
VPP = f"{PP} --num-layers-per-virtual-pipeline-stage 1"
BY_PARAMETER = "--dist-ckpt-optim-fully-reshardable"
SMALL_BUCKETS = "--overlap-grad-reduce --ddp-bucket-size 1500"
LATENT = (
    "--multi-latent-attention --q-lora-rank 24 --kv-lora-rank 24 --qk-head-dim 4 --qk-pos-emb-head-dim 4 --v-head-dim 4"
)
MAMBA = """--mamba-state-dim 4 --mamba-head-dim 4 --mamba-num-groups 2 --mamba-num-heads 4
    --spec megatron.core.models.hybrid.hybrid_layer_specs hybrid_stack_spec"""
DELTA_NET = """--experimental-attention-variant gated_delta_net --linear-attention-freq 2 --linear-key-head-dim 4
    --linear-value-head-dim 4 --linear-num-key-heads 2 --linear-num-value-heads 4"""
# Ranks, flags, and the parameters that are frozen.
MODELS = {
    "tied": (4, f"{LLAMA} --num-layers 4 --qk-layernorm --add-qkv-bias {VPP} {SMALL_BUCKETS}", None),
    "experts": (
        4,
        f"{LLAMA} {UNTIED} --num-layers 2 --num-experts 4 --moe-shared-expert-intermediate-size 20 {EP} {PP}",
        None,
    ),
    "cut-experts": (4, f"{LLAMA} --num-layers 1 --num-experts 4 {TP} {EP} --sequence-parallel", None),
    "local-gpt": (3, f"{MODEL} --num-layers 2 --transformer-impl local --global-batch-size 3", None),
    "latent": (2, f"{LLAMA} {UNTIED} --num-layers 2 {LATENT} --qk-layernorm --mtp-num-layers 1 {PP}", None),
    "mamba": (2, f"{LLAMA} {UNTIED} --hybrid-layer-pattern M*M- {MAMBA} {TP}", None),
    "delta-net": (2, f"{LLAMA} {UNTIED} --num-layers 2 {DELTA_NET} {TP}", None),
    "frozen": (2, f"{LLAMA} {UNTIED} --num-layers 2 {TP}", r"embedding|layers\.0\.|linear_proj"),
}


@pytest.fixture(scope="module")
def train():
    with trainer_process("megatron_training.py") as megatron:
        yield lambda ranks, flags, until, **options: megatron("train", ranks, flags, until, options)


def resume(train, ranks, flags, folder):
    run = train(ranks, f"{flags} --load {folder} --seed 7", 6)
    assert (run["iteration"], run["samples"]) == (3, 12)
    return run


def state_in(snapshot):
    return {
        f"optimizer.state.{kind}.{name}": describe(tensor)
        for kind in ("param", "exp_avg", "exp_avg_sq")
        for name, tensor in snapshot[kind].items()
    }


@pytest.mark.parametrize("model", MODELS)
def test_buckets_are_what_megatron_has_by_parameter(model, train, tmp_path):
    """At this rate all norms still round to 1, so their values cannot tell them apart."""
    ranks, flags, frozen = MODELS[model]
    options = {"frozen": frozen} if frozen else {}
    saved = train(ranks, f"{flags} --bf16 --lr 1e-4 --save {tmp_path / 'run'}", 3, **options)["final"]
    convert(tmp_path / "run", tmp_path / "out", "--layout", "tp=1")
    found = {name: one for name, one in listing(tmp_path / "run")["tensors"].items() if "optimizer.state" in name}
    wanted = state_in(saved)
    if frozen:  # Megatron has nothing where we fill a stack's frozen layers.
        assert found.keys() == wanted.keys()
        wanted = {name: one for name, one in wanted.items() if ".param.decoder.layers." not in name}
    assert {name: found.get(name) for name in wanted} == wanted
    checks = json.loads(shardwright("validate", tmp_path / "run", "--json").stdout)["checks"]
    assert [check["status"] for check in checks if check["name"] == "masters"] == ["pass"]
    shardwright("stats", tmp_path / "run")


def test_master_weights_resume_as_from_megatrons_own_save(train, tmp_path):
    job = f"{LLAMA} --num-layers 4 --qk-layernorm --bf16"
    saved = train(4, f"{job} {TP} {PP} --save {tmp_path / 'buckets'}", 3)["final"]
    train(4, f"{job} {TP} {PP} {BY_PARAMETER} --save {tmp_path / 'own'}", 3)
    shardwright("diff", tmp_path / "buckets", tmp_path / "own", "--tensors-only")
    for layout, flags in {"dp=2": "", "pp=2,vpp=2": VPP}.items():
        convert(tmp_path / "buckets", tmp_path / layout, "--layout", layout)
        own = resume(train, 2, f"{job} {flags}", tmp_path / "own")
        control = resume(train, 2, f"{job} {flags} --no-load-optim", tmp_path / layout)
        assert_resumed(resume(train, 2, f"{job} {flags}", tmp_path / layout), saved, own["final"], control)


@pytest.mark.parametrize(
    ("before", "layout", "after"),
    [((2, EP), "tp=1", (1, "")), ((1, ""), "dp=2,ep=2", (2, EP))],
    ids=["fewer", "more"],
)
def test_experts_resume_on_other_ranks(before, layout, after, train, tmp_path):
    """Megatron cannot resume its own save so, since experts have an optimizer of their own only if ep > 1."""
    job = f"{LLAMA} {UNTIED} --num-layers 2 --num-experts 4"
    saved = train(before[0], f"{job} {before[1]} --save {tmp_path / 'buckets'}", 3)["final"]
    unbroken = train(before[0], f"{job} {before[1]}", 6)["final"]
    convert(tmp_path / "buckets", tmp_path / "out", "--layout", layout)
    control = resume(train, after[0], f"{job} {after[1]} --no-load-optim", tmp_path / "out")
    resumed = resume(train, after[0], f"{job} {after[1]}", tmp_path / "out")
    assert_resumed(resumed, saved, unbroken, control, ACROSS_FRAMEWORKS)


def test_a_job_with_frozen_layers_resumes(train, tmp_path):
    job, frozen = f"{LLAMA} {UNTIED} --num-layers 2 --bf16", MODELS["frozen"][2]
    saved = train(2, f"{job} {TP} --save {tmp_path / 'buckets'}", 3, frozen=frozen)["final"]
    report = convert(tmp_path / "buckets", tmp_path / "out", "--layout", "tp=1")
    [warning] = [found for found in report["diagnostics"] if found["severity"] == "warning"]
    flag = re.search(r"--[\w-]+", warning["text"])[0]
    assert_same_moments(train(1, f"{job} {flag} --load {tmp_path / 'out'}", 3, frozen=frozen)["loaded"], saved)
