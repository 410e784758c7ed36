#include "converters/formats/deepspeed/partition.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"

namespace shardwright::deepspeed {
namespace {

int stage_in(ValueRef wrapper) {
    ValueRef stage = optional_member(wrapper, "zero_stage");
    // The separate BF16 optimizer records no stage, and partitions as stage 1 does.
    if (!stage) return 1;
    // An enum is pickled as a call with its number.
    if (stage.is(ValueKind::object)) stage = stage.part(ObjectPart::arguments)[0];
    if (stage.as_integer() < 1 || stage.as_integer() > 3) {
        throw Error(ErrorKind::unsupported, "its ZeRO stage is {}, and only 1, 2 and 3 are known", stage.as_integer());
    }
    return static_cast<int>(stage.as_integer());
}

}  // namespace

Partition::Partition(RankFile saved) : file(std::move(saved)) {
    in_context(file.source()->label(), [&] {
        wrapper = member(file.root(), "optimizer_state_dict");
        stage = stage_in(wrapper);
        const char* key = stage == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups";
        const ValueRef vectors = member(wrapper, key);
        for (std::size_t i = 0; i < vectors.size(); ++i) {
            weights.push_back(file.tensor({fmt::format("{}.{}", key, i), {}}, vectors[i]));
        }
        read_parts();
        read_wrapped_optimizer();
    });
}

void Partition::read_parts() {
    if (optional_member(wrapper, "ds_zero_partition_groups")) {
        throw Error(ErrorKind::unsupported, "it holds the experts of AutoEP, and such files are not merged");
    }
    const ValueRef saved = member(wrapper, "partition_count");
    Dims counts = integers_in(saved);
    const auto is_possible = [](std::int64_t count) { return count >= 1 && count <= max_ranks; };
    const bool is_even = !counts.empty() && std::ranges::count(counts, counts[0]) == std::ssize(counts);
    if (counts.empty() || !std::ranges::all_of(counts, is_possible) ||
        (!is_even && (stage == 3 || counts.size() != weights.size()))) {
        throw Error(ErrorKind::damaged, "its 'partition_count' is {}", describe(saved));
    }
    rank_count = static_cast<int>(std::ranges::max(counts));
    counts.resize(weights.size(), rank_count);
    for (const std::int64_t count : counts) parts.push_back(static_cast<int>(count));
}

std::vector<Dims> Partition::gaps() const {
    const ValueRef saved = optional_member(wrapper, "param_alignment_paddings");
    std::vector<Dims> each;
    // One too many is enough to tell that they do not match.
    for (std::size_t i = 0; saved && i < saved.size() && i <= weights.size(); ++i) {
        each.push_back(integers_in(saved[i]));
    }
    return each;
}

std::string Partition::part_fingerprint(std::size_t vector) const {
    std::string fingerprint;
    for (const char* key : {"param_slice_mappings", "group_paddings"}) {
        const ValueRef saved = optional_member(wrapper, key);
        if (saved.is(ValueKind::list) && vector < saved.size()) fingerprint += file.fingerprint(saved[vector]);
    }
    return fingerprint;
}

void Partition::read_wrapped_optimizer() {
    wrapped = optional_member(wrapper, stage == 3 ? "optimizer_state_dict" : "base_optimizer_state");
    // With `elastic_checkpoint` it is only the list of the groups' states.
    if (wrapped.is(ValueKind::list) && wrapped.size() == weights.size()) {
        for (std::size_t i = 0; i < wrapped.size(); ++i) states.push_back(wrapped[i].plain());
        return;
    }
    const ValueRef state = optional_member(wrapped, "state");
    const ValueRef saved_groups = optional_member(wrapped, "param_groups");
    if (!state || !saved_groups) return;
    std::map<std::int64_t, ValueRef> by_number;
    for (std::size_t i = 0; i < state.size(); ++i) by_number[state.key(i).as_integer()] = state[i].plain();
    // The wrapped optimizer takes the vectors for its parameters.
    for (std::size_t group = 0; group < saved_groups.size(); ++group) {
        const ValueRef numbers = member(saved_groups[group], "params");
        for (std::size_t i = 0; i < numbers.size() && states.size() <= weights.size(); ++i) {
            states.push_back(by_number[numbers[i].as_integer()]);
            groups.push_back(group);
        }
    }
    if (states.size() == weights.size()) return;
    states.clear();
    groups.clear();
}

/// Optimizers count their steps either with the state or with the group.
std::string Partition::step_fingerprint() const {
    if (states.empty()) return "";
    const ValueRef group = groups.empty() ? ValueRef() : member(wrapped, "param_groups")[groups.front()];
    return file.fingerprint(states.front().find("step")) + file.fingerprint(optional_member(group, "step")) +
           file.fingerprint(wrapper.find("base_optimizer_state_step"));
}

void Partition::require_same_save_as(const Partition& other) const {
    const auto differs = [&](std::string_view what) {
        return Error(ErrorKind::damaged, "its {} is not that of rank {}. Are the files from different saves?", what,
                     other.file.rank());
    };
    if (stage != other.stage) throw differs("ZeRO stage");
    if (rank_count != other.rank_count) throw differs("number of ranks");
    if (!std::ranges::equal(weights, other.weights, {}, &Tensor::dtype, &Tensor::dtype)) {
        throw differs("list of master weights");
    }
    if (parts != other.parts) throw differs("number of expert-parallel ranks");
    if (states.size() != other.states.size()) throw differs("optimizer");
    if (step_fingerprint() != other.step_fingerprint()) throw differs("optimizer's step");
}

bool describes_partition(std::string_view key) {
    static constexpr auto keys = std::to_array<std::string_view>(
        {"zero_stage", "partition_count", "fp32_flat_groups", "single_partition_of_fp32_groups", "optimizer_state_dict",
         "base_optimizer_state", "group_paddings", "param_alignment_paddings", "param_slice_mappings", "ds_version"});
    return std::ranges::find(keys, key) != keys.end();
}

}  // namespace shardwright::deepspeed
