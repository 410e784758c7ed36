#pragma once

/// The library's front door: core's calls, with the table of formats filled in. docs/library.md has an example.

#include <filesystem>
#include <span>

#include "converters/api/conversion.h"
#include "converters/checks/model_facts.h"
#include "converters/trainers/paths.h"
#include "converters/trainers/resume.h"
#include "converters/transforms/quantize/cast_model.h"
#include "core/base/error.h"
#include "core/checkpoint/format.h"
#include "core/checkpoint/rename.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/select.h"

namespace shardwright {

[[nodiscard]] std::span<const Format> formats();

/// The step that `resolved` names, with all its parts. Only indexes are read.
[[nodiscard]] inline runs::OpenedStep open_step(const runs::Resolved& resolved) {
    runs::OpenedStep step = runs::open_resolved(resolved, formats());
    pair_quantized_tensors(step.checkpoint);
    return step;
}

/// `path` is a checkpoint's folder, its index, any one of its files, or `nemo://org/model`. A run folder stands for its
/// `step`, or else for its latest finished one, which the first notice names. Only the index is read.
[[nodiscard]] inline Checkpoint open_checkpoint(const std::filesystem::path& path,
                                                std::optional<std::int64_t> step = std::nullopt) {
    return open_step(runs::resolve(path, step, formats())).checkpoint;
}

/// What a trainer should start from, and why. With a `deep` engine, the step's numbers are read too.
[[nodiscard]] inline runs::Resumption resume(const runs::ResumeRequest& request, const Engine* deep = nullptr) {
    return runs::resume(request, formats(), {deep, request.time_limit, checks::facts_by(Families::with())});
}

/// One of `formats()`, or "trainer" or "verl", which only a `Conversion` of that trainer's step can write.
[[nodiscard]] const Format& writable_format(std::string_view name);

}  // namespace shardwright
