#pragma once

#include "converters/transforms/optimizer/form.h"

namespace shardwright::optimizer {

/// A plain `optimizer.state_dict()`, among the entries or in the file that Trainer and accelerate save it in. That file
/// has names for keys if FSDP gathered it.
extern const Form numbered_form;

}  // namespace shardwright::optimizer
