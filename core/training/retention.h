#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace shardwright::training {

struct BestSteps {
    /// One of the metrics that steps are saved with. A step without it is kept, as in Orbax; NaN is the worst.
    std::string metric;
    int count = 1;
    bool higher_is_better = false;
};

/// A step stays if any rule keeps it.
struct Retention {
    /// At least 1. Nothing keeps all steps.
    std::optional<int> last = 3;
    /// Steps that are multiples of this.
    std::optional<std::int64_t> every = std::nullopt;
    std::optional<BestSteps> best = std::nullopt;

    /// Throws if a number is out of range.
    void check() const;

    /// Those of `steps`, which ascend, that no rule keeps. `metric_of` gives a step's value of `best`'s metric.
    [[nodiscard]] std::vector<std::int64_t> surplus(
        std::span<const std::int64_t> steps, const std::function<std::optional<double>(std::int64_t)>& metric_of) const;
};

}  // namespace shardwright::training
