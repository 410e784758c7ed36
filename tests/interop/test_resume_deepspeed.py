"""DeepSpeed goes on from its own save on another number of ranks, and an FSDP2 loop goes on from it too."""

import pytest
import transformers

from resume_judge import ACROSS_FRAMEWORKS, assert_resumed
from small_models import SIZES
from support import convert
from trainer_process import trainer_process

pytestmark = pytest.mark.full

BF16 = {"bf16": {"enabled": True}}
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 6, "loss_scale_window": 3}}
DATA_FIRST = {"use_data_before_expert_parallelism": True}
# The recipe, the ranks that save, and for each target its ranks and its ep. 16 bits round alike only on powers of two.
ROUTES = {
    "stage1": (dict(zero={"stage": 1}), 2, [(3, None)]),
    "stage2-fp16": (dict(zero={"stage": 2, "parameter_alignment": True}, config=FP16), 2, [(1, None)]),
    "round-robin": (dict(zero={"stage": 2, "round_robin_gradients": True}, by_path=True), 2, [(3, None)]),
    "bf16-optimizer": (
        dict(zero={"stage": 1}, config=BF16 | {"data_types": {"grad_accum_dtype": "fp32"}}),
        1,
        [(2, None)],
    ),
    "stage3": (dict(zero={"stage": 3, "sub_group_size": 20}), 3, [(1, None), (2, None)]),
    "stage3-bf16": (dict(zero={"stage": 3}, config=BF16), 1, [(2, None)]),
    "moe": (dict(zero={"stage": 2}, ep=2), 4, [(2, 2), (3, 1)]),
    "moe-partly-frozen": (dict(zero={"stage": 2}, ep=2, frozen="linear.bias"), 2, [(1, 1)]),
    "moe-bf16-data-first": (dict(zero={"stage": 1}, config=BF16 | DATA_FIRST, ep=2), 2, [(4, 2)]),
}


@pytest.fixture(scope="module")
def zero():
    with trainer_process("zero_training.py") as call:
        yield call


@pytest.fixture(scope="module")
def fsdp():
    with trainer_process("fsdp_training.py") as call:
        yield lambda ranks, folder, until, **options: call("train", ranks, folder, until, options)


@pytest.mark.parametrize("route", ROUTES)
def test_deepspeed_resumes_on_other_ranks(zero, route, tmp_path):
    recipe, saved_on, targets = ROUTES[route]
    saved, unbroken = zero("train_and_save", saved_on, recipe, tmp_path / "run")
    for ranks, ep in targets:
        target = tmp_path / f"dp{ranks}"
        convert(tmp_path / "run", target, "--layout", f"dp={ranks}" + (f",ep={ep}" if ep else ""))
        resumed, control = zero("resume", ranks, recipe | {"ep": ep}, target)
        assert_resumed(resumed, saved, unbroken, control, ACROSS_FRAMEWORKS)


@pytest.mark.parametrize("stage", [2, 3])
def test_fsdp2_goes_on_from_a_zero_save(zero, fsdp, stage, tmp_path):
    config = transformers.LlamaConfig(**SIZES | dict(num_hidden_layers=1, vocab_size=24, tie_word_embeddings=True))
    config.save_pretrained(tmp_path / "hf")
    saved, unbroken = zero("train_language_model", 2, tmp_path / "hf", stage, tmp_path / "run")

    job = dict(groups="decay", roots="model,optim")
    fsdp(1, tmp_path / "hf", 1, save=tmp_path / "job", **job)
    report = convert(tmp_path / "run", tmp_path / "like", "--to", "dcp", "--like", tmp_path / "job")
    warnings = [notice for notice in report["diagnostics"] if notice["severity"] != "note"]
    assert [(notice["code"], "'rng_state'" in notice["text"]) for notice in warnings] == [
        ("state-without-counterpart", True)
    ]
    control = fsdp(1, tmp_path / "hf", 5, load=tmp_path / "like", fresh=True, **job)
    assert_resumed(
        fsdp(3, tmp_path / "hf", 5, load=tmp_path / "like", **job), saved, unbroken, control, ACROSS_FRAMEWORKS
    )

    convert(tmp_path / "run", tmp_path / "plain", "--to", "dcp", "--layout", "fsdp=2")
    resumed = fsdp(2, tmp_path / "hf", 5, load=tmp_path / "plain", groups="decay", roots="top")
    assert_resumed(resumed, saved, unbroken, control, ACROSS_FRAMEWORKS)
