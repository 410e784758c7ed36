#pragma once

#include "core/layout/plan.h"

namespace shardwright::orbax {

/// A plan, with the content of those of its files that hold no elements.
struct PlannedTree {
    Plan plan;
    /// By the file's place in the plan, in the order in which they are to be written.
    std::vector<std::pair<std::size_t, std::string>> contents;
    /// Unix time.
    std::int64_t nanoseconds = 0;

    void add_file(std::string name, std::string content) {
        plan.files.push_back({std::move(name), std::ssize(content)});
        contents.emplace_back(plan.files.size() - 1, std::move(content));
    }
};

}  // namespace shardwright::orbax
