"""A run moves from FSDP2 or torchtitan to Megatron and back, and goes on as if it had never stopped.

It trains three steps in each place. Megatron's job has only the flags that the report names, beside its own schedule.
"""

import math
import os
import shlex

import pytest
import torch
import transformers

from resume_judge import ACROSS_FRAMEWORKS, assert_resumed, assert_same_moments, largest_difference
from small_models import EXPERTS, SIZES, rope, save_tokenizer
from support import convert, shardwright
from trainer_process import trainer_process

pytestmark = pytest.mark.full

# A job's softmax takes in the rows that pad a vocabulary, so this one needs none.
SHAPE = SIZES | dict(vocab_size=256, num_hidden_layers=2, rms_norm_eps=1e-5) | rope(rope_theta=10000.0)
MODELS = {
    "llama": SHAPE,
    "qwen2": SHAPE | dict(tie_word_embeddings=True),
    "qwen3_moe": SHAPE | EXPERTS | dict(head_dim=8, norm_topk_prob=True),
}
BATCHES = torch.randint(256, (9, 4, 17), generator=torch.Generator().manual_seed(0)).tolist()
ADAM = dict(batches=BATCHES, lr=0.004, betas=(0.8, 0.9), eps=1e-6, weight_decay=0.5)
WARMUP, LENGTH = 2, 12
SIZE_FLAGS = dict(tp="tensor-model", pp="pipeline-model", ep="expert-model")


def rates(least=0.0):
    def rate(step):
        fall = 0.5 * (1 + math.cos(math.pi * (step - WARMUP) / (LENGTH - WARMUP)))
        return ADAM["lr"] * (step + 1) / WARMUP if step < WARMUP else least + (ADAM["lr"] - least) * fall

    return [rate(step) for step in range(LENGTH)]


@pytest.fixture(scope="module")
def megatron():
    with trainer_process("megatron_training.py") as call:
        yield lambda ranks, flags, until: call("train", ranks, flags, until, {"batches": BATCHES})


@pytest.fixture(scope="module")
def fsdp():
    with trainer_process("fsdp_training.py") as call:
        yield lambda folder, until, **options: call("train", 2, folder, until, ADAM | {"rates": rates()} | options)


@pytest.fixture(scope="module")
def torchtitan():
    schedule = dict(warmup_steps=WARMUP, total_steps=LENGTH, decay_type="cosine")
    with trainer_process("torchtitan_training.py", os.environ["SHARDWRIGHT_SITE_TRAINERS"]) as call:
        yield lambda *job, **options: call("train", 2, *job, ADAM | {"schedule": schedule} | options)


def save_model(family, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **MODELS[family])
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.state_dict().items():
        weight.normal_(float("norm" in name), 0.2)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def under_megatrons_names(tensors):
    """A model of MODELS, as torch_dist has it."""
    groups = SHAPE["num_key_value_heads"]

    def of_layer(own):
        made = {
            "self_attention.linear_qkv.layer_norm_weight": own["input_layernorm.weight"],
            "self_attention.linear_proj.weight": own["self_attn.o_proj.weight"],
            "mlp.linear_fc1.layer_norm_weight": own["post_attention_layernorm.weight"],
        }
        for kind in (kind for kind in ("weight", "bias") if f"self_attn.q_proj.{kind}" in own):
            parts = [own[f"self_attn.{part}_proj.{kind}"].unflatten(0, (groups, -1)) for part in "qkv"]
            made[f"self_attention.linear_qkv.{kind}"] = torch.cat(parts, 1).flatten(0, 1)
        if "mlp.gate.weight" not in own:
            gated = torch.cat([own["mlp.gate_proj.weight"], own["mlp.up_proj.weight"]])
            return made | {"mlp.linear_fc1.weight": gated, "mlp.linear_fc2.weight": own["mlp.down_proj.weight"]}
        return made | {
            "self_attention.q_layernorm.weight": own["self_attn.q_norm.weight"],
            "self_attention.k_layernorm.weight": own["self_attn.k_norm.weight"],
            "mlp.router.weight": own["mlp.gate.weight"],
            "mlp.experts.experts.linear_fc1.weight": own["mlp.experts.gate_up_proj"],
            "mlp.experts.experts.linear_fc2.weight": own["mlp.experts.down_proj"],
        }

    starts = [f"model.layers.{layer}." for layer in range(SHAPE["num_hidden_layers"])]
    layers = [of_layer({name.removeprefix(start): part for name, part in tensors.items()}) for start in starts]
    outer = {
        "embedding.word_embeddings.weight": "model.embed_tokens.weight",
        "decoder.final_layernorm.weight": "model.norm.weight",
        "output_layer.weight": "lm_head.weight",
    }
    stacked = {f"decoder.layers.{key}": torch.stack([layer[key] for layer in layers]) for key in layers[0]}
    return stacked | {ours: tensors[theirs] for ours, theirs in outer.items() if theirs in tensors}


