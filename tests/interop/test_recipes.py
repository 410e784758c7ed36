"""For each family, transformers and Megatron compute the same logits from the two sides of a conversion."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from support import convert

TOKENS = torch.arange(16)[None] * 7 % 97
BASE = """--num-layers 3 --hidden-size 24 --ffn-hidden-size 40 --num-attention-heads 6 --kv-channels 8 --vocab-size 100
    --group-query-attention --num-query-groups 2 --swiglu --position-embedding-type rope --normalization RMSNorm
    --rotary-base 5000 --norm-epsilon 1e-2"""
PLAIN = f"{BASE} --disable-bias-linear"
UNTIED = f"{PLAIN} --untie-embeddings-and-output-weights"
EXPERTS = f"{UNTIED} --num-experts 3 --moe-router-topk 2 --moe-ffn-hidden-size 16"
MEGATRON_FLAGS = {
    "llama": f"{UNTIED} --use-rope-scaling --rope-scaling-factor 32",
    "llama-biases": BASE,
    "llama-linear": f"{UNTIED} --rotary-seq-len-interpolation-factor 4",
    "llama-yarn": f"{UNTIED} --position-embedding-type yarn --rotary-scaling-factor 4",
    "mistral": f"{UNTIED} --window-size 4,0",
    "qwen2": f"{PLAIN} --add-qkv-bias",
    "qwen3": f"{UNTIED} --qk-layernorm",
    "mixtral": EXPERTS,
    "qwen3_moe": f"{EXPERTS} --qk-layernorm",
    "qwen3_moe-unlike": f"{EXPERTS} --qk-layernorm --moe-layer-freq [1,0,1] --moe-router-pre-softmax",
}

SIZES = dict(
    vocab_size=100,
    hidden_size=24,
    intermediate_size=40,
    num_hidden_layers=3,
    num_attention_heads=6,
    num_key_value_heads=3,
    head_dim=8,
    max_position_embeddings=16,
    rms_norm_eps=1e-2,
    rope_theta=5000.0,
    initializer_range=0.2,
)
QWEN_EXPERTS = dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=16)
HF_OPTIONS = {
    "llama": {},
    "mistral": dict(sliding_window=None),
    "qwen2": dict(tie_word_embeddings=True),
    "qwen3": {},
    "mixtral": dict(num_local_experts=3, num_experts_per_tok=2),
    "qwen3_moe": QWEN_EXPERTS | dict(norm_topk_prob=True),
    "qwen3_moe-unlike": QWEN_EXPERTS | dict(mlp_only_layers=[1]),
    "llama-linear": dict(rope_scaling=dict(rope_type="linear", factor=4.0)),
    "llama-yarn": dict(rope_scaling=dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=4)),
    "mistral-window": dict(sliding_window=5),
}


def run_megatron(jobs):
    command = [sys.executable, Path(__file__).with_name("megatron_logits.py"), json.dumps(jobs)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]


def printed_flags(report):
    (text,) = (found["text"] for found in report["diagnostics"] if found["code"] == "job-flags")
    return text[text.index("--") :]


def hf_logits(folder):
    """Fails unless transformers finds every weight, and nothing else."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    with torch.no_grad():
        return model(TOKENS).logits


def assert_same_logits(found, wanted):
    assert wanted.abs().max() > 0.5
    torch.testing.assert_close(found, wanted, atol=3e-5, rtol=0)


def save_random_model(family, folder, **more):
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(family.partition("-")[0], **SIZES | HF_OPTIONS[family] | more)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1)  # Norms and biases start out all alike.
    model.save_pretrained(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Megatron's saves, and its logits for them and for our imports. It is slow to start, so it runs once."""
    root = tmp_path_factory.mktemp("recipes")
    jobs = [{"run": f"{root}/saved-{family}", "flags": flags} for family, flags in MEGATRON_FLAGS.items()]
    for family in HF_OPTIONS:
        save_random_model(family, root / f"hf-{family}")
        imported = root / f"imported-{family}"
        report = convert(root / f"hf-{family}", imported, "--to", "megatron-dist", "--layout", "pp=3")
        jobs.append({"run": str(imported), "told": printed_flags(report)})
    run_megatron(jobs)
    return root


@pytest.mark.parametrize("family", MEGATRON_FLAGS)
def test_transformers_computes_what_megatron_did(family, folder, tmp_path):
    convert(folder / f"saved-{family}", tmp_path / "hf", "--to", "hf")
    assert json.loads((tmp_path / "hf/config.json").read_text())["model_type"] == family.partition("-")[0]
    assert_same_logits(hf_logits(tmp_path / "hf"), torch.load(folder / f"saved-{family}.logits"))


@pytest.mark.parametrize("family", HF_OPTIONS)
def test_megatron_computes_what_transformers_did(family, folder):
    assert_same_logits(torch.load(folder / f"imported-{family}.logits"), hf_logits(folder / f"hf-{family}"))
