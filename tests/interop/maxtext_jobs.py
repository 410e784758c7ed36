"""MaxText's own training state, loader and saver, for trainer_process.py. Nothing that computes is replaced."""

# ruff: noqa: E402

import json
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import absent_packages
from jax_devices import serve

os.environ["DECOUPLE_GCLOUD"] = "TRUE"  # MaxText's switch for running without Google's cloud.
sys.modules["jaxtyping"] = MagicMock()
absent_packages.stub_when(lambda _, asker: "/maxtext/" in asker)

import jax
import jax.numpy as jnp
from flax import linen, nnx
from maxtext.common import checkpointing, train_state_nnx
from maxtext.configs import pyconfig
from maxtext.multimodal.processor_gemma3 import GEMMA_TOKEN_PLACEHOLDER
from maxtext.utils import maxtext_utils, model_creation_utils, train_utils

from tunix_jobs import save_with_tunix

JOB = dict(
    run_name="run",
    skip_jax_distributed_system=True,
    override_model_config=True,
    log_config=False,
    dataset_type="synthetic",
    async_checkpointing=False,
    enable_dropout=False,
    attention="dot_product",
    dtype="float32",
    dtype_mm="float32",
    matmul_precision="highest",
    per_device_batch_size=1,
    max_prefill_predict_length=4,
    ici_fsdp_parallelism=1,
    sharding_tolerance=1.0,
    jax_cache_dir="",
)


def settings_of(whole):
    """What a user would copy from config.json into the job. All else is as MaxText's file for the model has it."""
    c = whole.get("text_config", whole)
    rope = c["rope_parameters"]
    settings = dict(
        vocab_size=c["vocab_size"],
        base_num_decoder_layers=c["num_hidden_layers"],
        base_emb_dim=c["hidden_size"],
        base_mlp_dim=c.get("moe_intermediate_size", c["intermediate_size"]),
        base_num_query_heads=c["num_attention_heads"],
        base_num_kv_heads=c["num_key_value_heads"],
        head_dim=c["head_dim"],
        normalization_layer_epsilon=c["rms_norm_eps"],
        logits_via_embedding=whole["tie_word_embeddings"],
        rope_max_timescale=int(rope.get("full_attention", rope)["rope_theta"]),
    )
    if "sliding_attention" in rope:
        settings |= dict(sliding_window_size=c["sliding_window"])
    if "num_experts_per_tok" in c:
        settings |= dict(
            num_experts=c.get("num_local_experts", c.get("num_experts")),
            num_experts_per_tok=c["num_experts_per_tok"],
            base_moe_mlp_dim=c["moe_intermediate_size"],
            sparse_matmul=False,
        )
    if tower := whole.get("vision_config"):
        settings |= dict(
            use_multimodal=True,
            image_size_for_vit=tower["image_size"],
            patch_size_for_vit=tower["patch_size"],
            conv_stride_for_vit=tower["patch_size"],
            hidden_size_for_vit=tower["hidden_size"],
            intermediate_size_for_vit=tower["intermediate_size"],
            num_hidden_layers_for_vit=tower["num_hidden_layers"],
            num_attention_heads_for_vit=tower["num_attention_heads"],
        )
    return settings


def compute(devices, folder, flags, tokens, picture=None):
    """Starts a job as `folder`/hf/config.json and `flags` say, and saves it below `folder`/run and `folder`/tuned."""
    described = json.loads(Path(folder, "hf/config.json").read_text())
    settings = JOB | settings_of(described) | flags
    tokens = [GEMMA_TOKEN_PLACEHOLDER if token == described.get("image_token_index") else token for token in tokens]
    base = str(Path(pyconfig.__file__).with_name("base.yml"))
    config = pyconfig.initialize(["", base], base_output_directory=folder, max_target_length=len(tokens), **settings)
    mesh = maxtext_utils.get_mesh_from_config(config, jax.devices()[:devices])
    create_model, abstract = model_creation_utils.create_nnx_abstract_model(config, mesh)
    _, steps = train_utils.create_training_optimizer(config, abstract, mesh=mesh)

    def create_state():
        model = create_model()
        return train_state_nnx.TrainStateNNX(model, nnx.Optimizer(model, steps, wrt=nnx.Param))

    manager = train_utils.create_checkpoint_manager(config, mesh, create_state)
    with jax.set_mesh(mesh), linen.logical_axis_rules(config.logical_axis_rules):
        state, *_, was_restored = maxtext_utils.setup_initial_state(None, config, mesh, manager, create_state)
        assert was_restored
        checkpointing.save_checkpoint(manager, 0, state, config, force=True)
        manager.close()
        # Its supervised and reinforcement learning save with Tunix's manager.
        save_with_tunix(f"{folder}/tuned", nnx.merge(nnx.graphdef(abstract), state["model"]))

        @jax.jit
        def forward(weights, tokens, images):
            model = nnx.merge(nnx.graphdef(abstract), weights)
            positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
            return model(tokens, positions, jnp.ones_like(tokens), encoder_images=images, enable_dropout=False)

        return forward(state["model"], jnp.array([tokens] * 2), picture and jnp.array([picture] * 2))[0]


if __name__ == "__main__":
    serve(compute)
