"""transformers judges `--to hf` and its reverse, for every family that is described and for some that are not."""

import json
import runpy
import subprocess
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import load_file, save_file

from support import ROOT, convert, listing, shardwright
from tiny_models import FAMILIES, FILES, TOWER, taken, tiny_config

pytestmark = pytest.mark.filterwarnings("ignore")

draft_names = runpy.run_path(ROOT / "tools/family_names.py")["draft_names"]
TOKENS = torch.arange(3, 27).reshape(2, 12)


def described(model_type):
    return json.loads(shardwright("families", model_type, "--json").stdout)


def runnable_config(model_type):
    """The tiny config, with sizes that the forward pass can take."""
    if model_type in ("qwen2_vl", "qwen2_5_vl"):
        return tiny_config(
            model_type, rope_parameters=dict(rope_type="default", rope_theta=1e4, mrope_section=[2, 1, 1])
        )
    return (
        tiny_config(model_type, v_head_dim=12, kv_lora_rank=18)
        if model_type == "deepseek_v2"
        else tiny_config(model_type)
    )


def model_of(config, kind=None):
    """A model in which no two parameters are alike, so that any mix-up shows in the logits."""
    kind = kind or getattr(transformers, described(config.model_type)["architecture"])
    model = kind._from_config(config, dtype=torch.float32, experts_implementation="eager")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


@torch.no_grad()
def logits_of(model):
    if model.main_input_name == "input_features":
        shape = 2, model.config.num_mel_bins, 2 * model.config.max_source_positions
        return model(torch.linspace(-1, 1, shape[2]).expand(shape), decoder_input_ids=TOKENS).logits
    if model.main_input_name == "pixel_values":
        size = model.config.image_size
        return model(torch.linspace(-1, 1, 3 * size**2).reshape(1, 3, size, size)).logits
    more = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    return model(input_ids=TOKENS, use_cache=False, **more).logits


def loaded(kind, folder, **options):
    model, report = kind.from_pretrained(folder, experts_implementation="eager", output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def contents_of(folder):
    return {name: (tensor["shape"], tensor["sha256"]) for name, tensor in listing(folder)["tensors"].items()}


def save_run(model, folder):
    dcp.save({"state": {"model": model.state_dict()}}, checkpoint_id=folder)


def assert_is_exported(model, folder, assets):
    model.save_pretrained(folder / "saved")
    save_run(model, folder / "run")
    assert not convert(folder / "run", folder / "out", "--to", "hf", "--hf-assets", assets)["warnings"]
    assert contents_of(folder / "out") == contents_of(folder / "saved")
    assert torch.equal(logits_of(loaded(type(model), folder / "out")), logits_of(model))


def assert_loads_like_the_run(model, folder):
    assert not convert(folder / "saved", folder / "back", "--to", "dcp", "--like", folder / "run")["warnings"]
    fresh = model_of(model.config, type(model))
    dcp.load({"state": {"model": fresh.state_dict()}}, checkpoint_id=folder / "back")
    assert contents_of(folder / "back") == contents_of(folder / "run")
    assert torch.equal(logits_of(fresh), logits_of(model))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_run_is_exported_as_save_pretrained_does_and_comes_back(family, tmp_path):
    model = model_of(runnable_config(family))
    names = described(family).get("names", {})
    assert {key: value for key, value in names.items() if key != "released_fused"} == draft_names(model)
    assert_is_exported(model, tmp_path, tmp_path / "saved/config.json")
    assert_loads_like_the_run(model, tmp_path)


def test_kimi_k2_is_exported_for_deepseeks_class(tmp_path):
    assert FILES.keys() - FAMILIES == {"kimi_k2"}
    model = model_of(tiny_config("deepseek_v3"))
    model.save_pretrained(tmp_path / "saved")
    save_run(model, tmp_path / "run")
    file = tmp_path / "saved/config.json"
    code = {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM"}
    file.write_text(json.dumps(json.loads(file.read_text()) | dict(model_type="kimi_k2", auto_map=code)))
    assert not convert(tmp_path / "run", tmp_path / "out", "--to", "hf", "--hf-assets", file)["warnings"]
    assert contents_of(tmp_path / "out") == contents_of(tmp_path / "saved")
    settings = json.loads((tmp_path / "out/config.json").read_text())
    assert settings.pop("model_type") == "kimi_k2"
    exported = loaded(type(model), tmp_path / "out", config=transformers.DeepseekV3Config(**settings))
    assert torch.equal(logits_of(exported), logits_of(model))
    assert_loads_like_the_run(model, tmp_path)


def undescribed(model_type):
    assert model_type not in FAMILIES
    if "llava" in model_type:
        tower = taken(transformers.CLIPVisionConfig(), TOWER)
        text = tiny_config("llama").to_dict()
        config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=tower)
        return config, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)]
    if model_type == "deit":
        return tiny_config(model_type), transformers.DeiTForImageClassification
    if model_type == "nomic_bert":
        return tiny_config(model_type), transformers.NomicBertForMaskedLM
    config = tiny_config(model_type)
    return config, transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


