"""A few lines of torch for each module of Transformer Engine, and each kernel of FLA and Mamba, that Megatron needs.

Layer specs, names, the splitting of fused weights, RoPE, routing and sharding stay Megatron's own.
"""

import importlib
import sys

import torch
import torch.nn.functional as F
from megatron.core import __version__, tensor_parallel
from megatron.core.extensions import transformer_engine_spec_provider  # noqa: F401  (so that it gets the stand-ins)
from megatron.core.models.backends import LocalSpecProvider
from megatron.core.ssm import mamba_mixer
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron.core.transformer.utils import make_sharded_tensors_for_checkpoint

IS_NEMOS_RELEASE = __version__.startswith("0.15.")
if not IS_NEMOS_RELEASE:
    from megatron.core.models.hybrid import hybrid_layer_specs
    from megatron.core.ssm.gated_delta_net import common as delta_net
    from megatron.core.ssm.gated_delta_net import gdn


class WithExtraState:
    """Megatron asks a checkpoint for this state, in each module that has it in Transformer Engine."""

    def get_extra_state(self):
        return None

    def set_extra_state(self, _): ...


class Norm(WithExtraState, torch.nn.Module):
    def __init__(self, config, hidden_size, eps=1e-5, **_):
        super().__init__()
        self.eps, self.offset = eps, float(config.layernorm_zero_centered_gamma)
        self.weight = torch.nn.Parameter(torch.ones(hidden_size))
        self.bias = torch.nn.Parameter(torch.zeros(hidden_size)) if config.normalization == "LayerNorm" else None
        for parameter in self.parameters():
            parameter.sequence_parallel = config.sequence_parallel

    def forward(self, x):
        if self.bias is not None:
            return F.layer_norm(x, x.shape[-1:], self.weight + self.offset, self.bias, self.eps)
        return F.rms_norm(x, x.shape[-1:], self.weight + self.offset, self.eps)


class NormLinear(tensor_parallel.ColumnParallelLinear):
    def __init__(self, input_size, output_size, eps=None, **options):
        super().__init__(input_size, output_size, **options)
        self.eps = eps or self.config.layernorm_epsilon
        self.layer_norm_weight = torch.nn.Parameter(torch.ones(input_size))
        has_bias = self.config.normalization == "LayerNorm"
        self.layer_norm_bias = torch.nn.Parameter(torch.zeros(input_size)) if has_bias else None
        for parameter in (self.layer_norm_weight, self.layer_norm_bias)[: 1 + has_bias]:
            parameter.sequence_parallel = self.config.sequence_parallel
        # Transformer Engine registers the norm first, and that orders the optimizer's buckets.
        for name in ("weight", "bias"):
            self._parameters[name] = self._parameters.pop(name)

    def forward(self, x):
        gain = self.layer_norm_weight + float(self.config.layernorm_zero_centered_gamma)
        if self.layer_norm_bias is not None:
            return super().forward(F.layer_norm(x, x.shape[-1:], gain, self.layer_norm_bias, self.eps))
        return super().forward(F.rms_norm(x, x.shape[-1:], gain, self.eps))


class Linear(WithExtraState, torch.nn.Linear):
    def __init__(self, input_size, output_size, bias=False, **_):
        super().__init__(input_size, output_size, bias)

    def forward(self, x):
        return super().forward(x), None


class Attention(DotProductAttention):
    """Megatron's own, but for what only Transformer Engine's does: pictures, a bias, and values narrower than keys."""

    def __init__(self, *args, k_channels=None, v_channels=None, **options):
        super().__init__(*args, **options)

    def sharded_state_dict(self, prefix="", sharded_offsets=(), metadata=None):
        state = {"softmax_offset": self.softmax_offset, "_extra_state": None}
        is_saved = self.config.softmax_type == "learnable"
        return make_sharded_tensors_for_checkpoint(
            state if is_saved else {}, prefix, {"softmax_offset": 0}, sharded_offsets
        )

    def _load_from_state_dict(self, state, prefix, *rest):
        state.pop(f"{prefix}_extra_state", None)
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, q, k, v, *args, **options):
        if packed := options.get("packed_seq_params"):  # A vision tower, in which each picture sees all of itself.
            pictures = zip(
                *(x.transpose(0, 1).split(packed.cu_seqlens_q.diff().tolist(), 1) for x in (q, k, v)), strict=True
            )
            return torch.cat([F.scaled_dot_product_attention(*one) for one in pictures], 1).transpose(0, 1).flatten(1)
        bias = options.get("attention_bias")
        if bias is None and not self.config.multi_latent_attention:
            return super().forward(q, k, v, *args, **options)
        q, k, v = (x.permute(1, 2, 0, 3) for x in (q, k, v))
        how = dict(attn_mask=bias, is_causal=bias is None, scale=self.softmax_scale, enable_gqa=True)
        return F.scaled_dot_product_attention(q, k, v, **how).permute(2, 0, 1, 3).flatten(2)


