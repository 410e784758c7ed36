"""transformers gives the same logits for a model that has passed through us."""

import pytest
import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM

from load_with_torch import dcp_reader, load_dcp
from support import ROOT, convert, listing


@pytest.fixture(scope="module")
def original():
    files = ["config.json", "model.safetensors", "tokenizer*.json"]
    try:
        return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    except (HfHubHTTPError, LocalEntryNotFoundError):
        return snapshot_download("openai-community/gpt2", allow_patterns=files)


def logits_of(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"]
    prompt = AutoTokenizer.from_pretrained(folder)("A checkpoint is a month of work.", return_tensors="pt")
    with torch.no_grad():
        return model(**prompt).logits


@pytest.mark.parametrize("target", ["safetensors", pytest.param("torch", marks=pytest.mark.full)])
def test_a_real_model_comes_back_from_dcp_with_the_same_logits(original, target, tmp_path):
    sharded = convert(original, tmp_path / "dcp", "--to", "dcp", "--layout", "fsdp=2,tp=3")
    assert sharded["ranks"] == 6
    convert(tmp_path / "dcp", tmp_path / "back", "--to", target, "--max-file-size", "100M")
    assert len(list((tmp_path / "back").glob("*-of-*"))) > 1
    assert torch.equal(logits_of(tmp_path / "back"), logits_of(original))


@pytest.mark.filterwarnings("ignore")
def test_the_example_exports_as_the_readme_says(tmp_path):
    example = ROOT / "examples/tiny-llama"
    options = "--to hf --dtype bf16"
    convert(example, tmp_path / "hf", *options.split())
    exported = LlamaForCausalLM.from_pretrained(tmp_path / "hf").state_dict()
    saved = load_dcp(dcp_reader(example))
    assert len(exported) == 21
    for name, weight in exported.items():
        assert torch.equal(weight, saved[f"model.{name}"].bfloat16()), name


def test_a_model_saved_over_its_shards_is_read_as_transformers_reads_it(tmp_path):
    config = LlamaForCausalLM.config_class.from_pretrained(ROOT / "examples/tiny-llama")
    LlamaForCausalLM(config).save_pretrained(tmp_path / "twice", max_shard_size="10KB")
    newer = LlamaForCausalLM(config)
    newer.save_pretrained(tmp_path / "twice")
    newer.save_pretrained(tmp_path / "once")
    assert listing(tmp_path / "twice")["tensors"] == listing(tmp_path / "once")["tensors"]
