"""Megatron resumes what we make of the optimizer in its mp_rank files, and in the saves of Megatron-FSDP."""

import pytest
import torch

from resume_judge import ACROSS_FRAMEWORKS, assert_resumed, assert_same_moments
from support import convert, listing
from trainer_process import trainer_process

pytestmark = pytest.mark.full
# No size is a multiple of 64, so the buffers have gaps.
MODEL = """--hidden-size 12 --ffn-hidden-size 10 --num-attention-heads 2 --normalization RMSNorm --swiglu
    --position-embedding-type rope --max-position-embeddings 16 --vocab-size 17 --make-vocab-size-divisible-by 10"""
DENSE = f"{MODEL} --num-layers 4 --qk-layernorm"
EXPERTS = f"{MODEL} --num-layers 2 --num-experts 4 --disable-bias-linear --untie-embeddings-and-output-weights"
LOCAL = "--transformer-impl local"
DISTRIBUTED = "--use-distributed-optimizer"
FSDP = (
    f"{DISTRIBUTED} --use-megatron-fsdp --ckpt-format fsdp_dtensor --data-parallel-sharding-strategy optim_grads_params"
)
TP, PP, EP = (f"--{axis}-model-parallel-size 2" for axis in ("tensor", "pipeline", "expert"))
TARGETS = {"megatron-dist": "--ckpt-format torch_dist", "megatron-legacy": "--ckpt-format torch"}


@pytest.fixture(scope="module")
def train():
    with trainer_process("megatron_training.py") as megatron:
        yield lambda ranks, flags, until, **options: megatron("train", ranks, flags, until, options)


def resume(train, ranks, flags, folder):
    run = train(ranks, f"{flags} --load {folder} --no-load-rng --seed 7", 6)
    assert (run["iteration"], run["samples"]) == (3, 12)
    return run


@pytest.mark.parametrize(
    ("job", "before", "layout", "after"),
    [
        (f"{DENSE} {DISTRIBUTED}", TP, "pp=2,vpp=2", f"{PP} --num-layers-per-virtual-pipeline-stage 1"),
        (f"{DENSE} {LOCAL}", f"{PP} --num-layers-per-virtual-pipeline-stage 1", "tp=2", TP),
    ],
    ids=["distributed", "plain"],
)
def test_master_weights_resume_as_from_megatrons_own_save(job, before, layout, after, train, tmp_path):
    job += " --bf16"
    by_parameter = "--ckpt-format torch_dist --dist-ckpt-optim-fully-reshardable"
    saved = train(2, f"{job} {before} --ckpt-format torch --save {tmp_path / 'ranks'}", 3)["final"]
    train(2, f"{job} {before} {by_parameter} --save {tmp_path / 'own'}", 3)
    assert listing(tmp_path / "ranks")["tensors"] == listing(tmp_path / "own")["tensors"]
    own = resume(train, 2, f"{job} {after} {by_parameter}", tmp_path / "own")
    control = resume(train, 2, f"{job} {after} {by_parameter} --no-load-optim", tmp_path / "own")
    for target, flags in TARGETS.items():
        convert(tmp_path / "ranks", tmp_path / target, "--to", target, "--layout", layout)
        assert_resumed(resume(train, 2, f"{job} {after} {flags}", tmp_path / target), saved, own["final"], control)


@pytest.mark.parametrize(
    ("job", "before", "layout", "after"),
    [
        (f"{EXPERTS} {DISTRIBUTED}", (2, EP), "tp=1", (1, "")),
        (f"{EXPERTS} {DISTRIBUTED}", (1, ""), "dp=2,ep=2", (2, EP)),
        (f"{EXPERTS} {LOCAL} --decoupled-lr 2e-3", (1, ""), "dp=2,ep=2", (2, EP)),
    ],
    ids=["fewer", "more", "plain"],
)
def test_experts_resume_on_other_ranks(job, before, layout, after, train, tmp_path):
    source = f"{job} {before[1]} --ckpt-format torch"
    saved = train(before[0], f"{source} --save {tmp_path / 'ranks'}", 3)["final"]
    unbroken = train(before[0], source, 6)["final"]
    control = resume(train, before[0], f"{source} --no-load-optim", tmp_path / "ranks")
    for target, flags in TARGETS.items():
        convert(tmp_path / "ranks", tmp_path / target, "--to", target, "--layout", layout)
        resumed = resume(train, after[0], f"{job} {after[1]} {flags}", tmp_path / target)
        assert_resumed(resumed, saved, unbroken, control, ACROSS_FRAMEWORKS)


