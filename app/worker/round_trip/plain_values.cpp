#include "app/worker/round_trip/plain_values.h"

#include <algorithm>

#include "converters/formats/contents.h"
#include "converters/model/layout/bound_state.h"
#include "core/analysis/compare_values.h"
#include "core/base/error.h"

namespace shardwright::worker {
namespace {

constexpr std::string_view values_key = "plain_values";

bool is_plain(const NamedValue& leaf) {
    using enum ValueKind;
    return std::ranges::count(std::array{boolean, integer, real, text}, leaf.value.kind()) > 0;
}

}  // namespace

PlainValues::PlainValues(const launch::TripOrder& order, const Checkpoint& model) {
    if (!holds_values(order.trip.format)) return;
    for (const Item& item : model.items) {
        if (item.is_foreign_tensor || layout_dependence_of(item.name) != LayoutDependence::none) continue;
        std::ranges::copy_if(values_of(item), std::back_inserter(wanted_), is_plain);
    }
    forget();
}

training::State PlainValues::beside(training::State tensors) {
    if (!wanted_.empty()) tensors[values_key] = this;
    return tensors;
}

void PlainValues::forget() {
    held_.assign(wanted_.size(), Value());
}

void PlainValues::restore() {
    std::ranges::transform(wanted_, held_.begin(), &NamedValue::value);
}

std::vector<Finding> PlainValues::differences(int rank) const {
    std::vector<Finding> findings;
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
        const auto& [name, value] = wanted_[i];
        if (held_[i] && compare_values(name, value, held_[i], std::nullopt).is_equal) continue;
        findings.push_back({fmt::format("rank {} loaded {} for '{}', which is {}", rank,
                                        held_[i] ? describe(held_[i]) : "nothing", name, describe(value)),
                            name, "", rank});
    }
    return findings;
}

training::State PlainValues::state_dict() {
    training::State state;
    for (std::size_t i = 0; i < wanted_.size(); ++i) state[wanted_[i].name] = held_[i];
    return state;
}

void PlainValues::load_state_dict(const training::State& state) {
    for (std::size_t i = 0; i < wanted_.size(); ++i) held_[i] = state.at(wanted_[i].name).value();
}

}  // namespace shardwright::worker
