#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/diagnostic.h"
#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

/// What a merge tells of itself, as plain data.
namespace shardwright::lora {

/// Above this share lost to rounding, a merge warns.
inline constexpr double large_loss = 0.25;

struct AdapterReport {
    std::string label;
    std::string kind;  ///< "PEFT LoRA", "PEFT DoRA", "NeMo LoRA", "qwix LoRA".
    double scale = 1;  ///< The user's.
    std::size_t tensors = 0;
};

/// One adapter's part in one weight.
struct Contribution {
    std::size_t adapter = 0;  ///< Its place in the report's adapters.
    std::string kind;         ///< "LoRA", "DoRA", "bias", "replaced" or "rows replaced".
    std::int64_t rank = 0;    ///< 0 if it is not a product of factors.
    double scale = 1;         ///< What the product is multiplied by: alpha over rank, times the user's scale.
};

/// Sizes are Frobenius norms.
struct Figures {
    double update = 0;   ///< The size of the update over that of the weight.
    double lost = 0;     ///< The size of the rounding error over that of the update, from 0 to 1.
    double changed = 0;  ///< The share of the elements that differ in the result.
};

struct WeightReport {
    std::string name;
    DType dtype = DType::float32;  ///< In the result.
    Dims shape;
    std::vector<Contribution> contributions;
    /// Set once the weight has been streamed. Never for one that is only replaced.
    std::optional<Figures> figures = std::nullopt;
};

/// A tensor of an adapter that cannot be merged.
struct UnmergeableTensor {
    std::size_t adapter = 0;
    std::string tensor;
    std::string reason;  ///< Whole sentences, with the likely cause.
    Code code = {};
    std::vector<Remedy> remedies = {};
};

struct Report {
    std::vector<AdapterReport> adapters;
    std::vector<WeightReport> weights;              ///< What matched, in natural order.
    std::vector<UnmergeableTensor> unmergeable;     ///< What did not. With any, nothing is written.
    std::size_t untouched = 0;                      ///< Tensors of the base that no adapter has a part in.
    std::optional<Figures> overall = std::nullopt;  ///< Of all updated weights together.
    /// Notes and warnings. Harms are among the notices of the merged checkpoint, where they stop any writing.
    Diagnostics notices;
};

}  // namespace shardwright::lora
