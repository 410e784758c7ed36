#pragma once

#include "converters/api/stats.h"

namespace shardwright::cli {

[[nodiscard]] inline std::string json_or_null(const std::optional<std::int64_t>& number) {
    return number ? std::to_string(*number) : "null";
}

void print_json(const api::StatsResult& result, bool by_shard);
/// Without `all`, only the first few outliers, and odd shards of a tensor, are named.
void print_text(const api::StatsResult& result, bool by_shard, bool all);

void print_json(const api::History& history);
/// Without `all`, only the last steps have columns, or those up to the first that is not finite.
void print_text(const api::History& history, bool all);

}  // namespace shardwright::cli
