"""transformers and Tunix compute the same logits from the two sides of a conversion."""

import pytest
import torch
import transformers

from support import convert
from test_library import printed_by
from test_recipes import assert_same_logits, hf_logits

SIZES = {"vocab_size": 100, "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "head_dim": 8}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "norm_topk_prob": True}
GEMMA = {"sliding_window": 4, "query_pre_attn_scalar": 8}
MODELS = {
    "llama": ("llama", {"rope_theta": 1_000_000.0}),  # Tunix's Llama has this base, whatever its config says.
    "qwen3": ("qwen3", {"rope_theta": 1_000_000.0}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"rope_theta": 1_000_000.0}),
    "gemma3_text": ("gemma3_text", GEMMA),
    "gemma3_text-ungrouped": ("gemma3_text", GEMMA | {"num_key_value_heads": 4}),
}


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    """Each model's folder, and the logits that Tunix computes from our import of it."""
    root = tmp_path_factory.mktemp("tunix")
    for name, (model_type, settings) in MODELS.items():
        torch.manual_seed(3)
        config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for key, tensor in model.state_dict().items():
            tensor.normal_(0.7 if "norm" in key else 0, 0.2)
        model.save_pretrained(root / name / "hf")
        config.save_pretrained(root / name)
        convert(root / name / "hf", root / name / "ours/1", "--to", "tunix", "--names", "tunix")
    logits = printed_by("tunix_models.py", *(root / name for name in MODELS))
    return {name: (root / name, torch.tensor(logits[str(root / name)])) for name in MODELS}


@pytest.mark.parametrize("family", MODELS)
def test_a_model_goes_to_tunix_and_back(family, restored):
    folder, logits = restored[family]
    assert_same_logits(logits, hf_logits(folder / "hf"))
    convert(folder / "theirs", folder / "back", "--to", "hf", "--hf-assets", folder / "config.json")
    assert_same_logits(hf_logits(folder / "back"), logits)
