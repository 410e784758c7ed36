#include "converters/formats/deepspeed/rank_states.h"

#include <algorithm>

#include "converters/formats/deepspeed/experts.h"
#include "converters/formats/torch/saved_array.h"
#include "core/base/checked.h"

namespace shardwright::deepspeed {
namespace {

constexpr std::size_t max_scheduler_depth = 8;

bool names_an_expert(ValueRef shapes) {
    return std::ranges::any_of(parameters_in(shapes),
                               [](const Parameter& one) { return ExpertName::of(one.name).has_value(); });
}

std::string entry_name(const std::string& parameter, std::string_view key) {
    return key.empty() ? parameter : fmt::format("optimizer.state.{}.{}", parameter, key);
}

}  // namespace

RankStates::RankStates(const Checkpoint& checkpoint)
    : checkpoint_(checkpoint),
      run_(checkpoint),
      target_(repartition(run_, checkpoint.mesh)),
      is_bf16_optimizer_(!optional_member(run_.first().wrapper, "zero_stage")) {
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) numbers_.emplace(checkpoint.tensors[i].name, i);
}

std::size_t RankStates::number_of(const std::string& name) const {
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) throw changed_entry(name);
    return found->second;
}

void RankStates::model_states(RankArchive& out, const RankFile& saved, int rank) const {
    RankArchive::Changes changes{{"param_shapes", [&] { param_shapes(out); }},
                                 {"dp_world_size", [&] { out.pickler().integer(ranks()); }}};
    const ValueRef frozen = optional_member(saved.root(), "frozen_param_shapes");
    if (frozen && run_.first().stage == 3) {
        changes["frozen_param_fragments"] = [&] { frozen_fragments(out, saved, rank); };
    } else if (frozen && names_an_expert(frozen)) {
        // They are of rank 0's experts, and every rank would load them over its own. The other files have them all.
        changes["frozen_param_fragments"] = changes["frozen_param_shapes"] = [&] { out.pickler().none(); };
    }
    if (target_.is_regrouped) {
        changes["lr_scheduler"] = [&] { regrouped_schedule(out, saved.root().find("lr_scheduler"), 0); };
    }
    out.dict_like(saved.root(), changes);
}

/// PyTorch's schedulers keep lists with a member for each group, such as `base_lrs`, and may hold further schedulers.
void RankStates::regrouped_schedule(RankArchive& out, ValueRef state, std::size_t depth) const {
    if (!state.is(ValueKind::dict) || depth > max_scheduler_depth) return out.pickler().value(state);
    RankArchive::Changes changes;
    for (std::size_t i = 0; i < state.size(); ++i) {
        const ValueRef list = state[i];
        if (!state.key(i).is(ValueKind::text) || !list.is(ValueKind::list)) continue;
        const std::string_view key = state.key(i).as_string();
        const bool is_of_groups = key.find("lr") != std::string_view::npos || key.ends_with("momentums");
        if (key == "_schedulers") {
            changes[key] = [&, list] {
                out.list(list.size(), [&](std::size_t k) { regrouped_schedule(out, list[k], depth + 1); });
            };
        } else if (is_of_groups && list.size() == run_.first().weights.size()) {
            changes[key] = [&, list] {
                out.list(target_.origins.size(), [&](std::size_t k) { out.pickler().value(list[target_.origins[k]]); });
            };
        }
    }
    out.dict_like(state, changes);
}

void RankStates::param_shapes(RankArchive& out) const {
    const Packing& packing = target_.partitioning.packing;
    pickle::Pickler& pickler = out.pickler();
    out.list(packing.vector_count(), [&](std::size_t vector) {
        pickler.dict([&] {
            for (const Packing::Slot& slot : packing.slots_in(vector)) {
                pickler.text(slot.name);
                pickler.call("torch", "Size", [&] { pickler.tuple_of(slot.shape); });
            }
        });
    });
}

