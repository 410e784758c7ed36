#include "converters/formats/deepspeed/partitioning.h"

#include <algorithm>
#include <set>

#include "converters/formats/deepspeed/experts.h"
#include "converters/formats/torch/saved_array.h"
#include "core/base/error.h"

namespace shardwright::deepspeed {
namespace {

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
        return Packing::by_group(groups, first.gaps(), first.parts);
    }
    std::vector<Parameter> parameters;
    for (const auto& group : groups) parameters.insert(parameters.end(), group.begin(), group.end());
    Dims lengths;
    for (const Tensor& vector : first.weights) lengths.push_back(volume(vector.shape));
    return in_context(first.file.source()->name(),
                      [&] { return Packing::by_parameter(parameters, lengths, first.rank_count); });
}

/// The gate tells how many experts a layer has even if some are frozen. Where it was not saved, the names must do.
void count_experts(Partitioning& partitioning, ValueRef module) {
    std::set<std::string> with_gate;
    for (const Packing::Slot& slot : partitioning.packing.all_slots()) {
        const int parts = partitioning.packing.parts(slot.vector);
        const auto name = ExpertName::of(slot.name);
        if (partitioning.ranks % parts != 0 || (!name && parts != partitioning.ranks)) {
            throw Error(ErrorKind::unsupported,
                        "'{}' is cut over {} of the {} ranks, and not as the experts of DeepSpeed's MoE layers are",
                        slot.name, parts, partitioning.ranks);
        }
        if (!name) continue;
        const auto [count, is_new] = partitioning.experts.try_emplace(name->layer);
        const auto gate = is_new ? torch::saved_array(module.find(name->gate())) : std::nullopt;
        if (gate && gate->shape.size() == 2) {
            count->second = gate->shape[0];
            with_gate.insert(name->layer);
        }
        const int expert_ranks = partitioning.expert_ranks(slot.vector);
        const std::int64_t least = (name->number + 1) * expert_ranks;
        if (!with_gate.contains(name->layer)) count->second = std::max(count->second, least);
        if (count->second >= least && count->second % expert_ranks == 0) continue;
        throw Error(ErrorKind::damaged, "each of {} expert-parallel ranks has '{}', but the layer has {} experts",
                    expert_ranks, slot.name, count->second);
    }
}

}  // namespace

Partitioning Partitioning::saved(const Partition& first, const RankFile& model, int ranks) {
    Partitioning partitioning{packing_of(first, member(model.root(), "param_shapes")), ranks,
                              is_true(config_of(model).find("use_data_before_expert_parallelism"))};
    count_experts(partitioning, member(model.root(), "module"));
    return partitioning;
}

int Partitioning::expert_ranks() const {
    int most = 1;
    for (std::size_t vector = 0; vector < packing.vector_count(); ++vector) most = std::max(most, expert_ranks(vector));
    return most;
}

int Partitioning::rank_at(std::size_t vector, Place place) const {
    return is_data_first ? place.expert_rank * packing.parts(vector) + place.part
                         : place.part * expert_ranks(vector) + place.expert_rank;
}

Partitioning::Place Partitioning::place_of(std::size_t vector, int rank, bool has_data_first) const {
    if (has_data_first) return {rank / packing.parts(vector), rank % packing.parts(vector)};
    return {rank % expert_ranks(vector), rank / expert_ranks(vector)};
}

std::string Partitioning::name_on(const Packing::Slot& slot, int expert_rank) const {
    const auto name = expert_rank > 0 ? ExpertName::of(slot.name) : std::nullopt;
    if (!name) return slot.name;
    return name->numbered(experts.at(name->layer) / expert_ranks(slot.vector) * expert_rank + name->number);
}

std::vector<SavedAxis> mesh_of(int ranks, int expert_ranks, bool is_data_first) {
    if (expert_ranks == 1) return {{"dp", ranks, 1}};
    return {{"dp", ranks, 1}, {"ep", expert_ranks, is_data_first ? ranks / expert_ranks : 1}};
}

ValueRef config_of(const RankFile& model) {
    const ValueRef config = optional_member(model.root(), "ds_config");
    return config.is(ValueKind::dict) ? config : ValueRef();
}

bool is_true(ValueRef flag) {
    return flag.is(ValueKind::boolean) && flag.as_boolean();
}

}  // namespace shardwright::deepspeed
