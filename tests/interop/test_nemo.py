"""The pinned NeMo saves what we export, and builds and loads what we import or reshard."""

import os

import pytest

from megatron_judge import judge, two_ranks_for
from small_models import TOKENS, distance, hf_logits, save_model, save_tokenizer
from support import convert, shardwright
from trainer_process import trainer_process
from whole_models import prompt_for, save_whole

pytestmark = pytest.mark.full
SIZES = dict(
    num_layers=4, hidden_size=16, ffn_hidden_size=24, num_attention_heads=4, num_query_groups=2, kv_channels=16
)
LATENT = dict(q_lora_rank=12, kv_lora_rank=10, qk_head_dim=6, qk_pos_emb_head_dim=4, v_head_dim=8, num_query_groups=4)
EXPERTS = dict(
    num_moe_experts=32, moe_ffn_hidden_size=6, moe_shared_expert_intermediate_size=6, moe_layer_freq=[0, 1, 1, 1]
)
MAMBA = dict(hybrid_override_pattern="M-*-", mamba_num_heads=4, mamba_head_dim=8, mamba_num_groups=2, mamba_state_dim=4)
# NeMo's own classes, made small.
OWN = {
    "llama.Llama31Config": ("llama.LlamaModel", dict(scale_factor=32.0)),
    "gemma3.Gemma3Config4B": (
        "gemma3.Gemma3Model",
        dict(num_layers=6, window_size=4, vocab_size=128, is_vision_language=False),
    ),
    "deepseek.DeepSeekV3Config": ("deepseek.DeepSeekModel", LATENT | EXPERTS | dict(make_vocab_size_divisible_by=128)),
    "ssm.NemotronHConfigBase": ("ssm.MambaModel", MAMBA | dict(vocab_size=128)),
}
SIZE_FIELDS = dict(tp="tensor_model_parallel_size", ep="expert_model_parallel_size", etp="expert_tensor_parallel_size")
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
    "deepseek_v3-mtp": "DeepSeekModel",
    "kimi_k2": "DeepSeekModel",
    "glm4_moe_lite": "DeepSeekModel",
    "gemma3_text": "Gemma3Model",
    "gemma3-pooled": "Gemma3VLModel",
    "qwen2_5_vl": "Qwen2VLModel",
    "nemotron_h-dense": "MambaModel",
}


@pytest.fixture(scope="module")
def nemo():
    with trainer_process("nemo_jobs.py", os.environ["SHARDWRIGHT_SITE_NEMO"]) as call:
        yield call


def save_own(config, nemo, folder):
    """A step that NeMo saved, and the logits of its model."""
    model, settings = OWN[config]
    save_tokenizer(folder / "tokenizer")
    return folder / "step", nemo(
        "save", 1, folder / "step", folder / "tokenizer", [model, config], SIZES | settings, TOKENS
    )


@pytest.fixture(scope="module")
def saved(nemo, tmp_path_factory):
    return save_own("llama.Llama31Config", nemo, tmp_path_factory.mktemp("nemo"))


@pytest.mark.parametrize("config", OWN)
def test_transformers_computes_what_nemo_did(config, nemo, tmp_path):
    step, logits = save_own(config, nemo, tmp_path)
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
def test_a_family_goes_to_nemo_and_back(family, nemo, tmp_path):
    run, layout = tmp_path / "run", two_ranks_for(family)
    convert(save_whole(family, tmp_path / "hf"), run, "--to", "nemo", "--layout", layout)
    name, fields, ids = nemo("describe", 1, run, "w3")
    assert (name, fields["tensor_model_parallel_size"], ids) == (CLASSES[family], 2, [3])
    sizes = {SIZE_FIELDS[axis]: int(size) for axis, size in (term.split("=") for term in layout.split(","))}
    judge(family, tmp_path, nemo("compute", 2, run, prompt_for(family, tmp_path), sizes, tmp_path / "saved"))


def test_nemo_loads_a_step_that_went_through_megatron(nemo, saved, tmp_path):
    step, logits = saved
    convert(step, tmp_path / "run", "--to", "megatron-dist", "--weights-only")
    convert(tmp_path / "run", tmp_path / "step", "--to", "nemo")
    assert distance(nemo("compute", 1, tmp_path / "step", TOKENS), logits) < 1e-4


def test_a_model_that_nemo_cannot_build_is_refused(tmp_path):
    model = save_model("qwen2_moe", tmp_path / "hf")
    assert "moe_shared_expert_gate" in shardwright("convert", model, tmp_path / "step", "--to", "nemo", status=2).stderr
