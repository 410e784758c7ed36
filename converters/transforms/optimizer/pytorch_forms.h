#pragma once

#include "converters/transforms/optimizer/form.h"

/// The forms that have PyTorch's named state dict.
namespace shardwright::optimizer {

/// What a training loop saves of `get_state_dict`, under any roots, with a scheduler and counters of its own choice.
extern const Form pytorch_form;

/// That state dict flattened, beside the weights, `train_state`, `lr_scheduler` and `dataloader`.
extern const Form torchtitan_form;

}  // namespace shardwright::optimizer
