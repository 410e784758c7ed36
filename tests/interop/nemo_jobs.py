"""What the tests ask of NeMo 2. Where a config does not ask for Transformer Engine, the layers are the local ones."""

import pydoc
import sys
import warnings
from pathlib import Path

import cpu_ranks

# isort: split
import lightning  # noqa: F401  (these must not meet the stubs)
import megatron.core
import numpy
import torch
import transformers.modeling_utils  # noqa: F401

from absent_packages import stub, stub_when, without_init
from gpu_stand_ins import Backend, Norm, pretend_gpu_libraries

ABSENT = """tiktoken nv_one_logger wandb datasets pandas matplotlib fabric paramiko invoke torchx leptonai docker
    cryptography inquirerpy InquirerPy modelopt nvidia_resiliency_ext PIL webdataset kubernetes tensorboard sky zarr
    onnx numba"""
TOWER_PACKAGES = [
    "",
    ".neva",
    ".neva.data",
    ".neva.model",
    ".qwen2vl",
    ".qwen2vl.data",
    ".qwen2vl.model",
    ".gemma3vl",
    ".gemma3vl.model",
]
FUSIONS = "apply_rope masked_softmax bias_dropout gradient_accumulation cross_entropy_loss"
# The kernels that a CPU has. None of these says what the model is.
ON_CPU = {f"{name}_fusion": False for name in FUSIONS.split()} | {
    "persist_layer_norm": False,
    "moe_grouped_gemm": False,
    "moe_permute_fusion": False,
    "moe_shared_expert_overlap": False,
    "moe_token_dispatcher_type": "allgather",
    "use_cpu_initialization": True,
    "use_mamba_mem_eff_path": False,
}


def is_absent(top, asker):
    is_nemos = any(part in ("nemo", "nemo_run") for part in Path(asker).parts)
    return is_nemos and top in ABSENT.split() and "import_utils" not in asker


pretend_gpu_libraries()
stub_when(is_absent)
for package in ("llm", "llm.gpt.model", "common", *(f"vlm{inner}" for inner in TOWER_PACKAGES)):
    without_init(f"nemo.collections.{package}")
without_init(
    "nemo.collections.common.tokenizers", AutoTokenizer=".huggingface.auto_tokenizer", TokenizerSpec=".tokenizer_spec"
)
without_init("nemo.collections.vlm.vision", MultimodalProjectorConfig=".base")
stub("nemo.lightning.one_logger_callback", "nemo.collections.llm.modelopt", "nemo.collections.llm.modelopt.model_utils")

import fiddle  # noqa: E402
from megatron.core import parallel_state, tensor_parallel  # noqa: E402
from megatron.core.models.gpt import gpt_layer_specs  # noqa: E402
from nemo.collections.common.tokenizers import AutoTokenizer  # noqa: E402
from nemo.collections.llm.gpt.model import deepseek, gemma3, llama, ssm  # noqa: E402, F401
from nemo.collections.vlm.gemma3vl.model import base as gemma3vl  # noqa: E402, F401
from nemo.collections.vlm.qwen2vl.model import base as qwen2vl  # noqa: E402
from nemo.lightning import MegatronStrategy, Trainer, io  # noqa: E402
from nemo.lightning.io.artifact import DirOrStringArtifact  # noqa: E402

numpy.product, megatron.core.model_parallel_config.warnings = numpy.prod, warnings  # Its Megatron Core uses these.
sys.modules["megatron.core.transformer.transformer_block"].LayerNormImpl = Norm
vars(gpt_layer_specs).update(HAVE_TE=True, TESpecProvider=Backend, TENorm=Norm)
sys.modules["nemo.lightning.io.pl"]._fix_tensors_device = lambda state: state
sys.modules["megatron.core.transformer.moe.moe_utils"].te_general_gemm = None
# NeMo's Gemma lacks an argument that its Megatron Core passes as None.
gemmas_attention = gemma3.Gemma3SelfAttention.forward
gemma3.Gemma3SelfAttention.forward = lambda *given, rotary_pos_cos_sin, **named: gemmas_attention(*given, **named)
# NeMo does this itself with transformers 4.
io.track_io(AutoTokenizer, artifacts=[DirOrStringArtifact("pretrained_model_name", required=False)])
# The ranks are there already, as under torchrun.
sys.modules["lightning.fabric.plugins.environments.torchelastic"].TorchElasticEnvironment.detect = lambda: True


