#include "converters/api/step_target.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "converters/api/gate.h"
#include "converters/api/step_tree.h"
#include "converters/api/verl_roles.h"
#include "converters/formats/model_folder.h"
#include "converters/shardwright.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

using PartKind = StepPart::Kind;

/// Leaves out the side file `name`, which would have the target pass for a tree that it is not.
void drop_marker(Checkpoint& result, const std::string& name) {
    if (std::erase_if(result.side_files, [&](const SharedSource& file) { return file->name() == name; }) == 0) return;
    omit(result.omissions, "about folders of the source that the target does not have", name,
         Omission::Kind::redundant);
}

void drop_markers(Checkpoint& result, bool keeps_tree, bool keeps_copies) {
    if (!keeps_tree) drop_marker(result, ".metadata.json");
    if (keeps_copies) return;
    for (const char* name : {"latest", "zero_to_fp32.py", "zero_to_torch.py"}) drop_marker(result, name);
}

bool is_further_weights(const StepPart& part) {
    return part.kind == PartKind::weights && !part.root.empty();
}

void drop_files_of(Checkpoint& step, const StepPart& part) {
    std::erase_if(step.side_files, [&](const SharedSource& file) {
        if (!part.path.ends_with('/') || !file->name().starts_with(part.path)) return false;
        omit(step.omissions, "of a part that the target does not have", file->name(), Omission::Kind::redundant);
        return true;
    });
}

/// Empty if there is none.
std::string config_in(const Checkpoint& step, const std::string& folder) {
    const SharedSource file = side_file(step, folder + "config.json");
    return file ? file->read_all(64 * mebibyte) : "";
}

/// By the names that they have within `part`.
std::map<std::string, Dims> shapes_in(const Checkpoint& step, const StepPart& part) {
    std::map<std::string, Dims> shapes;
    for (const Tensor& tensor : step.tensors) {
        if (part_of(tensor, step) != &part) continue;
        shapes.emplace(tensor.name.substr(part.is_root_added ? part.root.size() + 1 : 0), tensor.shape);
    }
    return shapes;
}

/// The pipeline keeps only the first model's config.json true. It is as true of a twin that has changed alike.
void share_config(Checkpoint& result, std::span<const std::string> twins) {
    const SharedSource config = side_file(result, "config.json");
    for (const StepPart& part : result.parts) {
        const std::string name = part.path + "config.json";
        if (!config || std::ranges::count(twins, part.path) == 0 || !side_file(result, name)) continue;
        if (shapes_in(result, part) != shapes_in(result, result.parts.front())) continue;
        set_side_file(result, range_source(ByteRange::all_of(config), name, config->label()));
    }
}

/// A step is cut as its trainer cuts it, so of another checkpoint only the number of ranks counts.
void take_ranks_from_like(ConversionOptions& options) {
    const std::shared_ptr<const Checkpoint> like = std::exchange(options.like, nullptr);
    if (!like || options.layout) return;
    const int ranks = totals_of(*like).ranks;
    if (ranks == 0) {
        throw Error(ErrorKind::usage, refusal("no-shards", "{} does not record its ranks.", like->label)
                                          .with({"layout", "LAYOUT", "Give their number instead, as dp=8"}));
    }
    options.layout = Layout{Mesh({{"fsdp", ranks}})};
}

}  // namespace

std::vector<std::string> paths_written(const Checkpoint& result, const Format& writer) {
    if (writer.make_writer != make_tree_writer) return {};
    std::vector<std::string> paths;
    for (const StepPart* part : parts_to_write(result)) {
        paths.push_back(part->format == dist_ckpt_part ? part->path + "dist_ckpt/" : part->path);
    }
    return paths;
}

void drop_files_of_absent_parts(Checkpoint& step) {
    for (const StepPart& part : step.parts) {
        const auto is_its = [&](const Tensor& tensor) { return part_of(tensor, step) == &part; };
        if (is_further_weights(part) && std::ranges::none_of(step.tensors, is_its)) drop_files_of(step, part);
    }
}

void keep_one_model(Checkpoint& step) {
    if (std::ranges::none_of(step.parts, is_further_weights) || !step.parts.front().root.empty()) return;
    std::set<std::string> own;
    for (const Tensor& tensor : step.tensors) {
        if (part_of(tensor, step) == step.parts.data()) own.insert(tensor.name);
    }
    for (const StepPart& part : step.parts) {
        if (!is_further_weights(part)) continue;
        const auto is_its = [&](const Tensor& tensor) { return part_of(tensor, step) == &part; };
        const auto is_twin = [&](const Tensor& tensor) {
            return is_its(tensor) && own.contains(tensor.name.substr(part.root.size() + 1));
        };
        // Any other part may be a module of the model, such as a head.
        const bool is_a_model =
            side_file(step, part.path + "config.json") || std::ranges::any_of(step.tensors, is_twin);
        drop_files_of(step, part);
        if (!is_a_model || own.empty()) continue;
        std::erase_if(step.tensors, [&](const Tensor& tensor) {
            if (!is_its(tensor)) return false;
            omit(step.omissions, "another model of the step; to take that one, name its path", tensor.name);
            return true;
        });
    }
}