class LocalAttention:
    """Megatron's own cannot be built for latent attention."""

    def __new__(cls, config, **options):
        return (Attention if config.multi_latent_attention else DotProductAttention)(config, **options)


def causal_convolution(x, weight, bias, **_):
    convolved = F.conv1d(x.mT, weight[:, None], bias, padding=weight.shape[-1] - 1, groups=len(weight))
    return F.silu(convolved[..., : x.shape[1]]).mT, None


class GatedNorm(torch.nn.Module):
    def __init__(self, size, eps, group_size, **_):
        super().__init__()
        self.weight, self.eps, self.group = torch.nn.Parameter(torch.ones(size)), eps, group_size

    def forward(self, x, z):
        return (
            F.rms_norm((x * F.silu(z)).unflatten(-1, (-1, self.group)), (self.group,), eps=self.eps).flatten(-2)
            * self.weight
        )

    def sharded_state_dict(self, prefix="", sharded_offsets=(), metadata=None):
        return make_sharded_tensors_for_checkpoint(
            self.state_dict(keep_vars=True), prefix, {"weight": 0}, sharded_offsets
        )


def scan(x, dt, A, B, C, chunk, D, dt_bias, **_):
    dt, state, steps = F.softplus(dt + dt_bias), 0, []
    B, C = (m.repeat_interleave(x.shape[2] // m.shape[2], 2) for m in (B, C))
    for t in range(x.shape[1]):
        state = (
            state * (dt[:, t] * A).exp()[..., None, None] + (dt[:, t, :, None] * x[:, t])[..., None] * B[:, t, :, None]
        )
        steps.append((state * C[:, t, :, None]).sum(-1) + D[:, None] * x[:, t])
    return torch.stack(steps, 1).to(x.dtype)


class Backend(LocalSpecProvider):
    def __init__(self, **_):
        super().__init__()

    def layer_norm(self, *_, **__):
        return Norm

    def column_parallel_layer_norm_linear(self):
        return NormLinear

    def fuse_layernorm_and_linear(self):
        return True

    def linear(self):
        return Linear

    def core_attention(self):
        return Attention


def replace_everywhere(**stand_ins):
    for name, module in list(sys.modules.items()):
        if name.startswith("megatron."):
            vars(module).update({key: value for key, value in stand_ins.items() if key in vars(module)})


def pretend_gpu_libraries():
    """For NeMo this must come before its models are imported, since they derive from these classes."""
    replace_everywhere(
        TESpecProvider=Backend,
        TENorm=Norm,
        LayerNormImpl=Norm,
        TELinear=Linear,
        TELayerNormColumnParallelLinear=NormLinear,
        TEColumnParallelLinear=tensor_parallel.ColumnParallelLinear,
        TERowParallelLinear=tensor_parallel.RowParallelLinear,
        TEDotProductAttention=Attention,
        QuantizedTensor=(),
        is_inference_column_parallel_linear=lambda _: False,
    )
    LocalSpecProvider.core_attention = lambda _: LocalAttention
    mamba_mixer.HAVE_MAMBA_SSM = True
    mamba_mixer.ExtendedRMSNorm, mamba_mixer.mamba_chunk_scan_combined = GatedNorm, scan
    if IS_NEMOS_RELEASE:
        return
    tensor_parallel.get_cuda_rng_tracker().add("model-parallel-rng", 1)  # Megatron-Bridge seeds it only on a GPU.
    delta_net.HAVE_FLA = True  # Megatron's own torch kernels are used instead.
    delta_net.l2norm = lambda x: x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
    gdn.causal_conv1d = causal_convolution
    # This spec is made when its module is imported.
    stack = importlib.reload(hybrid_layer_specs).hybrid_stack_spec
    stack.submodules.final_norm = Norm
    replace_everywhere(default_hybrid_stack_spec=stack, hybrid_stack_spec=stack)
