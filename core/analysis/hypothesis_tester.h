#pragma once

#include <optional>
#include <string>

#include "core/engine/engine.h"
#include "core/engine/reductions.h"

namespace shardwright {

/// Checks claims that two tensors of one shape agree. It looks at a few elements around `suspect` first, an index where
/// a wrong claim is likely to fail, and then at all, until one differs. What cannot be read does not agree.
class HypothesisTester {
public:
    HypothesisTester(const Engine& engine, const std::optional<Tolerance>& tolerance)
        : engine_(engine),
          tolerance_(tolerance),
          first_reader_(engine.device()),
          second_reader_(engine.device()),
          marks_(engine.device()) {}

    [[nodiscard]] bool agree(const Tensor& left, const Tensor& right, const Criterion& criterion, const Dims& suspect);

    /// Whether they are equal as the diff counts it, or else after a cast if their dtypes differ. The result qualifies
    /// the claim: "", " within the tolerance" or ", after a cast from float32 to bfloat16".
    [[nodiscard]] std::optional<std::string> equal(const Tensor& left, const Tensor& right, const Dims& suspect);

    /// The bytes of a small box, valid until the next call of any member.
    [[nodiscard]] std::span<const std::byte> read(const Tensor& tensor, const Box& box);

    /// Of the few elements around `index`.
    [[nodiscard]] Summary sample(const Tensor& tensor, const Dims& index);

private:
    const Engine& engine_;
    std::optional<Tolerance> tolerance_;
    TileReader first_reader_;
    TileReader second_reader_;
    Scratch marks_;
};

/// A box of a few dozen elements that holds `index`, as much along the last axis as can be.
[[nodiscard]] Box sample_box(const Dims& shape, const Dims& index);

[[nodiscard]] Dims middle_of(const Dims& shape);

/// ", after a cast from float32 to bfloat16"
[[nodiscard]] std::string after_cast(DType from, DType to);

/// Whether `cast` can take a tensor from one dtype to the other, and that may round.
[[nodiscard]] bool is_narrowing(DType from, DType to);

}  // namespace shardwright