def start(**sizes):
    """NeMo leaves the process groups to whoever has started the ranks."""
    parallel_state.initialize_model_parallel(**sizes)
    tensor_parallel.model_parallel_cuda_manual_seed(0)


def core_of(model):
    while hasattr(model, "module"):
        model = model.module
    return model


def save(step, tokenizer, classes, settings, tokens):
    """Saves a random model of NeMo's own classes as its importers do, and returns its logits."""
    start()
    model_class, config_class = (pydoc.locate(f"nemo.collections.llm.gpt.model.{name}") for name in classes)
    config = config_class(**settings, **ON_CPU, bf16=False, params_dtype=torch.float32)
    model = model_class(config, tokenizer=AutoTokenizer(tokenizer))
    model.configure_model()
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        weight.data.normal_(float("norm" in name), 0.3)
    connector = io.ModelConnector("unused")
    trainer = connector.nemo_setup(model)
    connector.nemo_save(Path(step), trainer)
    return cpu_ranks.logits_of([core_of(model)], tokens)


def without_prediction_loss(model, states):
    """This release insists on labels for it."""
    model.mtp_process = False
    return states.chunk(2)[0]


@torch.no_grad()
def logits_of(model, prompt):
    """The models with towers take their inputs as NeMo's data modules give them."""
    if getattr(model, "mtp_process", False):
        model.mtp.register_forward_hook(lambda *call: without_prediction_loss(model, call[-1]))
    if not isinstance(prompt, str):
        return cpu_ranks.logits_of([model], prompt)
    inputs = torch.load(prompt)
    tokens = inputs["input_ids"]
    if isinstance(model, qwen2vl.MCoreQwen2VLModel):
        inputs["input_ids"] = tokens.where(tokens != 101, qwen2vl.IMAGE_TOKEN_INDEX)
        marked = inputs["input_ids"].where(tokens != 100, 151652)  # The token that starts a picture is fixed.
        inputs["position_ids"], _ = model.get_rope_index(marked, inputs["image_grid_thw"])
    else:
        inputs |= dict(position_ids=torch.arange(tokens.shape[1])[None], pixel_values=inputs["pixel_values"][None])
    output = model.eval()(**inputs, runtime_gather_output=True)
    return (output[0] if isinstance(output, tuple) else output)[0]


def build_for_cpu():
    build = fiddle.build

    def with_other_kernels(described):
        model = described.model if "model" in described.__arguments__ else described
        inner = [config for name, config in model.config.__arguments__.items() if name.endswith("_config")]
        for config in (model.config, *inner):
            for name, value in (ON_CPU | {"perform_initialization": False}).items():
                setattr(config, name, value)
        return build(described)

    fiddle.build = with_other_kernels


def compute(step, prompt, sizes=None, target=None):
    """The logits after the call with which NeMo's exporters open a step. Ranks of these sizes also save `target`."""
    sizes = sizes or {}
    start(**sizes)
    build_for_cpu()
    options = dict(setup_optimizers=False, ckpt_save_optimizer=False, ckpt_async_save=False, always_save_context=True)
    strategy = MegatronStrategy(ddp="pytorch", **options, **sizes)
    trainer = Trainer(devices=torch.distributed.get_world_size(), accelerator="cpu", strategy=strategy)
    connector = io.ModelConnector("unused")
    model, _ = connector.nemo_load(Path(step), trainer)
    if target:
        connector.nemo_save(Path(target), trainer)
    return logits_of(core_of(model), prompt)


def describe(step, text):
    """Builds the whole context, and returns the model's class, its config's plain fields, and the ids of `text`."""
    build_for_cpu()
    model = io.load_context(Path(step)).model
    plain = {name: value for name, value in vars(model.config).items() if isinstance(value, int | float | str | None)}
    return type(model).__name__, plain, model.tokenizer.text_to_ids(text)


if __name__ == "__main__":
    cpu_ranks.serve(save, compute, describe)
