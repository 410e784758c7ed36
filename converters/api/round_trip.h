#pragma once

#include <vector>

#include "converters/api/input.h"
#include "converters/api/launch_options.h"
#include "core/analysis/check.h"

namespace shardwright::api {

/// A save in one layout and a load in another, by real ranks.
struct RoundTrip {
    std::string save_as = {};
    std::string load_as = {};
    std::string format = {};  ///< Empty for DCP.
    bool is_async = false;
    bool is_fully_parallel = false;

    /// Only a suite sets these. docs/ranks.md explains them.
    std::string name = {};
    std::string stager = {};
    bool saves_again = false;
    bool pads_vocabulary = false;
    bool expects_other_seed = false;
};

/// The format that leaves the choice to the library.
inline constexpr std::string_view default_format = "default";

/// Either one round trip, or a suite of them.
struct RoundTripRequest {
    RoundTrip trip = {};
    std::string suite = {};      ///< A file, or "builtin".
    std::string synthetic = {};  ///< A size such as "2GB", to make a state of instead of reading one.
    std::filesystem::path rules = {};
    std::filesystem::path scratch = {};  ///< Empty for the system's folder of temporary files.
    std::string device = "auto";
    LaunchOptions launch = {};
    std::string rank_memory = {};  ///< The most state that a rank holds at a time. Empty to go by the free memory.

    [[nodiscard]] bool is_wanted() const {
        return !trip.save_as.empty() || !trip.load_as.empty() || !suite.empty() || !synthetic.empty();
    }
};

/// The time that one rank spent on one phase, in seconds since the first launch.
struct RankPhase {
    int rank;
    std::string name;
    double began;
    double ended;
};

struct RoundTripReport {
    int ranks = 0;          ///< The most that any launch had.
    std::string device;     ///< "cpu", "cuda", or both with a "+" if launches differed. Empty if none ended.
    std::string transport;  ///< "nccl" if that carried parts, and else "mpi". Likewise.
    std::vector<Check> checks;
    std::vector<RankPhase> phases;
};

using CheckListener = std::function<void(const Check&)>;

}  // namespace shardwright::api
