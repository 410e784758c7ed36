#pragma once

#include "core/checkpoint/value_graph.h"

namespace shardwright {

/// Adds the integer that `decimal` spells, which may be beyond 64 bits. Throws if it spells none.
[[nodiscard]] ValueGraph::Id add_decimal_integer(ValueGraph& graph, std::string_view decimal);

[[nodiscard]] inline ValueGraph::Id add_unsigned_integer(ValueGraph& graph, std::uint64_t value) {
    const auto as_signed = static_cast<std::int64_t>(value);
    return as_signed >= 0 ? graph.add_integer(as_signed) : add_decimal_integer(graph, std::to_string(value));
}

}  // namespace shardwright
