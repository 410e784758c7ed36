#include "converters/api/verl_target.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "converters/api/step_tree.h"
#include "converters/api/verl_roles.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/replicas.h"
#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/archive_writer.h"
#include "converters/formats/torch/rank_writer.h"
#include "converters/model/layout/model_rules.h"
#include "converters/shardwright.h"
#include "converters/trainers/joining.h"
#include "converters/trainers/paths.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/select.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/value_builder.h"
#include "core/layout/cuts.h"

namespace shardwright::api {
namespace {

constexpr std::string_view verls_step_name = "global_step_";
/// Where a role of Megatron's may have entries, the weights first. All but Hugging Face's have them in a dist_ckpt/.
constexpr auto megatron_folders =
    std::to_array<std::string_view>({"model/", "model/huggingface/", "huggingface/", "", "optimizer/", "extra/"});

bool is_verls_role(const runs::Folder& folder) {
    return folder && (fsdp_ranks_in(folder) > 0 || is_megatron_role(folder));
}

/// The first part's entries keep their names, and the others' get their folder's before them.
void add_verl_part(Checkpoint& step, Checkpoint own, const std::string& path, std::string_view format) {
    std::string root = path.empty() ? "state" : path.substr(0, path.size() - 1);
    std::ranges::replace(root, '/', '.');
    if (step.parts.empty()) root.clear();
    const auto move_down = [&](Entry& entry) {
        if (root.empty()) return;
        entry.role = role_of(entry);
        entry.path = entry.keys();
        entry.path.insert(entry.path.begin(), Key{root});
        entry.name.insert(0, root + ".");
    };
    std::ranges::for_each(own.tensors, move_down);
    std::ranges::for_each(own.items, move_down);
    std::ranges::move(own.tensors, std::back_inserter(step.tensors));
    std::ranges::move(own.items, std::back_inserter(step.items));
    std::ranges::move(own.damage, std::back_inserter(step.damage));
    step.parts.push_back({StepPart::Kind::weights, path, std::string(format), root, !root.empty()});
}

/// Puts the entries of a role of Megatron's back into the folders that they came from.
void add_megatron_parts(Checkpoint& step, const Checkpoint& role, const runs::Folder& folder, const std::string& path) {
    const auto or_top = [&](const std::string& name) { return folder.holds(name + "dist_ckpt/.") ? name : ""; };
    const std::string exported = folder.holds("model/huggingface/.") ? "model/huggingface/" : "huggingface/";
    const std::string weights = role.format == "megatron-dist" ? or_top("model/") : exported;
    const auto place_of = [&](const Entry& entry) {
        if (entry.name.starts_with("rng_state")) return or_top("extra/");
        const bool is_optimizers = role_of(entry) == Role::optimizer || entry.name.starts_with("lr_scheduler");
        return is_optimizers ? or_top("optimizer/") : weights;
    };
    const auto is_metadata = [](const Item& item) { return item.name.starts_with("content_metadata"); };
    std::map<std::string, Checkpoint, std::less<>> parts;
    for (const Tensor& tensor : role.tensors) parts[place_of(tensor)].tensors.push_back(tensor);
    for (const Item& item : role.items) {
        if (!is_metadata(item)) parts[place_of(item)].items.push_back(item);
    }
    for (const std::string_view name : megatron_folders) {
        const auto part = parts.find(name);
        if (part == parts.end()) continue;
        const bool is_dist = name != exported;
        if (is_dist) std::ranges::copy_if(role.items, std::back_inserter(part->second.items), is_metadata);
        add_verl_part(step, std::move(part->second), path + part->first, is_dist ? dist_ckpt_part : role.format);
    }
}

/// Pieces that are the same on all ranks open as one, and were written as each rank's.
void repeat_for_ranks(Checkpoint& role, int ranks) {
    for (std::size_t i = 0, count = role.tensors.size(); i < count; ++i) {
        if (!role.tensors[i].origin || role.tensors[i].shape.size() != 1 || torch::rank_in_name(role.tensors[i])) {
            continue;
        }
        for (int rank = 0; rank < ranks; ++rank) {
            Tensor piece = role.tensors[i];
            name_by_rank(piece, rank);
            role.tensors.push_back(std::move(piece));
        }
    }
}

/// A target under the names that it was written by, to be verified.
Checkpoint open_verl_target(const Location& location) {
    runs::Folder folder(location.folder);
    if (folder.has_file(megatron::tracker_name)) folder = folder / folder.folder_like("global_step_*");
    Checkpoint step;
    for (const std::string path : {"", "actor/", "critic/"}) {
        const runs::Folder role = folder / path;
        if (const int ranks = role ? fsdp_ranks_in(role) : 0; ranks > 0) {
            Checkpoint own = open_checkpoint({role.store(), torch::rank_file_name("model", ranks, 0)}, formats());
            repeat_for_ranks(own, ranks);
            add_verl_part(step, std::move(own), path, rank_files_part);
        }
        if (!role || !is_megatron_role(role)) continue;
        for (const std::string_view name : megatron_folders) {
            const runs::Folder part =
                role / fmt::format("{}{}", name, name.ends_with("huggingface/") ? "" : "dist_ckpt");
            if (!runs::is_detected({part.store(), ""}, formats())) continue;
            add_verl_part(step, open_checkpoint({part.store(), ""}, formats()), fmt::format("{}{}", path, name), "");
        }
    }
    return step;
}

/// The state of one rank's loader, for `to` loaders that share what `from` did. Each takes every n-th sample of one
/// order, so only their counts of samples change.
class LoaderState {
public:
    LoaderState(int from, int to) : from_(from), to_(to) {}

