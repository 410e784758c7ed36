"""The pinned Megatron saves what we read, and loads what we write. Its ranks' parameters are the truth."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import CORPUS, convert, listing, shardwright

SIZES = "--hidden-size 24 --ffn-hidden-size 40 --num-attention-heads 6 --vocab-size 100 --bf16"
LLAMA = f"{SIZES} --swiglu --position-embedding-type rope --disable-bias-linear --normalization RMSNorm"
EXPERTS = f"{LLAMA} --num-experts 6 --moe-router-topk 2 --expert-model-parallel-size 2"
TP = "--tensor-model-parallel-size 2"
PP = "--pipeline-model-parallel-size 2"
MODELS = {
    "uneven stages": (4, f"--num-layers 3 {LLAMA} {TP} {PP} --qk-layernorm --decoder-first-pipeline-num-layers 1"),
    "biases": (3, f"--num-layers 2 {SIZES} --ffn-hidden-size 36 --tensor-model-parallel-size 3"),
    "virtual stages": (
        2,
        f"--num-layers 12 {LLAMA} {PP} --num-layers-per-virtual-pipeline-stage 2 --global-batch-size 2",
    ),
    "experts": (4, f"--num-layers 2 {EXPERTS} {TP} --moe-shared-expert-intermediate-size 16"),
    "experts uncut": (2, f"--num-layers 2 {EXPERTS} {TP} --expert-tensor-parallel-size 1"),
    "prediction": (4, f"--num-layers 2 {EXPERTS} {TP} --mtp-num-layers 1 --softmax-type learnable"),
    "unlike layers": (4, f"--num-layers 4 {EXPERTS} {PP} --moe-layer-freq [0,1,1,0]"),
    "optimizer": (4, f"--num-layers 2 {LLAMA} {TP} --use-distributed-optimizer"),
}
STATE = ("optimizer.", "train_state.")
QUICK = "uneven stages"


def megatron(script, *arguments):
    command = [sys.executable, Path(__file__).with_name(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def saved(folder, backend, ranks, flags):
    folder.mkdir(exist_ok=True)
    return folder / "run", megatron("megatron_save.py", folder, backend, ranks, flags)


def loaded(checkpoint, flags):
    """The parameters of a GPTModel that has loaded `checkpoint`, with no key missing or left over."""
    return megatron("megatron_cpu.py", "load", checkpoint, "--strict", "raise_all", *flags.split())


def tensors_of(case):
    tensors = json.loads((CORPUS / case / "expected.json").read_text())["tensors"]
    return {name: {key: tensor[key] for key in ("dtype", "shape", "sha256")} for name, tensor in tensors.items()}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(("backend", "kind"), [("torch_dist", "megatron-dist"), ("torch", "megatron-legacy")])
@pytest.mark.parametrize(
    "model", [pytest.param(name, marks=[] if name == QUICK else pytest.mark.full) for name in MODELS]
)
def test_we_read_what_the_ranks_hold(model, backend, kind, tmp_path):
    run, held = saved(tmp_path, backend, *MODELS[model])
    listed = listing(run)
    weights = {name: tensor for name, tensor in listed["tensors"].items() if not name.startswith(STATE)}
    assert weights == held
    assert any(name.startswith("optimizer.") for name in listed["tensors"]) == (model == "optimizer")
    assert (listed["format"], listed["values"]["iteration"], len(listed["notes"])) == (kind, 20, 1)
    assert shardwright("resume", run, "--deep").stdout == f"{run}/iter_0000020\n"
    convert(run, tmp_path / "out", "--to", "dcp")
    if (model, backend) == ("optimizer", "torch"):
        (run / "iter_0000020/mp_rank_01/distrib_optim.pt").unlink()
        assert "mp_rank_01/distrib_optim.pt is missing" in shardwright("ls", run, status=1).stderr


@pytest.mark.full
@pytest.mark.parametrize("order", ["", "--use-tp-pp-dp-mapping"])
def test_a_shards_coordinates_are_those_of_the_rank_that_wrote_it(order, tmp_path):
    run, _ = saved(tmp_path, "torch_dist", 8, f"--num-layers 2 {LLAMA} {TP} {PP} {order}")
    listed = json.loads(shardwright("ls", run, "--json", "--shards", "--include", "*linear_fc2.weight").stdout)
    assert {axis: size for axis, size in listed["layout"].items() if size > 1} == {"tp": 2, "pp": 2, "dp": 2}
    (tensor,) = listed["tensors"]
    places = [(shard["coordinates"]["pp"], 0, 20 * shard["coordinates"]["tp"]) for shard in tensor["shards"]]
    assert places == [tuple(shard["offset"]) for shard in tensor["shards"]]


VIRTUAL = "--num-layers-per-virtual-pipeline-stage 1 --global-batch-size 2"


@pytest.mark.parametrize(
    ("case", "layout", "job"),
    [
        ("llama-legacy-tp2pp2", "tp=4,pp=2,dp=2", "--tp 2"),
        full("llama-tp2pp2", "tp=4,pp=2", "--tp 4 --pp 2"),
        full("tied-legacy-vpp", "pp=3,layers=1+2+1", "--tp 2 --pp 2"),
        full("moe-ep2", "tp=2,ep=4", "--ep 2"),
        full("v09-zarr", "pp=2", "--tp 2"),
    ],
)
def test_megatron_loads_our_torch_dist(case, layout, job, tmp_path):
    source = CORPUS / f"megatron-{case}/ckpt"
    convert(source, tmp_path / "out", "--to", "megatron-dist", "--layout", layout, "--weights-only")
    assert loaded(tmp_path / "out", job) == tensors_of(f"megatron-{case}")


@pytest.mark.parametrize(
    ("case", "layout", "job"),
    [
        ("tied-tp2pp2", "tp=2,pp=2,vpp=2", f"--tp 2 --pp 2 {VIRTUAL}"),
        full("llama-tp2pp2", "tp=4", "--tp 4"),
        full("llama-tp2pp2", "pp=2,layers=1+3", "--pp 2 --decoder-first-pipeline-num-layers 1"),
        full("llama-tp2pp2", "pp=2,vpp=2,layers=0+2+1+1", "--pp 2 --pipeline-model-parallel-layout E|t*2|t*1|t*1L"),
        full("moe-ep2", "tp=2,ep=2", "--tp 2 --ep 2"),
        full("v09-gpt", "tp=1", ""),
    ],
)
def test_megatron_loads_our_rank_folders(case, layout, job, tmp_path):
    convert(CORPUS / f"megatron-{case}/ckpt", tmp_path / "out", "--to", "megatron-legacy", "--layout", layout)
    assert loaded(tmp_path / "out", job) == tensors_of(f"megatron-{case}")


@pytest.mark.full
@pytest.mark.parametrize("target", ["megatron-dist", "megatron-legacy"])
def test_megatron_loads_unlike_layers_and_shared_experts(target, tmp_path):
    model = f"--num-layers 4 {EXPERTS} --moe-layer-freq [0,1,1,0] --moe-shared-expert-intermediate-size 16"
    run, held = saved(tmp_path, "torch", 2, model)
    convert(run, tmp_path / "out", "--to", target, "--layout", "pp=2", "--weights-only")
    assert loaded(tmp_path / "out", "--pp 2") == held


@pytest.mark.full
def test_megatron_resumes_with_its_optimizer_at_another_layout(tmp_path):
    model = (
        f"--num-layers 4 {LLAMA} --num-attention-heads 4 --vocab-size 96 --make-vocab-size-divisible-by 8 "
        "--untie-embeddings-and-output-weights --use-distributed-optimizer --dist-ckpt-optim-fully-reshardable"
    )
    start, _ = saved(tmp_path / "start", "torch_dist", 8, f"{model} {TP} --pipeline-model-parallel-size 4")
    convert(start, tmp_path / "there", "--layout", "tp=4,pp=2")
    job = f"{model} --tensor-model-parallel-size 4 {PP} --load {tmp_path / 'there'} --dist-ckpt-strictness raise_all"
    resumed, _ = saved(tmp_path / "resumed", "torch_dist", 8, job)
    convert(resumed, tmp_path / "back", "--layout", "tp=2,pp=4")

    wanted = listing(start)["tensors"]
    assert any(name.startswith("optimizer.state.exp_avg_sq.") for name in wanted)
    for checkpoint in (tmp_path / "there", resumed, tmp_path / "back"):
        assert listing(checkpoint)["tensors"] == wanted


@pytest.mark.full
def test_megatron_resumes_from_rank_folders_that_kept_their_layout(tmp_path):
    flags = MODELS["optimizer"][1]
    start, held = saved(tmp_path / "start", "torch", 2, flags)
    convert(start, tmp_path / "copy")
    resumed, now_held = saved(tmp_path / "resumed", "torch", 2, f"{flags} --load {tmp_path / 'copy'}")
    assert now_held == held
    assert listing(resumed)["tensors"] == listing(start)["tensors"]


@pytest.mark.full
@pytest.mark.parametrize("target", ["megatron-dist", "megatron-legacy"])
def test_megatron_loads_a_hugging_face_model_as_its_twin(target, tmp_path):
    twin = CORPUS / "megatron-llama-tp2pp2/ckpt"
    convert(CORPUS / "megatron-hf-llama/ckpt", tmp_path / "out", "--to", target, "--like", twin)
    assert loaded(tmp_path / "out", "--tp 2 --pp 2") == tensors_of("megatron-llama-tp2pp2")
