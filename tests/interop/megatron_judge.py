"""What is asked of Megatron-LM, Megatron-Bridge and NeMo alike."""

import json

from small_models import distance
from support import convert, listing, shardwright
from whole_models import WITH_TOWER, family_of, settings_of, whole_logits

# To Megatron these compute what another family does, whose config an export would otherwise get.
NEED_THEIR_CONFIG = {"kimi_k2", "glm4_moe_lite", "qwen3_5_moe_text", *WITH_TOWER}


def two_ranks_for(name):
    """Two ranks are enough to cut both the layers and the list of experts."""
    settings = settings_of(name)
    return "tp=2,ep=2,etp=1" if "num_experts_per_tok" in settings and not name.endswith("-dense") else "tp=2"


def boxes_of(checkpoint):
    tensors = json.loads(shardwright("ls", checkpoint, "--json", "--shards").stdout)["tensors"]
    return {
        tensor["name"]: sorted((shard["offset"], shard["shape"]) for shard in tensor["shards"])
        for tensor in tensors
        if not tensor["name"].startswith("train_state.")
    }


def judge(name, folder, logits):
    """`folder` has the model in hf/, our import of it in run/, and in saved/ what the trainer saved of that.

    `logits` are the trainer's.
    """
    wanted = whole_logits(name, folder / "hf")
    assert distance(logits, wanted) < 1e-4
    assert boxes_of(folder / "run") == boxes_of(folder / "saved")
    shardwright("validate", folder / "saved")
    assets = ["--hf-assets", folder / "hf/config.json"] if family_of(name) in NEED_THEIR_CONFIG else []
    report = convert(folder / "saved", folder / "back", "--to", "hf", *assets)
    assert [found for found in report["diagnostics"] if found["severity"] != "note"] == []
    assert distance(whole_logits(name, folder / "back"), wanted) < 1e-4
    assert listing(folder / "back")["tensors"].keys() == listing(folder / "hf")["tensors"].keys()