void RankStates::frozen_fragments(RankArchive& out, const RankFile& saved, int rank) const {
    const ValueRef fragments = member(saved.root(), "frozen_param_fragments");
    const std::vector<Parameter> frozen = parameters_in(member(saved.root(), "frozen_param_shapes"));
    RankArchive::Changes changes;
    for (const Parameter& parameter : frozen) {
        // A parameter that ZeRO does not manage is whole on every rank.
        const auto held = torch::saved_array(run_.in_module(parameter.name));
        if (held && held->shape == parameter.shape) continue;
        changes[parameter.name] = [&] {
            const std::size_t tensor = number_of(parameter.name);
            const std::int64_t length = divide_up(volume(parameter.shape), ranks());
            const Packing packing = Packing::by_parameter({&parameter, 1}, {length}, ranks());
            out.tensor(checkpoint_.tensors[tensor].dtype, {length},
                       {{tensor, packing.run_of(packing.all_slots().front(), rank)}});
        };
    }
    out.dict_like(fragments, changes);
}

void RankStates::optim_states(RankArchive& out, int rank) const {
    const Packing& packing = target_.partitioning.packing;
    pickle::Pickler& pickler = out.pickler();
    const auto for_each_vector = [&](std::function<void(std::size_t)> element) {
        return [&out, &packing, element = std::move(element)] { out.list(packing.vector_count(), element); };
    };
    const auto weights =
        for_each_vector([&](std::size_t vector) { flat_part(out, vector, rank, "", !is_bf16_optimizer_); });
    const auto parts = for_each_vector([&](std::size_t vector) { pickler.integer(packing.parts(vector)); });
    const auto gaps = for_each_vector([&](std::size_t vector) {
        const Dims& own = target_.gaps.at(vector);
        out.list(own.size(), [&](std::size_t i) { pickler.integer(own[i]); });
    });
    const bool is_stage_3 = run_.first().stage == 3;
    const RankArchive::Changes changes{
        {"partition_count", [&] { is_stage_3 ? pickler.integer(ranks()) : parts(); }},
        {is_stage_3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups", weights},
        {is_stage_3 ? "optimizer_state_dict" : "base_optimizer_state", [&] { wrapped_optimizer(out, rank); }},
        {"group_paddings", for_each_vector([&](std::size_t vector) { pickler.integer(padding(vector, rank)); })},
        {"param_alignment_paddings", [&] { target_.gaps.empty() ? pickler.none() : gaps(); }},
        {"param_slice_mappings", for_each_vector([&](std::size_t vector) { slice_mapping(out, vector, rank); })},
    };
    out.dict_like(run_.first().file.root(),
                  {{"optimizer_state_dict", [&] { out.dict_like(run_.first().wrapper, changes); }}});
}

std::int64_t RankStates::padding(std::size_t vector, int rank) const {
    const Packing& packing = target_.partitioning.packing;
    const auto padding_of = [&](int part) { return packing.length(vector) - packing.lean_length(vector, part); };
    const int own = target_.partitioning.place_of(vector, rank).part;
    if (!is_bf16_optimizer_) return padding_of(own);
    // That one puts all of a group's padding down to its last rank.
    std::int64_t all = 0;
    for (int part = 0; own + 1 == packing.parts(vector) && part <= own; ++part) all += padding_of(part);
    return all;
}

void RankStates::slice_mapping(RankArchive& out, std::size_t vector, int rank) const {
    const Packing& packing = target_.partitioning.packing;
    pickle::Pickler& pickler = out.pickler();
    const auto address = [&](const Packing::Run& run) {
        pickler.dict([&] {
            pickler.shared_text("numel");
            pickler.integer(run.count);
            pickler.shared_text("start");
            pickler.integer(run.offset);
        });
    };
    pickler.dict([&] {
        for (const Packing::Slot& slot : packing.slots_in(vector)) {
            const Packing::Run run = packing.run_of(slot, target_.partitioning.place_of(vector, rank).part);
            if (run.count == 0) continue;
            pickler.text(slot.name);
            pickler.instance("deepspeed.utils.tensor_fragment", "fragment_address", [&] { address(run); });
        }
    });
}

void RankStates::wrapped_optimizer(RankArchive& out, int rank) const {
    const Partition& saved = run_.first();
    const std::size_t count = target_.origins.size();
    // With `elastic_checkpoint` it is only the list of the groups' states.
    if (saved.groups.empty()) return out.list(count, [&](std::size_t vector) { state(out, vector, rank, true); });
    const auto states = [&] {
        for (std::size_t vector = 0; vector < count; ++vector) {
            if (!saved.states[target_.origins[vector]]) continue;
            out.pickler().integer(static_cast<std::int64_t>(vector));
            state(out, vector, rank, false);
        }
    };
    out.dict_like(saved.wrapped,
                  {{"state", [&] { out.pickler().dict(states); }}, {"param_groups", [&] { param_groups(out); }}});
}

/// The wrapped optimizer takes the vectors for its parameters. Before stage 3, each is a group of its own.
void RankStates::param_groups(RankArchive& out) const {
    const Partition& saved = run_.first();
    const ValueRef groups = member(saved.wrapped, "param_groups");
    const std::vector<std::size_t>& origins = target_.origins;
    pickle::Pickler& pickler = out.pickler();
    if (saved.stage == 3) {
        return out.list(groups.size(), [&](std::size_t group) {
            const auto members = [&] {
                for (std::size_t vector = 0; vector < origins.size(); ++vector) {
                    if (saved.groups[origins[vector]] == group) pickler.integer(static_cast<std::int64_t>(vector));
                }
            };
            out.dict_like(groups[group].plain(), {{"params", [&] { pickler.list(members); }}});
        });
    }
    out.list(origins.size(), [&](std::size_t vector) {
        const auto members = [&] { pickler.integer(static_cast<std::int64_t>(vector)); };
        RankArchive::Changes changes{{"params", [&] { pickler.list(members); }}};
        // By its name, a group of experts finds its ranks.
        const int expert_ranks = target_.partitioning.expert_ranks(vector);
        if (expert_ranks != run_.partitioning().expert_ranks(origins[vector])) {
            changes["name"] = [&] { pickler.text(fmt::format("ep_size_{}", expert_ranks)); };
        }
        out.dict_like(run_.group_of(origins[vector]), changes);
    });
}

void RankStates::state(RankArchive& out, std::size_t vector, int rank, bool is_lean) const {
    const ValueRef saved = run_.first().states[target_.origins[vector]];
    const auto slots = target_.partitioning.packing.slots_in(vector);
    RankArchive::Changes changes;
    for (std::size_t i = 0; i < saved.size() && !slots.empty(); ++i) {
        const auto array = torch::saved_array(saved[i]);
        if (!array) continue;
        const std::string_view key = saved.key(i).as_string();
        const std::size_t first = number_of(entry_name(slots.front().name, key));
        const Tensor& example = checkpoint_.tensors[first];
        if (key != "step" && array->shape.size() == 1 && example.shape == slots.front().shape) {
            changes[key] = [&, key] { flat_part(out, vector, rank, key, is_lean); };
        } else {
            // Each vector needs a counter of its own, even if they come from one.
            changes[key] = [&out, &example, first] {
                out.tensor(example.dtype, example.shape, {{first, {0, volume(example.shape), 0}}});
            };
        }
    }
    out.dict_like(saved, changes);
}

void RankStates::flat_part(RankArchive& out, std::size_t vector, int rank, std::string_view key, bool is_lean) const {
    const Partitioning& partitioning = target_.partitioning;
    const Packing& packing = partitioning.packing;
    const Partitioning::Place place = partitioning.place_of(vector, rank);
    const std::size_t origin = target_.origins[vector];
    const auto array = torch::saved_array(run_.first().states[origin].find(key));
    const DType dtype = array ? array->dtype : run_.first().weights[origin].dtype;
    std::vector<RankArchive::Piece> pieces;
    for (const Packing::Slot& slot : packing.slots_in(vector)) {
        const Packing::Run run = packing.run_of(slot, place.part);
        if (run.count == 0) continue;
        const std::size_t number = number_of(entry_name(partitioning.name_on(slot, place.expert_rank), key));
        const Tensor& tensor = checkpoint_.tensors[number];
        if (tensor.dtype != dtype || tensor.shape != slot.shape) throw changed_entry(tensor.name);
        pieces.push_back({number, run});
    }
    out.tensor(dtype, {is_lean ? packing.lean_length(vector, place.part) : packing.length(vector)}, std::move(pieces));
}

}  // namespace shardwright::deepspeed
