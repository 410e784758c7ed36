#pragma once

#include "app/launch/round_trip/job.h"
#include "core/checkpoint/listing.h"
#include "core/training/state.h"

namespace shardwright::worker {

/// The numbers, truth values and texts of a model, which go along with its first group of tensors. They give and take
/// their own state, as a trainer's scheduler does.
class PlainValues final : public training::Stateful {
public:
    PlainValues(const launch::TripOrder& order, const Checkpoint& model);

    [[nodiscard]] std::size_t size() const { return wanted_.size(); }
    /// `tensors` with these beside them.
    [[nodiscard]] training::State beside(training::State tensors);

    void forget();
    void restore();
    [[nodiscard]] std::vector<Finding> differences(int rank) const;

    [[nodiscard]] training::State state_dict() override;
    void load_state_dict(const training::State& state) override;

private:
    std::vector<NamedValue> wanted_;
    std::vector<Value> held_;
};

}  // namespace shardwright::worker
