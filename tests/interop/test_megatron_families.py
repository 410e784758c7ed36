"""Megatron computes from our import of each family what transformers does, and transformers from our export."""

import shlex

import pytest
import torch

from small_models import (
    SETTINGS,
    TOKENS,
    distance,
    has_experts,
    hf_logits,
    save_model,
    save_model_with_prediction_layer,
)
from support import ROOT, convert, listing, shardwright
from trainer_process import trainer_process

pytestmark = pytest.mark.full
# Gemma's layers are Megatron-Bridge's, so test_bridge.py judges them.
FAMILIES = [family for family in SETTINGS if family != "gemma3_text"]


@pytest.fixture(scope="module")
def megatron():
    with trainer_process("megatron_jobs.py") as call:
        yield call


def imported(model, run, *options):
    """Imports `model`, and returns the flags of a job that does only what the report says."""
    report = convert(model, run, "--to", "megatron-dist", *options)
    told = [found["text"].partition(": ")[2] for found in report["diagnostics"] if found["code"] == "job-flags"]
    job = f"--load {run} --use-checkpoint-args --finetune --vocab-size 120 --attention-dropout 0 --hidden-dropout 0"
    return shlex.split(" ".join([job, *told]))


def judge(family, megatron, folder, *options):
    model = save_model(family, folder / "hf")
    wanted = hf_logits(model)
    size = "--expert-model-parallel-size" if has_experts(family) else "--tensor-model-parallel-size"
    flags = imported(model, folder / "run", *options or ["--layout", "ep=2" if has_experts(family) else "tp=2"])
    saving = ["--save", folder / "saved", "--no-save-optim", "--no-save-rng"]
    assert distance(megatron("compute", 2, [*flags, size, "2", *saving], TOKENS), wanted) < 1e-4
    convert(folder / "saved", folder / "back", "--to", "hf")
    assert distance(hf_logits(folder / "back"), wanted) < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_goes_to_megatron_and_back(family, megatron, tmp_path):
    judge(family, megatron, tmp_path)


@pytest.mark.parametrize("family", ["qwen3", "qwen3_moe", "deepseek_v3", "qwen3_5_moe_text", "glm_moe_dsa"])
def test_a_family_goes_to_a_hybrid_model_and_back(family, megatron, tmp_path):
    judge(family, megatron, tmp_path, "--like", ROOT / "tests/fixtures/families/nemotron_h/megatron")


@pytest.mark.parametrize("family", ["gpt_oss", "deepseek_v3", "qwen3_next", "nemotron_h"])
def test_experts_and_mixers_load_with_tensor_parallelism(family, megatron, tmp_path):
    model = save_model(family, tmp_path / "hf")
    flags = imported(model, tmp_path / "run", "--layout", "tp=2,ep=2,etp=1")
    sizes = "--tensor-model-parallel-size 2 --expert-model-parallel-size 2 --expert-tensor-parallel-size 1"
    assert distance(megatron("compute", 2, flags + sizes.split(), TOKENS), hf_logits(model)) < 1e-4


@pytest.mark.parametrize("form", ["te", "hybrid"])
def test_a_prediction_layer_is_loaded_and_comes_back(form, megatron, tmp_path):
    model = save_model_with_prediction_layer(tmp_path / "hf")
    flags = imported(model, tmp_path / "run", "--recipe", f"megatron-deepseek-v3-{form}")
    megatron("compute", 1, [*flags, "--save", tmp_path / "saved", "--no-save-optim", "--no-save-rng"], TOKENS)
    convert(tmp_path / "saved", tmp_path / "back", "--to", "hf")
    assert listing(tmp_path / "back")["tensors"] == listing(model)["tensors"]


def test_a_wrong_mapping_fails(megatron, tmp_path):
    right = shardwright("families", "llama").stdout
    (tmp_path / "llama.json").write_text(right.replace("mlp.{gate,up}_proj", "mlp.{up,gate}_proj"))
    model = save_model("llama", tmp_path / "hf")
    flags = imported(model, tmp_path / "run", "--family", tmp_path / "llama.json")
    assert distance(megatron("compute", 1, flags, TOKENS), hf_logits(model)) > 0.1


MODEL = """--num-layers 2 --hidden-size 8 --ffn-hidden-size 12 --num-attention-heads 2 --normalization RMSNorm --swiglu
    --position-embedding-type rope --untie-embeddings-and-output-weights --vocab-size 32 --bf16 --grad-reduce-in-bf16
    --no-save-optim --no-load-optim"""
FSDP = """--use-megatron-fsdp --ckpt-format fsdp_dtensor --use-distributed-optimizer
    --data-parallel-sharding-strategy optim_grads_params"""


@pytest.mark.parametrize("more", ["", "--disable-bias-linear --num-experts 2 --moe-layer-freq [0,1]"])
def test_megatron_fsdp_goes_to_torch_dist_and_back_at_the_same_sample(more, megatron, tmp_path):
    def resumed(run, ranks, flags):
        *position, weights = megatron("resume", ranks, f"{MODEL} {more} {flags} --seed 7 --load {tmp_path / run}", 0)
        assert position == [10, 12345]
        torch.testing.assert_close(weights, wanted, atol=0, rtol=0)

    *_, wanted = megatron("resume", 2, f"{MODEL} {more} {FSDP} --save {tmp_path / 'fsdp'}", 12345)
    convert(tmp_path / "fsdp", tmp_path / "fewer", "--layout", "fsdp=1")
    resumed("fewer", 2, FSDP)
    convert(tmp_path / "fsdp", tmp_path / "dist", "--to", "megatron-dist")
    resumed("dist", 1, "--ckpt-format torch_dist --dist-ckpt-strictness raise_all")
    convert(tmp_path / "dist", tmp_path / "back", "--to", "megatron-fsdp", "--layout", "fsdp=4")
    resumed("back", 2, f"{FSDP} --no-load-rng")
    assert listing(tmp_path / "back")["tensors"].items() <= listing(tmp_path / "fsdp")["tensors"].items()
