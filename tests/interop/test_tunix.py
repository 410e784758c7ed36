"""Tunix computes from our import what transformers does, and transformers from our export of its steps and LoRAs."""

import os

import pytest

from jax_models import family_with, hf_logits, prompt_of, save_model
from small_models import distance
from support import convert, shardwright
from trainer_process import trainer_process


@pytest.fixture(scope="module")
def tunix():
    """Imports `folder`/hf, and gives the logits of Tunix's model at tp=2 once it has restored that."""
    with trainer_process("tunix_jobs.py", os.environ.get("SHARDWRIGHT_SITE_JAX")) as call:

        def compute(family, folder, *options, lora=None):
            target = [folder / "ours/1", "--to", "tunix", "--names", "tunix", "--layout", "tp=2"]
            assert convert(folder / "hf", *target, *options)["warnings"] == []
            return call("compute", 2, folder, *prompt_of(family), lora)

        yield compute


@pytest.mark.parametrize("family", ["llama", "llama-tied", "qwen3", "qwen3_moe", "gemma3_text-ungrouped", "gemma3"])
def test_a_model_goes_to_tunix_and_back(family, tunix, tmp_path):
    prompt = prompt_of(family)
    wanted = hf_logits(save_model(family, tmp_path / "hf"), *prompt)
    assert distance(tunix(family, tmp_path), wanted) < 1e-4
    for number, saved in enumerate([tmp_path / "run", tmp_path / "run/1/model_params"]):
        report = convert(saved, tmp_path / f"back-{number}", "--to", "hf", "--hf-assets", tmp_path / "hf/config.json")
        assert report["warnings"] == []
        assert distance(hf_logits(tmp_path / f"back-{number}", *prompt), wanted) < 1e-4


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "lora"),
    [(family, "alone") for family in ("llama", "qwen3-tied", "gemma3_text-ungrouped", "gemma3")]
    + [("qwen3", "with the base")],
)
def test_a_lora_becomes_a_hugging_face_folder(family, lora, tunix, tmp_path):
    prompt = prompt_of(family)
    base = save_model(family, tmp_path / "hf")
    wanted = tunix(family, tmp_path, lora=lora)
    assert distance(hf_logits(base, *prompt), wanted) > 0.1
    step = tmp_path / "run/1"
    options = ["--alpha", 3, "--to", "hf", "--hf-assets", base / "config.json"]
    shardwright("merge", base if lora == "alone" else step, step, tmp_path / "merged", *options)
    assert distance(hf_logits(tmp_path / "merged", *prompt), wanted) < 1e-4


def test_a_wrong_mapping_fails(tunix, tmp_path):
    wanted = hf_logits(save_model("qwen3", tmp_path / "hf"))
    wrong = family_with("qwen3", "(heads d) h -> h heads d", "(d heads) h -> h heads d", tmp_path)
    assert distance(tunix("qwen3", tmp_path, *wrong), wanted) > 0.01
