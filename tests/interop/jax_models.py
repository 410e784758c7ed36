"""A small transformers model of each kind that MaxText and Tunix build, and what it computes."""

import copy

import torch
import transformers

import small_models
from small_models import LLAMA_3, TOKENS, rope
from support import shardwright

SIZES = dict(vocab_size=120, hidden_size=24, intermediate_size=40, num_hidden_layers=2, head_dim=8)
SIZES |= dict(num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=False, max_position_embeddings=131072)
PLAIN = SIZES | rope(rope_theta=1_000_000.0)  # Tunix's Llama has this base, whatever its config says.
# Two blocks of six layers, and one layer more.
GEMMA = SIZES | dict(num_hidden_layers=13, sliding_window=4, query_pre_attn_scalar=8, tie_word_embeddings=True)
GEMMA["rope_parameters"] = dict(
    sliding_attention=dict(rope_type="default", rope_theta=10_000.0),
    full_attention=dict(rope_type="linear", factor=8.0, rope_theta=1_000_000.0),
)
PICTURE_TOKEN, PICTURE_LENGTH = 101, 256  # MaxText knows no other length.
TOWER = dict(hidden_size=12, intermediate_size=20, num_hidden_layers=2, num_attention_heads=2, vision_use_head=False)
MODELS = {
    "llama": PLAIN,
    "llama-3.1": SIZES | rope(**LLAMA_3 | dict(factor=8.0)),
    "llama-tied": PLAIN | dict(tie_word_embeddings=True),
    "qwen3": PLAIN,
    "qwen3-tied": PLAIN | dict(tie_word_embeddings=True),
    "qwen3_moe": PLAIN | dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=6, norm_topk_prob=True),
    "gemma3_text": GEMMA,
    "gemma3_text-ungrouped": GEMMA | dict(num_hidden_layers=2, num_key_value_heads=4),
    "gemma3": dict(
        text_config=GEMMA | dict(num_hidden_layers=6, sliding_window=512),
        vision_config=TOWER | dict(image_size=32, patch_size=2),
        mm_tokens_per_image=PICTURE_LENGTH,
        image_token_index=PICTURE_TOKEN,
    ),
}


def save_model(family, folder):
    torch.manual_seed(3)
    config = transformers.AutoConfig.for_model(family.partition("-")[0], **copy.deepcopy(MODELS[family]))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.state_dict().items():
        weight.normal_(0.7 if "norm" in name else 0, 0.2)
    # MaxText rounds a tied head to bfloat16 in any job. It must lose nothing by that.
    embedding = model.get_input_embeddings()
    scale = getattr(embedding, "embed_scale", 1)
    embedding.weight.data = (embedding.weight.data * scale).bfloat16().float() / scale
    model.save_pretrained(folder)
    return folder


def prompt_of(family):
    """Tokens, and for a model with a tower the rows of a picture's pixels."""
    if "vision_config" not in MODELS[family]:
        return TOKENS, None
    picture = torch.randn(32, 32, 3, generator=torch.Generator().manual_seed(0))
    return [5, 7, *[PICTURE_TOKEN] * PICTURE_LENGTH, 9, 11], picture.tolist()


@torch.no_grad()
def hf_logits(folder, tokens=TOKENS, picture=None):
    """Fails unless transformers finds every weight, and nothing else."""
    if picture is None:
        return small_models.hf_logits(folder)
    model, report = transformers.AutoModelForImageTextToText.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    ids, pixels = torch.tensor([tokens]), torch.tensor([picture]).permute(0, 3, 1, 2)
    return model(ids, pixels, token_type_ids=(ids == PICTURE_TOKEN).int(), use_cache=False).logits[0]


def family_with(model_type, right, wrong, folder):
    """The options for a mapping that is wrong on purpose."""
    text = shardwright("families", model_type).stdout
    assert right in text
    (folder / "wrong.json").write_text(text.replace(right, wrong))
    return "--family", folder / "wrong.json"
