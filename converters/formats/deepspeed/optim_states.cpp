#include "converters/formats/deepspeed/optim_states.h"

#include <algorithm>
#include <set>

#include "converters/formats/torch/saved_array.h"
#include "converters/formats/torch/state_walk.h"
#include "core/base/text.h"
#include "core/checkpoint/value_graph.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::deepspeed {
namespace {

/// Adam has three. Each becomes an entry for every parameter.
constexpr std::size_t max_state_keys = 64;

/// A name that comes again is refused at once, since a pickle can repeat a whole group in two bytes.
std::vector<std::vector<Parameter>> groups_in(ValueRef param_shapes) {
    std::vector<std::vector<Parameter>> groups;
    std::set<std::string> names;
    for (std::size_t i = 0; i < param_shapes.size(); ++i) {
        for (const Parameter& parameter : groups.emplace_back(parameters_in(param_shapes[i]))) {
            if (names.insert(parameter.name).second) continue;
            throw Error(ErrorKind::damaged, "it lists the parameter '{}' twice", parameter.name);
        }
    }
    return groups;
}

Packing packing_of(const Partition& first, ValueRef param_shapes) {
    const std::vector<std::vector<Parameter>> groups = groups_in(param_shapes);
    if (first.stage < 3) {
        if (groups.size() != first.weights.size()) {
            throw Error(ErrorKind::damaged, "the model has {} parameter groups, but {} holds {}", groups.size(),
                        first.file.source()->name(), first.weights.size());
        }
        return Packing::by_group(groups, optional_member(first.wrapper, "param_alignment_paddings"), first.rank_count);
    }
    std::vector<Parameter> parameters;
    for (const auto& group : groups) parameters.insert(parameters.end(), group.begin(), group.end());
    Dims lengths;
    for (const Tensor& vector : first.weights) lengths.push_back(volume(vector.shape));
    return in_context(first.file.source()->name(),
                      [&] { return Packing::by_parameter(parameters, lengths, first.rank_count); });
}

Value list_of(const std::vector<std::string>& texts) {
    const auto graph = std::make_shared<ValueGraph>();
    std::vector<ValueGraph::Id> ids;
    ids.reserve(texts.size());
    for (const std::string& text : texts) ids.push_back(graph->add_string(ValueKind::text, text));
    return Value(graph->at(graph->add_parent(ValueKind::list, ids)));
}

}  // namespace

OptimStates::OptimStates(Partition first, RankSet files, ValueRef param_shapes)
    : first_(std::move(first)),
      files_(std::move(files)),
      packing_(packing_of(first_, param_shapes)),
      partitions_(static_cast<std::size_t>(files_.count())) {
    files_.read([&](RankFile file) {
        const int rank = file.rank();
        Partition partition(std::move(file));
        partition.require_same_save_as(first_);
        for (std::size_t vector = 0; vector < packing_.vector_count(); ++vector) {
            const Tensor& weights = partition.weights[vector];
            if (packing_.fits(vector, rank, weights.shape)) continue;
            throw Error(ErrorKind::damaged,
                        "'{}' has the shape {}, but the parameters give rank {} a partition of {} elements. Are the "
                        "files from different saves?",
                        weights.name, format_shape(weights.shape), rank, packing_.length(vector));
        }
        partitions_[static_cast<std::size_t>(rank)].emplace(std::move(partition));
    });
}

std::vector<Tensor> OptimStates::vectors_of(std::size_t vector, DType dtype,
                                            const std::function<Tensor(const Partition&)>& held) const {
    std::vector<Tensor> vectors;
    for (const std::optional<Partition>& partition : partitions_) {
        const auto rank = static_cast<int>(vectors.size());
        vectors.push_back(partition ? held(*partition) : files_.stand_in(rank, dtype, packing_.length(vector)));
    }
    return vectors;
}

std::vector<Tensor> OptimStates::master_weights() const {
    std::vector<std::vector<Tensor>> vectors;
    vectors.reserve(packing_.vector_count());
    for (std::size_t vector = 0; vector < packing_.vector_count(); ++vector) {
        vectors.push_back(vectors_of(vector, first_.weights[vector].dtype,
                                     [&](const Partition& partition) { return partition.weights[vector]; }));
    }
    std::vector<Tensor> weights;
    for (const Packing::Slot& slot : packing_.slots()) {
        weights.push_back(packing_.join(slot, vectors[slot.vector], {slot.name, {}}));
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

std::vector<Tensor> OptimStates::packed_state(std::size_t vector, const std::string& key) const {
    const auto model = torch::saved_array(first_.states[vector].find(key));
    // An 8-bit optimizer's codes mean nothing without the scales of their blocks, which follow the partitions.
    if (key == "step" || !model || kind_of(model->dtype) != NumberKind::floating) return {};
    for (const std::optional<Partition>& partition : partitions_) {
        if (!partition) continue;
        const auto array = torch::saved_array(partition->states[vector].find(key));
        if (!array || array->dtype != model->dtype) return {};
        if (!packing_.fits(vector, partition->file.rank(), array->shape)) return {};
    }
    return vectors_of(vector, model->dtype, [&](const Partition& partition) {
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

void OptimStates::add_states(Checkpoint& checkpoint) {
    std::vector<std::string> unmerged;
    for (std::size_t vector = 0; vector < first_.states.size(); ++vector) {
        const auto slots = std::ranges::equal_range(packing_.slots(), vector, {}, &Packing::Slot::vector);
        for (const std::string& key : state_keys(vector)) {
            const std::vector<Tensor> vectors = packed_state(vector, key);
            if (vectors.empty() && !is_common_state(vector, key)) {
                add_unmerged_state(checkpoint, vector, key);
                unmerged.push_back(fmt::format("optimizer.partitions.{}.{}", vector, key));
                continue;
            }
            for (const Packing::Slot& slot : slots) {
                KeyPath path{{"optimizer"}, {"state"}, {slot.name}, {key}};
                if (!vectors.empty()) {
                    checkpoint.tensors.push_back(packing_.join(slot, vectors, next_entry(checkpoint, std::move(path))));
                } else if (const ValueRef value = first_.states[vector].find(key); torch::saved_array(value)) {
                    // Not tied: an optimizer that loaded one counter for many parameters would add to it for each.
                    checkpoint.tensors.push_back(first_.file.tensor(next_entry(checkpoint, std::move(path)), value));
                } else {
                    first_.file.add_to(checkpoint, std::move(path), value);
                }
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
    for (const Packing::Slot& slot : packing_.slots()) names[first_.groups[slot.vector]].push_back(slot.name);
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