# They have a renamed tower and head, experts under two spellings, and a tie that is only the class's default. The
# last four have names that only other_types.json relates.
@pytest.mark.parametrize(
    "family", ["vipllava", "minimax", "solar_open", "ctrl", "llava_next", "granitemoeshared", "deit", "nomic_bert"]
)
def test_the_base_shows_the_names_of_an_unknown_family(family, tmp_path):
    config, kind = undescribed(family)
    model_of(config, kind).save_pretrained(tmp_path / "base")
    model = model_of(config, kind)
    assert_is_exported(model, tmp_path, tmp_path / "base")
    assert_loads_like_the_run(model, tmp_path)
    options = "--to", "hf", "--hf-assets", tmp_path / "base/config.json"
    assert "names-unverified" in shardwright("convert", tmp_path / "run", tmp_path / "no", *options, status=2).stderr


@pytest.mark.full
def test_the_other_types_are_those_of_transformers():
    done = subprocess.run([sys.executable, "-B", ROOT / "tools/other_types.py"], capture_output=True, check=True)
    assert json.loads(done.stdout) == json.loads((ROOT / "converters/model/other_types.json").read_text())


OLDER = {
    "gemma3": lambda name, value: (name.replace("vision_tower.", "vision_tower.vision_model."), value),
    "bert": lambda name, value: (name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"), value),
    "qwen3_vl_moe": lambda name, value: (name, value.mT.contiguous() if ".experts." in name else value),
}


@pytest.mark.parametrize("family", OLDER)
def test_older_files_load_into_a_run_and_give_the_export_their_form(family, tmp_path):
    model = model_of(tiny_config(family))
    model.save_pretrained(tmp_path / "base")
    file = tmp_path / "base/model.safetensors"
    save_file(dict(OLDER[family](*item) for item in load_file(file).items()), file, {"format": "pt"})
    model = loaded(type(model), tmp_path / "base")
    assert_is_exported(model, tmp_path, tmp_path / "base")
    convert(tmp_path / "base", tmp_path / "back", "--to", "dcp", "--like", tmp_path / "run")
    assert contents_of(tmp_path / "back") == contents_of(tmp_path / "run")
    convert(tmp_path / "base", tmp_path / "same", "--to", "hf")
    assert contents_of(tmp_path / "same") == contents_of(tmp_path / "base")


WINDOW = dict(sliding_window=3)
UNLIKE_LAYERS = {
    **dict.fromkeys(["gemma2", "gemma3_text", "gpt_oss", "olmo3"], WINDOW),
    **dict.fromkeys(["qwen2", "qwen2_moe"], WINDOW | dict(use_sliding_window=True, max_window_layers=3)),
    **dict.fromkeys(["smollm3", "qwen3_next", "qwen3_5"], {}),
    "llama4_text": dict(attn_temperature_tuning=False),
    "deepseek_v3": dict(first_k_dense_replace=2),
    "qwen3_moe": dict(mlp_only_layers=[2]),
}


@pytest.mark.parametrize("is_listed", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("family", UNLIKE_LAYERS)
def test_the_layers_that_are_left_compute_what_they_did(family, is_listed, tmp_path):
    model = model_of(tiny_config(family, num_hidden_layers=7, **UNLIKE_LAYERS[family]))
    model.save_pretrained(tmp_path / "saved")
    if not is_listed:  # As before transformers 4.53, which left the lists to the code.
        config = json.loads((tmp_path / "saved/config.json").read_text())
        for key in ("layer_types", "no_rope_layers"):
            config.get("text_config", config).pop(key, None)
        (tmp_path / "saved/config.json").write_text(json.dumps(config))
    kept = [0, 2, 3, 5]
    renames = [word for new, old in enumerate(kept[1:], 1) for word in ("--rename", rf"layers\.{old}\.=layers.{new}.")]
    options = "--to", "hf", "--exclude", "*.layers.[146].*"
    shardwright("convert", tmp_path / "saved", tmp_path / "out", *options, status=2)
    assert not convert(tmp_path / "saved", tmp_path / "out", *options, *renames)["warnings"]
    for number, layer in enumerate(next(part for name, part in model.named_modules() if name.endswith("model.layers"))):
        if number not in kept:
            layer.forward = lambda hidden_states, *_, **__: hidden_states
    torch.testing.assert_close(logits_of(loaded(type(model), tmp_path / "out")), logits_of(model))
