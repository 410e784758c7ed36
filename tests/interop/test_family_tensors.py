"""Each family's file lists exactly the tensors that transformers loads, whatever the sizes, options and class."""

import copy
import json
import math
import re
import subprocess
import sys

import pytest
import torch
import transformers

from support import ROOT, shardwright
from tiny_models import FAMILIES, FILES, tiny_settings

sys.path.insert(0, str(ROOT / "tools"))
import draft_family  # noqa: E402

MIXED = ["sparse", "dense", "sparse", "dense"]
# Beside each switch, which is flipped: settings that decide which tensors there are.
OPTIONS = dict(
    head_dim=[10],
    num_key_value_heads=[1],
    q_lora_rank=[None],
    first_k_dense_replace=[0, 3],
    decoder_sparse_step=[2],
    mlp_only_layers=[[0, 2]],
    mlp_layer_types=[MIXED],
    moe_layers=[[0, 3], []],
    moe_latent_size=[23],
    indexer_types=[["full", "shared", "shared", "full"]],
    hidden_size_per_layer_input=[0],
    feed_forward_proj=["gated-gelu"],
    n_inner=[53],
    word_embed_proj_dim=[20],
)
PECULIAR = {
    "qwen3_next": [dict(full_attention_interval=2), dict(layer_types=["full_attention"] + ["linear_attention"] * 3)],
    "glm_moe_dsa": [dict(index_topk_freq=2), dict(index_topk_pattern="FSFS")],
    "nemotron_h": [dict(hybrid_override_pattern="E-M*M"), dict(layers_block_type=["attention", "mamba"])],
    "falcon": [
        dict(new_decoder_architecture=True, num_kv_heads=2, num_ln_in_parallel_attn=norms) for norms in (None, 1)
    ],
    "vit": [dict(image_size=[35, 21])],
    "gemma3n_text": [dict(intermediate_size=[31, 37, 41, 43]), dict(num_kv_shared_layers=0)],
    "gemma4_text": [dict(num_kv_shared_layers=0, attention_k_eq_v=True)],
    **dict.fromkeys(["bert", "roberta"], (dict(is_decoder=True, add_cross_attention=True),)),
}


