#pragma once

#include <string>
#include <vector>

#include "core/storage/store.h"

namespace shardwright {

/// `Store::open_or_placeholder` of each of `names`, many at a time if the store is slow.
[[nodiscard]] std::vector<SharedSource> open_all(const Store& store, const std::vector<std::string>& names);

}  // namespace shardwright
