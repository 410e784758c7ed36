"""What the tests ask of Megatron-Bridge."""

import sys

import cpu_ranks
import megatron_cpu as cpu

# isort: split
import megatron
import torch
import transformers.modeling_utils  # noqa: F401  (it must not meet the stubs)

from absent_packages import stub, stub_when, without_init
from gpu_stand_ins import pretend_gpu_libraries

ABSENT = ("modelopt", "datasets", "PIL", "pyarrow", "wandb", "torchvision")
FUSIONS = ("apply_rope", "masked_softmax", "bias_dropout", "gradient_accumulation")
# The kernels that a CPU has. None of these says what the model is.
ON_CPU = {f"{name}_fusion": False for name in FUSIONS} | {
    "persist_layer_norm": False,
    "moe_grouped_gemm": False,
    "moe_permute_fusion": False,
    "moe_token_dispatcher_type": "allgather",
    "gdn_kernel_backend": "torch",
    "use_mamba_mem_eff_path": False,
}

megatron.__path__ = [*megatron.__path__, *(f"{site}/megatron" for site in sys.path)]
stub_when(
    lambda top, asker: (
        "/megatron/bridge/" in asker and (top in ABSENT or top == "transformer_engine" and "peft" in asker)
    )
)
stub("torch.utils.tensorboard", "torch.utils.tensorboard.writer")
without_init("megatron.bridge", AutoBridge=".models.conversion.auto_bridge")
without_init("megatron.bridge.models", GPTModelProvider=".gpt_provider", T5ModelProvider=".t5_provider")
for family in ("llama", "qwen", "gemma", "gemma_vl", "qwen_vl", "qwen_vl.modelling_qwen3_vl"):
    without_init(f"megatron.bridge.models.{family}")

from megatron.bridge import AutoBridge  # noqa: E402
from megatron.bridge.models.hybrid import model_config  # noqa: E402, F401
from megatron.bridge.models.llama import llama_bridge  # noqa: E402, F401
from megatron.bridge.models.qwen import qwen3_moe_bridge  # noqa: E402, F401
from megatron.bridge.training import checkpointing, model_load_save  # noqa: E402

for name in [name for name in sys.modules if name.startswith("transformer_engine")]:
    del sys.modules[name]


def import_model(model, run):
    """Bridge's own import of a Hugging Face folder."""
    pretend_gpu_libraries()
    bridge = AutoBridge.from_hf_pretrained(model, dtype=torch.float32)
    config = bridge.get_model_config()
    for name, value in (ON_CPU | {"use_cpu_initialization": True}).items():
        setattr(config, name, value)
    chunks = bridge.get_model(config, wrap_with_ddp=False, mixed_precision_wrapper=None)
    bridge.save_megatron_model(chunks, run, hf_tokenizer_path=model)


def save_again(run, target, sizes):
    """Loads `run` on ranks of these sizes, which save it."""
    pretend_gpu_libraries()
    chunks = model_load_save.load_megatron_model(step_of(run), use_cpu_init=True, mp_overrides=ON_CPU | sizes)
    model_load_save.save_megatron_model(chunks, target, hf_tokenizer_path=f"{step_of(run)}/tokenizer")


def step_of(run):
    return checkpointing.get_checkpoint_name(run, *checkpointing._resolve_checkpoint_iteration(run, None))


def compute_as_described(run, prompt, target=None):
    """The logits of the model in run_config.yaml, in the layout that is there too. It is saved in `target`."""
    pretend_gpu_libraries()
    config, _ = model_load_save.load_model_config(step_of(run))
    for name, value in ON_CPU.items():
        setattr(config, name, value)
    chunks = model_load_save.build_and_load_model(step_of(run), config, use_cpu_init=True)
    logits = cpu_ranks.logits_of(cpu.training.unwrap_model(chunks), prompt)
    if target:
        model_load_save.save_megatron_model(chunks, target)
    return logits


def compute(run, prompt):
    """The logits after the call with which Bridge's export and inference open a checkpoint."""
    pretend_gpu_libraries()
    chunks = model_load_save.load_megatron_model(step_of(run), use_cpu_init=True, mp_overrides=ON_CPU)
    return cpu_ranks.logits_of(cpu.training.unwrap_model(chunks), prompt)


def position(run):
    """The step and the sample from which Bridge would go on, by the run's root and by the step."""
    files = checkpointing.get_checkpoint_train_state_filename
    states = map(checkpointing.read_train_state, (files(run, prefix="latest"), files(step_of(run))))
    return {(state.step, state.consumed_train_samples) for state in states}


def tokenize(run, folder, text):
    return model_load_save.load_tokenizer(step_of(run), tokenizer_model=f"{step_of(run)}/{folder}").tokenize(text)


if __name__ == "__main__":
    cpu_ranks.serve(import_model, save_again, compute_as_described, compute, position, tokenize)