def test_buckets_and_frozen_weights_are_laid_out_as_the_job_has_them(train, tmp_path):
    job = f"{DENSE} {DISTRIBUTED} --bf16 --ckpt-format torch --overlap-grad-reduce --ddp-bucket-size 300"
    frozen = "linear_proj|embedding"
    saved = train(2, f"{job} --save {tmp_path / 'ranks'}", 3, frozen=frozen)["final"]
    convert(tmp_path / "ranks", tmp_path / "out", "--layout", "tp=2")
    resumed = train(2, f"{job} {TP} --load {tmp_path / 'out'} --no-load-rng", 3, frozen=frozen)
    assert_same_moments(resumed["loaded"], saved)


@pytest.mark.parametrize("dtype", ["", "--bf16 --grad-reduce-in-bf16"], ids=["float32", "bfloat16"])
def test_megatron_fsdp_resumes_from_torch_dist_and_back(dtype, train, tmp_path):
    job = f"{MODEL} --num-layers 2 --untie-embeddings-and-output-weights {dtype}"
    saved = train(2, f"{job} {FSDP} --save {tmp_path / 'fsdp'}", 3)["final"]
    own = resume(train, 2, f"{job} {FSDP}", tmp_path / "fsdp")["final"]

    narrowing = ["--dtype", "bfloat16"] if dtype else []
    convert(tmp_path / "fsdp", tmp_path / "dist", "--to", "megatron-dist", "--layout", "tp=1", *narrowing)
    plain_job = f"{job} {DISTRIBUTED} --ckpt-format torch_dist"
    resumed = resume(train, 1, plain_job, tmp_path / "dist")
    assert_same_moments(resumed["loaded"], saved)
    torch.testing.assert_close(resumed["loaded"]["param"], saved["weights"], atol=0, rtol=0)
    # Megatron-FSDP cannot start a fresh optimizer on loaded 16-bit weights.
    control = resume(train, 1, f"{plain_job} --no-load-optim", tmp_path / "dist")
    if not dtype:
        assert_resumed(resumed, saved, own, control, ACROSS_FRAMEWORKS)

    convert(tmp_path / "dist", tmp_path / "back", "--to", "megatron-fsdp", "--layout", "fsdp=4")
    assert_resumed(resume(train, 2, f"{job} {FSDP}", tmp_path / "back"), saved, own, control)


def with_stacked_experts(snapshot):
    """Megatron-FSDP's model names each expert, and torch_dist has them after the layers' axis."""

    def stacked(tensors):
        whole = {name: tensor for name, tensor in tensors.items() if ".local_experts." not in name}
        for name in (name for name in tensors if ".local_experts.0." in name):
            experts = [tensors[name.replace(".0.", f".{expert}.")] for expert in range(4)]
            whole[name.replace("local_experts.0", "experts")] = torch.stack(experts, 1)
        return whole

    return {kind: stacked(tensors) for kind, tensors in snapshot.items()}


@pytest.mark.parametrize(
    ("model", "layout", "ranks", "after"),
    [
        (f"{DENSE} --untie-embeddings-and-output-weights", "tp=2,pp=2", 4, f"{TP} {PP}"),
        (EXPERTS, "dp=2,ep=2", 2, EP),
    ],
    ids=["dense", "experts"],
)
def test_a_save_of_megatron_fsdp_resumes_in_another_layout(model, layout, ranks, after, train, tmp_path):
    saved = with_stacked_experts(train(2, f"{model} {FSDP} --save {tmp_path / 'fsdp'}", 3)["final"])
    own = with_stacked_experts(resume(train, 2, f"{model} {FSDP}", tmp_path / "fsdp")["final"])
    convert(tmp_path / "fsdp", tmp_path / "dist", "--to", "megatron-dist", "--layout", layout)
    job = f"{model} {after} {DISTRIBUTED} --ckpt-format torch_dist"
    control = resume(train, ranks, f"{job} --no-load-optim", tmp_path / "dist")
    assert_resumed(resume(train, ranks, job, tmp_path / "dist"), saved, own, control, ACROSS_FRAMEWORKS)
