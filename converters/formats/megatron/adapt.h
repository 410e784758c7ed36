#pragma once

#include <optional>

#include "converters/model/model.h"
#include "core/write/write_job.h"

/// The steps that make a checkpoint what Megatron's loaders expect, shared by the formats that they load.
namespace shardwright::megatron {

[[nodiscard]] bool is_read_as_megatrons(const Checkpoint& checkpoint);

[[nodiscard]] int saved_tp(const Checkpoint& checkpoint);

/// Gives a checkpoint of any format its `args` as settings, or else those of its run_config.yaml.
void take_settings(Checkpoint& checkpoint);

/// Also gives it the keys of torch_dist. Throws if it has none of
/// Megatron's names. `target` is the format that it goes to.
void take_megatrons_names(Checkpoint& checkpoint, std::string_view target);

/// Makes the `args` and run_config.yaml of a checkpoint that goes into a general container tell its new layout.
void follow_layout(Checkpoint& checkpoint, const Mesh& mesh);

/// Leaves out what only mp_rank files can hold, and gives the objects the form and the names of torch_dist.
void keep_to_torch_dist(Checkpoint& checkpoint);

/// `file`, to be copied into `folder` of the target.
[[nodiscard]] SharedSource moved_into(std::string_view folder, const SharedSource& file);

/// How many layers the decoder has.
[[nodiscard]] std::int64_t layers_of(const Checkpoint& checkpoint);

/// 0 if there is no embedding.
[[nodiscard]] std::int64_t embedding_rows(const Checkpoint& checkpoint);

/// `checkpoint` as `options` describe it. What a trainer saves from its memory is described only here.
[[nodiscard]] Model model_in(const Checkpoint& checkpoint, const ConversionOptions& options);

}  // namespace shardwright::megatron
