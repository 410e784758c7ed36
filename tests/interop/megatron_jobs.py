"""What the tests ask of Megatron-LM. It is started as its pretraining scripts start it."""

import contextlib
import io
import os
import sys
from unittest.mock import MagicMock

import cpu_ranks
import megatron_cpu as cpu

# isort: split
import torch
from megatron.core.distributed.fsdp import mcore_adapter_v1  # noqa: F401
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.training.argument_utils import pretrain_cfg_container_from_args
from torch.distributed.device_mesh import DeviceMesh

from gpu_stand_ins import pretend_gpu_libraries

# The kernels that a CPU has. None of these says what the model is.
ON_CPU = """--micro-batch-size 1 --seq-length 16 --train-iters 100 --lr 1e-3 --save-interval 10
    --tokenizer-type NullTokenizer --no-use-tokenizer-model-from-checkpoint-args
    --use-cpu-initialization --distributed-backend gloo --no-masked-softmax-fusion --no-bias-gelu-fusion
    --no-bias-swiglu-fusion --no-rope-fusion --no-bias-dropout-fusion --no-gradient-accumulation-fusion
    --no-persist-layer-norm --gdn-kernel-backend torch --disable-mamba-mem-eff-path
    --moe-token-dispatcher-type allgather"""


def set_up(flags):
    pretend_gpu_libraries()
    sys.argv = ["pretrain.py", *ON_CPU.split(), *flags]
    args = cpu.arguments.parse_args()
    with contextlib.redirect_stdout(io.StringIO()):
        if args.use_checkpoint_args:
            cpu.checkpointing.load_args_from_checkpoint(args)
        args.moe_grouped_gemm = False
        cpu.arguments.validate_args(args)
        cpu.global_vars.set_global_variables(args, pretrain_cfg_container_from_args(args))
    cpu.parallel_state.initialize_model_parallel(
        args.tensor_model_parallel_size,
        args.pipeline_model_parallel_size,
        args.virtual_pipeline_model_parallel_size,
        expert_model_parallel_size=args.expert_model_parallel_size,
        expert_tensor_parallel_size=args.expert_tensor_parallel_size,
    )
    cpu.tensor_parallel.model_parallel_cuda_manual_seed(args.seed)
    return args


def start(flags):
    args = set_up(flags)
    config = cpu.global_vars.get_run_config().model
    build, groups = config.get_builder_cls()(config).build_model, ProcessGroupCollection.use_mpu_process_groups()
    stages = args.virtual_pipeline_model_parallel_size
    return [build(groups, vp_stage=stage) for stage in range(stages)] if stages else [build(groups)]


def compute(flags, tokens):
    """Loads with no key missing or left over, saves if the flags say where, and returns the logits."""
    chunks = start([*flags, "--dist-ckpt-strictness", "raise_all"])
    cpu.insist_on_every_key()
    cpu.checkpointing.load_checkpoint(chunks, None, None)
    if cpu.get_args().save:
        cpu.checkpointing.save_checkpoint(10, chunks, None, None, 0)
    return cpu_ranks.logits_of(chunks, tokens)


def pretend_fsdp_has_gpus():
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "8"
    torch.cuda.Event = MagicMock()
    from_group = DeviceMesh.from_group
    DeviceMesh.from_group = staticmethod(lambda group, device_type=None, *a, **k: from_group(group, "cpu", *a, **k))
    cpu_ranks.pretend_cuda_in(".megatron_fsdp", ".mcore_adapter_v1")


def gathered(weight):
    """Megatron-FSDP gives the ranks unequal numbers of rows, which gloo cannot gather as tensors."""
    parts = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(parts, weight.to_local().detach().clone())
    return torch.cat([part.flatten() for part in parts]).view(weight.shape)


def resume(flags, samples):
    """Goes on from --load, or else from `samples`, and saves if told to. Returns the position and the parameters."""
    is_fsdp = "--use-megatron-fsdp" in flags
    if is_fsdp:
        pretend_fsdp_has_gpus()
    model = cpu.start(flags)
    state = cpu.global_vars.get_train_state()
    if cpu.get_args().load:
        cpu.checkpointing.load_checkpoint(model, None, None, restore_training_state=True)
    else:
        state.iteration, state.consumed_train_samples = 10, samples
    if cpu.get_args().save:
        cpu.checkpointing.save_checkpoint(state.iteration, model, None, None, 0)
    whole = {
        name.replace("module.", ""): (gathered(weight) if is_fsdp else weight).detach().float()
        for name, weight in model[0].named_parameters()
    }
    return state.iteration, state.consumed_train_samples, whole


if __name__ == "__main__":
    cpu_ranks.serve(compute, resume)
