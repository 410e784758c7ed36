"""torchtitan computes from our import what transformers does, and transformers from our export of its save."""

import copy
import json

import pytest
import torch
import transformers

from small_models import (
    DEEPSEEK,
    EXPERTS,
    SIZES,
    TOKENS,
    YARN,
    distance,
    hf_logits,
    rope,
)
from support import convert, listing, shardwright
from trainer_process import trainer_process
from whole_models import add_prediction_layer

# torchtitan's builders fix the norms' epsilon, and gpt-oss's heads. YaRN is that of its debug models.
DEEPSEEK_V3 = (
    DEEPSEEK | dict(n_group=2) | rope(**YARN | dict(factor=40.0), rope_theta=1e4, mscale=0.7, mscale_all_dim=0.7)
)
MODELS = {
    "llama": SIZES | dict(head_dim=4, rms_norm_eps=1e-5),
    "llama-tied": SIZES | dict(head_dim=4, rms_norm_eps=1e-5, tie_word_embeddings=True),
    "qwen3": SIZES | dict(head_dim=8, tie_word_embeddings=True),
    "qwen3_moe": SIZES | EXPERTS | dict(head_dim=8, norm_topk_prob=True),
    "deepseek_v3": DEEPSEEK_V3,
    "deepseek_v3-plain-queries": DEEPSEEK_V3 | dict(q_lora_rank=None),
    "gpt_oss": SIZES
    | rope(**YARN | dict(factor=32.0), rope_theta=150000.0, truncate=False)
    | dict(num_hidden_layers=2, num_attention_heads=64, num_key_value_heads=8, rms_norm_eps=1e-5)
    | dict(num_local_experts=4, num_experts_per_tok=2),
}


@pytest.fixture(scope="module")
def torchtitan():
    with trainer_process("torchtitan_jobs.py") as call:
        yield call


def save_model(family, folder):
    torch.manual_seed(2)
    config = transformers.AutoConfig.for_model(family.partition("-")[0], **copy.deepcopy(MODELS[family]))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.state_dict().items():
        weight.normal_(0.7 if "norm" in name else 0, 0.2)
    model.save_pretrained(folder)
    return folder


def boxes_in(checkpoint):
    tensors = json.loads(shardwright("ls", checkpoint, "--json", "--shards").stdout)["tensors"]
    return {one["name"]: sorted((box["offset"], box["shape"]) for box in one["shards"]) for one in tensors}


@pytest.mark.parametrize("family", MODELS)
def test_a_family_goes_to_torchtitan_and_back(family, torchtitan, tmp_path):
    """On two ranks, which cut both the heads and the experts. Our boxes are those that they save."""
    wanted = hf_logits(save_model(family, tmp_path / "hf"))
    ep = 2 if "num_experts_per_tok" in MODELS[family] else 1
    layout = "tp=2,ep=2,etp=1" if ep > 1 else "tp=2"
    report = convert(tmp_path / "hf", tmp_path / "ours", "--to", "dcp", "--names", "torchtitan", "--layout", layout)
    assert report["warnings"] == []
    assert distance(torchtitan("compute", 2, tmp_path, 2, ep, TOKENS), wanted) < 1e-4
    assert boxes_in(tmp_path / "ours") == boxes_in(tmp_path / "run/step-1")
    convert(tmp_path / "run/step-1", tmp_path / "back", "--to", "hf", "--hf-assets", tmp_path / "hf/config.json")
    assert distance(hf_logits(tmp_path / "back"), wanted) < 1e-4


def test_a_prediction_layer_is_loaded_and_comes_back(torchtitan, tmp_path):
    model = save_model("deepseek_v3", tmp_path / "hf")
    add_prediction_layer("deepseek_v3", model)
    convert(model, tmp_path / "ours", "--to", "dcp", "--names", "torchtitan", "--layout", "tp=2,ep=2,etp=1")
    torchtitan("compute", 2, tmp_path, 2, 2, TOKENS, True)
    assert boxes_in(tmp_path / "ours") == boxes_in(tmp_path / "run/step-1")
    convert(tmp_path / "run/step-1", tmp_path / "back", "--to", "hf", "--hf-assets", model / "config.json")
    assert listing(tmp_path / "back")["tensors"] == listing(model)["tensors"]


def test_a_wrong_mapping_fails(torchtitan, tmp_path):
    right = shardwright("families", "qwen3_moe").stdout
    (tmp_path / "wrong.json").write_text(right.replace("{gate,up}_proj", "{up,gate}_proj"))
    model = save_model("qwen3_moe", tmp_path / "hf")
    convert(model, tmp_path / "ours", "--to", "dcp", "--names", "torchtitan", "--family", tmp_path / "wrong.json")
    assert distance(torchtitan("compute", 2, tmp_path, 1, 2, TOKENS), hf_logits(model)) > 0.01
