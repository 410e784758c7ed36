#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/base/units.h"
#include "core/checkpoint/value_graph.h"

namespace shardwright::pickle {

inline constexpr std::int64_t max_bytes = 2 * gibibyte;

struct Unpickled {
    std::shared_ptr<ValueGraph> graph;
    Value root;
    std::size_t length = 0;  ///< Of the pickle, which other data may follow.
};

/// Parses the pickle at the start of `text` into inert values. Nothing that it names is imported or called: a class
/// is a symbol, a call is an object that records it, and a persistent id is a blob. Nothing if the text ends first.
[[nodiscard]] std::optional<Unpickled> try_unpickle(std::shared_ptr<const std::string> text);

/// As `try_unpickle`, but a pickle that is cut short is an error.
[[nodiscard]] Unpickled unpickle(std::string text);

}  // namespace shardwright::pickle
