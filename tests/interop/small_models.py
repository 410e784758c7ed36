"""A small transformers model of each family that goes to Megatron, with no setting left at its default."""

import copy

import torch
import transformers
from tokenizers import Tokenizer, models

TOKENS = [token * 7 % 97 for token in range(16)]


def rope(**more):
    return dict(rope_parameters=dict(rope_type="default", rope_theta=50000.0) | more)


UNLIKE_LLAMA = dict(
    vocab_size=120,
    hidden_size=16,
    intermediate_size=20,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=16384,
    tie_word_embeddings=False,
    pad_token_id=None,
    bos_token_id=1,
    eos_token_id=2,
)
SIZES = UNLIKE_LLAMA | rope() | dict(num_hidden_layers=4, rms_norm_eps=1e-6)
ROUTED = dict(
    n_routed_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=6,
    n_shared_experts=1,
    n_group=1,
    topk_group=1,
    routed_scaling_factor=1.5,
    norm_topk_prob=True,
)
EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=6)
SHARED = EXPERTS | dict(shared_expert_intermediate_size=10)
LATENT = dict(
    q_lora_rank=12, kv_lora_rank=10, qk_nope_head_dim=6, qk_rope_head_dim=4, v_head_dim=8, num_attention_heads=2
)
DENSE_FIRST = dict(first_k_dense_replace=1, mlp_layer_types=["dense", "sparse", "sparse", "sparse"])
INDEXED = dict(index_n_heads=16, index_head_dim=8, index_topk=6)
DELTA_NET = rope(partial_rotary_factor=0.5) | dict(
    head_dim=8,
    layer_types=["linear_attention", "full_attention"] * 2,
    linear_conv_kernel_dim=4,
    linear_key_head_dim=4,
    linear_value_head_dim=4,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=4096, beta_fast=32.0, beta_slow=1.0)
LLAMA_3 = dict(
    rope_type="llama3", factor=32.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=8192
)
DEEPSEEK = SIZES | ROUTED | LATENT | dict(first_k_dense_replace=1)

SETTINGS = {
    "llama": SIZES | rope(**LLAMA_3) | dict(head_dim=16),
    "mistral": SIZES | dict(sliding_window=5),
    "mixtral": SIZES | dict(num_local_experts=4, num_experts_per_tok=2),
    "qwen2": SIZES | dict(tie_word_embeddings=True),
    "qwen3": SIZES | dict(head_dim=8),
    "qwen3_moe": SIZES | EXPERTS | dict(head_dim=8, norm_topk_prob=True),
    "smollm3": SIZES | dict(no_rope_layer_interval=2, tie_word_embeddings=True),
    "qwen2_moe": SIZES | SHARED | dict(norm_topk_prob=False),
    "glm4_moe": SIZES
    | ROUTED
    | rope(partial_rotary_factor=0.5)
    | dict(head_dim=8, attention_bias=True, use_qk_norm=True, first_k_dense_replace=1),
    "gpt_oss": SIZES
    | rope(**YARN, truncate=False)
    | dict(num_local_experts=4, num_experts_per_tok=2, intermediate_size=16, head_dim=8, sliding_window=4),
    "deepseek_v3": DEEPSEEK | rope(**YARN, mscale=1.0, mscale_all_dim=1.0) | dict(n_group=2),
    "glm4_moe_lite": DEEPSEEK | DENSE_FIRST,
    "deepseek_v32": DEEPSEEK | DENSE_FIRST | INDEXED,
    "glm_moe_dsa": DEEPSEEK | DENSE_FIRST | INDEXED,
    "qwen3_5_text": SIZES | DELTA_NET,
    "qwen3_5_moe_text": SIZES | DELTA_NET | SHARED,
    "qwen3_next": SIZES | DELTA_NET | SHARED | dict(norm_topk_prob=True),
    "nemotron_h": UNLIKE_LLAMA
    | ROUTED
    | dict(
        layers_block_type=["mamba", "attention", "moe", "mlp"],
        head_dim=8,
        ssm_state_size=4,
        mamba_num_heads=4,
        mamba_head_dim=8,
        n_groups=2,
        moe_shared_expert_intermediate_size=10,
        mlp_hidden_act="relu2",
    ),
    "gemma3_text": UNLIKE_LLAMA
    | dict(
        num_hidden_layers=6,
        head_dim=8,
        sliding_window=4,
        query_pre_attn_scalar=12,
        tie_word_embeddings=True,
        rope_parameters=dict(
            sliding_attention=dict(rope_type="default", rope_theta=100.0),
            full_attention=dict(rope_type="linear", factor=4.0, rope_theta=50000.0),
        ),
    ),
}


def has_experts(family):
    return "num_experts_per_tok" in SETTINGS[family]


def save_tokenizer(folder):
    """The word "w3" is token 3."""
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(UNLIKE_LLAMA["vocab_size"])}, "w0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="w1", eos_token="w2").save_pretrained(folder)


def save_model(family, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(SETTINGS[family]))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.state_dict().items():
        weight.normal_(0.7 if "norm" in name else 0, 0.3)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return folder


@torch.no_grad()
def hf_logits(folder):
    """Fails unless transformers finds every weight, and nothing else."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model(torch.tensor([TOKENS]), use_cache=False).logits[0]


def distance(found, wanted):
    """The largest difference of the logits, without those of padding."""
    size = UNLIKE_LLAMA["vocab_size"]
    assert wanted.abs().max() > 1
    return float((found[:, :size] - wanted[:, :size]).abs().max())
