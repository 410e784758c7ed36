"""The pinned Megatron saves, and we read the tensors that its ranks hold between them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import convert, listing, shardwright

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


def saved(folder, backend, ranks, flags):
    command = [sys.executable, Path(__file__).with_name("megatron_save.py"), folder, backend, str(ranks), flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder / "run", json.loads(done.stdout)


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
