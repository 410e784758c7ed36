"""The pinned Megatron-Bridge saves what we export, and builds and loads what we import or reshard."""

import os

import pytest

from megatron_judge import judge, two_ranks_for
from small_models import SETTINGS, TOKENS, distance, hf_logits, save_model
from support import convert
from trainer_process import trainer_process
from whole_models import prompt_for, save_whole, whole_logits

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def bridge():
    with trainer_process("bridge_jobs.py", os.environ["SHARDWRIGHT_SITE_BRIDGE"]) as call:
        yield call


@pytest.fixture(scope="module")
def saves(bridge, tmp_path_factory):
    """Bridge's imports of two models, and its saves of them on two ranks."""
    root = tmp_path_factory.mktemp("bridge")
    for family, size in {"llama": "tensor_model_parallel_size", "qwen3_moe": "expert_model_parallel_size"}.items():
        bridge("import_model", 1, save_model(family, root / f"{family}-hf"), root / f"{family}-import")
        bridge("save_again", 2, root / f"{family}-import", root / family, {size: 2})
    return root


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_transformers_computes_what_bridge_did(family, bridge, saves, tmp_path):
    convert(saves / family, tmp_path / "hf", "--to", "hf")
    assert distance(hf_logits(tmp_path / "hf"), bridge("compute", 1, saves / family, TOKENS)) < 1e-4
    assert (tmp_path / "hf/tokenizer.json").exists()


@pytest.mark.parametrize(
    ("family", "layout", "ranks"),
    [
        ("llama", "tp=1", 1),
        ("llama", "pp=2,vpp=2", 2),
        ("llama", "pp=2,layers=1+3", 2),
        ("llama", "pp=2,vpp=2,layers=0+2+1+1", 2),
        ("qwen3_moe", "tp=2,ep=2,etp=1", 2),
    ],
)
def test_bridge_builds_our_reshard_in_its_new_layout(family, layout, ranks, bridge, saves, tmp_path):
    run = tmp_path / "run"
    convert(saves / family, run, "--layout", layout)
    assert distance(bridge("compute_as_described", ranks, run, TOKENS), hf_logits(saves / f"{family}-hf")) < 1e-4
    assert bridge("position", 1, run) == bridge("position", 1, saves / family)
    assert bridge("tokenize", 1, run, "tokenizer", "w3") == [3]


@pytest.mark.parametrize("family", [*SETTINGS, "glm4_moe-mtp", "nemotron_h-mtp"])
def test_bridge_opens_our_import_by_itself(family, bridge, tmp_path):
    model = save_whole(family, tmp_path / "hf")
    convert(model, tmp_path / "run", "--to", "megatron-dist", "--layout", two_ranks_for(family))
    assert distance(bridge("compute", 1, tmp_path / "run", TOKENS), whole_logits(family, model)) < 1e-4


@pytest.mark.parametrize(
    "family",
    ["kimi_k2", "gemma3_text", "gemma3", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5-mtp", "qwen3_5_moe-mtp"],
)
def test_a_family_goes_to_bridge_and_back(family, bridge, tmp_path):
    """Megatron-LM's flags cannot describe these."""
    run = tmp_path / "run"
    convert(save_whole(family, tmp_path / "hf"), run, "--to", "megatron-dist", "--layout", two_ranks_for(family))
    judge(family, tmp_path, bridge("compute_as_described", 2, run, prompt_for(family, tmp_path), tmp_path / "saved"))


def test_bridge_builds_our_import_in_its_layout(bridge, tmp_path):
    model = save_model("llama", tmp_path / "hf")
    convert(model, tmp_path / "run", "--to", "megatron-dist", "--layout", "pp=2,layers=3+1")
    assert distance(bridge("compute_as_described", 2, tmp_path / "run", TOKENS), hf_logits(model)) < 1e-4
    assert bridge("tokenize", 1, tmp_path / "run", ".", "w3") == [3]
