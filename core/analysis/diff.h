#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/role.h"
#include "core/engine/engine.h"
#include "core/tensor/tolerance.h"

namespace shardwright {

enum class Side : std::uint8_t { left, right };

enum class ExplanationKind : std::uint8_t {
    one_shard,
    transposed,
    cast,
    padded,
    scaled,
    rope_order,
    blocks_reordered,
    swapped,
    non_finite,
};

/// "optimizer"
[[nodiscard]] std::string_view name_of(Role role);
/// "left"
[[nodiscard]] std::string_view name_of(Side side);
/// "one-shard"
[[nodiscard]] std::string_view name_of(ExplanationKind kind);

/// A claim that was checked against every element.
struct Explanation {
    ExplanationKind kind;
    std::string text;
};

struct DifferingShard {
    Side side;
    Shard shard;
    std::int64_t differing;
};

/// What one side has under a name.
struct Compared {
    std::optional<DType> dtype;  ///< Nothing for a plain value.
    Dims shape;
    std::string text;  ///< "bfloat16 4096×11008", or the value.
};

/// Of two tensors or values, or of like parts of two tensors.
struct DifferenceFigures {
    bool is_equal = false;
    /// The elements that the figures are of: all, or those in common if the shapes differ on one axis. If it is 0 there
    /// are no figures, as for other shapes or for values that are not numbers.
    std::int64_t compared = 0;
    std::int64_t differing = 0;
    /// These two are NaN or infinite if a difference is. They also count differences within the tolerance.
    double max_abs = 0;
    double relative_l2 = 0;  ///< ‖right − left‖ / ‖left‖
    /// Of the angle between two tensors. NaN for values, and if either is all zeros or is not finite.
    double cosine = std::numeric_limits<double>::quiet_NaN();
    std::optional<Dims> first_index = std::nullopt;  ///< In the whole tensor.
};

/// One layer's or expert's part of a tensor that stacks them.
struct CellDifference : DifferenceFigures {
    std::optional<std::int64_t> layer = std::nullopt;
    std::optional<std::int64_t> expert = std::nullopt;
};

/// The result for a name that both sides have.
struct Comparison : DifferenceFigures {
    std::string name;
    Role role = Role::model;
    Compared left;
    Compared right;

    /// In the order of the left's ModelMap. Empty unless both sides stack as many, and all of them could be read.
    std::vector<CellDifference> cells;
    std::vector<DifferingShard> shards;

    std::optional<Explanation> explanation;
    /// A fact that falls short of an explanation, such as "Right is all zeros", or empty.
    std::string remark;
    /// Why some of it cannot be read, or empty. The figures are then those of the shards that can.
    std::string unreadable;

    [[nodiscard]] bool is_of_tensors() const { return left.dtype && right.dtype; }
    /// The explanation, or else the remark.
    [[nodiscard]] const std::string& why() const { return explanation ? explanation->text : remark; }
};

/// Tensors with the same content under names that only one side has.
struct Renamed {
    std::string left;
    std::string right;
};

struct Diff {
    std::vector<Comparison> equal;
    std::vector<Comparison> mismatches;  ///< Worst first.
    /// Those that cannot be read in full, and do not differ as far as they can.
    std::vector<Comparison> undecided;
    /// In natural order, and without the renamed ones.
    std::vector<std::string> only_left;
    std::vector<std::string> only_right;
    std::vector<Renamed> renamed;
    /// Of the items that cannot be read.
    std::vector<Damage> damage;

    [[nodiscard]] bool has_differences() const {
        return !mismatches.empty() || !only_left.empty() || !only_right.empty() || !renamed.empty();
    }
};

struct DiffOptions {
    /// Without one, equal means the same dtype, shape and bits.
    std::optional<Tolerance> tolerance = std::nullopt;
    bool tensors_only = false;
    /// Gets each result as it is finished, on one thread at a time. A mismatch comes again if more is learnt about it.
    std::function<void(const Comparison&)> on_result = {};
};

/// Reads each side once, and a tensor again only to check a claim that samples have not ruled out.
[[nodiscard]] Diff diff(const Engine& engine, const Checkpoint& left, const Checkpoint& right,
                        const DiffOptions& options = {});

/// The order of `Diff::mismatches`: NaN, then what has no figures and no explanation, then by relative difference.
[[nodiscard]] bool is_worse(const Comparison& a, const Comparison& b);

/// Mismatches whose names differ only in numbers, and that differ for the same reason and about as much.
struct MismatchGroup {
    std::string label;                 ///< "layers.{0..31}.mlp.up_proj.weight"
    std::vector<std::size_t> members;  ///< Positions among the mismatches, worst first.
};

/// `mismatches` must be worst first, and so are the groups.
[[nodiscard]] std::vector<MismatchGroup> fold_mismatches(std::span<const Comparison> mismatches);
[[nodiscard]] std::vector<MismatchGroup> fold_mismatches(std::span<const Comparison* const> mismatches);

}  // namespace shardwright
