#pragma once

#include "app/operations/diff.h"

namespace shardwright::cli {

struct DiffStyle {
    bool all = false;     ///< Neither fold nor shorten.
    bool shards = false;  ///< A line for each shard that holds differences.
};

void print_json(const operations::DiffReport& report, const operations::DiffSides& sides);
void print_text(const Diff& diff, const operations::DiffSides& sides, const DiffStyle& style);

}  // namespace shardwright::cli
