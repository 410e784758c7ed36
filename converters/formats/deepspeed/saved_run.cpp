#include "converters/formats/deepspeed/saved_run.h"

#include <algorithm>
#include <filesystem>

#include "core/base/error.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::deepspeed {
namespace {

Error not_writable(Diagnostic cause) {
    return {ErrorKind::usage, std::move(cause).with({"to", "dcp", "Write shards that PyTorch loads"})};
}

std::map<std::string, SharedSource> files_by_name(const Checkpoint& checkpoint) {
    if (checkpoint.format != "deepspeed") {
        throw not_writable(refusal("not-a-zero-save",
                                   "DeepSpeed's files are written only of a ZeRO save, which tells how its optimizer "
                                   "packs the parameters. This is {}.",
                                   checkpoint.format));
    }
    checkpoint.require_sound();
    std::map<std::string, SharedSource> files;
    for (const SharedSource& file : checkpoint.files) files.emplace(file->name(), file);
    return files;
}

TagFolder zero_tag_of(const std::map<std::string, SharedSource>& files) {
    std::vector<std::string> names;
    names.reserve(files.size());
    for (const auto& [name, file] : files) names.push_back(name);
    TagFolder tag = TagFolder::of(names);
    if (!tag.optim_ranks.empty()) return tag;
    throw not_writable(refusal("not-a-zero-save",
                               "It was saved without ZeRO, so nothing is cut by data-parallel rank, and DeepSpeed "
                               "loads it as it is on any number of them."));
}

}  // namespace

SavedRun::SavedRun(const Checkpoint& checkpoint)
    : files_(files_by_name(checkpoint)),
      tag_(zero_tag_of(files_)),
      first_(RankFile(file(tag_.optim_file(0)), 0)),
      model_(file(first_.stage == 3 ? TagFolder::model_file(0) : TagFolder::whole_model_file), 0),
      partitioning_(Partitioning::saved(first_, model_, static_cast<int>(tag_.optim_ranks.size()))),
      module_(member(model_.root(), "module")) {
    for (std::size_t i = 0; i < module_.size(); ++i) places_.emplace(member_name(module_, i), i);
    if (first_.states.empty()) {
        throw not_writable(refusal("optimizer-bound", "{} holds no optimizer in a form that can be cut anew.",
                                   first_.file.source()->label()));
    }
    const auto is_by_rank = [](const Entry& entry) { return entry.name.starts_with("optimizer.partitions."); };
    if (std::ranges::any_of(checkpoint.tensors, is_by_rank) || std::ranges::any_of(checkpoint.items, is_by_rank)) {
        throw not_writable(refusal("optimizer-bound",
                                   "The state in 'optimizer.partitions' is not cut as the weights are, so it fits only "
                                   "the {} ranks that saved it.",
                                   partitioning_.ranks));
    }
}

std::string SavedRun::tag_name() const {
    std::string name = std::filesystem::path(std::string(model_.source()->label())).parent_path().filename().string();
    if (!name.empty() && !name.starts_with('.') && name != "latest") return name;
    const ValueRef steps = optional_member(model_.root(), "global_steps");
    return fmt::format("global_step{}", steps.is(ValueKind::integer) ? steps.as_integer() : 0);
}

const SharedSource& SavedRun::file(const std::string& name) const {
    const auto found = files_.find(name);
    if (found == files_.end()) throw Error(ErrorKind::damaged, "{} is missing", name);
    return found->second;
}

ValueRef SavedRun::in_module(const std::string& name) const {
    const std::optional<std::size_t> place = place_in_module(name);
    return place ? module_[*place] : ValueRef();
}

std::optional<std::size_t> SavedRun::place_in_module(const std::string& name) const {
    const auto found = places_.find(name);
    return found == places_.end() ? std::nullopt : std::optional(found->second);
}

ValueRef SavedRun::group_of(std::size_t vector) const {
    return first_.groups.empty() ? ValueRef() : member(first_.wrapped, "param_groups")[first_.groups[vector]].plain();
}

Error changed_entry(const std::string& name) {
    return {ErrorKind::usage,
            refusal("zero-save-changed",
                    "'{}' is left out, renamed or changed, and a ZeRO save goes to other ranks only as it is.", name)
                .about({name})
                .with({"to", "dcp", "Write shards that PyTorch loads"})
                .with({"to", "safetensors", "Write whole tensors"})};
}

}  // namespace shardwright::deepspeed
