#include "app/worker/tasks.h"

#include <array>

#include "app/launch/round_trip/job.h"
#include "app/launch/shared_conversion.h"
#include "app/worker/round_trip/halves.h"
#include "core/base/error.h"

namespace shardwright::worker {
namespace {

std::string write_share(const std::string& request, const RankContext& context) {
    context.enter_phase("write");
    return launch::write_share(request, context.ranks.rank(), context.rank_on_host, context.ranks_on_host,
                               context.progress);
}

struct Row {
    std::string_view name;
    Task run;
};

constexpr std::array tasks{
    Row{launch::save_task, save_half},
    Row{launch::load_task, load_half},
    Row{launch::share_task, write_share},
};

}  // namespace

Task task_named(std::string_view name) {
    for (const Row& row : tasks) {
        if (row.name == name) return row.run;
    }
    throw Error(ErrorKind::unsupported, "shardwright-worker has no task '{}'. Is it of another version?", name);
}

}  // namespace shardwright::worker
