#pragma once

#include <mutex>
#include <span>

#include "core/analysis/expectation.h"
#include "core/analysis/stretches.h"
#include "core/base/diagnostic.h"

namespace shardwright {

/// Something in a tensor's numbers that no sound training leaves.
struct Flaw {
    Code code;  ///< "zero-filled", "subnormal", "nan", "infinite" or "empty".
    CheckStatus status = CheckStatus::fail;
    std::string text;                           ///< Goes on from the tensor or the shard: "is all zeros".
    std::optional<Shard> shard = std::nullopt;  ///< Nothing if it is of the whole tensor.
    std::optional<Dims> index = std::nullopt;   ///< Of the first element concerned, in the whole tensor.
    /// Set if the tensor is all zeros but may have started so, which only the other tensors can tell.
    bool may_be_fresh = false;
    /// Set if it is of the last rows of a table, which only the other tables can tell from padding.
    bool may_be_padding = false;

    [[nodiscard]] bool is_of_non_finite() const { return code == Code("nan") || code == Code("infinite"); }
};

/// Finds the zero-filled and the subnormal parts of one weight, as its tiles pass.
class BlankFinder {
public:
    /// Both must outlive this.
    BlankFinder(const Tensor& tensor, const Expectation& expected);

    /// Whether it looks at this tensor at all.
    [[nodiscard]] bool is_interested() const { return !stretches_.empty(); }

    /// `part` is a band of the shard, and `data` its elements in C order. May be called from several threads.
    void take(std::size_t shard, const Box& part, const std::byte* data);
    [[nodiscard]] std::vector<Flaw> finish();

private:
    [[nodiscard]] std::optional<Flaw> flaw_of_whole() const;
    [[nodiscard]] std::optional<std::int64_t> first_row_of_padding() const;
    [[nodiscard]] std::optional<Flaw> zeros_in(const Shard& shard, const Stretches& found) const;
    [[nodiscard]] CheckStatus status_of_zero_rows(const Shard& shard, const Stretch& zeros) const;
    [[nodiscard]] std::optional<Flaw> subnormals_in(const Shard& shard, const Stretch& found) const;

    const Tensor& tensor_;
    const Expectation& expected_;
    std::span<const Shard> shards_;
    std::mutex mutex_;
    std::vector<Stretches> stretches_;  ///< For each shard.
};

/// Withdraws the flaws of the tensors that are zeros in the way in which fresh ones are: in every layer, or at the end
/// of each branch of one layer. None is withdrawn if another tensor is certainly zero-filled. `flaws` has a list for
/// each of `tensors`. It also withdraws those of a table's last rows, if every table of its shape is padded so.
void excuse_fresh_weights(std::span<const Tensor> tensors, std::span<std::vector<Flaw>> flaws);

}  // namespace shardwright
