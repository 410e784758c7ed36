"""Tunix's own models and checkpoint manager, for trainer_process.py."""

import importlib
import importlib.util
import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

from jax_devices import serve

# isort: split

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx


def tunix(name):
    """A module, without the packages' imports of every trainer and loader, and the library of their annotations."""
    sys.modules.setdefault("jaxtyping", MagicMock())
    for package in ("tunix", f"tunix.{name}".rpartition(".")[0]):
        sys.modules.setdefault(package, importlib.util.module_from_spec(importlib.util.find_spec(package)))
    return importlib.import_module(f"tunix.{name}")


def tower_of(whole):
    if (tower := whole.get("vision_config")) is None:
        return None
    return tunix("models.gemma3.vision").SigLIPConfig(
        num_mm_tokens_per_image=whole["mm_tokens_per_image"],
        soft_token_placeholder=whole["image_token_index"],
        image_height=tower["image_size"],
        image_width=tower["image_size"],
        patch_size=(tower["patch_size"],) * 2,
        width=tower["hidden_size"],
        depth=tower["num_hidden_layers"],
        mlp_dim=tower["intermediate_size"],
        num_heads=tower["num_attention_heads"],
    )


def model_of(whole):
    c = whole.get("text_config", whole)
    sizes = dict(
        num_layers=c["num_hidden_layers"],
        embed_dim=c["hidden_size"],
        hidden_dim=c.get("moe_intermediate_size", c["intermediate_size"]),
        num_heads=c["num_attention_heads"],
        num_kv_heads=c["num_key_value_heads"],
        head_dim=c["head_dim"],
    )
    if c["model_type"] == "gemma3_text":
        gemma = tunix("models.gemma3.model")
        sizes |= dict(num_embed=c["vocab_size"], sliding_window_size=c["sliding_window"], vision_config=tower_of(whole))
        sizes |= dict(global_base_frequency=1_000_000, global_scale_factor=8.0, param_dtype=jnp.float32)
        return gemma.Gemma3(gemma.ModelConfig(**sizes), rngs=nnx.Rngs(0))
    sizes |= dict(vocab_size=c["vocab_size"], rope_theta=c["rope_parameters"]["rope_theta"], norm_eps=c["rms_norm_eps"])
    if c["model_type"] == "llama":
        llama = tunix("models.llama3.model")
        return llama.Llama3(llama.ModelConfig(**sizes, weight_tying=c["tie_word_embeddings"]), rngs=nnx.Rngs(0))
    qwen = tunix("models.qwen3.model")
    sizes |= dict(num_experts=c.get("num_local_experts", c.get("num_experts")))
    sizes |= dict(num_experts_per_tok=c.get("num_experts_per_tok"), use_tied_embedding=c["tie_word_embeddings"])
    return qwen.Qwen3(qwen.ModelConfig(**sizes), rngs=nnx.Rngs(0))


def with_lora(model, inputs, images):
    """An adapter of rank 2 and alpha 3 on every projection, as it might be after training."""
    import qwix

    provider = qwix.LoraProvider(module_path=".*(_proj|_einsum|fc1|fc2)", rank=2, alpha=3.0)
    model = qwix.apply_lora_to_model(model, provider, *inputs, **images, rngs=nnx.Rngs(0))
    random, factors = np.random.default_rng(0), nnx.state(model, nnx.LoRAParam)
    nnx.update(model, jax.tree.map(lambda x: jax.device_put(random.normal(0, 0.2, x.shape), x.sharding), factors))
    return model


def save_with_tunix(run, model, **options):
    manager = tunix("sft.checkpoint_manager").CheckpointManager(run)
    manager.save(1, model, force=True, **options)
    manager.close()


def compute(devices, folder, tokens, picture=None, lora=None):
    """Restores `folder`/ours into the model of `folder`/hf/config.json, and saves step 1 of `folder`/run.

    With `lora`, the model gets an adapter first, which is saved "alone" or "with the base".
    """
    length = len(tokens)
    sees = np.tri(length, dtype=bool)
    images = {"images": jnp.array([picture])} if picture else {}
    config = json.loads(Path(folder, "hf/config.json").read_text())
    if picture:
        is_picture = np.array(tokens) == config["image_token_index"]
        sees |= np.outer(is_picture, is_picture)
    inputs = jnp.array([tokens]), jnp.arange(length)[None], None, jnp.array([sees])

    with jax.set_mesh(jax.sharding.Mesh(np.array([jax.devices()[:devices]]), ("fsdp", "tp"))):
        model = nnx.jit(lambda: model_of(config))()
        manager = tunix("sft.checkpoint_manager").CheckpointManager(f"{folder}/ours")
        assert manager.maybe_restore(model)[0] == 1
        manager.close()
        if lora:
            model = with_lora(model, inputs, images)
        save_with_tunix(f"{folder}/run", model, save_only_lora_params=lora == "alone")
        return nnx.jit(lambda model: model(*inputs, **images)[0][0])(model)


if __name__ == "__main__":
    serve(compute)
