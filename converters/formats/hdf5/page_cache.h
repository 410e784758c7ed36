#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/base/units.h"

/// Decoded stretches of chunks, kept under one limit for the whole process. Any thread may call these.
namespace shardwright::hdf5 {

/// How much a dataset can count on keeping.
inline constexpr std::int64_t cache_share_bytes = 16 * mebibyte;

using Page = std::shared_ptr<const std::vector<std::byte>>;

struct PageKey {
    std::uint64_t dataset;
    std::int64_t chunk;
    std::int64_t page;

    auto operator<=>(const PageKey&) const = default;
};

/// The page of `size` bytes under `key`, which `fill` makes if need be. Threads that want the same page wait for one.
[[nodiscard]] Page cached_page(const PageKey& key, std::int64_t size,
                               const std::function<void(std::span<std::byte>)>& fill);

}  // namespace shardwright::hdf5
