#pragma once

#include "converters/api/round_trip.h"
#include "core/layout/layout.h"

/// What the two halves of a round trip, each a launch of its own, are told and answer.
namespace shardwright::launch {

inline constexpr const char* save_task = "round-trip-save";
inline constexpr const char* load_task = "round-trip-load";

/// Tensors that are in memory together, and make one checkpoint.
struct SavedGroup {
    std::string path;
    std::vector<std::size_t> tensors;  ///< Positions in the model.
};

struct TripOrder {
    api::RoundTrip trip;
    api::InputRequest source = {};
    std::int64_t synthetic_bytes = 0;  ///< If not 0, the state is made, and `source` is not used.
    std::filesystem::path rules = {};
    std::filesystem::path folder = {};  ///< Takes the saves.
    std::string device = "auto";
    std::int64_t rank_memory = 0;  ///< 0 to go by the free memory.
    EngineOptions engine = {};
    std::vector<SavedGroup> groups = {};  ///< For the load: what was saved.

    /// The index of the state.
    [[nodiscard]] Checkpoint open_model() const;
    [[nodiscard]] Layout layout(const std::string& mesh, const Checkpoint& model) const;
    /// What the format puts before each name.
    [[nodiscard]] std::string_view top_key() const;

    [[nodiscard]] std::string encode() const;
    [[nodiscard]] static TripOrder decode(std::string_view text, int ranks_on_host);
};

/// One rank's answer.
struct TripResult {
    /// Why these ranks cannot do what was asked. It says nothing about the state or the files.
    std::string refusal = {};
    std::vector<Finding> faults = {};
    /// The tensors and values that this rank has otherwise than the source.
    std::vector<Finding> differences = {};
    std::vector<SavedGroup> groups = {};  ///< From rank 0: what was saved.
    std::size_t values = 0;               ///< How many plain values went along.
    double seconds = 0;                   ///< Within the library's save or load.
    bool is_on_gpu = false;
    std::string why_not_on_gpu = {};
    std::int64_t nccl_bytes = 0;  ///< What this rank sent by NCCL.

    [[nodiscard]] std::string encode() const;
    [[nodiscard]] static TripResult decode(std::string_view text);
};

/// `model` with the shapes that `layout` gives its vocabulary, if the trip pads that. The sources are left as they are.
[[nodiscard]] Checkpoint as_held(Checkpoint model, const api::RoundTrip& trip, const Layout& layout);

}  // namespace shardwright::launch
