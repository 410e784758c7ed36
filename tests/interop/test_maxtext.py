"""MaxText computes from our import what transformers does, and transformers from our export of its saves."""

import os

import pytest

from jax_models import TOKENS, family_with, hf_logits, prompt_of, save_model
from small_models import distance
from support import convert, listing, shardwright
from trainer_process import trainer_process

pytestmark = pytest.mark.full
# Of MaxText's model files, the one that is made small.
MODEL_NAMES = {
    "llama": "llama3.3-70b",
    "llama-3.1": "llama3.1-8b",
    "qwen3-tied": "qwen3-0.6b",
    "qwen3_moe": "qwen3-30b-a3b",
    "gemma3_text": "gemma3-4b",
    "gemma3": "gemma3-4b",
}


@pytest.fixture(scope="module")
def maxtext():
    """Imports `folder`/hf, and gives the logits of a job on two devices that starts from that."""
    with trainer_process("maxtext_jobs.py", os.environ["SHARDWRIGHT_SITE_JAX"]) as call:

        def compute(family, folder, *options, axis="tensor", **flags):
            layout = ["--layout", f"{axis}=2"]
            report = convert(folder / "hf", folder / "ours", "--to", "orbax", "--names", "maxtext", *layout, *options)
            assert report["warnings"] == []
            flags |= {"model_name": MODEL_NAMES[family], "load_parameters_path": folder / "ours"}
            return call("compute", 2, folder, flags | {f"ici_{axis}_parallelism": 2}, *prompt_of(family))

        yield compute


@pytest.mark.parametrize("form", ["scanned", "unscanned"])
@pytest.mark.parametrize("family", MODEL_NAMES)
def test_a_model_goes_to_maxtext_and_back(family, form, maxtext, tmp_path):
    prompt = prompt_of(family)
    wanted = hf_logits(save_model(family, tmp_path / "hf"), *prompt)
    recipe = f"maxtext-{family.partition('-')[0].replace('_', '-')}-unscanned"
    options = ["--recipe", recipe] if form == "unscanned" else []
    axis = "expert" if (family, form) == ("qwen3_moe", "scanned") else "tensor"
    assert distance(maxtext(family, tmp_path, *options, axis=axis, scan_layers=form == "scanned"), wanted) < 1e-4

    step = tmp_path / "run/checkpoints/0"
    shardwright("validate", step, "--strict")
    for number, saved in enumerate([step, step / "items", tmp_path / "tuned", tmp_path / "tuned/1/model_params"]):
        report = convert(saved, tmp_path / f"back-{number}", "--to", "hf", "--hf-assets", tmp_path / "hf/config.json")
        assert report["warnings"] == []
        assert distance(hf_logits(tmp_path / f"back-{number}", *prompt), wanted) < 1e-4

    convert(tmp_path / "hf", tmp_path / "again", "--to", "orbax", "--names", "maxtext", "--like", step)
    assert listing(tmp_path / "again")["tensors"].keys() == listing(tmp_path / "ours")["tensors"].keys()


@pytest.mark.parametrize(
    ("model_type", "right", "wrong"),
    [("llama", '{"scale": "head_size ** -0.5"}', '{"scale": 1}'), ("gemma3_text", '"hidden_size ** 0.5"', "4.90625")],
)
def test_a_wrong_mapping_fails(model_type, right, wrong, maxtext, tmp_path):
    """The second is the root rounded to bfloat16, by which MaxText's own converter scales."""
    wanted = hf_logits(save_model(model_type, tmp_path / "hf"), TOKENS)
    assert distance(maxtext(model_type, tmp_path, *family_with(model_type, right, wrong, tmp_path)), wanted) > 0.01
