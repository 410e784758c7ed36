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
    from torchtitan.models.common import ComplexRoPE, CosSinRoPE
    from torchtitan.models.common.linear.linear import GroupedLinear
    from torchtitan.models.deepseek_v3 import flavors as deepseek_flavors
    from torchtitan.models.gpt_oss import flavors as gpt_oss_flavors
    from torchtitan.models.llama3 import flavors
    from torchtitan.models.qwen3 import flavors as qwen3_flavors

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

    def forward(self, query, key, value, scale=None, out_transform=None, **_):
        key, value = (part.repeat_interleave(query.shape[1] // key.shape[1], 1) for part in (key, value))
        scores = torch.einsum("thd,shd->hts", query, key) * (scale or query.shape[-1] ** -0.5)
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
        attended = torch.einsum("hts,shd->thd", scores.softmax(-1), value)
        return out_transform(attended, scores.logsumexp(-1).T) if out_transform else attended


def grouped_product(_, *, input_RI, weight_EOI, offsets_E):  # noqa: N803
    """In place of torch's, which takes only bfloat16."""
    rows = input_RI.tensor_split(offsets_E[:-1].tolist())
    return torch.cat([part @ weight.T for part, weight in zip(rows, weight_EOI, strict=True)])


def built(config):
    model = config.build()
    torch.manual_seed(2)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            tensor.normal_(float("norm" in name), 0.05)
    for layer in model.layers.values():
        # Latent attention has a module of its own around the kernel.
        holder = layer.attention if not hasattr(layer.attention, "wkv_a") else layer.attention.inner_attention
        holder.inner_attention = CausalAttention()
    return model.eval()


def debug_config(family, flavor="debugmodel"):
    return family.build_model_config(flavor, parallelism=ParallelismConfig(), seq_len=16, attn_backend="flex")


def yarn(theta, factor, **more):
    scaling = {"rope_type": "yarn", "original_max_position_embeddings": 4096, "beta_fast": 32.0, "beta_slow": 1.0}
    return {
        "rope_parameters": scaling | {"rope_theta": theta, "factor": float(factor)} | more,
        "max_position_embeddings": 4096 * factor,
    }


SIZES = {"vocab_size": 2048, "hidden_size": WIDTH, "num_hidden_layers": LAYERS}
QWEN3_LAYERS = {"n_layers": LAYERS, "dim": WIDTH, "n_heads": 4, "n_kv_heads": 2, "head_dim": 16}
QWEN3_LAYERS |= {"attn_backend": "flex", "enable_sp": False}
QWEN3 = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "rope_theta": 500.0}


def qwen3():
    config = debug_config(qwen3_flavors)
    rope = CosSinRoPE.Config(dim=16, max_context_length=16, theta=500.0)
    config.layers = qwen3_flavors._build_qwen3_layers(**QWEN3_LAYERS, rope=rope, hidden_dim=MLP_WIDTH)
    return config, transformers.Qwen3Config(**QWEN3, intermediate_size=MLP_WIDTH, tie_word_embeddings=True)


def qwen3_moe():
    config = debug_config(qwen3_flavors, "debugmodel_moe")
    rope = CosSinRoPE.Config(dim=16, max_context_length=16, theta=500.0)
    config.layers = qwen3_flavors._build_qwen3_moe_layers(
        **QWEN3_LAYERS, rope=rope, moe_hidden_dim=24, num_experts=4, top_k=2, enable_ep=False
    )
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "norm_topk_prob": True}
    return config, transformers.Qwen3MoeConfig(**QWEN3, **experts)


def deepseek_v3():
    config = debug_config(deepseek_flavors)
    config.layers = config.layers[:LAYERS]
    experts = {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 256, "n_shared_experts": 2}
    routing = {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.0}
    attention = {"num_attention_heads": 16, "num_key_value_heads": 16, "q_lora_rank": None}
    rope = yarn(10000.0, 40, mscale=0.7, mscale_all_dim=0.7)
    return config, transformers.DeepseekV3Config(**SIZES | experts | routing | attention | rope, intermediate_size=1024)


def gpt_oss():
    config = debug_config(gpt_oss_flavors)
    config.layers = gpt_oss_flavors._build_gptoss_layers(
        dim=WIDTH,
        n_layers=LAYERS,
        hidden_dim=24,
        num_experts=4,
        top_k=2,
        load_balance_coeff=None,
        attn_backend="flex",
        rope=config.layers[0].attention.rope,
        enable_sp=False,
        enable_ep=False,
    )
    experts = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 24}
    return config, transformers.GptOssConfig(**SIZES | experts | yarn(150000.0, 32, truncate=False))


def llama():
    config = debug_config(flavors)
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
    return config, CONFIG


FAMILIES = {make.__name__: make for make in (llama, qwen3, qwen3_moe, deepseek_v3, gpt_oss)}


@pytest.fixture
def titan():
    return built(llama()[0])


def logits_of(model):
    with torch.no_grad():
        return model(TOKENS[0], torch.arange(16))[None]


@pytest.mark.parametrize("is_tied", [False, True])
def test_torchtitan_computes_what_transformers_did(is_tied, titan, tmp_path):
    config = transformers.LlamaConfig(**CONFIG.to_dict() | {"tie_word_embeddings": is_tied})
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "hf")
    convert(tmp_path / "hf", tmp_path / "step-0", "--to", "dcp", "--names", "torchtitan", "--layout", "fsdp=3")
    state = titan.state_dict()
    dcp.load(state, checkpoint_id=tmp_path / "step-0")
    titan.load_state_dict(state)
    assert_same_logits(logits_of(titan), hf_logits(tmp_path / "hf"))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_goes_to_torchtitan_and_back(family, tmp_path, monkeypatch):
    monkeypatch.setattr(GroupedLinear, "_grouped_mm", grouped_product)
    monkeypatch.setattr(torch.Tensor, "bfloat16", lambda tensor: tensor)
    titan_config, config = FAMILIES[family]()
    titan = built(titan_config)
    wanted = logits_of(titan)
    dcp.save(titan.state_dict(), checkpoint_id=tmp_path / "step-1")
    config.save_pretrained(tmp_path / "assets")
    convert(tmp_path / "step-1", tmp_path / "hf", "--to", "hf", "--hf-assets", tmp_path / "assets")
    assert_same_logits(hf_logits(tmp_path / "hf"), wanted)

    convert(tmp_path / "hf", tmp_path / "step-0", "--to", "dcp", "--names", "torchtitan", "--layout", "fsdp=2")
    state = {name: torch.zeros_like(tensor) for name, tensor in titan.state_dict().items()}
    dcp.load(state, checkpoint_id=tmp_path / "step-0")
    titan.load_state_dict(state)
    assert torch.equal(logits_of(titan), wanted)
