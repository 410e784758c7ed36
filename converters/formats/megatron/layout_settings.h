#pragma once

#include "converters/formats/megatron/settings.h"
#include "core/layout/mesh.h"

/// The settings that state a layout, and those that Megatron accepts only in some layouts.
namespace shardwright::megatron {

/// What the settings of `checkpoint` must become for `mesh`, under the names of both `args` and the model's config.
/// Throws if Megatron has no such axes.
[[nodiscard]] std::vector<Setting> settings_for(const Checkpoint& checkpoint, const Mesh& mesh);

/// Megatron builds no experts with biases that tensor parallelism cuts. torch_dist loads in any layout, so this makes
/// `changes` for a model's config leave them whole.
void keep_biased_experts_whole(std::vector<Setting>& changes, const Checkpoint& checkpoint);

/// Whether Megatron can number its ranks as `mesh` does.
[[nodiscard]] bool has_megatrons_order(const Mesh& mesh);

/// Whether `setting` is a field of the model's config, with a value that a config does not mean by leaving it out.
[[nodiscard]] bool must_be_in_config(const Setting& setting);

/// Those of `changes` that the mapping `section` of a YAML file has, as a patch for it.
[[nodiscard]] Json patch_of(ValueRef section, const std::vector<Setting>& changes);

/// The same for a model's config, with the fields that it lacks, and with the dtype that a pipeline needs.
[[nodiscard]] Json config_patch(ValueRef config, const std::vector<Setting>& changes, DType dtype);

/// How Bridge's and NeMo's YAML name a function or a dtype.
[[nodiscard]] Json python_symbol(const std::string& path);

/// That of the model's matrices.
[[nodiscard]] DType weights_dtype(const Checkpoint& checkpoint);

}  // namespace shardwright::megatron
