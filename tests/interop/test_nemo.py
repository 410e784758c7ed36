"""The pinned NeMo saves what we export, and builds and loads what we import or reshard."""

import os

import pytest

from small_models import TOKENS, distance, hf_logits, save_model, save_tokenizer
from support import convert, shardwright
from trainer_process import trainer_process

pytestmark = pytest.mark.full
LLAMA = dict(
    num_layers=4, hidden_size=16, ffn_hidden_size=24, num_attention_heads=4, num_query_groups=2, kv_channels=16
)
CLASSES = {
    "llama": "LlamaModel",
    "mistral": "MistralModel",
    "mixtral": "MixtralModel",
    "qwen2": "Qwen2Model",
    "qwen3": "Qwen3Model",
    "qwen3_moe": "Qwen3Model",
    "smollm3": "GPTModel",
    "glm4_moe": "GPTModel",
    "gpt_oss": "GPTOSSModel",
}


@pytest.fixture(scope="module")
def nemo():
    with trainer_process("nemo_jobs.py", os.environ["SHARDWRIGHT_SITE_NEMO"]) as call:
        yield call


@pytest.fixture(scope="module")
def saved(nemo, tmp_path_factory):
    """A step that NeMo saved, and the logits of its model."""
    root = tmp_path_factory.mktemp("nemo")
    save_tokenizer(root / "tokenizer")
    return root / "step", nemo("save", 1, root / "step", root / "tokenizer", LLAMA | {"scale_factor": 32.0}, TOKENS)


def test_transformers_computes_what_nemo_did(saved, tmp_path):
    step, logits = saved
    convert(step, tmp_path / "hf", "--to", "hf")
    assert distance(hf_logits(tmp_path / "hf"), logits) < 1e-4


@pytest.mark.parametrize(
    ("layout", "fields"),
    [
        ("tp=2", {"tensor_model_parallel_size": 2}),
        ("pp=2,vpp=2", {"pipeline_model_parallel_size": 2, "virtual_pipeline_model_parallel_size": 2}),
        ("pp=2,layers=1+3", {"num_layers_in_first_pipeline_stage": 1, "num_layers_in_last_pipeline_stage": 3}),
    ],
)
def test_nemo_loads_our_reshard(layout, fields, nemo, saved, tmp_path):
    step, logits = saved
    convert(step, tmp_path / "step", "--layout", layout)
    assert fields.items() <= nemo("describe", 1, tmp_path / "step", "w3")[1].items()
    assert distance(nemo("compute", 1, tmp_path / "step", TOKENS), logits) < 1e-4


@pytest.mark.parametrize("family", CLASSES)
def test_nemo_opens_our_import_by_itself(family, nemo, tmp_path):
    model = save_model(family, tmp_path / "hf")
    convert(model, tmp_path / "step", "--to", "nemo", "--layout", "tp=2,pp=2")
    name, fields, ids = nemo("describe", 1, tmp_path / "step", "w3")
    assert (name, fields["pipeline_model_parallel_size"], ids) == (CLASSES[family], 2, [3])
    assert distance(nemo("compute", 1, tmp_path / "step", TOKENS), hf_logits(model)) < 1e-4


@pytest.mark.parametrize(("family", "name"), [("deepseek_v3", "DeepSeekModel"), ("gemma3_text", "Gemma3Model")])
def test_nemo_builds_the_config_of_layers_that_need_transformer_engine(family, name, nemo, tmp_path):
    convert(save_model(family, tmp_path / "hf"), tmp_path / "step", "--to", "nemo")
    assert nemo("describe", 1, tmp_path / "step", "w3")[0] == name


def test_nemo_opens_experts_under_transformer_engines_names(nemo, tmp_path):
    model = save_model("glm4_moe", tmp_path / "hf")
    convert(model, tmp_path / "step", "--to", "nemo", "--recipe", "megatron-glm4-moe-te")
    assert distance(nemo("compute", 1, tmp_path / "step", TOKENS), hf_logits(model)) < 1e-4


def test_nemo_loads_a_step_that_went_through_megatron(nemo, saved, tmp_path):
    step, logits = saved
    convert(step, tmp_path / "run", "--to", "megatron-dist", "--weights-only")
    convert(tmp_path / "run", tmp_path / "step", "--to", "nemo")
    assert distance(nemo("compute", 1, tmp_path / "step", TOKENS), logits) < 1e-4


def test_a_model_that_nemo_cannot_build_is_refused(tmp_path):
    model = save_model("qwen2_moe", tmp_path / "hf")
    assert "moe_shared_expert_gate" in shardwright("convert", model, tmp_path / "step", "--to", "nemo", status=2).stderr
