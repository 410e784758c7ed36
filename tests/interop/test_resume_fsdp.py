"""An FSDP2 loop goes on from a step whose state has followed its weights to other roots, forms and names."""

import pytest
import torch
import transformers

from resume_judge import ACROSS_FRAMEWORKS, assert_resumed
from small_models import EXPERTS, SIZES
from support import convert, shardwright
from trainer_process import trainer_process

pytestmark = pytest.mark.full

SAVED_AT, LAST = 3, 6
SMALL = SIZES | dict(num_hidden_layers=2, vocab_size=24)
MODELS = {
    "llama": SMALL | dict(head_dim=4, rms_norm_eps=1e-5, tie_word_embeddings=True),
    "qwen3_moe": SMALL | EXPERTS | dict(head_dim=8, norm_topk_prob=True),
}


@pytest.fixture(scope="module")
def fsdp():
    with trainer_process("fsdp_training.py") as call:
        yield lambda ranks, folder, until, **options: call("train", ranks, folder, until, options)


@pytest.fixture(scope="module", params=MODELS)
def source(request, fsdp, tmp_path_factory):
    """A folder with the config and a step, the run that went on, and its control."""
    folder = tmp_path_factory.mktemp(request.param)
    config = transformers.AutoConfig.for_model(request.param, **MODELS[request.param])
    config.architectures = [transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].__name__]
    config.save_pretrained(folder / "hf")
    unbroken = fsdp(2, folder / "hf", LAST, save=folder / "step", save_at=SAVED_AT, groups="decay")
    return folder, unbroken, fsdp(2, folder / "hf", LAST, load=folder / "step", fresh=True, groups="decay")


def assert_goes_on(fsdp, source, target, ranks=2, **job):
    folder, unbroken, control = source
    resumed = fsdp(ranks, folder / "hf", LAST, load=target, groups="decay", **job)
    assert (resumed["step"], resumed["lr"]) == (SAVED_AT, unbroken["lr"][SAVED_AT:])
    assert_resumed(resumed, unbroken["saved"], unbroken["final"], control, 0 if ranks == 2 else ACROSS_FRAMEWORKS)


@pytest.mark.parametrize("job", [dict(roots="app"), dict(roots="model,optim", flatten=True)], ids=["app", "flattened"])
def test_like_gives_the_state_the_roots_and_the_form_of_another_loop(fsdp, source, job, tmp_path):
    folder = source[0]
    fsdp(2, folder / "hf", 1, save=tmp_path / "run", groups="decay", **job)
    convert(folder / "step", tmp_path / "out", "--like", tmp_path / "run")
    assert_goes_on(fsdp, source, tmp_path / "out", **job)


def test_the_state_goes_to_torchtitans_names_and_comes_back(fsdp, source, tmp_path):
    folder = source[0]
    convert(folder / "step", tmp_path / "titan", "--names", "torchtitan", "--hf-assets", folder / "hf")
    convert(tmp_path / "titan", tmp_path / "back", "--like", folder / "step")
    assert_goes_on(fsdp, source, tmp_path / "back")


@pytest.mark.parametrize("source", ["llama"], indirect=True)
def test_a_job_whose_one_group_would_hold_unlike_parameters_is_refused(fsdp, source, tmp_path):
    fsdp(1, source[0] / "hf", 1, save=tmp_path / "run")
    refused = shardwright("convert", source[0] / "step", tmp_path / "out", "--like", tmp_path / "run", status=2)
    assert "--allow state-lost" in refused.stderr
    assert "'weight_decay'" in refused.stderr


@pytest.mark.parametrize("source", ["llama"], indirect=True)
def test_the_state_of_a_dropped_layer_goes_with_it(fsdp, source, tmp_path):
    folder, unbroken, _ = source
    options = "--exclude", "model.model.layers.0.*", "--rename", r"layers\.1\.=layers.0.", "--layout", "fsdp=3"
    convert(folder / "step", tmp_path / "out", *options)
    transformers.AutoConfig.from_pretrained(folder / "hf", num_hidden_layers=1).save_pretrained(tmp_path / "hf")
    loaded = fsdp(3, tmp_path / "hf", SAVED_AT + 1, load=tmp_path / "out", groups="decay")["loaded"]
    for kind, tensors in loaded.items():
        assert len(tensors) == len(unbroken["saved"][kind]) - 9
        for name, tensor in tensors.items():
            assert torch.equal(tensor, unbroken["saved"][kind][name.replace("layers.0.", "layers.1.")]), (kind, name)
