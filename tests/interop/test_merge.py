"""PEFT, bitsandbytes and transformers judge our merges."""

import copy
import json

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import CORPUS, convert, shardwright
from test_exports import model_of, undescribed
from tiny_models import FAMILIES, tiny_config

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = {
    "vocab_size": 48,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
TOKENS = torch.arange(48).reshape(2, 24)


def small(model_type, **settings):
    torch.manual_seed(0)
    if model_type == "gpt2":
        config = transformers.GPT2Config(vocab_size=48, n_embd=32, n_layer=2, n_head=4, n_positions=32)
    else:
        config = transformers.AutoConfig.for_model(model_type, **SMALL | settings)
    return AutoModelForCausalLM.from_config(config).eval()


def trained(model, size=0.05, **settings):
    """`model` with an adapter whose every trainable number has moved."""
    adapted = get_peft_model(model, LoraConfig(**{"r": 4, "lora_alpha": 6} | settings))
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += size * torch.randn_like(parameter)
    return adapted.eval()


def merge(folder, *options):
    paths = folder / "base", folder / "adapter", folder / "merged"
    return json.loads(shardwright("merge", *paths, "--verify", "--json", *options).stdout)


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


@torch.no_grad()
def logits_of(model, tokens=TOKENS):
    return model(input_ids=tokens).logits


def assert_same_weights(ours, theirs):
    found, wanted = ours.state_dict(), theirs.state_dict()
    assert found.keys() == wanted.keys()
    for name, weight in wanted.items():
        torch.testing.assert_close(found[name], weight, rtol=0, atol=1e-6 * weight.abs().max().item(), msg=name)


def test_a_real_model_gives_pefts_logits(tmp_path):
    files = ["config.json", "model.safetensors", "tokenizer*.json"]
    try:
        original = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    except (HfHubHTTPError, LocalEntryNotFoundError):
        original = snapshot_download("openai-community/gpt2", allow_patterns=files)
    (tmp_path / "base").symlink_to(original)
    tokens = AutoTokenizer.from_pretrained(original)("A checkpoint is a month of work.", return_tensors="pt").input_ids
    model = load(original)
    before = logits_of(model, tokens)
    torch.manual_seed(0)
    adapted = trained(model, size=0.02, r=16, lora_alpha=32, target_modules="all-linear")
    adapted.save_pretrained(tmp_path / "adapter")
    wanted = logits_of(adapted, tokens)
    assert (wanted - before).abs().max() > 1

    merge(tmp_path, "--dtype", "float32")
    assert AutoTokenizer.from_pretrained(tmp_path / "merged")("work").input_ids
    torch.testing.assert_close(logits_of(load(tmp_path / "merged"), tokens), wanted, rtol=0, atol=2e-3)


ATTENTION = ["q_proj", "v_proj"]
EXPERTS = {"target_modules": [], "target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
TIED = {"tie_word_embeddings": True}
QWEN_MOE = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
LOCAL_MOE = {"num_local_experts": 3, "num_experts_per_tok": 2}
PATTERNS = {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers\.1\..*q_proj": 20}}
VARIANTS = {
    "plain": ("llama", {}, {"target_modules": "all-linear"}),
    "rslora": ("llama", {}, {"target_modules": ATTENTION, "use_rslora": True}),
    "patterns": ("llama", {}, {"target_modules": ATTENTION} | PATTERNS),
    "dora": ("llama", {}, {"target_modules": "all-linear", "use_dora": True}),
    "embedding": ("llama", {}, {"target_modules": ["embed_tokens", "lm_head"]}),
    "dora embedding": ("llama", {}, {"target_modules": ["embed_tokens"], "use_dora": True}),
    "biases": ("qwen2", {}, {"target_modules": ATTENTION, "bias": "all", "lora_bias": True}),
    "mica": ("llama", {}, {"target_modules": ATTENTION, "init_lora_weights": "mica"}),
    "gpt2": ("gpt2", {}, {"target_modules": "all-linear"}),
    "gpt2 dora": ("gpt2", {}, {"target_modules": "all-linear", "use_dora": True}),
    "saved head": ("llama", TIED, {"target_modules": ATTENTION, "modules_to_save": ["lm_head"]}),
    "saved embedding": ("llama", TIED, {"target_modules": ATTENTION, "modules_to_save": ["embed_tokens"]}),
    "saved and kept tied": (
        "llama",
        TIED,
        {"target_modules": ATTENTION, "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "tokens": ("llama", {}, {"target_modules": ATTENTION, "trainable_token_indices": [7, 3, 47]}),
    "tied tokens": ("llama", TIED, {"target_modules": ATTENTION, "trainable_token_indices": {"embed_tokens": [5, 0]}}),
    "split experts": ("qwen3_moe", QWEN_MOE, EXPERTS),
    "square split experts": ("qwen3_moe", QWEN_MOE | {"moe_intermediate_size": 16}, EXPERTS),
    "experts as modules": ("qwen3_moe", QWEN_MOE, {"target_modules": ["gate_proj", "up_proj", "down_proj", "gate"]}),
    "mixtral": ("mixtral", LOCAL_MOE, {"target_modules": ["w1", "w2", "w3", "gate"]}),
    "fused experts": ("gpt_oss", LOCAL_MOE, EXPERTS),
    "square fused experts": ("gpt_oss", LOCAL_MOE | {"intermediate_size": 32}, EXPERTS),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_merges_as_peft_merges_it(variant, tmp_path):
    model_type, model_settings, settings = VARIANTS[variant]
    model = small(model_type, **model_settings)
    model.save_pretrained(tmp_path / "base")
    adapted = trained(model, **settings)
    adapted.save_pretrained(tmp_path / "adapter")
    merge(tmp_path)
    ours, theirs = load(tmp_path / "merged"), adapted.merge_and_unload()
    assert_same_weights(ours, theirs)
    assert ours.config.tie_word_embeddings == theirs.config.tie_word_embeddings


@pytest.mark.parametrize(
    ("base", "kind", "task"),
    [
        ("LlamaForCausalLM", "LlamaForSequenceClassification", "SEQ_CLS"),
        ("LlamaForCausalLM", "LlamaForTokenClassification", "TOKEN_CLS"),
        ("Qwen2ForCausalLM", "Qwen2ForSequenceClassification", None),
        ("Qwen3Model", "Qwen3ForSequenceClassification", "SEQ_CLS"),
        ("Gemma3ForCausalLM", "Gemma3TextForSequenceClassification", "SEQ_CLS"),
        ("GPT2LMHeadModel", "GPT2ForSequenceClassification", "SEQ_CLS"),
        ("BertForPreTraining", "BertForSequenceClassification", "SEQ_CLS"),
        ("RobertaForMaskedLM", "RobertaForSequenceClassification", "SEQ_CLS"),
    ],
)
def test_a_new_head_gives_the_classifier_that_was_trained(base, kind, task, tmp_path):
    base, kind = getattr(transformers, base), getattr(transformers, kind)
    base(base.config_class(**SMALL | {"pad_token_id": 0})).save_pretrained(tmp_path / "base")
    model = kind.from_pretrained(tmp_path / "base", num_labels=3)
    adapted = trained(model, task_type=task, modules_to_save=None if task else ["score"])
    adapted.save_pretrained(tmp_path / "adapter")
    merge(tmp_path, "--to", "hf")
    ours, report = kind.from_pretrained(tmp_path / "merged", output_loading_info=True)
    assert not any(report.values()), report
    assert ours.config.architectures == [kind.__name__]
    torch.testing.assert_close(logits_of(ours), logits_of(adapted))


# PEFT's own merge gets each of these wrong: it adds both updates to the one tensor.
@pytest.mark.parametrize(
    ("model_type", "tokens", "settings"),
    [
        ("llama", 48, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama", 48, {"target_modules": ["embed_tokens"]}),
        ("llama", 48, {"target_modules": ["embed_tokens", "lm_head"]}),
        ("llama", 53, {"target_modules": ["lm_head"]}),
        ("gemma2", 48, {"target_modules": ["embed_tokens"]}),
        ("gpt2", 48, {"target_modules": ["c_proj", "lm_head"]}),
    ],
)
def test_tied_adapters_give_the_logits_that_they_were_trained_to(model_type, tokens, settings, tmp_path):
    model = small(model_type, **TIED)
    model.save_pretrained(tmp_path / "base")
    model.resize_token_embeddings(tokens)
    adapted = trained(model, **settings)
    adapted.save_pretrained(tmp_path / "adapter")
    assert merge(tmp_path)["warnings"] == []
    ours = load(tmp_path / "merged")
    assert ours.config.tie_word_embeddings == ("ensure_weight_tying" in settings)
    torch.testing.assert_close(logits_of(ours), logits_of(adapted))


@pytest.mark.parametrize("family", ["gemma3", "qwen2_5_vl", "nemotron_h", "vipllava", "minimax"])
def test_an_adapter_has_the_names_that_its_base_gets_as_it_is_loaded(family, tmp_path):
    model = model_of(tiny_config(family)) if family in FAMILIES else model_of(*undescribed(family))
    model.save_pretrained(tmp_path / "base")
    file = tmp_path / "base/model.safetensors"
    older = {name.replace("vision_tower.", "vision_tower.vision_model."): one for name, one in load_file(file).items()}
    save_file(older, file, {"format": "pt"})
    experts = ["experts.gate_up_proj", "experts.down_proj"] if family == "minimax" else None
    adapted = trained(model, target_modules=["q_proj", "v_proj", "qkv", "lm_head"], target_parameters=experts)
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    merge(tmp_path)
    model.lm_head.base_layer.weight = torch.nn.Parameter(model.lm_head.base_layer.weight.clone())
    assert_same_weights(type(model).from_pretrained(tmp_path / "merged"), adapted.merge_and_unload())


@pytest.mark.parametrize(
    ("megatron", "twin", "settings"),
    [
        ("megatron-llama-tp2pp2", "megatron-hf-llama", {"target_modules": "all-linear", "use_dora": True}),
        ("megatron-tied-tp2pp2", "megatron-hf-qwen2", {"target_modules": ATTENTION, "modules_to_save": ["lm_head"]}),
        ("megatron-tied-tp2pp2", "megatron-hf-qwen2", {"target_modules": ["up_proj", "embed_tokens"]}),
        ("megatron-moe-ep2", "megatron-hf-mixtral", EXPERTS),
    ],
)
def test_an_adapter_merges_into_a_megatron_base(megatron, twin, settings, tmp_path):
    (tmp_path / "base").symlink_to(CORPUS / megatron / "ckpt")
    torch.manual_seed(0)
    adapted = trained(load(CORPUS / twin / "ckpt"), **settings)
    adapted.save_pretrained(tmp_path / "adapter")
    merge(tmp_path, "--dtype", "float32", "--weights-only")
    convert(tmp_path / "merged", tmp_path / "hf", "--to", "hf")
    head = adapted.get_output_embeddings()
    head = getattr(head, "original_module", head)
    head.weight = torch.nn.Parameter(head.weight.clone())  # Else PEFT's merge of the embedding reaches a tied head.
    assert_same_weights(load(tmp_path / "hf"), adapted.merge_and_unload())


@pytest.mark.parametrize("saved", [None, ["embed_tokens", "lm_head"]])
def test_a_grown_vocabulary_reaches_the_config(saved, tmp_path):
    model = small("llama", **TIED)
    model.save_pretrained(tmp_path / "base")
    model.resize_token_embeddings(53)
    adapted = trained(model, target_modules=ATTENTION, modules_to_save=saved)
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    merge(tmp_path)
    ours = load(tmp_path / "merged")
    assert (ours.config.vocab_size, ours.config.tie_word_embeddings) == (53, saved is None)
    torch.testing.assert_close(logits_of(ours), logits_of(adapted))


@pytest.mark.parametrize("use_dora", [False, True])
def test_convolutions_merge_as_peft_merges_them(use_dora, tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(3, 5, 2), torch.nn.Conv2d(3, 5, (2, 3)), torch.nn.Conv2d(3, 5, 1), torch.nn.Conv3d(3, 5, 2)
    model = torch.nn.Sequential(*layers)
    save_file(model.state_dict(), tmp_path / "base")
    adapted = trained(model, target_modules=list("0123"), use_dora=use_dora)
    adapted.save_pretrained(tmp_path / "adapter")
    merge(tmp_path)
    torch.testing.assert_close(
        load_file(tmp_path / "merged/model.safetensors"), adapted.merge_and_unload().state_dict()
    )


def test_two_adapters_add_up_as_in_peft(tmp_path):
    model = small("llama")
    model.save_pretrained(tmp_path / "base")
    trained(copy.deepcopy(model), target_modules=ATTENTION).save_pretrained(tmp_path / "adapter")
    trained(copy.deepcopy(model), target_modules="all-linear", r=2).save_pretrained(tmp_path / "other")
    merge(tmp_path, "--scale", "0.5", "--adapter", tmp_path / "other", "--scale", "-2")

    both = PeftModel.from_pretrained(model, tmp_path / "adapter", "first")
    both.load_adapter(tmp_path / "other", "second")
    both.add_weighted_adapter(["first", "second"], [0.5, -2], "sum", combination_type="cat")
    assert_same_weights(load(tmp_path / "merged"), both.merge_and_unload(adapter_names=["sum"]))


def test_pissa_merges_only_into_the_base_that_it_rewrote(tmp_path):
    adapted = trained(small("llama"), target_modules=ATTENTION, init_lora_weights="pissa")
    adapted.save_pretrained(tmp_path / "adapter")
    wanted = logits_of(adapted)
    adapted.unload().save_pretrained(tmp_path / "base")
    refusal = shardwright("merge", tmp_path / "base", tmp_path / "adapter", tmp_path / "merged", status=2)
    assert "pissa" in refusal.stderr
    merge(tmp_path, "--adapter-base", "rewritten")
    torch.testing.assert_close(logits_of(load(tmp_path / "merged")), wanted)


@pytest.mark.parametrize(("kind", "is_double"), [("nf4", True), ("nf4", False), ("fp4", True)])
def test_a_qlora_base_is_dequantised_as_bitsandbytes_does_it(kind, is_double, tmp_path):
    from bitsandbytes.functional import dequantize_4bit

    # The rows of down_proj are not whole blocks, and double quantisation has more than one block.
    small("llama", hidden_size=128, intermediate_size=200, head_dim=32).save_pretrained(tmp_path / "plain")
    how = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=is_double
    )
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "plain", quantization_config=how, dtype=torch.float32)
    model.save_pretrained(tmp_path / "base")
    real = {
        name: dequantize_4bit(weight.data, weight.quant_state)
        for name, weight in model.named_parameters()
        if hasattr(weight, "quant_state")
    }
    assert len(real) == 14

    convert(tmp_path / "base", tmp_path / "wide", "--dtype", "float32")
    wide = load(tmp_path / "wide")
    assert not hasattr(wide.config, "quantization_config")
    for name, weight in real.items():
        torch.testing.assert_close(wide.state_dict()[name], weight, rtol=1e-6, atol=0, msg=name)

    trained(model, target_modules=["q_proj", "down_proj"]).save_pretrained(tmp_path / "adapter")
    merge(tmp_path)
    wanted = PeftModel.from_pretrained(wide, tmp_path / "adapter").merge_and_unload().state_dict()
    found = load_file(tmp_path / "merged/model.safetensors")
    assert found.keys() == wanted.keys()
    for name in real:
        torch.testing.assert_close(found[name], wanted[name].bfloat16(), rtol=2**-7, atol=1e-7, msg=name)


def test_float8_blocks_are_scaled_and_take_an_adapter(tmp_path):
    (tmp_path / "base").symlink_to(CORPUS / "safetensors-fp8-blocks/ckpt")
    stored = load_file(tmp_path / "base/model.safetensors")
    convert(tmp_path / "base", tmp_path / "wide", "--dtype", "float32")
    wide = load(tmp_path / "wide")
    for name, weight in wide.state_dict().items():
        scales = stored.get(name + "_scale_inv", torch.ones(1, 1))
        spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
        factor = spread[: weight.shape[0], : weight.shape[1]] if name + "_scale_inv" in stored else 1
        assert torch.equal(weight, stored[name].float() * factor), name

    adapted = trained(wide, target_modules=ATTENTION)
    adapted.save_pretrained(tmp_path / "adapter")
    merge(tmp_path)
    wanted = {name: weight.bfloat16() for name, weight in adapted.merge_and_unload().state_dict().items()}
    torch.testing.assert_close(load_file(tmp_path / "merged/model.safetensors"), wanted, rtol=2**-7, atol=1e-7)
