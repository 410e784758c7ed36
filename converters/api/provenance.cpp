#include "converters/api/provenance.h"

#include <unordered_set>

namespace shardwright::api {
namespace {

using Place = std::pair<const ByteSource*, std::int64_t>;

Place place_of(const Shard& shard) {
    return {shard.file.get(), shard.offset};
}

/// Finds the tensors that a format renamed, which keep their sources, or stacked, which keep their shards.
class NewNames {
public:
    void add(const Tensor& tensor) {
        by_source_.try_emplace(tensor.source.get(), tensor.name);
        for (const Shard& shard : tensor.source->shards()) by_place_.try_emplace(place_of(shard), tensor.name);
    }

    /// Empty if there is none.
    [[nodiscard]] std::string_view of(const TensorSource& source) const {
        if (by_source_.contains(&source)) return by_source_.at(&source);
        if (source.shards().empty()) return {};
        const auto found = by_place_.find(place_of(source.shards().front()));
        return found == by_place_.end() ? std::string_view() : found->second;
    }

private:
    std::unordered_map<const TensorSource*, std::string_view> by_source_;
    std::map<Place, std::string_view> by_place_;
};

std::unordered_map<std::string_view, std::string_view> reasons_by_name(std::span<const Omission> omissions) {
    std::unordered_map<std::string_view, std::string_view> reasons;
    for (const Omission& omission : omissions) {
        for (const std::string& name : omission.names) reasons.try_emplace(name, omission.reason);
    }
    return reasons;
}

}  // namespace

Provenance::Provenance(const Checkpoint& opened) {
    names_.reserve(opened.tensors.size());
    for (const Tensor& tensor : opened.tensors) {
        names_.push_back(tensor.name);
        if (!tensor.quantized_with.empty()) partners_[tensor.name] = tensor.quantized_with;
    }
}

void Provenance::hand_over(const Checkpoint& checkpoint) {
    for (const Tensor& tensor : checkpoint.tensors) handed_over_[tensor.name] = tensor.source;
}

std::vector<TensorOutcome> Provenance::outcomes(const Checkpoint& written, std::span<const Omission> omissions) const {
    const auto reasons = reasons_by_name(omissions);
    std::unordered_set<std::string_view> names;
    NewNames new_names;
    for (const Tensor& tensor : written.tensors) {
        names.insert(tensor.name);
        if (!handed_over_.contains(tensor.name)) new_names.add(tensor);
    }

    const auto follow = [&](const std::string& name, TensorOutcome& outcome) {
        if (!lineage_.contains(name)) return;
        for (const std::string& later : lineage_.at(name)) {
            if (names.contains(later)) {
                outcome.targets.push_back(later);
            } else if (reasons.contains(later)) {
                outcome.reason = reasons.at(later);
            } else if (handed_over_.contains(later) && !new_names.of(*handed_over_.at(later)).empty()) {
                outcome.targets.emplace_back(new_names.of(*handed_over_.at(later)));
            }
        }
    };
    std::vector<TensorOutcome> outcomes;
    outcomes.reserve(names_.size());
    for (const std::string& name : names_) {
        TensorOutcome& outcome =
            outcomes.emplace_back(TensorOutcome{name, {}, "not a tensor of its own in the target"});
        if (reasons.contains(name)) outcome.reason = reasons.at(name);
        follow(name, outcome);
        // Scales that were multiplied into their weight are where that is.
        if (outcome.targets.empty() && partners_.contains(name)) follow(partners_.at(name), outcome);
        if (!outcome.targets.empty()) outcome.reason.clear();
    }
    return outcomes;
}

}  // namespace shardwright::api
