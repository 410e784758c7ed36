"""Small models as they are published: with a vision tower, a layer that predicts a further token, or their own type.

A model's name is its type, and perhaps a variant after a dash. That is "mtp" if it has such a layer.
"""

import copy
import json

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.modeling_layers import MtpModel

from small_models import DEEPSEEK, SETTINGS, SIZES, TOKENS, YARN, rope, save_tokenizer

# transformers lacks this type. The code that is published with it is DeepSeek-V3's.
KIMI = DEEPSEEK | rope(**YARN | dict(beta_fast=1.0, factor=32.0), mscale=1.0, mscale_all_dim=1.0)
TEXT = SETTINGS | {
    "kimi_k2": KIMI | dict(max_position_embeddings=131072, routed_scaling_factor=2.827),
    # NeMo's Megatron Core has no experts between Mamba layers.
    "nemotron_h-dense": SETTINGS["nemotron_h"] | dict(layers_block_type=["mamba", "mlp", "attention", "mlp"]),
}

TOWER = dict(depth=2, hidden_size=16, intermediate_size=12, num_heads=2, out_hidden_size=16, patch_size=2)
QWEN3_TOWER = TOWER | dict(num_position_embeddings=16)
DEEP_TOWER = QWEN3_TOWER | dict(deepstack_visual_indexes=[0])
SPECIAL = dict(vision_start_token_id=100, image_token_id=101, vision_end_token_id=102, video_token_id=103)
SECTIONS = rope(mrope_section=[2, 1, 1])
PARTIAL_SECTIONS = rope(mrope_section=[2, 1, 1], partial_rotary_factor=0.5) | dict(head_dim=16)
WITH_TOWER = {
    # NeMo fixes these sections and this window, which are those of every published size.
    "qwen2_5_vl": SPECIAL
    | dict(
        text_config=SIZES | rope(mrope_section=[16, 24, 24]) | dict(hidden_size=256, num_attention_heads=2),
        vision_config=TOWER
        | dict(out_hidden_size=256, window_size=112, tokens_per_second=2, fullatt_block_indexes=[1]),
    ),
    "qwen3_vl": SPECIAL | dict(text_config=SETTINGS["qwen3"] | SECTIONS, vision_config=DEEP_TOWER),
    "qwen3_vl_moe": SPECIAL | dict(text_config=SETTINGS["qwen3_moe"] | SECTIONS, vision_config=DEEP_TOWER),
    "qwen3_5": SPECIAL | dict(text_config=SETTINGS["qwen3_5_text"] | PARTIAL_SECTIONS, vision_config=QWEN3_TOWER),
    "qwen3_5_moe": SPECIAL
    | dict(text_config=SETTINGS["qwen3_5_moe_text"] | PARTIAL_SECTIONS, vision_config=QWEN3_TOWER),
    "gemma3": dict(
        text_config=SETTINGS["gemma3_text"],
        vision_config=dict(hidden_size=8, intermediate_size=12, num_hidden_layers=2, num_attention_heads=2)
        | dict(image_size=8, patch_size=2, vision_use_head=False),
        mm_tokens_per_image=4,
        boi_token_index=100,
        image_token_index=101,
        eoi_token_index=102,
    ),
}
# With one token for a picture it does not matter whether a window lets such tokens see each other, as NeMo's may not.
WITH_TOWER["gemma3-pooled"] = WITH_TOWER["gemma3"] | dict(mm_tokens_per_image=1)
EAGER = dict(attn_implementation="eager", experts_implementation="eager")


def family_of(name):
    return name.partition("-")[0]


def settings_of(name):
    """Those of the language model."""
    name = name.removesuffix("-mtp")
    return WITH_TOWER[name]["text_config"] if name in WITH_TOWER else TEXT[name]


