#pragma once

#include "converters/api/launcher.h"
#include "core/base/diagnostic.h"

namespace shardwright::api {

/// The options of `shardwright validate`.
struct ValidateRequest {
    InputRequest input;  ///< Has no path if the round trips are synthetic.
    bool quick = false;
    bool strict = false;
    std::filesystem::path against = {};
    RoundTripRequest round_trips = {};
    EngineOptions engine = {};
};

struct ValidateReport {
    std::string subject;  ///< The checkpoint's path, or a description of the synthetic state.
    std::string summary;
    bool is_ok = false;
    bool is_of_index_alone = false;
    int ranks = 1;
    std::string device = "cpu";
    std::string transport = "none";
    std::vector<Check> checks;
    std::vector<RankPhase> phases;
    double seconds = 0;
    /// What the user should know besides, such as which step of a run was taken.
    Diagnostics notices;
    /// The codes of the harms for which a check failed, which `allow` accepts.
    std::vector<std::string> harms = {};
};

/// Damage is a failed check, also where it keeps the checkpoint from opening. `on_check` gets each check as it ends.
/// Both listeners are called on the caller's thread. Round trips need a `launcher`.
[[nodiscard]] ValidateReport validate(const ValidateRequest& request, Progress& progress,
                                      const Launcher* launcher = nullptr, const CheckListener& on_check = {},
                                      const RankListener& on_event = {});

[[nodiscard]] std::string command_line(const ValidateRequest& request);

/// The report as the contents of a file.
[[nodiscard]] std::string report_as_text(const ValidateReport& report);
[[nodiscard]] std::string report_as_json(const ValidateReport& report);
[[nodiscard]] std::string report_as_junit(const ValidateReport& report);

/// Of the text, only the checks that failed or warned.
[[nodiscard]] std::string faults_as_text(const ValidateReport& report);

}  // namespace shardwright::api
