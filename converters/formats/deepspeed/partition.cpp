#include "converters/formats/deepspeed/partition.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"

namespace shardwright::deepspeed {
namespace {

constexpr std::int64_t max_ranks = 100'000;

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

int rank_count_in(ValueRef wrapper) {
    const ValueRef saved = member(wrapper, "partition_count");
    const Dims counts = [&] {
        if (!saved.has_members()) return Dims{saved.as_integer()};
        Dims each;
        for (std::size_t i = 0; i < saved.size(); ++i) each.push_back(saved[i].as_integer());
        return each;
    }();
    if (counts.empty() || counts[0] < 1 || counts[0] > max_ranks) {
        throw Error(ErrorKind::damaged, "its 'partition_count' is {}", describe(saved));
    }
    if (std::ranges::count(counts, counts[0]) != std::ssize(counts) ||
        optional_member(wrapper, "ds_zero_partition_groups")) {
        throw Error(ErrorKind::unsupported,
                    "its groups are cut over different ranks, as those of a mixture of experts (MoE) are, and such "
                    "files are not merged");
    }
    return static_cast<int>(counts[0]);
}

}  // namespace

Partition::Partition(RankFile saved) : file(std::move(saved)) {
    in_context(file.source()->label(), [&] {
        wrapper = member(file.root(), "optimizer_state_dict");
        stage = stage_in(wrapper);
        rank_count = rank_count_in(wrapper);
        const char* key = stage == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups";
        const ValueRef vectors = member(wrapper, key);
        for (std::size_t i = 0; i < vectors.size(); ++i) {
            weights.push_back(file.tensor({fmt::format("{}.{}", key, i), {}}, vectors[i]));
        }
        read_wrapped_optimizer();
    });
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
