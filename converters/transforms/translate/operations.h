#pragma once

#include <optional>
#include <unordered_map>
#include <variant>

#include "converters/model/formula.h"
#include "converters/transforms/translate/rearrangement.h"
#include "core/checkpoint/checkpoint.h"

/// What a rule does to tensors. Each operation is stated from Hugging Face's side to the trainer's, has an inverse, and
/// is lazy.
namespace shardwright::recipes {

/// Makes one tensor of the rows of several, in `groups` rounds, each with every tensor's rows in turn.
struct Concatenate {
    /// The tensors' rows, in proportion.
    std::vector<Formula> shares;
    Formula groups{"1"};
};

/// The inverse of that.
struct Split {
    Concatenate parts;
};

/// Makes one tensor of `count`, on a new first axis.
struct Stack {
    std::size_t count;
};

struct Transpose {};

/// Moves the two rows of each rotary pair, which are half a head apart, next to each other.
struct Rotary {
    Formula heads;
};

/// Multiplies by `factor` and adds `offset`, in float32, and rounds once.
struct Affine {
    Formula factor{"1"};
    Formula offset{"0"};
};

struct Operation {
    std::variant<Concatenate, Split, Stack, Transpose, Rotary, Rearrangement, Affine> kind;
    /// The only one of several tensors that it changes.
    std::optional<std::size_t> part = std::nullopt;
    /// It is done only where this holds. One that joins or splits has none.
    std::optional<Formula> condition = std::nullopt;
};

/// What the numbers in a rule's tensors are. That decides what becomes of arithmetic.
enum class Quantity : std::uint8_t {
    weights,
    moments,      ///< Of gradients, which a constant that is added to the weights leaves as they are.
    other_state,  ///< No arithmetic is known to suit it.
    passing,      ///< They are on their way back already, so no arithmetic is done in either direction.
};

using Tensors = std::vector<Tensor>;
using TensorsByName = std::unordered_map<std::string, Tensor>;

[[nodiscard]] TensorsByName tensors_by_name(const Checkpoint& checkpoint);

/// A rule's operations, with the sizes of one model.
struct OperationChain {
    std::span<const Operation> operations;
    Formula::Lookup lookup;
    Quantity quantity = Quantity::weights;

    /// The results have the name of the first tensor that they are made of.
    [[nodiscard]] Tensors to_native(Tensors hf) const;
    [[nodiscard]] Tensors to_hf(Tensors native) const;

    /// How many runs of rows it places.
    [[nodiscard]] std::int64_t piece_count() const;
};

/// How many tensors `operations` make of `count`. Throws if one of them gets more or fewer than it takes.
[[nodiscard]] std::size_t count_after(std::span<const Operation> operations, std::size_t count);

/// On a new first axis. Throws unless they are alike.
[[nodiscard]] Tensor stacked(std::span<const Tensor> slices);
[[nodiscard]] Tensors unstacked(const Tensor& tensor);

}  // namespace shardwright::recipes
