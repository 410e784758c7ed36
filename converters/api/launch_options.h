#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace shardwright::api {

/// How ranks are started. By default that is mpirun, on this machine.
struct LaunchOptions {
    std::string launcher = {};  ///< A command to put before the worker's, such as "srun -N4".
    std::filesystem::path host_file = {};
    double timeout_seconds = 1800;  ///< How long a rank may make no progress.
};

/// Something that a rank did or said.
struct RankEvent {
    enum class Kind : std::uint8_t { phase_began, phase_ended, output, failed };

    Kind kind;
    int rank;          ///< -1 for the launcher's own output.
    std::string text;  ///< The phase, the line, or the cause.
    double seconds;    ///< Since the launch.
};

/// Is called on the thread that launched the ranks.
using RankListener = std::function<void(const RankEvent&)>;

}  // namespace shardwright::api
