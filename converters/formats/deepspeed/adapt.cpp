#include <re2/re2.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "converters/formats/deepspeed/deepspeed.h"
#include "converters/formats/deepspeed/model_states.h"
#include "converters/formats/deepspeed/repartition.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/value_builder.h"
#include "core/write/planned_write.h"

namespace shardwright::deepspeed {
namespace {

std::set<std::string> entry_names(const Checkpoint& checkpoint) {
    std::set<std::string> names;
    for (const Tensor& tensor : checkpoint.tensors) names.insert(tensor.name);
    for (const Item& item : checkpoint.items) names.insert(item.name);
    return names;
}

void require_tag_alone(const Checkpoint& checkpoint) {
    // What a script has put into the tag is copied along.
    const bool is_tag = checkpoint.parts.empty() || checkpoint.parts.front().path.empty();
    const auto is_other = [&](const StepPart& part) {
        if (is_tag && part.kind == StepPart::Kind::state && part.root.empty()) return false;
        return part.kind != StepPart::Kind::weights || !part.root.empty();
    };
    if (std::ranges::none_of(checkpoint.parts, is_other)) return;
    throw Error(
        ErrorKind::usage,
        refusal("step-has-more", "{} is a trainer's step, with more in it than DeepSpeed's files.", checkpoint.label)
            .with({"to", "trainer", "Write the whole step for other ranks"}));
}

/// The writer copies much from the source's files, which is right only if no stage has touched the entries. Returns the
/// names of the values that each rank has for itself.
std::set<std::string> require_as_opened(const Checkpoint& checkpoint, const SavedRun& run) {
    for (const Omission& omission : checkpoint.omissions) {
        if (omission.kind == Omission::Kind::asked && !omission.names.empty()) {
            throw changed_entry(omission.names.front());
        }
    }
    const std::set<std::string> buffers = buffer_names_in(run.model());
    for (const Tensor& tensor : checkpoint.tensors) {
        const bool is_stored = dynamic_cast<const StoredTensor*>(tensor.source.get()) != nullptr;
        const bool is_widened = tensor.dtype == DType::float32 && is_buffer(tensor.name, buffers);
        if (!is_stored && !is_widened) throw changed_entry(tensor.name);
    }
    Checkpoint opened;
    RankFile model = run.model();
    add_model(opened, model, run.first().stage, {}, {});
    add_values(opened, model, run.first().stage);
    const std::set<std::string> present = entry_names(checkpoint);
    std::set<std::string> of_each_rank;
    for (const std::string& name : entry_names(opened)) {
        if (present.contains(name)) continue;
        if (!present.contains(name + ".rank_0")) throw changed_entry(name);
        of_each_rank.insert(name);
    }
    return of_each_rank;
}

/// A layout without `ep` keeps the experts on as many ranks as before, since that number is in the model's code.
std::vector<SavedAxis> target_mesh(Checkpoint& checkpoint, const SavedRun& run, const Mesh& mesh,
                                   const Checkpoint* like) {
    for (const MeshAxis& axis : mesh.axes()) {
        const std::string_view kind = usual_name(axis.name);
        if (axis.size == 1 || kind == "dp" || kind == "fsdp") continue;
        throw Error(ErrorKind::usage,
                    refusal("zero-layout", "ZeRO cuts only over data-parallel ranks, so the layout cannot have {}={}.",
                            axis.name, axis.size)
                        .with({"layout", fmt::format("dp={}", mesh.ranks()), "Cut it over all ranks"}));
    }
    if (mesh.ranks() > max_ranks) throw Error(ErrorKind::usage, "a ZeRO save can have at most {} ranks", max_ranks);
    const SavedAxis saved = axis_of(checkpoint.mesh, "ep");
    const bool is_stated = mesh.experts().find("ep") || (like != nullptr && like->format == "deepspeed");
    const int expert_ranks = is_stated ? mesh.size_of("ep") : std::gcd(saved.size, mesh.ranks());
    if (expert_ranks > 1 && run.tag().expert_files.empty()) {
        throw Error(ErrorKind::usage,
                    refusal("zero-layout", "{} has no MoE layers of DeepSpeed's, so the layout cannot have ep={}.",
                            checkpoint.label, expert_ranks));
    }
    if (!is_stated && expert_ranks != saved.size) {
        checkpoint.notices.push_back(warning("ep-changed",
                                             "The saved ep={} does not divide dp={}, so the target has ep={}. Give the "
                                             "model's MoE layers that as their ep_size.",
                                             saved.size, mesh.ranks(), expert_ranks));
    } else if (!is_stated && expert_ranks > 1) {
        checkpoint.notices.push_back(note("ep-kept", "The experts stay on ep={} ranks.", expert_ranks));
    }
    return mesh_of(mesh.ranks(), expert_ranks, saved.stride > 1 || run.partitioning().is_data_first);
}

/// Stage 3 saves the caller's state on each rank. New ranks take those of the old ones in turn.
void report_values_of_ranks(Checkpoint& checkpoint, const std::set<std::string>& names, int saved_ranks) {
    static const RE2 of_a_rank(R"((.*)\.rank_\d+)");
    if (names.empty()) return;
    std::set<std::string> needed;
    for (const std::string& name : training_state_in(checkpoint)) {
        if (std::string common; RE2::FullMatch(name, of_a_rank, &common) && names.contains(common)) {
            needed.insert(common);
        }
    }
    const auto is_a_ranks = [&](const Entry& entry) {
        std::string common;
        return RE2::FullMatch(entry.name, of_a_rank, &common) &&
               (names.contains(common) || role_of(entry) != Role::model);
    };
    std::erase_if(checkpoint.tensors, is_a_ranks);
    std::erase_if(checkpoint.items, is_a_ranks);
    const auto text_about = [&](const std::set<std::string>& some) {
        return fmt::format(
            "Each of the {0} ranks saved its own {1}, and nothing tells how to divide that anew. Rank R "
            "of the target has that of rank R modulo {0}.",
            saved_ranks, quote_some(std::vector<std::string>(some.begin(), some.end())));
    };
    checkpoint.notices.push_back(needed.empty() ? warning("rank-state-reused", "{}", text_about(names))
                                                : harm("state-lost", "{}", text_about(needed)));
}

/// Makes the values that tell of the ranks true of the target, or takes them out where the writer makes them anew.
void describe_ranks(Checkpoint& checkpoint, const SavedRun& run, const Repartition& target) {
    const auto size = std::ranges::find(checkpoint.items, "dp_world_size", &Item::name);
    if (size != checkpoint.items.end()) {
        ValueBuilder builder;
        const ValueBuilder::Id ranks = builder.integer(target.partitioning.ranks);
        *size = make_item(*size, std::move(builder).finish(ranks));
    }
    const auto& slots = target.partitioning.packing.all_slots();
    if (target.partitioning.expert_ranks() != run.partitioning().expert_ranks() ||
        !std::ranges::equal(slots, run.partitioning().packing.all_slots(), {}, &Parameter::name, &Parameter::name)) {
        const auto is_of_groups = [](const Entry& entry) { return entry.name.starts_with("optimizer.param_groups."); };
        std::erase_if(checkpoint.items, is_of_groups);
        std::erase_if(checkpoint.tensors, is_of_groups);
    }
    if (target.is_regrouped) {
        const auto is_of_scheduler = [](const Entry& entry) { return entry.keys().front().text == "lr_scheduler"; };
        std::erase_if(checkpoint.items, is_of_scheduler);
        std::erase_if(checkpoint.tensors, is_of_scheduler);
    }
}

/// What lay in the tag's folder goes there again.
void place_side_files(Checkpoint& checkpoint, const SavedRun& run) {
    const std::string model = run.model().source()->label();
    const std::string folder = model.substr(0, model.rfind('/') + 1);
    for (SharedSource& file : checkpoint.side_files) {
        if (std::string(file->label()) != folder + file->name()) continue;
        file = range_source(ByteRange::all_of(file), run.tag_name() + "/" + file->name(), file->label());
    }
    std::erase_if(checkpoint.side_files, [](const SharedSource& file) { return file->name() == "latest"; });
}

}  // namespace

Checkpoint adapt(Checkpoint checkpoint, ConversionOptions& options) {
    require_tag_alone(checkpoint);
    const SavedRun run = in_context(checkpoint.label, [&] { return SavedRun(checkpoint); });
    const std::set<std::string> of_each_rank = require_as_opened(checkpoint, run);
    if (options.layout) {
        checkpoint.mesh = target_mesh(checkpoint, run, options.layout->mesh, options.like.get());
    } else if (options.like) {
        throw Error(ErrorKind::usage, refusal("zero-layout", "{} does not record its ranks.", options.like->label)
                                          .with({"layout", "LAYOUT", "Give their number instead, as dp=8"}));
    }
    const Repartition target = repartition(run, checkpoint.mesh);
    const int ranks = target.partitioning.ranks;
    // ZeRO's cuts are no boxes, so the writer has no use for a placement. This one costs least.
    options.layout = Layout{Mesh({{"dp", ranks}})};

    if (!target.assumed.empty()) {
        checkpoint.notices.push_back(warning("zero-settings-assumed",
                                             "The save does not hold its DeepSpeed config. The target is right if {}.",
                                             join(target.assumed, " and ")));
    }
    if (ranks != run.partitioning().ranks) report_values_of_ranks(checkpoint, of_each_rank, run.partitioning().ranks);
    describe_ranks(checkpoint, run, target);
    place_side_files(checkpoint, run);
    return checkpoint;
}

}  // namespace shardwright::deepspeed
