#include "converters/formats/deepspeed/optim_states.h"

#include <algorithm>

#include "converters/formats/torch/saved_array.h"
#include "converters/formats/torch/state_walk.h"
#include "core/base/text.h"
#include "core/checkpoint/value_graph.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::deepspeed {
namespace {

/// Adam has three. Each becomes an entry for every parameter.
constexpr std::size_t max_state_keys = 64;

KeyPath state_path(const std::string& parameter, const std::string& key) {
    return {{"optimizer"}, {"state"}, {parameter}, {key}};
}

Value list_of(const std::vector<std::string>& texts) {
    const auto graph = std::make_shared<ValueGraph>();
    std::vector<ValueGraph::Id> ids;
    ids.reserve(texts.size());
    for (const std::string& text : texts) ids.push_back(graph->add_string(ValueKind::text, text));
    return Value(graph->at(graph->add_parent(ValueKind::list, ids)));
}

}  // namespace

OptimStates::OptimStates(Partition first, RankSet files, const RankFile& model)
    : first_(std::move(first)),
      files_(std::move(files)),
      partitioning_(Partitioning::saved(first_, model, files_.count())),
      partitions_(static_cast<std::size_t>(files_.count())) {
    const Packing& packing = partitioning_.packing;
    files_.read([&](RankFile file) {
        const int rank = file.rank();
        Partition partition(std::move(file));
        partition.require_same_save_as(first_);
        for (std::size_t vector = 0; vector < packing.vector_count(); ++vector) {
            const Tensor& weights = partition.weights[vector];
            const auto fits = [&](bool is_data_first) {
                return packing.fits(vector, partitioning_.place_of(vector, rank, is_data_first).part, weights.shape);
            };
            if (fits(false) || fits(true)) continue;
            throw Error(ErrorKind::damaged,
                        "'{}' has the shape {}, but the parameters give rank {} a partition of {} elements. Are the "
                        "files from different saves?",
                        weights.name, format_shape(weights.shape), rank, packing.length(vector));
        }
        partitions_[static_cast<std::size_t>(rank)].emplace(std::move(partition));
    });
    partitioning_.is_data_first = partitioning_.is_data_first || shows_data_first();
}

/// The config may not be saved, or not be what made the groups. In the usual order, neighbours with other experts have
/// the same part of them, so it is the other order if their parts differ.
bool OptimStates::shows_data_first() const {
    for (std::size_t vector = 0; vector < partitioning_.packing.vector_count(); ++vector) {
        const auto expert_ranks = static_cast<std::size_t>(partitioning_.expert_ranks(vector));
        if (partitioning_.packing.parts(vector) == 1) continue;
        for (std::size_t rank = 1; rank < partitions_.size(); ++rank) {
            const std::optional<Partition>& own = partitions_[rank];
            const std::optional<Partition>& before = partitions_[rank - 1];
            if (rank % expert_ranks == 0 || !own || !before) continue;
            if (own->part_fingerprint(vector) != before->part_fingerprint(vector)) return true;
        }
    }
    return false;
}

std::vector<Tensor> OptimStates::joined(std::size_t vector, DType dtype,
                                        const std::function<Tensor(const Partition&)>& held) const {
    const Packing& packing = partitioning_.packing;
    std::vector<Tensor> tensors;
    for (int expert_rank = 0; expert_rank < partitioning_.expert_ranks(vector); ++expert_rank) {
        std::vector<Tensor> parts;
        for (int part = 0; part < packing.parts(vector); ++part) {
            const int rank = partitioning_.rank_at(vector, {expert_rank, part});
            const std::optional<Partition>& partition = partitions_[static_cast<std::size_t>(rank)];
            parts.push_back(partition ? held(*partition) : files_.stand_in(rank, dtype, packing.length(vector)));
        }
        for (const Packing::Slot& slot : packing.slots_in(vector)) {
            tensors.push_back(packing.join(slot, parts, {partitioning_.name_on(slot, expert_rank), {}}));
        }
    }
    return tensors;
}

std::vector<std::string> OptimStates::names_in(std::size_t vector) const {
    std::vector<std::string> names;
    for (int expert_rank = 0; expert_rank < partitioning_.expert_ranks(vector); ++expert_rank) {
        for (const Packing::Slot& slot : partitioning_.packing.slots_in(vector)) {
            names.push_back(partitioning_.name_on(slot, expert_rank));
        }
    }
    return names;
}

std::vector<Tensor> OptimStates::master_weights() const {
    std::vector<Tensor> weights;
    for (std::size_t vector = 0; vector < first_.weights.size(); ++vector) {
        const auto held = [&](const Partition& partition) { return partition.weights[vector]; };
        std::ranges::move(joined(vector, first_.weights[vector].dtype, held), std::back_inserter(weights));
    }
    return weights;
}

void OptimStates::add_optimizer(Checkpoint& checkpoint) {
    if (first_.wrapped && first_.states.empty()) {
        omit(checkpoint.omissions, "the optimizer's state, which is in an unknown form", "optimizer.state");
        checkpoint.notices.push_back(harm("optimizer-form-unknown",
                                          "{}: the optimizer's state is in an unknown form, and cannot be read.",
                                          checkpoint.label)
                                         .about({"optimizer.state"})
                                         .with({"weights-only", "", "Leave the training state out"}));
    }
    add_states(checkpoint);
    add_groups(checkpoint);
    add_settings(checkpoint);
}

