#pragma once

#include <cstddef>
#include <cstdint>

namespace shardwright {

/// The operations of a Device that sum tiles up rather than change them.
class Reductions {
public:
    virtual ~Reductions() = default;

    [[nodiscard]] virtual bool are_identical(const std::byte* left, const std::byte* right,
                                             std::int64_t bytes) const = 0;
};

[[nodiscard]] const Reductions& cpu_reductions();

}  // namespace shardwright
