"""Runs Tunix's own models. Usage: tunix_models.py FOLDER...

Each FOLDER has a config.json. Its model is restored from the run FOLDER/ours, and saved again as the run FOLDER/theirs.
Standard output has a JSON object from each FOLDER to the logits.
"""

import importlib.util
import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

# First, because it sets up the CPU devices.
from restore_with_orbax import tunix_manager

# isort: split

import jax.numpy as jnp
from flax import nnx

TOKENS = jnp.arange(16)[None] * 7 % 97


def tunix_model(family):
    """Without the package's loaders, and the library that only the models' annotations use."""
    sys.modules.setdefault("jaxtyping", MagicMock())
    package = f"tunix.models.{family}"
    sys.modules.setdefault(package, importlib.util.module_from_spec(importlib.util.find_spec(package)))
    return importlib.import_module(f"{package}.model")


def model_of(c):
    sizes = {
        "num_layers": c["num_hidden_layers"],
        "embed_dim": c["hidden_size"],
        "hidden_dim": c.get("moe_intermediate_size", c["intermediate_size"]),
        "num_heads": c["num_attention_heads"],
        "num_kv_heads": c["num_key_value_heads"],
        "head_dim": c["head_dim"],
    }
    if c["model_type"] == "gemma3_text":
        gemma = tunix_model("gemma3")
        sizes |= {"num_embed": c["vocab_size"], "sliding_window_size": c["sliding_window"]}
        return gemma.Gemma3(gemma.ModelConfig(**sizes, param_dtype=jnp.float32), rngs=nnx.Rngs(0))
    sizes |= {"vocab_size": c["vocab_size"], "rope_theta": c["rope_parameters"]["rope_theta"]}
    sizes |= {"norm_eps": c["rms_norm_eps"]}
    if c["model_type"] == "llama":
        llama = tunix_model("llama3")
        return llama.Llama3(llama.ModelConfig(**sizes), rngs=nnx.Rngs(0))
    qwen = tunix_model("qwen3")
    experts = {"num_experts": c.get("num_local_experts", c.get("num_experts"))}
    experts |= {"num_experts_per_tok": c.get("num_experts_per_tok")}
    return qwen.Qwen3(qwen.ModelConfig(**sizes, **experts), rngs=nnx.Rngs(0))


def logits_in(folder):
    ours, theirs = tunix_manager(folder / "ours"), tunix_manager(folder / "theirs")
    model = model_of(json.loads((folder / "config.json").read_text()))
    step, _ = ours.maybe_restore(model)
    theirs.save(step, model, force=True)
    ours.close()
    theirs.close()
    logits, _ = model(TOKENS, jnp.arange(16)[None], None, jnp.tril(jnp.ones((1, 16, 16), bool)))
    return logits.tolist()


if __name__ == "__main__":
    json.dump({folder: logits_in(Path(folder)) for folder in sys.argv[1:]}, sys.stdout)