def as_megatrons(snapshot):
    return {kind: under_megatrons_names(tensors) for kind, tensors in snapshot.items() if tensors}


def run_as_megatrons(run):
    return {moment: as_megatrons(run[moment]) for moment in ("loaded", "final")}


def job_for(run, report, layout):
    """Returns the number of ranks and the flags."""
    sizes = {axis: int(size) for axis, size in (term.split("=") for term in layout.split(","))}
    flags = [
        f"--load {run} --use-checkpoint-args --vocab-size 256 --clip-grad 0 --lr-decay-iters {LENGTH}",
        *(f"--{SIZE_FLAGS[axis]}-parallel-size {size}" for axis, size in sizes.items()),
        *(note["text"].partition(": ")[2] for note in report["diagnostics"] if note["code"] == "job-flags"),
    ]
    return math.prod(sizes.values()), shlex.split(" ".join(flags))


def to_megatron(source, folder, *options):
    report = convert(source, folder / "run", "--to", "megatron-dist", "--hf-assets", folder / "hf", *options)
    assert (folder / "run/latest_checkpointed_iteration.txt").read_text() == "3"
    shardwright("validate", folder / "run")
    return report


def resume_in_megatron(megatron, ranks, flags, folder, saved, unbroken):
    """Steps 4 to 6, which it saves in its default format. Returns the last snapshot."""
    resumed = megatron(ranks, [*flags, "--save", folder / "saved"], 6)
    assert (resumed["iteration"], resumed["samples"]) == (3, 12)
    control = megatron(ranks, [*flags, "--no-load-optim", "--lr-warmup-iters", "0"], 6)
    assert_resumed(resumed, as_megatrons(saved), as_megatrons(unbroken), control, ACROSS_FRAMEWORKS)
    return resumed["final"]


def warnings_in(report):
    return {found["code"] for found in report["diagnostics"] if found["severity"] != "note"}


@pytest.mark.parametrize(
    ("family", "groups", "layout"), [("qwen2", "one", "tp=2,pp=2"), ("qwen3_moe", "decay", "ep=2")]
)
def test_fsdp2_goes_to_megatron_and_back(family, groups, layout, fsdp, megatron, tmp_path):
    model = save_model(family, tmp_path / "hf")
    first = fsdp(model, 6, groups=groups, save=tmp_path / "fsdp", save_at=3)
    report = to_megatron(tmp_path / "fsdp", tmp_path, "--layout", layout)
    assert warnings_in(report) == set()
    saved = resume_in_megatron(
        megatron, *job_for(tmp_path / "run", report, layout), tmp_path, first["saved"], first["final"]
    )

    # Only a save of the job tells that it has its experts fused.
    job = dict(groups=groups, load=tmp_path / "back", roots="top" if groups == "one" else "model,optimizer")
    options = ["--names", "hf"] if groups == "one" else ["--like", tmp_path / "fsdp"]
    report = convert(tmp_path / "saved", tmp_path / "back", "--to", "dcp", "--hf-assets", model, *options)
    assert any("rng_state" in found["text"] for found in report["diagnostics"] if found["severity"] == "warning")
    resumed, control = fsdp(model, 9, **job), fsdp(model, 9, fresh=True, **job)
    assert resumed["step"] == 6
    assert resumed["lr"] == pytest.approx(rates()[6:9])
    unbroken = as_megatrons(fsdp(model, 9, groups=groups)["final"])
    assert_resumed(run_as_megatrons(resumed), saved, unbroken, run_as_megatrons(control), ACROSS_FRAMEWORKS)