std::vector<std::string> OptimStates::state_keys(std::size_t vector) const {
    std::vector<std::string> keys;
    for (const std::optional<Partition>& partition : partitions_) {
        const ValueRef state = partition ? partition->states[vector] : ValueRef();
        for (std::size_t i = 0; state && i < state.size(); ++i) {
            const std::string_view key = state.key(i).as_string();
            if (std::ranges::find(keys, key) == keys.end()) keys.emplace_back(key);
            if (keys.size() <= max_state_keys) continue;
            throw Error(ErrorKind::unsupported, "the optimizer keeps more than {} kinds of state for a parameter",
                        max_state_keys);
        }
    }
    return keys;
}

std::optional<std::vector<Tensor>> OptimStates::packed_state(std::size_t vector, const std::string& key) const {
    const auto model = torch::saved_array(first_.states[vector].find(key));
    // An 8-bit optimizer's codes mean nothing without the scales of their blocks, which follow the partitions.
    if (key == "step" || !model || kind_of(model->dtype) != NumberKind::floating) return std::nullopt;
    for (const std::optional<Partition>& partition : partitions_) {
        if (!partition) continue;
        const auto array = torch::saved_array(partition->states[vector].find(key));
        if (!array || array->dtype != model->dtype) return std::nullopt;
        const int part = partitioning_.place_of(vector, partition->file.rank()).part;
        if (!partitioning_.packing.fits(vector, part, array->shape)) return std::nullopt;
    }
    return joined(vector, model->dtype, [&](const Partition& partition) {
        return partition.file.tensor({key, {}}, partition.states[vector].find(key));
    });
}

bool OptimStates::is_common_state(std::size_t vector, const std::string& key) const {
    const ValueRef value = first_.states[vector].find(key);
    const auto array = torch::saved_array(value);
    if (!value || (array ? volume(array->shape) != 1 : !blobs_in(value).empty())) return false;
    const std::string fingerprint = first_.file.fingerprint(value);
    return std::ranges::all_of(partitions_, [&](const std::optional<Partition>& partition) {
        return !partition || partition->file.fingerprint(partition->states[vector].find(key)) == fingerprint;
    });
}

void OptimStates::add_unmerged_state(Checkpoint& checkpoint, std::size_t vector, const std::string& key) {
    for (std::optional<Partition>& partition : partitions_) {
        if (!partition || !partition->states[vector].find(key)) continue;
        const std::string rank = fmt::format("rank_{}", partition->file.rank());
        partition->file.add_to(checkpoint, {{"optimizer"}, {"partitions"}, {std::to_string(vector)}, {key}, {rank}},
                               partition->states[vector].find(key));
    }
}

void OptimStates::add_common_state(Checkpoint& checkpoint, std::size_t vector, const std::string& key) {
    const ValueRef value = first_.states[vector].find(key);
    for (const std::string& name : names_in(vector)) {
        if (torch::saved_array(value)) {
            // Not tied: an optimizer that loaded one counter for many parameters would add to it for each.
            checkpoint.tensors.push_back(first_.file.tensor(next_entry(checkpoint, state_path(name, key)), value));
        } else {
            first_.file.add_to(checkpoint, state_path(name, key), value);
        }
    }
}

void OptimStates::add_states(Checkpoint& checkpoint) {
    std::vector<std::string> unmerged;
    for (std::size_t vector = 0; vector < first_.states.size(); ++vector) {
        for (const std::string& key : state_keys(vector)) {
            if (std::optional<std::vector<Tensor>> packed = packed_state(vector, key)) {
                for (Tensor& tensor : *packed) {
                    static_cast<Entry&>(tensor) = next_entry(checkpoint, state_path(tensor.name, key));
                    checkpoint.tensors.push_back(std::move(tensor));
                }
            } else if (is_common_state(vector, key)) {
                add_common_state(checkpoint, vector, key);
            } else {
                add_unmerged_state(checkpoint, vector, key);
                unmerged.push_back(fmt::format("optimizer.partitions.{}.{}", vector, key));
            }
        }
    }
    if (unmerged.empty()) return;
    checkpoint.notices.push_back(
        warning("optimizer-kept-by-rank",
                "Some of the optimizer's state is not cut as the weights are, and is kept rank by rank: {}.",
                quote_some(unmerged))
            .about(unmerged));
}

void OptimStates::add_groups(Checkpoint& checkpoint) {
    if (first_.groups.empty()) return;
    const ValueRef groups = member(first_.wrapped, "param_groups");
    std::vector<std::vector<std::string>> names(groups.size());
    for (std::size_t vector = 0; vector < first_.groups.size(); ++vector) {
        std::ranges::move(names_in(vector), std::back_inserter(names[first_.groups[vector]]));
    }
    WalkLimit limit(groups);
    for (std::size_t group = 0; group < groups.size(); ++group) {
        const KeyPath above{{"optimizer"}, {"param_groups"}, {std::to_string(group), true}};
        for (torch::SavedEntry& saved : torch::saved_entries(groups[group], above)) {
            limit.visit(saved.path.size(), sizeof(Item) + saved.path.size() * sizeof(Key));
            const bool is_members = saved.path.back().text == "params" && saved.path.size() == above.size() + 1;
            first_.file.add_to(checkpoint, std::move(saved.path),
                               is_members ? list_of(names[group]) : Value(saved.value));
        }
    }
}

void OptimStates::add_settings(Checkpoint& checkpoint) {
    for (torch::SavedEntry& saved : torch::saved_entries(first_.wrapper, {{"optimizer"}})) {
        const std::string key = saved.path[1].text;
        if (describes_partition(key)) continue;
        // As a plain dict, the loss scaler can be listed, and loaded without DeepSpeed.
        const bool is_scaler = key == "loss_scaler" && saved.value.is(ValueKind::object) &&
                               saved.value.part(ObjectPart::state).is(ValueKind::dict);
        first_.file.add_to(checkpoint, std::move(saved.path),
                           is_scaler ? saved.value.part(ObjectPart::state) : saved.value);
    }
}

}  // namespace shardwright::deepspeed
