#include "app/cli/launch_options.h"

namespace shardwright::cli {

void declare_launch_options(const Options& options, api::LaunchOptions& launch) {
    options.option("--launcher", "COMMAND", launch.launcher, "What starts the ranks, as 'srun -N4' (default: mpirun)");
    options.option("--hostfile", "FILE", launch.host_file, "The machines for mpirun");
    const auto set_timeout = [&launch](const std::string& text) {
        launch.timeout_seconds = number_from("--timeout", text);
    };
    options.option("--timeout", "SECONDS", set_timeout, "How long a rank may make no progress (default: 1800)");
}

}  // namespace shardwright::cli