std::span<const Format> step_formats() {
    // Their own writers are never called: a StepTarget puts those of the parts in their place.
    static constexpr auto table = std::to_array<Format>({
        {"trainer", "Trainer or accelerate step", true, {}, nullptr, nullptr, make_tree_writer},
        {"verl", "verl step", true, {}, nullptr, nullptr, make_tree_writer},
    });
    return table;
}

std::string_view step_format_of(const Checkpoint& opened) {
    return TrainerTarget::takes(opened) ? "trainer" : VerlTarget::takes(opened) ? "verl" : "";
}

StepTarget::StepTarget(Checkpoint& source, const Format& asked, ConversionOptions& options) : format_(&asked) {
    if (asked.name == "trainer") TrainerTarget::take_layout_of_like(source, options);
    if (asked.name == "trainer" || asked.name == "verl") take_ranks_from_like(options);
    if (asked.name == "trainer") format_ = &trainer_.emplace(source, options).format();
    if (asked.name == "verl") verl_.emplace(source, options);
    if (std::ranges::count(source.parts, PartKind::copy, &StepPart::kind) > 0) opened_ = sources_of(source);
    for (const StepPart& part : source.parts) {
        if (!is_further_weights(part) || !part.path.ends_with('/')) continue;
        if (config_in(source, part.path) == config_in(source, "")) twins_.push_back(part.path);
    }
}

StepTarget::Sources StepTarget::sources_of(const Checkpoint& checkpoint) {
    Sources sources;
    for (const Tensor& tensor : checkpoint.tensors) sources.emplace_back(tensor.name, tensor.source);
    return sources;
}

const Format& StepTarget::arrange(Model& result, const std::filesystem::path& target, const ConversionOptions& options,
                                  bool is_translated) const {
    if (is_translated && (trainer_ || verl_)) {
        throw Error(ErrorKind::usage,
                    refusal("names-against-format", "A step keeps the names that its trainer gave it.")
                        .with({"to", "dcp", "Write shards, under any names"}));
    }
    const auto is_moment = [](const Tensor& tensor) { return role_of(tensor) == Role::optimizer; };
    if (options.like && TrainerTarget::takes(*options.like) && format_->name == "dcp" &&
        !TrainerTarget::takes(result.checkpoint) && std::ranges::any_of(result.checkpoint.tensors, is_moment)) {
        result.checkpoint.notices.push_back(state_lost(
            fmt::format("The job that saved {} loads only a step of its own trainer, and the target would be one DCP.",
                        options.like->label)));
    }
    if ((trainer_ || verl_) &&
        std::ranges::count(result.checkpoint.omissions, Omission::Kind::asked, &Omission::kind) > 0) {
        append(result.checkpoint.notices, check_for_trainer(result));
    }
    if (verl_) return verl_->arrange(result.checkpoint, target);
    if (options.layout) update_transformer_config(result.checkpoint, options.layout->mesh);
    const Format* writer = trainer_ && trainer_->changes_form() ? &trainer_->rebuild(result)
                                                                : keep_tree(result.checkpoint, target, is_translated);
    if (trainer_) trainer_->fit_to_ranks(result.checkpoint);
    return *writer;
}

const Format* StepTarget::keep_tree(Checkpoint& result, const std::filesystem::path& target, bool is_translated) const {
    const Format& format = *format_;
    // A trainer's format has no place for another trainer's files.
    if (result.parts.empty() || format.adapt != nullptr || is_translated) return &format;
    share_config(result, twins_);
    const bool is_own_format = format.name == result.format && !has_suffix(target.string(), format.file_suffixes);
    const std::set<const StepPart*> written = is_own_format ? parts_to_write(result) : std::set<const StepPart*>();
    const bool keeps_tree = !written.empty();
    bool has_others = written.size() > 1;
    bool keeps_copies = keeps_tree;
    for (const StepPart& part : result.parts) {
        const bool fits = part.kind == PartKind::copy          ? keeps_tree && sources_of(result) == opened_
                          : part.kind == PartKind::other_model ? keeps_tree
                                                               : part.kind != PartKind::weights;
        if (fits && copy_part(result, part)) has_others = true;
        if (!fits && part.kind == PartKind::copy) keeps_copies = false;
    }
    drop_markers(result, keeps_tree, keeps_copies);
    has_others = has_others || std::ranges::any_of(result.side_files, [&](const SharedSource& file) {
                     return result.is_in_other_part(file->name());
                 });
    if (!keeps_tree || !has_others) return &format;
    put_side_files_back(result);
    return written.size() == 1 && (*written.begin())->path.empty() ? &format : &as_tree(format);
}

}  // namespace shardwright::api

const shardwright::Format& shardwright::writable_format(std::string_view name) {
    static const std::vector<Format> targets = [] {
        std::vector<Format> all(formats().begin(), formats().end());
        std::ranges::copy(api::step_formats(), std::back_inserter(all));
        return all;
    }();
    const Format& found = writable_format(name, targets);
    const auto row = std::ranges::find(formats(), found.name, &Format::name);
    return row != formats().end() ? *row : found;
}
