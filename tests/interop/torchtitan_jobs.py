"""torchtitan's own models under its tensor and expert parallelism, for trainer_process.py."""

import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock, patch

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.distributed.pipelining
from torch.distributed.tensor import DTensor, Replicate, Shard

import cpu_ranks

# torchtitan follows torch's nightly builds, whose pipelining has names that are not used here.
with patch.object(torch.distributed.pipelining, "__getattr__", lambda _: MagicMock(), create=True):
    from torchtitan.config import ParallelismConfig
    from torchtitan.distributed import ParallelismContext, parallelism_context
    from torchtitan.models.common import ComplexRoPE, CosSinRoPE, Sigmoid
    from torchtitan.models.common.linear.linear import GroupedLinear
    from torchtitan.models.deepseek_v3 import flavors as deepseek
    from torchtitan.models.gpt_oss import flavors as gpt_oss
    from torchtitan.models.llama3 import flavors as llama
    from torchtitan.models.qwen3 import flavors as qwen3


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


def uneven_all_to_all(received, sent, group):
    """gloo exchanges lists only if their tensors are of one size."""
    whole, lengths = torch.cat(received), [len(part) for part in received]
    dist.all_to_all_single(whole, torch.cat(sent), lengths, [len(part) for part in sent], group)
    torch._foreach_copy_(received, whole.split(lengths))


def layers_of(c, debug, enable_ep):
    """The layers that config.json describes. Where `debug`, the family's debug model, has YaRN, they take its RoPE."""
    common = dict(n_layers=c["num_hidden_layers"], dim=c["hidden_size"], attn_backend="flex", enable_sp=True)
    heads = common | dict(n_heads=c["num_attention_heads"], n_kv_heads=c["num_key_value_heads"])
    rope = dict(
        dim=c["head_dim"], max_context_length=debug.max_context_length, theta=c["rope_parameters"]["rope_theta"]
    )
    experts = dict(num_experts=c.get("num_local_experts", c.get("n_routed_experts")), enable_ep=enable_ep)
    match c["model_type"]:
        case "llama":
            return llama._build_llama3_layers(
                **heads, hidden_dim=c["intermediate_size"], rope=ComplexRoPE.Config(**rope)
            )
        case "qwen3":
            attention = dict(head_dim=c["head_dim"], rope=CosSinRoPE.Config(**rope))
            return qwen3._build_qwen3_layers(**heads | attention, hidden_dim=c["intermediate_size"])
        case "qwen3_moe":
            attention = dict(head_dim=c["head_dim"], rope=CosSinRoPE.Config(**rope))
            experts |= dict(moe_hidden_dim=c["moe_intermediate_size"], top_k=c["num_experts_per_tok"])
            return qwen3._build_qwen3_moe_layers(**heads | attention | experts)
        case "gpt_oss":
            experts |= dict(hidden_dim=c["intermediate_size"], top_k=c["num_experts_per_tok"], load_balance_coeff=None)
            return gpt_oss._build_gptoss_layers(**common | experts, rope=debug.layers[0].attention.rope)
    return deepseek._build_dsv3_layers(
        **common | experts,
        **{key: c[key] for key in ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")},
        q_lora_rank=c["q_lora_rank"] or 0,
        n_heads=c["num_attention_heads"],
        n_dense_layers=c["first_k_dense_replace"],
        mscale=c["rope_parameters"]["mscale"],
        dense_hidden_dim=c["intermediate_size"],
        moe_hidden_dim=c["moe_intermediate_size"],
        num_shared_experts=c["n_shared_experts"],
        router_top_k=c["num_experts_per_tok"],
        router_score_func=Sigmoid.Config(),
        router_route_norm=True,
        router_route_scale=c["routed_scaling_factor"],
        router_num_expert_groups=c["n_group"],
        router_num_limited_groups=c["topk_group"],
        aux_loss_coeff=1e-3,
        rope=replace(debug.layers[0].attention.rope, dim=c["qk_rope_head_dim"]),
    )


def config_of(c, length, ep, predicts):
    flavors = dict(llama=llama, qwen3=qwen3, qwen3_moe=qwen3, gpt_oss=gpt_oss).get(c["model_type"], deepseek)
    parallelism = ParallelismConfig(enable_sequence_parallel=True)
    debug = flavors.build_model_config("debugmodel", parallelism=parallelism, seq_len=length, attn_backend="flex")
    width, words = c["hidden_size"], c["vocab_size"]
    layers, more = layers_of(c, debug, ep > 1), {}
    if predicts:
        more["mtp_layers"] = deepseek._build_mtp_layers(layers[-1], dim=width, num_mtp_layers=1, enable_sp=True)
    return replace(
        debug,
        dim=width,
        vocab_size=words,
        enable_weight_tying=c["tie_word_embeddings"],
        tok_embeddings=replace(debug.tok_embeddings, num_embeddings=words, embedding_dim=width),
        norm=replace(debug.norm, normalized_shape=width),
        lm_head=replace(debug.lm_head, in_features=width, out_features=words),
        layers=layers,
        local_compile_regions=[],
        **more,
    )


def sharded_state(model, shapes, mesh):
    """Each rank's part as a DTensor. In a job, the FSDP of torch's nightly builds makes them."""

    def sharded(name, part):
        cut = [Shard(axis) for axis, length in enumerate(shapes[name]) if length != part.shape[axis]]
        return DTensor.from_local(part, mesh, cut or [Replicate()])

    return {name: sharded(name, part) for name, part in model.state_dict().items()}


@torch.no_grad()
def compute(folder, tp, ep, tokens, predicts=False):
    """Loads `folder`/ours into the model of `folder`/hf/config.json, and saves `folder`/run/step-1."""
    parallelism_context.device_type = "cpu"
    GroupedLinear._grouped_mm = grouped_product
    dist.all_to_all = uneven_all_to_all
    torch.Tensor.bfloat16 = lambda tensor: tensor
    ranks = dist.get_world_size()
    context = ParallelismContext(1, ranks // tp, 1, tp, 1, ep, ranks, enable_sequence_parallel=True)
    mesh = context.build_mesh()
    with context.activate_spmd():
        model = (
            config_of(json.loads(Path(folder, "hf/config.json").read_text()), len(tokens), ep, predicts).build().eval()
        )
        shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        model._parallelize(context)
        for layer in model.layers.values():
            # Latent attention has a module of its own around the kernel.
            holder = layer.attention.inner_attention if hasattr(layer.attention, "wkv_a") else layer.attention
            holder.inner_attention = CausalAttention()
        state = sharded_state(model, shapes, mesh)
        dcp.load(state, checkpoint_id=f"{folder}/ours")
        dcp.save(state, checkpoint_id=f"{folder}/run/step-1")
        model.mtp_layers = None  # transformers computes nothing to hold their logits to.
        logits = model(torch.tensor(tokens), torch.arange(len(tokens)))
    return DTensor.from_local(logits, mesh, [Shard(1) if tp > 1 else Replicate()]).full_tensor()


if __name__ == "__main__":
    cpu_ranks.serve(compute)
