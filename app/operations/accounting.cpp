#include "app/operations/accounting.h"

#include <unordered_set>

namespace shardwright::operations {
namespace {

using Place = std::pair<const ByteSource*, std::int64_t>;

Place place_of(const Shard& shard) {
    return {shard.file.get(), shard.offset};
}

}  // namespace

Accounting::Accounting(const Checkpoint& opened) {
    names_.reserve(opened.tensors.size());
    for (const Tensor& tensor : opened.tensors) {
        names_.push_back(tensor.name);
        if (!tensor.quantized_with.empty()) partners_[tensor.name] = tensor.quantized_with;
    }
}

void Accounting::hand_over(const Checkpoint& checkpoint) {
    for (const Tensor& tensor : checkpoint.tensors) handed_over_[tensor.name] = tensor.source;
}

std::vector<TensorFate> Accounting::fates(const Checkpoint& written, std::span<const Omission> omissions) const {
    std::unordered_map<std::string_view, std::string_view> reasons;
    for (const Omission& omission : omissions) {
        for (const std::string& name : omission.names) reasons.try_emplace(name, omission.reason);
    }
    std::unordered_set<std::string_view> names;
    std::unordered_map<const TensorSource*, std::string_view> by_source;
    std::map<Place, std::string_view> new_names;
    for (const Tensor& tensor : written.tensors) {
        names.insert(tensor.name);
        if (handed_over_.contains(tensor.name)) continue;
        for (const Shard& shard : tensor.source->shards()) new_names.try_emplace(place_of(shard), tensor.name);
        by_source.try_emplace(tensor.source.get(), tensor.name);
    }
    // What the format renamed keeps its source, and what it stacked keeps its shards.
    const auto new_name_of = [&](const TensorSource& source) {
        if (by_source.contains(&source)) return by_source.at(&source);
        const auto found =
            source.shards().empty() ? new_names.end() : new_names.find(place_of(source.shards().front()));
        return found == new_names.end() ? std::string_view() : found->second;
    };

    const auto fate_of = [&](const std::string& name) {
        TensorFate fate{name};
        const auto descendants = lineage_.find(name);
        for (const std::string& later :
             descendants == lineage_.end() ? std::vector<std::string>() : descendants->second) {
            const auto source = handed_over_.find(later);
            if (names.contains(later)) {
                fate.targets.push_back(later);
            } else if (reasons.contains(later)) {
                fate.reason = reasons.at(later);
            } else if (source != handed_over_.end() && !new_name_of(*source->second).empty()) {
                fate.targets.emplace_back(new_name_of(*source->second));
            }
        }
        if (fate.targets.empty() && reasons.contains(name)) fate.reason = reasons.at(name);
        return fate;
    };
    std::vector<TensorFate> fates;
    fates.reserve(names_.size());
    for (const std::string& name : names_) {
        TensorFate& fate = fates.emplace_back(fate_of(name));
        // Scales that were multiplied into their weight are where that is.
        if (fate.targets.empty() && partners_.contains(name)) {
            fate.targets = fate_of(partners_.at(name)).targets;
        }
        if (!fate.targets.empty()) fate.reason.clear();
        if (fate.targets.empty() && fate.reason.empty()) fate.reason = "not a tensor of its own in the target";
    }
    return fates;
}

}  // namespace shardwright::operations
