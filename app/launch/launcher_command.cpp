#include "app/launch/launcher_command.h"

#include <algorithm>
#include <cctype>

#include "core/base/text.h"

namespace shardwright::launch {
namespace {

constexpr std::string_view placeholder = "{ranks}";

bool is_count_option(std::string_view word) {
    const std::string_view name = word.substr(0, word.find('='));
    const bool is_short = word.size() > 2 && word.starts_with("-n") && parse_integer(word.substr(2)).has_value();
    return is_short || name == "-n" || name == "-np" || name == "--np" || name == "--n" || name == "--ntasks";
}

/// `-n` is what the MPI standard gives mpiexec, and srun, aprun and flux have it too.
std::string with_count(std::string launcher, int ranks) {
    if (launcher.find(placeholder) == std::string::npos) {
        return std::ranges::any_of(split(launcher, ' '), is_count_option) ? launcher
                                                                          : fmt::format("{} -n {}", launcher, ranks);
    }
    for (std::size_t at = 0; (at = launcher.find(placeholder)) != std::string::npos;) {
        launcher.replace(at, placeholder.size(), std::to_string(ranks));
    }
    return launcher;
}

/// Open MPI's settings are given as variables, so that the user's own count first and another MPI ignores them.
std::vector<std::string> open_mpi_settings(bool is_one_machine) {
    std::vector<std::string> settings{
        "OMPI_ALLOW_RUN_AS_ROOT=1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
        "OMPI_MCA_hwloc_base_binding_policy=none",  // A rank has several threads.
        "OMPI_MCA_odls_base_sigkill_timeout=0",
    };
    if (!is_one_machine) return settings;
    // More ranks than cores, over shared memory and loopback alone, also inside a scheduler's allocation.
    settings.insert(settings.end(), {
                                        "OMPI_MCA_rmaps_base_oversubscribe=1",
                                        "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
                                        "OMPI_MCA_mpi_yield_when_idle=1",
                                        "OMPI_MCA_plm=isolated",
                                        "OMPI_MCA_ras=^slurm,tm,lsf,gridengine",
                                        "OMPI_MCA_pml=ob1",
                                        "OMPI_MCA_btl=self,vader",
                                        "OMPI_MCA_btl_vader_single_copy_mechanism=none",
                                        "OMPI_MCA_oob_tcp_if_include=lo",
                                    });
    return settings;
}

}  // namespace

Command launcher_command(const api::LaunchOptions& options, int ranks) {
    const std::string own(trim(options.launcher));
    std::string line = with_count(own.empty() ? "exec mpirun" : own, ranks);
    if (!options.host_file.empty()) line += " -hostfile " + shell_quote(options.host_file.string());
    Command command{{"/bin/sh", "-c", line + " \"$@\"", "launcher"}};
    if (own.empty()) command.defaults = open_mpi_settings(options.host_file.empty());
    return command;
}

}  // namespace shardwright::launch
