#pragma once

#include "converters/transforms/optimizer/form.h"

namespace shardwright::optimizer {

/// A ZeRO save opens with PyTorch's named state dict, and its master copies as the weights. Beside those it has
/// DeepSpeed's own schedulers, counters and loss scaler. Only DeepSpeed's writer makes this form, of such a save.
extern const Form zero_form;

}  // namespace shardwright::optimizer
