"""The table of families says what transformers does: an export of a state dict is what save_pretrained writes."""

import json

import pytest
import torch
import transformers

from support import ROOT, convert, listing

TABLE = json.loads((ROOT / "converters/model/hf_families.json").read_text())["families"]
TEXT = dict(
    vocab_size=64,
    hidden_size=16,
    intermediate_size=24,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=8,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
)
EXPERTS = TEXT | dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=12)
ROUTED = TEXT | dict(n_routed_experts=4, num_experts_per_tok=2, moe_intermediate_size=12, first_k_dense_replace=1)
LATENT = {key: value for key, value in ROUTED.items() if key != "head_dim"} | dict(
    num_key_value_heads=4, kv_lora_rank=8, q_lora_rank=12, qk_rope_head_dim=4, qk_nope_head_dim=8, v_head_dim=8
)
TOWER = dict(hidden_size=16, intermediate_size=24, patch_size=2)
QWEN_VL = dict(vision_config=TOWER | dict(depth=2, num_heads=2, out_hidden_size=16, deepstack_visual_indexes=[0]))
DELTA = dict(layer_types=["linear_attention", "full_attention"], linear_key_head_dim=4, linear_value_head_dim=4)
PER_LAYER = TEXT | dict(vocab_size_per_layer_input=64, hidden_size_per_layer_input=4, num_kv_shared_layers=0)
SIZES = {
    **dict.fromkeys(["qwen2_moe", "qwen3_moe"], EXPERTS),
    **dict.fromkeys(["olmoe", "flex_olmo"], EXPERTS | dict(head_dim=4)),
    **dict.fromkeys(["mixtral", "gpt_oss", "llama4_text"], TEXT | dict(num_local_experts=4, num_experts_per_tok=2)),
    **dict.fromkeys(["deepseek_v2", "deepseek_v3", "deepseek_v32", "glm4_moe_lite", "glm_moe_dsa"], LATENT),
    **dict.fromkeys(["glm4_moe", "dots1"], ROUTED | dict(n_shared_experts=1, attention_bias=True, use_qk_norm=True)),
    **dict.fromkeys(["gemma3n_text", "gemma4_text"], PER_LAYER),
    **dict.fromkeys(["qwen2_5_vl", "qwen3_vl"], QWEN_VL | dict(text_config=TEXT | dict(head_dim=4))),
    "qwen3_vl_moe": QWEN_VL | dict(text_config=EXPERTS),
    "qwen3_5": QWEN_VL | dict(text_config=TEXT | DELTA),
    "qwen3_5_moe": QWEN_VL | dict(text_config=EXPERTS | DELTA),
    "qwen3_next": EXPERTS | DELTA,
    "gemma3": dict(text_config=TEXT, vision_config=TOWER | dict(num_hidden_layers=2, num_attention_heads=2)),
    "nemotron_h": {key: value for key, value in ROUTED.items() if key != "num_hidden_layers"}
    | dict(layers_block_type=["mamba", "attention", "moe", "mlp"], mamba_num_heads=8, use_mamba_kernels=False),
    "gpt2": dict(vocab_size=64, n_embd=16, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=2),
    "t5": dict(vocab_size=64, d_model=16, d_kv=8, d_ff=24, num_layers=2, num_heads=4),
}


def model_of(family):
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(SIZES.get(family, TEXT))))
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM.from_config(config)
    if hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText.from_config(config)
    if family == "bert":
        return transformers.AutoModelForSequenceClassification.from_config(config)
    return transformers.AutoModelForCausalLM.from_config(config)


def contents_of(folder):
    return {name: (tensor["shape"], tensor["sha256"]) for name, tensor in listing(folder)["tensors"].items()}


@pytest.mark.parametrize("family", [name for row in TABLE for name in row["types"]])
def test_a_state_dict_is_exported_as_save_pretrained_does(family, tmp_path):
    model = model_of(family)
    model.save_pretrained(tmp_path / "saved")
    torch.save({"model": model.state_dict()}, tmp_path / "state.pt")
    config = tmp_path / "saved/config.json"
    report = convert(tmp_path / "state.pt", tmp_path / "out", "--to", "hf", "--hf-assets", config)
    assert not report["warnings"]
    assert contents_of(tmp_path / "out") == contents_of(tmp_path / "saved")


@pytest.mark.parametrize("row", [row for row in TABLE if "defaults" in row], ids=lambda row: row["types"][0])
def test_the_defaults_are_those_of_transformers(row):
    config = transformers.AutoConfig.for_model(row["types"][0], use_sliding_window=True).get_text_config()
    found = config.to_dict() | (getattr(config, "rope_parameters", None) or {})
    stated = {key: value for key, value in row["defaults"].items() if key in found and key != "use_sliding_window"}
    assert stated == {key: found[key] for key in stated}
