#include "app/worker/tasks.h"

#include <array>

#include "app/operations/ranks/trip_order.h"
#include "app/worker/round_trip/halves.h"
#include "core/base/error.h"

namespace shardwright::worker {
namespace {

struct Row {
    std::string_view name;
    Task run;
};

constexpr std::array tasks{
    Row{operations::save_task, save_half},
    Row{operations::load_task, load_half},
};

}  // namespace

Task task_named(std::string_view name) {
    for (const Row& row : tasks) {
        if (row.name == name) return row.run;
    }
    throw Error(ErrorKind::unsupported, "shardwright-worker has no task '{}'. Is it of another version?", name);
}

}  // namespace shardwright::worker
