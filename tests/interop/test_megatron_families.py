"""Megatron computes from our import of each family what transformers does, and transformers from our export."""

import shlex

import pytest
import torch

from megatron_judge import judge, two_ranks_for
from small_models import SETTINGS, TOKENS, distance
from support import convert, listing, shardwright
from trainer_process import trainer_process
from whole_models import family_of, save_whole, whole_logits

pytestmark = pytest.mark.full
PREDICTING = ("deepseek", "glm", "qwen3_next", "qwen3_5", "nemotron")
# Gemma's layers are Megatron-Bridge's, so test_bridge.py judges them.
FAMILIES = [family + "-mtp" * family.startswith(PREDICTING) for family in SETTINGS if family != "gemma3_text"]
SIZE_FLAGS = dict(tp="tensor-model", pp="pipeline-model", ep="expert-model", etp="expert-tensor")


@pytest.fixture(scope="module")
def megatron():
    with trainer_process("megatron_jobs.py") as call:
        yield call


def job_for(run, report):
    """The flags of a job that does only what the report says."""
    notes = [found for found in report["diagnostics"] if found["code"] == "job-flags"]
    job = f"--load {run} --use-checkpoint-args --finetune --vocab-size 120 --attention-dropout 0 --hidden-dropout 0"
    return shlex.split(" ".join([job, *(note["text"].partition(": ")[2] for note in notes)]))


def there_and_back(name, megatron, folder, layout, *options, flags="", ranks=2):
    report = convert(folder / "hf", folder / "run", "--to", "megatron-dist", "--layout", layout, *options)
    sizes = dict(term.split("=") for term in layout.split(","))
    flags += "".join(f" --{flag}-parallel-size {sizes[axis]}" for axis, flag in SIZE_FLAGS.items() if axis in sizes)
    job = job_for(folder / "run", report)
    flags += " --sequence-parallel" * ("ep" in sizes and "local" not in job)  # torch's norms cannot do that.
    flags += f" --save {folder / 'saved'} --no-save-optim --no-save-rng"
    judge(name, folder, megatron("compute", ranks, job + shlex.split(flags), TOKENS))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_goes_to_megatron_and_back(family, megatron, tmp_path):
    save_whole(family, tmp_path / "hf")
    there_and_back(family, megatron, tmp_path, two_ranks_for(family))


@pytest.mark.parametrize(
    "family", ["qwen3", "qwen3_moe", "smollm3", "gpt_oss", "deepseek_v3-mtp", "qwen3_5_moe_text-mtp", "glm_moe_dsa"]
)
def test_a_family_goes_to_a_hybrid_model_and_back(family, megatron, tmp_path):
    save_whole(family, tmp_path / "hf")
    recipe = f"megatron-{family_of(family).replace('_', '-')}-hybrid"
    there_and_back(family, megatron, tmp_path, two_ranks_for(family), "--recipe", recipe)


@pytest.mark.parametrize(
    ("name", "layout", "options", "flags"),
    [
        ("deepseek_v3-mtp", "ep=2", "--recipe megatron-deepseek-v3-local", ""),
        ("glm4_moe-mtp", "pp=2,layers=3+1", "", "--decoder-first-pipeline-num-layers 3"),
        ("glm4_moe-mtp", "pp=2,layers=3+5", "--recipe megatron-glm4-moe-hybrid", ""),
        ("qwen3_next", "pp=2,vpp=2", "", "--num-virtual-stages-per-pipeline-rank 2"),
        ("nemotron_h-mtp", "pp=2,layers=1+3", "", ""),
        ("qwen2_moe", "tp=2", "", ""),
    ],
)
def test_other_layouts_and_names(name, layout, options, flags, megatron, tmp_path):
    save_whole(name, tmp_path / "hf")
    there_and_back(name, megatron, tmp_path, layout, *options.split(), flags=flags)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("llama", "mlp.{gate,up}_proj", "mlp.{up,gate}_proj"),
        ("qwen3_next-mtp", '"mtp.layers.0.enorm.weight"', '"mtp.layers.0.hnorm.weight"'),
    ],
)
def test_a_wrong_mapping_fails(name, right, wrong, megatron, tmp_path):
    rules = shardwright("families", family_of(name)).stdout
    (tmp_path / "family.json").write_text(wrong.join(part.replace(wrong, right) for part in rules.split(right)))
    model = save_whole(name, tmp_path / "hf")
    report = convert(model, tmp_path / "run", "--to", "megatron-dist", "--family", tmp_path / "family.json")
    logits = megatron("compute", 1, job_for(tmp_path / "run", report), TOKENS)
    assert distance(logits, whole_logits(name, model)) > 0.1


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