def auto_class(family):
    return transformers.AutoModelForImageTextToText if family in WITH_TOWER else transformers.AutoModelForCausalLM


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def save_whole(name, folder, **changes):
    """`changes` are settings of the language model."""
    torch.manual_seed(0)
    family, settings = family_of(name), settings_of(name) | changes
    if family in WITH_TOWER:
        settings = WITH_TOWER[name.removesuffix("-mtp")] | dict(
            text_config=settings, tie_word_embeddings=settings["tie_word_embeddings"]
        )
    config = transformers.AutoConfig.for_model(family.replace("kimi_k2", "deepseek_v3"), **copy.deepcopy(settings))
    model = auto_class(family).from_config(config)
    # With larger weights, a delta net makes 1e-4 of the last bit of a picture.
    spread = 0.7 if family in ("qwen3_5", "qwen3_5_moe") else 1.2
    for key, weight in model.state_dict().items():
        weight.normal_(0.7 if "norm" in key else 0, spread / config.get_text_config().hidden_size ** 0.5)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    edit_config(folder, lambda config: config.update(model_type=family))
    if name.endswith("-mtp"):
        add_prediction_layer(family, folder)
    return folder


def under(weights, prefix, new_prefix=""):
    return {new_prefix + name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def add_prediction_layer(family, folder):
    """In the names of the published models, since save_pretrained writes none."""
    weights = load_file(folder / "model.safetensors")
    norm = next(x for name, x in weights.items() if name.endswith(("model.norm.weight", "norm_f.weight")))
    projection, copies, count = torch.empty(len(norm), 2 * len(norm)), {}, "num_nextn_predict_layers"
    if family == "nemotron_h":
        layer = under(weights, "backbone.layers.1.", "mtp.layers.0.") | under(
            weights, "backbone.layers.2.", "mtp.layers.1."
        )
        layer |= {f"mtp.layers.{name}.weight": norm for name in ("0.enorm", "0.hnorm", "1.final_layernorm")}
        layer["mtp.layers.0.eh_proj.weight"] = projection
    elif family.startswith("qwen"):
        layer = under(weights, f"model.{'language_model.' * (family in WITH_TOWER)}layers.3.", "mtp.layers.0.")
        layer |= {f"mtp.{name}.weight": norm for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")}
        layer["mtp.fc.weight"], count = projection, "mtp_num_hidden_layers"
    else:
        layer = under(weights, "model.layers.3.", "model.layers.4.")
        layer |= {f"model.layers.4.{name}.weight": norm for name in ("enorm", "hnorm", "shared_head.norm")}
        layer["model.layers.4.eh_proj.weight"] = projection
        copies["model.layers.4.embed_tokens.weight"] = weights["model.embed_tokens.weight"].clone()
        copies["model.layers.4.shared_head.head.weight"] = weights["lm_head.weight"].clone()
    layer = {name: torch.empty_like(x).normal_(0.7 if "norm" in name else 0, 0.3) for name, x in layer.items()}
    save_file(weights | layer | copies, folder / "model.safetensors", {"format": "pt"})
    if family != "qwen3_next":
        edit_config(folder, lambda config: config.get("text_config", config).update({count: 1}))


def picture_for(name):
    tokens = torch.tensor([[5, 100, *[101] * (1 if name.endswith("-pooled") else 4), 102, 7, 9, 11, 13, 15]])
    pixels = torch.randn(16, 24, generator=torch.Generator().manual_seed(0))
    if family_of(name) == "gemma3":
        return dict(input_ids=tokens, pixel_values=pixels[:8].view(1, 3, 8, 8))
    return dict(input_ids=tokens, pixel_values=pixels, image_grid_thw=torch.tensor([[1, 4, 4]]))


def prompt_for(name, folder):
    """What a trainer's job gets: the tokens, or a file in `folder` with a picture too."""
    if family_of(name) not in WITH_TOWER:
        return TOKENS
    torch.save(picture_for(name), folder / "prompt.pt")
    return folder / "prompt.pt"


def nemotrons_prediction(model, folder, hidden, tokens):
    """transformers has the blocks of this layer, but nothing that joins them."""
    config = copy.deepcopy(model.config)
    config.layers_block_type = ["full_attention", "moe"]
    weights = under(load_file(folder / "model.safetensors"), "mtp.", "backbone.")
    enorm, hnorm, projection = (
        weights.pop(f"backbone.layers.0.{name}.weight") for name in ("enorm", "hnorm", "eh_proj")
    )
    weights["backbone.norm_f.weight"] = weights.pop("backbone.layers.1.final_layernorm.weight")
    weights |= {
        "backbone.embeddings.weight": model.get_input_embeddings().weight,
        "lm_head.weight": model.lm_head.weight,
    }
    layer, report = type(model).from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True, **EAGER
    )
    assert not any(report.values()), report
    normed = [
        torch.rms_norm(x, gain.shape, gain, config.layer_norm_epsilon)
        for x, gain in ((model.get_input_embeddings()(tokens), enorm), (hidden, hnorm))
    ]
    return layer(inputs_embeds=torch.cat(normed, -1) @ projection.T, use_cache=False).logits[0]


def prediction(model, hidden, tokens, positions):
    """transformers looks for the layer where the published models have it, and lacks its kind in some configs."""
    config = model.config.get_text_config()
    config.num_mtp_layers, config.mtp_mlp_layer_types = 1, ["sparse"]
    config.mtp_layer_types = (getattr(config, "layer_types", None) or [])[-1:] or None
    model._keys_to_ignore_on_load_unexpected = [r"^mtp\.", r"model\.layers\.4\."]
    model._weight_conversions = get_model_conversion_mapping(model.get_decoder())
    layer = MtpModel.from_pretrained(model).eval()
    # A layer with sparse attention also returns the tokens that it chose.
    layer.layers[0].mtp_block.register_forward_hook(lambda *call: call[-1][0] if isinstance(call[-1], tuple) else None)
    return model.lm_head(layer.forward_layer(0, hidden, positions, None, input_ids=tokens))[0]


@torch.no_grad()
def whole_logits(name, folder):
    """The model's logits, and then its prediction layer's. Fails unless every weight is found, and nothing else."""
    family, given = family_of(name), json.loads((folder / "config.json").read_text())
    assert given["model_type"] == family
    config = (
        transformers.DeepseekV3Config.from_dict(given | dict(model_type="deepseek_v3")) if family == "kimi_k2" else None
    )
    model, report = auto_class(family).from_pretrained(
        folder, config=config, dtype=torch.float32, output_loading_info=True, **EAGER
    )
    predicts = name.endswith("-mtp")
    report["unexpected_keys"] = [key for key in report["unexpected_keys"] if not (predicts and ".layers.4." in key)]
    assert not any(report.values()), report

    inputs, seen = dict(input_ids=torch.tensor([TOKENS])), {}
    if family in WITH_TOWER:
        inputs = picture_for(name)
        inputs["token_type_ids" if family == "gemma3" else "mm_token_type_ids"] = (inputs["input_ids"] == 101).int()
    model.lm_head.register_forward_pre_hook(lambda _, given: seen.update(hidden=given[0]))
    model.get_decoder().register_forward_pre_hook(lambda *call: seen.update(call[-1]), with_kwargs=True)
    logits = model(**inputs, use_cache=False).logits[0]
    if not predicts:
        return logits
    hidden, tokens = seen["hidden"][:, :-1], inputs["input_ids"][:, 1:]
    if family == "nemotron_h":
        return torch.cat([logits, nemotrons_prediction(model, folder, hidden, tokens)])
    positions = seen["position_ids"] if family in WITH_TOWER else torch.arange(len(TOKENS))[None]
    model.config.name_or_path = str(folder)
    return torch.cat([logits, prediction(model, hidden, tokens, positions[..., :-1])])