    [[nodiscard]] std::string rescaled(const SharedSource& file) {
        const Value state = torch::read_archive(ByteRange::all_of(file)).root;
        const ValueBuilder::Id root = rescaled(state, 0);
        return torch::saved_bytes(std::move(builder_).finish(root));
    }

    /// Why the new loaders would not go on from the same place, or "".
    std::string fault;

private:
    ValueBuilder::Id rescaled(ValueRef state, int depth) {
        constexpr int most_nested = 8;
        if (!state.is(ValueKind::dict) || depth > most_nested) return builder_.copy(state);
        std::vector<ValueBuilder::Member> changes;
        for (std::size_t i = 0; i < state.size(); ++i) {
            if (!state.key(i).is(ValueKind::text)) continue;
            const std::string key(state.key(i).as_string());
            if ((key == "dataset_state" || key == "dataset_iter_state") && !state[i].is(ValueKind::none)) {
                fault = "the data set keeps a position of its own on each rank";
            }
            const bool is_count = (key == "samples_yielded" || key == "yielded") && state[i].is(ValueKind::integer);
            changes.emplace_back(key, is_count ? rescaled_count(state[i].as_integer()) : rescaled(state[i], depth + 1));
        }
        return builder_.edited(state, changes);
    }

    ValueBuilder::Id rescaled_count(std::int64_t count) {
        const std::int64_t all = checked_multiply(count, from_);
        if (all % to_ != 0) fault = fmt::format("the {} samples that were read do not divide among them", all);
        return builder_.integer(all / to_);
    }

