#include "converters/api/zero_in_step.h"

#include <algorithm>
#include <utility>

#include "converters/shardwright.h"
#include "converters/trainers/joining.h"
#include "converters/trainers/parts.h"
#include "converters/trainers/paths.h"
#include "converters/transforms/optimizer/form.h"
#include "converters/transforms/translate/conventions.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

bool is_for_other_trainer(const Format& target, const InputRequest& input, const Checkpoint* like) {
    if (recipes::conventions_of(target.name).is_trainers) return true;
    return target.name == "dcp" &&
           (input.translation().changes_names() || (like != nullptr && optimizer::form_of(*like) != nullptr));
}

}  // namespace

const StepPart* zero_copy_in(const Checkpoint& step) {
    const auto is_zeros = [](const SharedSource& file) {
        return file->name().find("zero_pp_rank_") != std::string::npos;
    };
    const auto part = std::ranges::find_if(step.parts, [&](const StepPart& one) {
        return one.kind == StepPart::Kind::copy && std::ranges::any_of(one.files, is_zeros);
    });
    return part != step.parts.end() ? &*part : nullptr;
}

std::vector<SharedSource> take_zero_entries(Checkpoint& step, const std::string& path) {
    const runs::Folder tag = runs::folder_at(step.label) / path;
    if (!tag) throw Error(ErrorKind::not_found, "{} has no folder {}", step.label, path);
    Checkpoint zero = runs::open_whole({tag.store(), ""}, formats());
    runs::forget_omitted(step, path);
    step.format = zero.format;
    step.mesh = std::move(zero.mesh);
    step.settings = zero.settings;
    step.tensors = std::move(zero.tensors);
    step.items = std::move(zero.items);
    step.metadata = std::move(zero.metadata);
    std::ranges::move(zero.damage, std::back_inserter(step.damage));
    append(step.notices, zero.notices);
    return std::exchange(step.files, std::move(zero.files));
}

void open_zero_for_other_trainer(Checkpoint& step, const Format& target, const InputRequest& input,
                                 const ConversionOptions& options) {
    const StepPart* part = zero_copy_in(step);
    // A selection is about the names that the step lists. An adapter's ZeRO save holds its base too.
    const bool is_whole =
        !input.selection.weights_only && input.selection.include.empty() && input.selection.exclude.empty();
    if (part == nullptr || !is_whole || side_file(step, "adapter_config.json") ||
        !is_for_other_trainer(target, input, options.like.get())) {
        return;
    }
    const std::string path = part->path;
    for (const SharedSource& file : take_zero_entries(step, path)) {
        omit(step.omissions, "the weights once more, whose master copies are taken", file->name(),
             Omission::Kind::redundant);
    }
    std::erase_if(step.parts, [&](const StepPart& one) { return one.path == path; });
    step.parts.front() = {.path = path, .format = step.format};
}

}  // namespace shardwright::api
