#pragma once

#include "converters/api/round_trip.h"
#include "core/base/json.h"

namespace shardwright::launch {

/// Round trips to run one after another. docs/ranks.md gives the JSON form.
struct TripSuite {
    std::vector<api::RoundTrip> trips;
    std::string synthetic = {};  ///< The size of the state where none is given.

    /// Errors name `label`.
    [[nodiscard]] static TripSuite parse(std::string_view json, std::string_view label);
    /// `name` is a file, or "builtin".
    [[nodiscard]] static TripSuite named(const std::string& name);
};

inline constexpr std::string_view built_in_suite = "builtin";

/// Throws what is wrong with `trip`, whatever state it is given.
void require_valid(const api::RoundTrip& trip);

/// The format of its saves. Empty if the library is to choose.
[[nodiscard]] std::string format_of(const api::RoundTrip& trip);

/// "tp=2,pp=4 to tp=4,pp=2 (dcp, async)"
[[nodiscard]] std::string describe(const api::RoundTrip& trip);

/// As one run of a suite.
[[nodiscard]] Json json_of(const api::RoundTrip& trip);
[[nodiscard]] api::RoundTrip trip_from_json(const Json& run);

}  // namespace shardwright::launch
