#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "core/base/diagnostic.h"

namespace shardwright::lora {
struct Adapter;
}

namespace shardwright::api {

/// Where an adapter was trained, as far as its place on the disk tells.
struct AdapterOrigin {
    /// The same for each save of one adapter in one run, and for no other adapter: its path without the step's folder.
    std::filesystem::path series;
    std::optional<std::int64_t> step = std::nullopt;
};

/// `adapter` is a folder or a file. It lists the few folders above it.
[[nodiscard]] AdapterOrigin origin_of(const std::filesystem::path& adapter);

/// A warning for each series whose adapters add up to more than one. A later step holds what an earlier one learned, so
/// their sum has it twice. An average of steps, or one that takes another out, draws none.
[[nodiscard]] Diagnostics check_origins(std::span<const lora::Adapter> adapters);

}  // namespace shardwright::api
