"""`stats --over-steps` on models that are really trained: quiet while they learn, and not once they diverge."""

import json
import math

import pytest
import torch
from safetensors.torch import save_file
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from support import shardwright

VOCABULARY, STEPS, EVERY, DIVERGES_AFTER = 64, 160, 20, 120


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, **sizes))


def llama_from_zero():
    model = llama()
    for name, weight in model.named_parameters():
        if "o_proj" in name or "down_proj" in name:
            torch.nn.init.zeros_(weight)
    return model


def gpt2():
    """It has biases, which start at zero."""
    sizes = {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 16}
    return GPT2LMHeadModel(GPT2Config(vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, **sizes))


def batch():
    """Each row counts up in a stride of its own."""
    return (torch.randint(VOCABULARY, (16, 1)) + torch.randint(1, 4, (16, 1)) * torch.arange(16)) % VOCABULARY


def train(model, optimizer, steps, rate_at, run):
    """Saves as it goes, and returns the last loss."""
    for step in steps:
        if step > 0:
            optimizer.param_groups[0]["lr"] = rate_at(step)
            tokens = batch()
            loss = model(tokens, labels=tokens).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if step % EVERY == 0:
            (run / f"step-{step}").mkdir(parents=True)
            weights = {name: weight.detach() for name, weight in model.named_parameters()}
            save_file(weights, run / f"step-{step}/model.safetensors")
    return loss.item()


def course_of(run):
    found = json.loads(shardwright("stats", run, "--over-steps", "--json").stdout)
    return found["departures"], found["last_sound_step"]


@pytest.mark.parametrize(
    ("make", "seed", "rate", "warm_up"),
    [
        (llama, 0, 3e-3, 1),
        (llama, 1, 1e-2, 80),
        (llama_from_zero, 2, 3e-3, 60),
        (llama_from_zero, 3, 1e-2, 1),
        (gpt2, 4, 3e-3, 1),
        (gpt2, 5, 1e-2, 60),
    ],
)
def test_a_run_departs_only_when_its_learning_rate_diverges(tmp_path, make, seed, rate, warm_up):
    torch.manual_seed(seed)
    model = make()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    learnt = train(model, optimizer, range(DIVERGES_AFTER + 1), lambda step: rate * min(1, step / warm_up), tmp_path)
    assert learnt < 0.6 * math.log(VOCABULARY)
    assert course_of(tmp_path) == ([], DIVERGES_AFTER)

    diverged = train(model, optimizer, range(DIVERGES_AFTER + 1, STEPS + 1), lambda _: 0.5, tmp_path)
    assert diverged > 1.5 * learnt
    departures, last_sound_step = course_of(tmp_path)
    assert (departures[0]["step"], last_sound_step) == (DIVERGES_AFTER + EVERY, DIVERGES_AFTER)
