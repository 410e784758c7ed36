#pragma once

#include "converters/model/model.h"
#include "core/write/write_job.h"

/// The harms that only the result of a conversion shows.
namespace shardwright::api {

/// Copying a config or a tokenizer that is cut short would pass the damage on. It comes before a format moves them.
[[nodiscard]] Diagnostics check_side_files(const Model& result);

/// A trainer loads only a whole model. For transformers, the export makes its own checks.
[[nodiscard]] Diagnostics check_for_trainer(const Model& result);

/// The checks that need the plan. The job has the checkpoint of `model` by now.
[[nodiscard]] Diagnostics check_result(const WriteJob& job, const Model& model);

}  // namespace shardwright::api
