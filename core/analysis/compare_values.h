#pragma once

#include "core/analysis/diff.h"

namespace shardwright {

/// Compares two plain values in depth: objects by their whole recipes, and storages inside them by their bytes.
/// A tolerance applies to values that are numbers themselves.
[[nodiscard]] Comparison compare_values(const std::string& name, ValueRef left, ValueRef right,
                                        const std::optional<Tolerance>& tolerance);

[[nodiscard]] Compared compared_from(ValueRef value);

}  // namespace shardwright
