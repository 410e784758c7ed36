#include "app/launch/job_order.h"

#include <algorithm>

#include "app/launch/process.h"
#include "app/launch/round_trip/request.h"
#include "converters/api/options.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/layout/mesh.h"

namespace shardwright::launch {
namespace {

constexpr int usual_batch_threads = 8;
/// A busy shared file system still gives this much.
constexpr std::int64_t slow_bytes_per_minute = 6'000'000'000;
constexpr std::int64_t spare_minutes = 15;
/// For the program and a GPU's driver, and for each tensor and shard in the index and the plan.
constexpr std::int64_t spare_memory = 2 * gibibyte;
constexpr std::int64_t memory_per_index_entry = 2 * kibibyte;
constexpr const char* usual_rank_memory = "4GiB";

/// What a script asks of Slurm.
struct Allocation {
    int tasks = 1;
    bool is_on_one_node = true;
    std::int64_t moved_bytes = 0;
    std::int64_t state_bytes = 0;  ///< What each task holds beside its buffers.
};

std::string working_folder() {
    std::error_code failure;
    const std::filesystem::path folder = std::filesystem::current_path(failure);
    return failure ? "/" : folder.string();
}

/// Slurm chooses the machines.
void launch_through_slurm(api::LaunchOptions& launch) {
    launch.host_file.clear();
    if (trim(launch.launcher).empty()) launch.launcher = "srun";
}

/// No path stands in an #SBATCH line, since Slurm has its own rules of quoting there.
std::string sbatch_script(std::string_view line, const JobMeans& means, const Allocation& allocation) {
    api::Arguments general = means.general;
    EngineOptions engine;
    bool needs_gpu = false;
    for (api::Argument& argument : general) {
        if (argument.option != "device") {
            set(api::options_of(engine), argument);
        } else if (argument.value.starts_with("cuda")) {
            needs_gpu = true;
            argument.value = "cuda";  // Slurm numbers the GPUs anew.
        }
    }
    const int threads = engine.threads > 0 ? engine.threads : usual_batch_threads;
    const auto entries = static_cast<std::int64_t>(means.source.tensors + means.source.shards);
    const std::int64_t process_memory = spare_memory + engine.memory + entries * memory_per_index_entry;
    // The command itself runs beside its ranks, and may be alone with one of them on its node.
    const std::int64_t task_memory = process_memory * (allocation.tasks > 1 ? 2 : 1) + allocation.state_bytes;
    const std::int64_t minutes = spare_minutes + allocation.moved_bytes / slow_bytes_per_minute;

    std::string script = fmt::format("#!/bin/bash\n#SBATCH --job-name=shardwright-{}\n", split(line, ' ').at(1));
    if (allocation.is_on_one_node) script += "#SBATCH --nodes=1\n";
    script += fmt::format("#SBATCH --ntasks={}\n#SBATCH --cpus-per-task={}\n#SBATCH --mem-per-cpu={}M\n",
                          allocation.tasks, threads, divide_up(task_memory, threads * mebibyte));
    if (needs_gpu) script += "#SBATCH --gpus-per-task=1\n";
    script += fmt::format("#SBATCH --time={:02}:{:02}:00\n", minutes / 60, minutes % 60);
    script += "# Add your account and partition. The time allows for storage that moves only 100 MB/s.\n";
    script += "set -euo pipefail\n\n";
    if (allocation.tasks > 1) script += fmt::format("export SRUN_CPUS_PER_TASK={}\n", threads);
    return script + fmt::format("cd {}\nexec {}{}{}\n", shell_quote(working_folder()),
                                shell_quote(sibling_program("shardwright").string()), after_program(line),
                                api::shell_words(general));
}

/// `output` is `request` itself, or the part of it that says what to write.
template <typename Request>
JobOrder writing_order(const Request& request, api::ConvertRequest& output, const JobMeans& means) {
    const Allocation allocation{.tasks = std::max(output.ranks, 1),
                                .is_on_one_node = output.ranks <= 1,
                                .moved_bytes = means.source.bytes * (output.verify ? 4 : 2)};
    const api::LaunchOptions here = output.launch;
    const auto command = [&] {
        output.launch = here;
        std::string line = api::command_line(request) + api::shell_words(means.general);
        launch_through_slurm(output.launch);
        return JobCommand{std::move(line), sbatch_script(api::command_line(request), means, allocation)};
    };
    JobOrder order{.working_folder = working_folder(), .target = output.target.string(), .command = command()};
    output.force = false;
    order.repetition = command();
    return order;
}

}  // namespace

JobOrder job_order(const api::ConvertRequest& request, const JobMeans& means) {
    api::ConvertRequest copy = request;
    return writing_order(copy, copy, means);
}

JobOrder job_order(const api::MergeRequest& request, const JobMeans& means) {
    api::MergeRequest copy = request;
    return writing_order(copy, copy.output, means);
}

JobOrder job_order(const api::ValidateRequest& request, const JobMeans& means) {
    api::ValidateRequest batch = request;
    Allocation allocation{.moved_bytes = request.quick ? 0 : means.source.bytes * (request.against.empty() ? 1 : 2)};
    if (api::RoundTripRequest& trips = batch.round_trips; trips.is_wanted()) {
        const TripSuite suite = suite_of(trips);
        const std::int64_t bytes = trips.synthetic.empty() ? means.source.bytes : parse_bytes(trips.synthetic);
        for (const api::RoundTrip& trip : suite.trips) {
            allocation.tasks =
                std::max({allocation.tasks, Mesh::parse(trip.save_as).ranks(), Mesh::parse(trip.load_as).ranks()});
            allocation.moved_bytes += 4 * bytes;  // Read, saved, loaded, and read again to compare.
        }
        // By itself a rank goes by its machine's free memory, which is more than Slurm grants.
        if (trips.rank_memory.empty()) trips.rank_memory = usual_rank_memory;
        allocation.state_bytes = 2 * parse_bytes(trips.rank_memory);  // The state, and its staged copy.
        allocation.is_on_one_node = trips.scratch.empty();            // The temporary folder is not shared.
        launch_through_slurm(trips.launch);
    }
    const JobCommand command{api::command_line(request) + api::shell_words(means.general),
                             sbatch_script(api::command_line(batch), means, allocation)};
    return {.working_folder = working_folder(), .command = command, .repetition = command};
}

std::string_view after_program(std::string_view line) {
    return line.substr(std::min(line.find(' '), line.size()));
}

}  // namespace shardwright::launch
