"""Our rules for MaxText give what its own converter does. MaxText's models are not run."""

import ast
import importlib.metadata
import warnings

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import torch
import transformers
from safetensors.numpy import load_file

from support import convert

HIDDEN, HEADS, KV_HEADS, HEAD = 24, 4, 2, 8
SIZES = {"vocab_size": 32, "hidden_size": HIDDEN, "intermediate_size": 20, "num_hidden_layers": 2, "head_dim": HEAD}
SIZES |= {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
SHAPES = {"query": (HIDDEN, HEADS, HEAD), "out": (HEADS, HEAD, HIDDEN)}
SHAPES |= dict.fromkeys(("key", "value"), (HIDDEN, KV_HEADS, HEAD))
SCALING = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
ROPE = {"rope_type": "llama3", "rope_theta": 500000.0} | SCALING
MODELS = {
    "llama": ("LLAMA31", {"rope_parameters": ROPE, "max_position_embeddings": 131072}),
    "qwen3": ("QWEN", {}),
    "qwen3_moe": ("QWEN", {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 6}),
    "gemma3_text": ("GEMMA3", {"num_hidden_layers": 14, "query_pre_attn_scalar": HEAD}),
}


@pytest.fixture(scope="module")
def maxtext():
    """The functions that map these families, without the module's imports of all of MaxText."""
    file = importlib.metadata.distribution("maxtext").locate_file(
        "maxtext/checkpoint_conversion/utils/param_mapping.py"
    )
    module = ast.parse(file.read_text())
    starts = tuple(f"{name}_MAXTEXT_TO_HF" for name, _ in MODELS.values())
    module.body = [node for node in module.body if getattr(node, "name", "").startswith(starts)]
    names = {"np": np, "jax": jax, "jnp": jax.numpy, "warnings": warnings}
    exec(compile(module, str(file), "exec"), names)
    return names


def maxtexts_tree(maxtext, family, config, weights, is_scanned):
    if family == "GEMMA3":
        config = {"text_config": config, "vision_config": {"num_hidden_layers": 0}}
    hooks = maxtext[f"{family}_MAXTEXT_TO_HF_PARAM_HOOK_FN"](config, None, scan_layers=is_scanned)

    def converted(key, names):
        if isinstance(names, list):
            # Experts come first, and layers second.
            is_experts = isinstance(names[0], list) or not is_scanned
            return np.stack([converted(key, name) for name in names], 0 if is_experts or ".experts." in names[0] else 1)
        array, chain = weights[names.replace("language_model.", "")], hooks.get(key, [])
        shape = array.shape if "embed" in key else SHAPES.get(key.split("-")[-2], array.shape[::-1])
        for hook in chain if isinstance(chain, list) else [chain]:
            array = hook(array, shape)
        return np.asarray(array)

    tree = {}
    for key, names in maxtext[f"{family}_MAXTEXT_TO_HF_PARAM_MAPPING"](config, None, scan_layers=is_scanned).items():
        if str(np.ravel(names)[0]).replace("language_model.", "") not in weights:
            continue
        *path, leaf = key.split("-")
        node = tree
        for part in path:
            node = node.setdefault(part, {})
        node[leaf] = converted(key, names)
    return tree


def assert_close(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, atol=1e-6, strict=True), found, wanted)


@pytest.mark.parametrize("is_scanned", [True, False])
@pytest.mark.parametrize("model_type", MODELS)
def test_a_model_goes_to_maxtext_and_back(model_type, is_scanned, maxtext, tmp_path):
    family, settings = MODELS[model_type]
    torch.manual_seed(4)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for tensor in model.state_dict().values():
        tensor.normal_(0, 0.2)
    model.save_pretrained(tmp_path / "hf")
    weights = load_file(tmp_path / "hf/model.safetensors")
    wanted = {"params": maxtexts_tree(maxtext, family, config.to_dict(), weights, is_scanned)}
    theirs = tmp_path / "theirs/items"
    ocp.PyTreeCheckpointer().save(theirs, wanted)

    convert(theirs, tmp_path / "back", "--to", "hf", "--hf-assets", tmp_path / "hf/config.json")
    assert_close(load_file(tmp_path / "back/model.safetensors"), weights)
    like = [] if is_scanned else ["--like", theirs]
    convert(tmp_path / "hf", tmp_path / "ours", "--to", "orbax", "--names", "maxtext", *like)
    assert_close(ocp.PyTreeCheckpointer().restore(tmp_path / "ours"), wanted)