def config_check(folder, settings, shapes, family):
    """Of a sparse file with tensors of these shapes."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = dict(dtype="BF16", shape=shape, data_offsets=[start, end])
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    (folder / "config.json").write_text(json.dumps(settings))
    command = [ROOT / "build/bin/shardwright", "validate", folder, "--quick", "--json", *family]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    return next(check for check in report["checks"] if check["name"] == "config")


def built(model_type, settings, model_class):
    """None if transformers has no model with these settings."""
    try:
        config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
        with torch.device("meta"):
            return model_class(config)
    except Exception:
        return None


def assert_described(folder, model, settings, family=()):
    """Both with the settings as they were given, and as transformers saves them."""
    tied = draft_family.tied_names(model)
    shapes = {name: list(t.shape) for name, t in draft_family.saved_tensors(model).items() if name not in tied}
    own = dict(model_type=model.config.model_type, architectures=[type(model).__name__])
    whole = config_check(folder, settings | own, shapes, family)
    assert whole["status"] == "pass", f"{whole['findings'][:2]} for {settings | own}"
    assert f" {len(shapes)} weights" in whole["message"], (own, settings, whole)

    # One weight of each part shows how that part's names start.
    kept = dict({name.split(".")[0]: (name, shapes[name]) for name in shapes if ".0." in name}.values())
    rest = config_check(folder, json.loads(model.config.to_json_string()) | own, kept, family)
    # Many an encoder is saved without its pooler, which nothing uses.
    excused = {name for name in shapes if name.startswith("pooler.")}
    assert {finding["tensor"] for finding in rest["findings"]} == shapes.keys() - kept.keys() - excused, (own, settings)


def counts_alone(settings):
    """Leaves the other sizes to the defaults."""
    counts = re.compile(r"_layers?$|^depth$|experts$|_config$|^layer_types$")
    kept = {key: value for key, value in settings.items() if counts.search(key)}
    return {key: counts_alone(value) if isinstance(value, dict) else value for key, value in kept.items()}


def variants_of(model_type):
    config = transformers.AutoConfig.for_model(model_type)
    fields = draft_family.stated_defaults(type(getattr(config, "text_config", config)))
    changes = [{key: not value} for key, value in fields.items() if type(value) is bool and key != "use_cache"]
    # transformers ties T5's head whatever the config says. One that says not to was trained with a head of its own.
    changes = [change for change in changes if (model_type, change) != ("t5", dict(tie_word_embeddings=False))]
    changes += [
        {key: value} for key, values in OPTIONS.items() if key in fields or key == "head_dim" for value in values
    ]
    variants = [tiny_settings(model_type, **change) for change in [*changes, *PECULIAR.get(model_type, [])]]
    if "text_config" in (tiny := tiny_settings(model_type)):
        outer = draft_family.stated_defaults(type(config))
        variants = [variant for variant in variants if "tie_word_embeddings" not in variant["text_config"]]
        variants += [tiny | {key: not value} for key, value in outer.items() if type(value) is bool]
        variants += [tiny | dict(vision_feature_layer=[-1, -2])] if "vision_feature_layer" in outer else []
    return [*variants, counts_alone(tiny)]


def class_of(model_type):
    return getattr(transformers, FILES[model_type]["architecture"])


@pytest.mark.parametrize("model_type", FAMILIES)
def test_the_tensors_follow_the_options(model_type, tmp_path):
    tiny = tiny_settings(model_type)
    assert_described(tmp_path, built(model_type, tiny, class_of(model_type)), tiny)
    models = [(built(model_type, settings, class_of(model_type)), settings) for settings in variants_of(model_type)]
    assert sum(model is None for model, _ in models) <= 2
    for model, settings in models:
        if model is not None:
            assert_described(tmp_path, model, settings)


@pytest.mark.parametrize("model_type", FAMILIES)
def test_the_heads_follow_the_class(model_type, tmp_path):
    tiny = tiny_settings(model_type) | dict(id2label={"0": "bad", "1": "fair", "2": "good"})
    condition = json.loads(shardwright("families", model_type).stdout)["tensors"].get("if", "True").split(" and ")[0]
    for task, model_class in draft_family.classes_of(transformers.AutoConfig.for_model(model_type)).items():
        if model_class is not class_of(model_type) and eval(condition, dict(task=task)):
            assert_described(tmp_path, built(model_type, tiny, model_class), tiny)


@pytest.mark.parametrize("model_type", FAMILIES)
def test_the_defaults_and_float32_are_those_of_transformers(model_type, tmp_path):
    whole = json.loads(shardwright("families", model_type).stdout)
    wanted = draft_family.defaults_of(transformers.AutoConfig.for_model(model_type))
    by_layer = {"rope_theta", "rope_local_base_freq"} - wanted.keys()
    assert {key: value for key, value in whole["defaults"].items() if key not in by_layer} == wanted

    config = transformers.AutoConfig.for_model(model_type, **tiny_settings(model_type))
    class_of(model_type)(config).save_pretrained(tmp_path / "whole")
    for dtype in ("bfloat16", "float16"):
        loaded = class_of(model_type).from_pretrained(tmp_path / "whole", dtype=getattr(torch, dtype))
        kept = {name for name, tensor in draft_family.saved_tensors(loaded).items() if tensor.dtype == torch.float32}
        # We also keep a router's balancing bias, which moves in steps that 16 bits cannot hold.
        kept |= {name for name in draft_family.saved_tensors(loaded) if name.endswith("e_score_correction_bias")}
        shardwright("convert", tmp_path / "whole", tmp_path / dtype, "--dtype", dtype)
        listed = json.loads(shardwright("ls", tmp_path / dtype, "--json").stdout)["tensors"]
        assert {tensor["name"] for tensor in listed if tensor["dtype"] == "float32"} == kept, dtype


@pytest.mark.parametrize("model_type", ["cohere", "granitemoeshared", "persimmon"])
def test_a_draft_describes_a_family_that_is_not_built_in(model_type, tmp_path):
    assert model_type not in FILES
    draft = draft_family.Drafter(transformers.AutoConfig.for_model(model_type, num_hidden_layers=2)).draft()
    (tmp_path / "family.json").write_text(draft_family.formatted(draft))
    (folder := tmp_path / "model").mkdir()
    for settings in [tiny_settings(model_type), *variants_of(model_type)]:
        model = built(model_type, settings, getattr(transformers, draft["architecture"]))
        assert_described(folder, model, settings, ["--family", tmp_path / "family.json"])
