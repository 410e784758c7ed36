#pragma once

#include "converters/api/diff.h"

namespace shardwright::cli {

struct DiffStyle {
    bool all = false;     ///< Neither fold nor shorten.
    bool shards = false;  ///< A line for each shard that holds differences.
};

void print_json(const api::DiffReport& report, const api::DiffSides& sides);
void print_text(const Diff& diff, const api::DiffSides& sides, const DiffStyle& style);

}  // namespace shardwright::cli
