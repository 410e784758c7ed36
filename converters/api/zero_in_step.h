#pragma once

#include "converters/api/input.h"
#include "core/write/planned_write.h"

namespace shardwright::api {

/// A Trainer's step opens as its model file, while its optimizer is in the ZeRO save beside that. If the training state
/// is to reach another trainer, puts the entries of that save in the place of the model file's. Returns whether it did.
bool open_zero_for_other_trainer(Checkpoint& step, const Format& target, const InputRequest& input,
                                 const ConversionOptions& options);

}  // namespace shardwright::api
