#include "converters/api/zero_in_step.h"

#include <algorithm>

#include "converters/shardwright.h"
#include "converters/trainers/paths.h"
#include "converters/transforms/optimizer/form.h"
#include "converters/transforms/translate/conventions.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

bool is_zero_copy(const StepPart& part) {
    return part.kind == StepPart::Kind::copy && std::ranges::any_of(part.files, [](const SharedSource& file) {
               return file->name().find("zero_pp_rank_") != std::string::npos;
           });
}

bool is_for_other_trainer(const Format& target, const InputRequest& input, const Checkpoint* like) {
    if (recipes::conventions_of(target.name).is_trainers) return true;
    return target.name == "dcp" &&
           (input.translation().changes_names() || (like != nullptr && optimizer::form_of(*like) != nullptr));
}

}  // namespace

bool open_zero_for_other_trainer(Checkpoint& step, const Format& target, const InputRequest& input,
                                 const ConversionOptions& options) {
    const auto part = std::ranges::find_if(step.parts, is_zero_copy);
    // A selection is about the names that the step lists. An adapter's ZeRO save holds its base too.
    const bool is_whole =
        !input.selection.weights_only && input.selection.include.empty() && input.selection.exclude.empty();
    if (part == step.parts.end() || !is_whole || side_file(step, "adapter_config.json") ||
        !is_for_other_trainer(target, input, options.like.get())) {
        return false;
    }
    const std::string path = part->path;
    const runs::Folder tag = runs::folder_at(step.label) / path;
    if (!tag) return false;
    Checkpoint zero = open_checkpoint({tag.store(), ""}, formats());

    for (Omission& omission : step.omissions) std::erase(omission.names, path);
    std::erase_if(step.omissions, [](const Omission& omission) { return omission.names.empty(); });
    for (const SharedSource& file : step.files) {
        omit(step.omissions, "the weights once more, whose master copies are taken", file->name(),
             Omission::Kind::redundant);
    }
    step.parts.erase(part);
    step.parts.front() = {.path = path, .format = zero.format};
    step.format = zero.format;
    step.mesh = std::move(zero.mesh);
    step.tensors = std::move(zero.tensors);
    step.items = std::move(zero.items);
    step.metadata = std::move(zero.metadata);
    step.files = std::move(zero.files);
    std::ranges::move(zero.damage, std::back_inserter(step.damage));
    append(step.notices, zero.notices);
    return true;
}

}  // namespace shardwright::api
