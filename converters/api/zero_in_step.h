#pragma once

#include "converters/api/input.h"
#include "core/write/planned_write.h"

/// A Trainer's step opens as its model file, while its optimizer is in the ZeRO save beside that.
namespace shardwright::api {

/// Null if there is no such save.
[[nodiscard]] const StepPart* zero_copy_in(const Checkpoint& step);

/// Puts the entries of the save at `path` in the place of the model file's. Returns the files that those were in.
[[nodiscard]] std::vector<SharedSource> take_zero_entries(Checkpoint& step, const std::string& path);

/// Takes them if the training state is to reach another trainer.
void open_zero_for_other_trainer(Checkpoint& step, const Format& target, const InputRequest& input,
                                 const ConversionOptions& options);

}  // namespace shardwright::api
