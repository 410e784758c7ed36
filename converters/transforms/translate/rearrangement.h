#pragma once

#include <functional>

#include "core/checkpoint/entry.h"

namespace shardwright::recipes {

/// A reordering of a tensor's elements in the notation of einops: "e h (i 2) -> e (2 i) h". Parentheses make one axis
/// of several, and "..." at the end stands for all further axes. A word is a size of the model. A single letter is a
/// size that follows from the tensor's shape, so an axis has at most one.
class Rearrangement {
public:
    using SizeOf = std::function<std::int64_t(const std::string& word)>;

    /// Throws if `pattern` is none.
    explicit Rearrangement(std::string_view pattern);

    [[nodiscard]] Rearrangement inverse() const;
    [[nodiscard]] Tensor applied_to(const Tensor& tensor, const SizeOf& size_of) const;

private:
    /// The factors of each axis.
    using Axes = std::vector<std::vector<std::string>>;

    Axes from_;
    Axes to_;
    bool takes_further_axes_ = false;
};

}  // namespace shardwright::recipes
