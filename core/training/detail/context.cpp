#include "core/training/detail/context.h"

#include <cstdio>

#include "core/base/text.h"

namespace shardwright::training::detail {

Log log_of_rank(Log log, int rank) {
    if (!log) log = [](const std::string& text) { fmt::print(stderr, "shardwright: {}\n", printable(text)); };
    return [rank, log = std::move(log), said = std::set<std::string>()](const std::string& text) mutable {
        if (rank == 0 && said.insert(text).second) log(text);
    };
}

}  // namespace shardwright::training::detail
