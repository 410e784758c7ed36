"""A tiny config for each built-in family, in which no two sizes are alike."""

import copy
import dataclasses
import json
from pathlib import Path

import transformers

FOLDER = Path(__file__).resolve().parents[2] / "converters/model/families"
FILES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json")) if "." not in path.stem}
# Kimi K2 brings its own copy of DeepSeek-V3's code, and has a test of its own in test_exports.py.
FAMILIES = [model_type for model_type in FILES if model_type != "kimi_k2"]

# A config takes those of these that it has a field for.
SIZES = dict(
    vocab_size=101,
    hidden_size=48,
    intermediate_size=37,
    num_hidden_layers=4,
    num_attention_heads=6,
    num_key_value_heads=2,
    head_dim=16,
    max_position_embeddings=67,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
    decoder_start_token_id=1,
    # Experts.
    num_experts=5,
    num_local_experts=5,
    n_routed_experts=5,
    num_experts_per_tok=2,
    top_k_experts=2,
    n_group=1,
    topk_group=1,
    n_shared_experts=2,
    first_k_dense_replace=1,
    moe_intermediate_size=11,
    shared_expert_intermediate_size=13,
    moe_shared_expert_intermediate_size=13,
    intermediate_size_mlp=41,
    # Latent, sparse and linear attention.
    q_lora_rank=17,
    kv_lora_rank=19,
    qk_rope_head_dim=4,
    qk_nope_head_dim=10,
    v_head_dim=9,
    index_n_heads=3,
    index_head_dim=20,
    linear_num_key_heads=3,
    linear_num_value_heads=9,
    linear_key_head_dim=7,
    linear_value_head_dim=5,
    mamba_num_heads=14,
    mamba_head_dim=5,
    n_groups=2,
    ssm_state_size=3,
    use_mamba_kernels=False,
    # Others' words for the sizes.
    vocab_size_per_layer_input=103,
    hidden_size_per_layer_input=7,
    num_kv_shared_layers=0,
    laurel_rank=5,
    n_embd=48,
    n_layer=3,
    n_head=6,
    n_positions=67,
    d_model=48,
    d_kv=7,
    d_ff=37,
    ffn_dim=37,
    num_layers=3,
    num_heads=6,
    encoder_layers=3,
    decoder_layers=2,
    encoder_ffn_dim=37,
    decoder_ffn_dim=41,
)
TOWER = dict(
    hidden_size=32,
    embed_dim=32,
    intermediate_size=29,
    num_hidden_layers=3,
    depth=3,
    num_attention_heads=2,
    num_heads=2,
    head_dim=16,
    image_size=35,
    patch_size=7,
    out_hidden_size=48,
    num_position_embeddings=25,
    deepstack_visual_indexes=[0, 1],
    fullatt_block_indexes=[1],
)
LAST_TWO_SHARE = dict(layer_types=["sliding_attention", "full_attention"] * 2, num_kv_shared_layers=2)
PECULIAR = {
    **dict.fromkeys(["deepseek_v2", "deepseek_v3", "deepseek_v32", "glm4_moe_lite"], dict(num_key_value_heads=6)),
    "glm_moe_dsa": dict(num_key_value_heads=6),
    "gemma3n_text": LAST_TWO_SHARE,
    "gemma4_text": LAST_TWO_SHARE | dict(global_head_dim=24, num_global_key_value_heads=3),
    "llama4_text": dict(interleave_moe_layer_step=2),
    "vit": dict(image_size=35, patch_size=7),
    "t5": dict(num_decoder_layers=2),
    "whisper": dict(begin_suppress_tokens=None),
}


def taken(config, sizes):
    fields = {field.name for field in dataclasses.fields(config)}
    return {key: value for key, value in sizes.items() if key in fields}


def tiny_settings(model_type, **changes):
    """What an author might write in config.json. `changes` are to the language model's settings."""
    config = transformers.AutoConfig.for_model(model_type)
    text = getattr(config, "text_config", config)
    settings = copy.deepcopy(taken(text, SIZES) | PECULIAR.get(model_type, {}) | changes)
    if text is config:
        return settings
    return dict(text_config=settings, vision_config=copy.deepcopy(taken(config.vision_config, TOWER)))


def tiny_config(model_type, **changes):
    return transformers.AutoConfig.for_model(model_type, **tiny_settings(model_type, **changes))