def test_torchtitan_goes_to_megatron_and_back(torchtitan, megatron, tmp_path):
    """With an optimizer of their own for the norms, which do not decay."""
    model, groups, layout = save_model("llama", tmp_path / "hf"), "decay", "tp=2"
    after = torchtitan(model, tmp_path / "titan", 9, groups=groups, interval=3)["after"]
    report = to_megatron(tmp_path / "titan/step-3", tmp_path, "--layout", layout)
    assert warnings_in(report) == {"state-without-counterpart"}
    saved = resume_in_megatron(megatron, *job_for(tmp_path / "run", report, layout), tmp_path, after[3], after[6])

    convert(tmp_path / "saved", tmp_path / "back/step-6", "--to", "dcp", "--names", "torchtitan", "--hf-assets", model)
    job = dict(groups=groups, excluded=["dataloader"])
    resumed = torchtitan(model, tmp_path / "back", 9, **job)
    assert resumed["step"] == 6
    control = torchtitan(model, tmp_path / "back", 9, fresh=True, **job)
    unbroken = as_megatrons(after[9])
    assert_resumed(run_as_megatrons(resumed), saved, unbroken, run_as_megatrons(control), ACROSS_FRAMEWORKS)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_save_of_the_job_gives_its_schedule_and_its_kind_of_optimizer(precision, fsdp, megatron, tmp_path):
    """This job has no distributed optimizer, ends at a rate above 0, and is given no flag for the move."""
    model, layout, least = save_model("qwen3_moe", tmp_path / "hf"), "ep=2", 0.001
    loop = dict(groups="decay", rates=rates(least))
    first = fsdp(model, 6, save=tmp_path / "fsdp", save_at=3, **loop)
    report = convert(model, tmp_path / "release", "--to", "megatron-dist", "--layout", layout)
    ranks, flags = job_for(tmp_path / "release", report, layout)
    flags += ["--lr", ADAM["lr"], "--min-lr", least, "--weight-decay", ADAM["weight_decay"]]
    flags = [*map(str, flags), *["--bf16"] * (precision == "bfloat16")]
    megatron(ranks, [*flags, "--finetune", "--save", tmp_path / "trial"], 1)

    to_megatron(tmp_path / "fsdp", tmp_path, "--like", tmp_path / "trial", "--dtype", precision)
    flags += ["--load", tmp_path / "run"]
    if precision == "float32":
        saved = resume_in_megatron(megatron, ranks, flags, tmp_path, first["saved"], first["final"])
    else:
        resumed = megatron(ranks, [*flags, "--save", tmp_path / "saved"], 6)
        assert_same_moments(resumed["loaded"], as_megatrons(first["saved"]))
        assert largest_difference(resumed["loaded"]["param"], under_megatrons_names(first["saved"]["weights"])) == 0
        saved = resumed["final"]

    convert(tmp_path / "saved", tmp_path / "back", "--like", tmp_path / "fsdp", "--to", "dcp", "--hf-assets", model)
    loaded = as_megatrons(fsdp(model, 6, load=tmp_path / "back", **loop)["loaded"])
    assert_same_moments(loaded, saved)
    assert largest_difference(loaded["weights"], saved.get("param", saved["weights"])) == 0
