"""What the tests ask of NeMo 2. Its layers are those of the local spec, as wherever Transformer Engine is absent."""

import sys
from pathlib import Path

import cpu_ranks

# isort: split
import lightning  # noqa: F401  (these must not meet the stubs)
import megatron.core  # noqa: F401
import torch
import transformers.modeling_utils  # noqa: F401

from absent_packages import stub, stub_when, without_init

ABSENT = """tiktoken nv_one_logger wandb datasets pandas matplotlib fabric paramiko invoke torchx leptonai docker
    cryptography inquirerpy InquirerPy modelopt nvidia_resiliency_ext PIL webdataset kubernetes tensorboard sky zarr
    onnx numba"""
FUSIONS = "apply_rope bias_activation masked_softmax bias_dropout gradient_accumulation cross_entropy_loss"
# The kernels that a CPU has. None of these says what the model is.
ON_CPU = {f"{name}_fusion": False for name in FUSIONS.split()} | {
    "persist_layer_norm": False,
    "moe_grouped_gemm": False,
    "moe_permute_fusion": False,
    "moe_shared_expert_overlap": False,
    "moe_token_dispatcher_type": "allgather",
    "use_cpu_initialization": True,
}


def is_absent(top, asker):
    is_nemos = any(part in ("nemo", "nemo_run") for part in Path(asker).parts)
    return is_nemos and top in ABSENT.split() and "import_utils" not in asker


stub_when(is_absent)
for package in ("llm", "llm.gpt.model", "common"):
    without_init(f"nemo.collections.{package}")
without_init(
    "nemo.collections.common.tokenizers", AutoTokenizer=".huggingface.auto_tokenizer", TokenizerSpec=".tokenizer_spec"
)
stub("nemo.lightning.one_logger_callback", "nemo.collections.llm.modelopt", "nemo.collections.llm.modelopt.model_utils")

import fiddle  # noqa: E402
from megatron.core import parallel_state, tensor_parallel  # noqa: E402
from megatron.core.models.gpt import gpt_layer_specs  # noqa: E402
from nemo.collections.common.tokenizers import AutoTokenizer  # noqa: E402
from nemo.collections.llm.gpt.model import llama  # noqa: E402
from nemo.lightning import io  # noqa: E402
from nemo.lightning.io.artifact import DirOrStringArtifact  # noqa: E402

sys.modules["nemo.lightning.io.pl"]._fix_tensors_device = lambda state: state
sys.modules["megatron.core.transformer.moe.moe_utils"].te_general_gemm = None
# NeMo does this itself with transformers 4.
io.track_io(AutoTokenizer, artifacts=[DirOrStringArtifact("pretrained_model_name", required=False)])


def start_one_rank():
    """NeMo leaves the process groups to whoever has started the ranks."""
    parallel_state.initialize_model_parallel()
    tensor_parallel.model_parallel_cuda_manual_seed(0)


def core_of(model):
    while hasattr(model, "module"):
        model = model.module
    return model


def save(step, tokenizer, settings, tokens):
    """Saves a random Llama 3.1 as NeMo's importers do, and returns its logits."""
    start_one_rank()
    model = llama.LlamaModel(llama.Llama31Config(**settings, **ON_CPU), tokenizer=AutoTokenizer(tokenizer))
    connector = io.ModelConnector("unused")
    trainer = connector.nemo_setup(model)
    torch.manual_seed(0)
    weights = {name: torch.randn(weight.shape) * 0.3 + ("norm" in name) for name, weight in model.named_parameters()}
    model.load_state_dict(weights, assign=True, strict=False)
    connector.nemo_save(Path(step), trainer)
    return cpu_ranks.logits_of([core_of(model)], tokens)


def pretend_transformer_engines_keys():
    """With Transformer Engine, the norm before the experts keeps its name in a checkpoint."""
    local_spec = gpt_layer_specs.get_gpt_layer_local_spec

    def spec(**options):
        made = local_spec(**options)
        if options["num_experts"]:
            del made.submodules.sharded_state_dict_keys_map["pre_mlp_layernorm."]
        return made

    gpt_layer_specs.get_gpt_layer_local_spec = spec


def build_for_cpu():
    build = fiddle.build

    def with_other_kernels(described):
        model = described.model if "model" in described.__arguments__ else described
        for name, value in ON_CPU.items():
            setattr(model.config, name, value)
        if getattr(model.config.__arguments__.get("transformer_layer_spec"), "use_transformer_engine", False):
            model.config.transformer_layer_spec.use_transformer_engine = False
            pretend_transformer_engines_keys()
        return build(described)

    fiddle.build = with_other_kernels


def compute(step, tokens):
    """The logits after the call with which NeMo's exporters open a step."""
    start_one_rank()
    build_for_cpu()
    model, _ = io.ModelConnector("unused").nemo_load(Path(step))
    return cpu_ranks.logits_of([core_of(model)], tokens)


def describe(step, text):
    """Builds the whole context, and returns the model's class, its config's plain fields, and the ids of `text`."""
    build_for_cpu()
    model = io.load_context(Path(step)).model
    plain = {name: value for name, value in vars(model.config).items() if isinstance(value, int | float | str | None)}
    return type(model).__name__, plain, model.tokenizer.text_to_ids(text)


if __name__ == "__main__":
    cpu_ranks.serve(save, compute, describe)
