#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/analysis/check.h"
#include "core/checkpoint/entry.h"

/// What a sound tensor may hold, going by its name and by what is known of the model. `validate` and `stats` both
/// judge by this.
namespace shardwright {

/// The shards of a tensor that hold none of its numbers.
struct Padding {
    /// If not 0, it is a flat tensor of parts that each start at a multiple of this, with uninitialised memory between.
    std::int64_t alignment = 0;
    /// For each shard, whether it is such a gap, or zeros that were left out on purpose. Empty if the shards do not
    /// tell.
    std::vector<bool> is_gap = {};

    [[nodiscard]] bool covers(std::size_t shard) const { return !is_gap.empty() && is_gap[shard]; }
    /// Whether there are gaps that no shard marks.
    [[nodiscard]] bool is_hidden() const { return alignment > 0 && is_gap.empty(); }
};

/// A plain norm multiplies by its weight, and a zero-centred one by 1 + its weight.
enum class NormForm : std::uint8_t { unknown, plain, zero_centred };

/// What the names of the tensors do not tell.
struct ModelFacts {
    /// For each tensor whose first axis runs over a vocabulary of known size, by name: the rows before any padding.
    std::map<std::string, std::int64_t> true_rows = {};
    NormForm norms = NormForm::unknown;
    std::function<Padding(const Tensor&)> padding_of = {};
};

/// Whether all of a tensor may be zero.
enum class Zeros : std::uint8_t {
    never,
    when_fresh,  ///< Some trainers start it at zero. They then do so in every layer, or in a whole new one.
    always,
};

struct Expectation {
    /// One of the model's tensors, or an optimizer's master copy of one.
    bool is_weight = false;
    bool is_norm = false;
    /// It has a row for each token or position, and some may never have been trained.
    bool is_table = false;
    bool is_mask = false;
    Zeros zeros = Zeros::always;
    /// What an infinity in it comes to.
    CheckStatus infinity = CheckStatus::pass;
    /// The rows from this one on may hold any finite numbers.
    std::optional<std::int64_t> true_rows = std::nullopt;
    Padding padding = {};
    /// Whether its name says that it is trained, and so no buffer.
    bool is_parameter = false;

    /// The shards of a flat buffer belong to different parameters, and those of a mask to different corners.
    [[nodiscard]] bool has_like_shards() const { return padding.alignment == 0 && !is_mask; }

    /// A buffer of nothing but zeros and infinities is a mask, whatever it is called.
    [[nodiscard]] CheckStatus status_of_infinities(bool is_rest_zeros) const {
        if (is_rest_zeros && is_weight && !is_parameter && padding.alignment == 0) return CheckStatus::pass;
        return padding.is_hidden() ? CheckStatus::warn : infinity;
    }
};

[[nodiscard]] Expectation expectation_of(const Tensor& tensor, const ModelFacts& facts);

/// Whether `tensor` is a parameter without elements, as a ZeRO-3 model leaves that is saved without gathering.
[[nodiscard]] bool is_empty_weight(const Tensor& tensor);

}  // namespace shardwright