    ValueBuilder builder_;
    int from_;
    int to_;
};

std::string loader_file_name(int rank) {
    return fmt::format("data_{}.pt", rank);
}

/// Megatron pads the vocabulary as it loads, so that need not divide.
void require_dividing(const Checkpoint& role, const Mesh& mesh) {
    Checkpoint weights = select(role, {.weights_only = true});
    std::erase_if(weights.tensors, [](const Tensor& tensor) { return recipes::is_vocabulary_tensor(tensor.name); });
    if (mesh.size_of("fsdp") == 1) std::ignore = cuts_of(weights, layout_for(Model::of(weights), mesh));
}

std::map<std::string, DType> dtypes_by_name(const Checkpoint& checkpoint) {
    std::map<std::string, DType> dtypes;
    for (const Tensor& tensor : checkpoint.tensors) dtypes.emplace(tensor.name, tensor.dtype);
    return dtypes;
}

/// Empty if the step has no actor/.
std::string actor_in(const runs::Folder& step) {
    return step.has_folder("actor") ? "actor/" : "";
}

}  // namespace

bool VerlTarget::takes(const Checkpoint& source) {
    const runs::Folder step = source.is_folder ? runs::folder_at(source.label) : runs::Folder();
    return step && is_verls_role(step / actor_in(step));
}

VerlTarget::VerlTarget(Checkpoint& source, ConversionOptions& options) {
    if (!takes(source)) {
        throw Error(
            ErrorKind::usage,
            refusal("not-its-step", "{} is neither a step of verl's nor the folder of one of its models.", source.label)
                .with({"to", "hf", "Write the model, for a new run to start from"}));
    }
    if (options.max_file_size) {
        throw Error(ErrorKind::usage,
                    refusal("file-for-each-rank", "verl has files for each rank, so --max-file-size does not apply."));
    }
    folder_ = runs::folder_at(source.label);
    actor_ = actor_in(folder_);
    if (std::optional<Layout> layout = std::exchange(options.layout, std::nullopt)) mesh_ = std::move(layout->mesh);
    for (const StepPart& part : source.parts) {
        if (part.kind == StepPart::Kind::state) copy_part(source, part);
    }
    if (mesh_ && is_megatron_role(folder_ / actor_)) require_dividing(source, *mesh_);
    if (mesh_) map_role_buckets(source, folder_ / actor_, *mesh_);
    opened_ = dtypes_by_name(source);
}

const Format& VerlTarget::arrange(Checkpoint& result, const std::filesystem::path& target) const {
    put_side_files_back(result);
    const bool is_changed = dtypes_by_name(result) != opened_;
    const auto is_loaders = [&](const Entry& entry) {
        if (!entry.name.starts_with("dataloader.") && entry.name != "dataloader") return false;
        omit(result.omissions, "in data.pt, which is copied", entry.name, Omission::Kind::redundant);
        return true;
    };
    if (std::erase_if(result.tensors, is_loaders) + std::erase_if(result.items, is_loaders) > 0) {
        set_side_file(result, folder_.store()->open("data.pt"));
    }
    const bool has_state = !training_state_in(result).empty();

    Checkpoint actor;
    actor.format = result.format;
    actor.label = result.label;
    actor.tensors = std::exchange(result.tensors, {});
    actor.items = std::exchange(result.items, {});
    actor.notices = std::exchange(result.notices, {});
    std::erase_if(result.side_files, [&](const SharedSource& file) {
        if (!file->name().starts_with(actor_)) return false;
        actor.side_files.push_back(runs::file_called(file, file->name().substr(actor_.size())));
        return true;
    });
    const std::vector<StepPart> saved_parts = std::exchange(result.parts, {});
    add_role(result, std::move(actor), actor_);
    add_critic(result, is_changed);
    fit_loaders(result);
    if (has_state) place_in_run(result, target);
    // By these the gate knows what else was of the step.
    std::ranges::copy_if(saved_parts, std::back_inserter(result.parts),
                         [](const StepPart& part) { return part.kind == StepPart::Kind::other_model; });

    static constexpr Format writer{"verl", "verl step", false, {}, nullptr, open_verl_target, make_tree_writer};
    return writer;
}

void VerlTarget::add_role(Checkpoint& step, Checkpoint role, const std::string& path) const {
    const runs::Folder folder = folder_ / path;
    const bool is_fsdp = fsdp_ranks_in(folder) > 0;
    is_fsdp ? fit_fsdp_role(role, folder, mesh_) : fit_megatron_role(role, folder, mesh_);
    if (const char* name = "lora_train_meta.json"; folder.has_file(name)) {
        set_side_file(role, folder.store()->open(name));
    }
    if (is_fsdp && !step.parts.empty() && layout_text(role.mesh) != layout_text(step.mesh)) {
        throw Error(ErrorKind::usage,
                    refusal("not-only-fsdp", "The models of {} lie on different meshes.", step.label)
                        .with({"layout", "LAYOUT", "Give one for both, or convert each folder alone"}));
    }
    step.mesh = role.mesh;
    for (const Diagnostic& notice : role.notices) {
        if (notice.code != Code("several-models") && std::ranges::count(step.notices, notice) == 0) {
            step.notices.push_back(notice);
        }
    }
    for (const Omission& omission : role.omissions) {
        for (const std::string& name : omission.names) {
            omit(step.omissions, omission.reason, path == actor_ ? name : path + name, omission.kind);
        }
    }
    for (const SharedSource& file : role.side_files) {
        const std::string name = path + file->name();
        set_side_file(step, runs::file_called(file, name));
        runs::forget_omitted(step, name);
    }
    std::ranges::move(role.files, std::back_inserter(step.files));
    std::ranges::move(role.checksums, std::back_inserter(step.checksums));
    if (is_fsdp) {
        add_verl_part(step, std::move(role), path, rank_files_part);
    } else {
        add_megatron_parts(step, role, folder, path);
    }
}

void VerlTarget::add_critic(Checkpoint& step, bool is_actor_changed) const {
    const auto is_its = [](const std::string& name) { return name.starts_with("critic/"); };
    const auto lacks_it = [&](const Omission& omission) {
        return omission.kind == Omission::Kind::lost && std::ranges::any_of(omission.names, is_its);
    };
    if (std::ranges::none_of(step.omissions, lacks_it) || !is_verls_role(folder_ / "critic")) return;
    if (is_actor_changed) {
        throw Error(ErrorKind::usage, refusal("step-has-more",
                                              "A cast or a selection would change only the actor of {}. Convert its "
                                              "actor/ and its critic/ one by one.",
                                              step.label));
    }
    Checkpoint critic = runs::open_resolved({runs::step_of(folder_ / "critic")}, formats()).checkpoint;
    if (mesh_) map_role_buckets(critic, folder_ / "critic", *mesh_);
    critic.require_sound();
    put_side_files_back(critic);
    runs::forget_omitted_if(step, is_its);
    add_role(step, std::move(critic), "critic/");
}

/// Under supervised training each data-parallel rank saves its loader. Where Ray's driver reads for all, there is one.
void VerlTarget::fit_loaders(Checkpoint& step) const {
    int files = 0;
    while (side_file(step, loader_file_name(files))) ++files;
    if (!mesh_ || files == 0) return;
    const runs::Folder actor = folder_ / actor_;
    const bool is_fsdp = fsdp_ranks_in(actor) > 0;
    int saved = is_fsdp ? fsdp_ranks_in(actor) : data_ranks_of_megatron_role(actor);
    if (saved == 0) saved = files;
    const int ranks = is_fsdp ? mesh_->ranks() : mesh_->size_of("dp");
    if (ranks == saved || (files == 1 && saved > 1)) return;
    // Ranks that share a sequence share a loader, and are taken to go on doing so.
    const int sharing = std::max(saved / files, 1);
    const int loaders = std::max(ranks / sharing, 1);
    const SharedSource first = side_file(step, loader_file_name(0));
    LoaderState state(files, loaders);
    const std::string bytes = state.rescaled(first);
    if (ranks % sharing != 0) state.fault = fmt::format("{} ranks shared each", sharing);
    if (!state.fault.empty()) {
        step.notices.push_back(
            state_lost(fmt::format("The {} cannot become {}: {}.", counted(files, "loader"), loaders, state.fault)));
    }
    for (int rank = 0; rank < files; ++rank) {
        std::erase(step.side_files, side_file(step, loader_file_name(rank)));
    }
    for (int rank = 0; rank < loaders; ++rank) {
        step.side_files.push_back(memory_source(bytes, loader_file_name(rank), first->label()));
    }
}

/// verl takes a step's number from its folder's name, and finds that folder by the run's tracker.
void VerlTarget::place_in_run(Checkpoint& step, const std::filesystem::path& target) const {
    const std::string name = folder_.name();
    const std::string given = runs::named(target).filename().string();
    const auto number =
        name.starts_with(verls_step_name) ? parse_integer(name.substr(verls_step_name.size())) : std::nullopt;
    if (!number) return;
    if (given == name) {
        const runs::Folder run = runs::folder_at(runs::named(runs::real_path(target)).parent_path());
        if (run.has_file(megatron::tracker_name) && parse_integer(run.text_of(megatron::tracker_name)) == number) {
            return;
        }
        step.notices.push_back(warning("step-not-tracked",
                                       "verl finds the target only by trainer.resume_mode=resume_path and "
                                       "trainer.resume_from_path, or once the run's {} holds {}.",
                                       megatron::tracker_name, *number));
        return;
    }
    if (given.starts_with(verls_step_name)) {
        throw Error(ErrorKind::usage, refusal("step-renumbered",
                                              "verl would take {} for another step than {}. Call it {}, or name a run.",
                                              target.string(), *number, name));
    }
    for (StepPart& part : step.parts) part.path.insert(0, name + "/");
    for (SharedSource& file : step.side_files) file = runs::file_called(file, name + "/" + file->name());
    step.side_files.push_back(memory_source(std::to_string(*number), megatron::tracker_name, step.label));
}

}  // namespace shardwright::api
