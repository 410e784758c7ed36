#pragma once

#include "core/training/detail/context.h"
#include "core/training/state.h"

namespace shardwright::training::detail {

/// As BasicCheckpointer's `load` and `load_plain`.
[[nodiscard]] LoadReport load_state(const Context& context, State& state, const std::filesystem::path& path,
                                    const LoadOptions& options);
[[nodiscard]] State load_plain(const Context& context, const std::filesystem::path& path,
                               std::span<const std::string> allow);

}  // namespace shardwright::training::detail
