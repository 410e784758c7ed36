"""transformers and torchtitan compute the same logits from the two sides of a conversion."""

from unittest.mock import MagicMock, patch

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torch.distributed.pipelining
import transformers

from support import convert
from test_recipes import TOKENS, assert_same_logits, hf_logits

# torchtitan follows torch's nightly builds, whose pipelining has names that a model on one rank never uses.
with patch.object(torch.distributed.pipelining, "__getattr__", lambda _: MagicMock(), create=True):
    from torchtitan.config import ParallelismConfig
    from torchtitan.models.common import ComplexRoPE
    from torchtitan.models.llama3 import flavors

HEADS, GROUPS, WIDTH, MLP_WIDTH, LAYERS = 16, 4, 256, 96, 2
CONFIG = transformers.LlamaConfig(
    vocab_size=2048,
    hidden_size=WIDTH,
    intermediate_size=MLP_WIDTH,
    num_hidden_layers=LAYERS,
    num_attention_heads=HEADS,
    num_key_value_heads=GROUPS,
    rms_norm_eps=1e-5,
    rope_theta=500.0,
    initializer_range=0.05,
)


class CausalAttention(torch.nn.Module):
    """In place of torchtitan's kernels, which need a GPU. It gets queries and keys after their rotation."""

    def forward(self, query, key, value, **_):
        heads_first = (part.transpose(0, 1) for part in (query, key, value))
        return torch.nn.functional.scaled_dot_product_attention(
            *heads_first, is_causal=True, enable_gqa=True
        ).transpose(0, 1)


@pytest.fixture
def titan():
    config = flavors.build_model_config("debugmodel", parallelism=ParallelismConfig(), seq_len=16, attn_backend="flex")
    config.layers = flavors._build_llama3_layers(
        n_layers=LAYERS,
        dim=WIDTH,
        n_heads=HEADS,
        n_kv_heads=GROUPS,
        hidden_dim=MLP_WIDTH,
        rope=ComplexRoPE.Config(dim=WIDTH // HEADS, max_context_length=16, theta=500),
        attn_backend="flex",
        enable_sp=False,
    )
    model = config.build()
    torch.manual_seed(2)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float("norm" in name), 0.05)
    for layer in model.layers.values():
        layer.attention.inner_attention = CausalAttention()
    return model.eval()


def logits_of(model):
    with torch.no_grad():
        return model(TOKENS[0], torch.arange(16))[None]


def test_transformers_computes_what_torchtitan_did(titan, tmp_path):
    dcp.save(titan.state_dict(), checkpoint_id=tmp_path / "step-1")
    CONFIG.save_pretrained(tmp_path / "assets")
    convert(tmp_path / "step-1", tmp_path / "hf", "--to", "hf", "--hf-assets", tmp_path / "assets")
    assert_same_logits(hf_logits(tmp_path / "hf"), logits_of(titan))


@pytest.mark.parametrize("is_tied", [False, True])
def test_torchtitan_computes_what_transformers_did(is_tied, titan, tmp_path):
    config = transformers.LlamaConfig(**CONFIG.to_dict() | {"tie_word_embeddings": is_tied})
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "hf")
    convert(tmp_path / "hf", tmp_path / "step-0", "--to", "dcp", "--names", "torchtitan", "--layout", "fsdp=3")
    state = titan.state_dict()
    dcp.load(state, checkpoint_id=tmp_path / "step-0")
    titan.load_state_dict(state)
    assert_same_logits(logits_of(titan), hf_logits(tmp_path / "hf"))
