#pragma once

#include "app/worker/round_trip/rank_devices.h"
#include "app/worker/round_trip/reference.h"
#include "core/training/state.h"

namespace shardwright::worker {

using Group = std::vector<std::size_t>;

/// What a layout gives one rank of a model.
class RankShare {
public:
    /// The arguments must outlive it.
    RankShare(const launch::TripOrder& order, const Checkpoint& model, const std::string& mesh, int rank);

    /// Collective. Divides `tensors` into as few groups as it takes for each rank's part of each to fit `room`.
    [[nodiscard]] std::vector<Group> divide(Group tensors, std::int64_t room, training::Communicator& ranks) const;

private:
    friend class RankShards;

    [[nodiscard]] std::int64_t bytes_of(std::size_t tensor) const;

    const launch::TripOrder& order_;
    const Checkpoint& model_;
    Checkpoint held_;  ///< The model with its padding.
    /// Whether the tensors are handed to the library as whole ones, which makes it save one file.
    bool is_whole_;
    std::vector<std::vector<Box>> boxes_;
};

/// A rank's share of a group of tensors, in memory.
class RankShards {
public:
    /// Collective. The memory starts as after `scramble`.
    RankShards(const RankShare& share, const Group& group, const RankDevices& devices);

    /// Points at the memory.
    [[nodiscard]] const training::State& state() const { return state_; }
    [[nodiscard]] bool is_whole() const { return share_.is_whole_; }

    void scramble() const;
    void copy_from(const ReferenceState& reference) const;
    /// One for each tensor that differs in any bit, with its first such element.
    [[nodiscard]] std::vector<Finding> differences_from(const ReferenceState& reference) const;

private:
    void allocate(const Device& device);
    void describe_parts(const std::vector<std::string>& places_of_ranks);
    [[nodiscard]] std::string place_of(const ReferencePart& part) const;

    const RankShare& share_;
    int rank_;
    std::vector<ReferencePart> parts_;
    Device::Buffer buffer_;
    training::Memory memory_;
    training::State state_;
};

}  // namespace shardwright::worker
