"""The pinned Megatron-Bridge saves what we export, and builds and loads what we import or reshard."""

import os

import pytest

from small_models import (
    SETTINGS,
    TOKENS,
    WITH_TOWER,
    distance,
    has_experts,
    hf_logits,
    save_model,
    save_model_with_tower,
)
from support import convert
from trainer_process import trainer_process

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


@pytest.mark.parametrize("family", SETTINGS)
def test_bridge_opens_our_import_by_itself(family, bridge, tmp_path):
    model = save_model(family, tmp_path / "hf")
    convert(model, tmp_path / "run", "--to", "megatron-dist", "--layout", "ep=2" if has_experts(family) else "tp=2")
    assert distance(bridge("compute", 1, tmp_path / "run", TOKENS), hf_logits(model)) < 1e-4


@pytest.mark.parametrize("family", WITH_TOWER)
def test_bridge_sees_a_picture_through_our_import(family, bridge, tmp_path):
    wanted = save_model_with_tower(family, tmp_path / "hf")
    convert(tmp_path / "hf", tmp_path / "run", "--to", "megatron-dist")
    assert distance(bridge("compute_with_picture", 1, tmp_path / "run", tmp_path / "inputs.pt"), wanted) < 1e-4


def test_bridge_builds_our_import_in_its_layout(bridge, tmp_path):
    model = save_model("llama", tmp_path / "hf")
    convert(model, tmp_path / "run", "--to", "megatron-dist", "--layout", "pp=2,layers=3+1")
    assert distance(bridge("compute_as_described", 2, tmp_path / "run", TOKENS), hf_logits(model)) < 1e-4
    assert bridge("tokenize", 1, tmp_path / "run", ".", "w3") == [3]
