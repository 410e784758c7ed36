#include "core/checkpoint/permute_rows.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/checkpoint/tile_program.h"

namespace shardwright {
namespace {

/// A composed tensor with a patch for every row would be as large as a small tensor, so one is made for each box that
/// is read.
class PermutedRows final : public TensorSource {
public:
    PermutedRows(Tensor inner, Dims order) : inner_(std::move(inner)), order_(std::move(order)) {
        const auto holds_whole_blocks = [&](const Shard& shard) {
            return shard.box.origin[0] % std::ssize(order_) == 0 && shard.box.end(0) % std::ssize(order_) == 0;
        };
        const bool keeps_shards = std::ranges::all_of(inner_.source->shards(), holds_whole_blocks);
        stored_ = keeps_shards ? inner_.source : composer_of(Box::whole(inner_.shape));
    }

    [[nodiscard]] std::span<const Shard> shards() const override { return stored_->shards(); }
    [[nodiscard]] std::span<const Shard> replicas() const override { return stored_->replicas(); }
    [[nodiscard]] AccessPattern access_pattern() const override { return inner_.source->access_pattern(); }

    [[nodiscard]] TileProgram lower(const Box& box) const override {
        return composer_of(box)->lower(Box::whole(box.shape));
    }

private:
    [[nodiscard]] std::shared_ptr<const TensorSource> composer_of(const Box& box) const {
        TensorComposer composer(inner_.dtype, box.shape);
        Box from = box;
        from.shape[0] = 1;
        for (Dims to(box.axes(), 0); to[0] < box.shape[0]; ++to[0]) {
            const std::int64_t row = box.origin[0] + to[0];
            const std::int64_t in_block = row % std::ssize(order_);
            from.origin[0] = row - in_block + order_[in_block];
            composer.place(inner_, from, to);
        }
        return std::move(composer).finish({inner_.name, {}}).source;
    }

    Tensor inner_;
    Dims order_;
    std::shared_ptr<const TensorSource> stored_;  ///< Knows the shards.
};

}  // namespace

Tensor permute_rows(const Tensor& tensor, Dims order) {
    if (tensor.shape.empty() || order.empty() || tensor.shape[0] % std::ssize(order) != 0) {
        throw Error(ErrorKind::usage, "'{}' has the shape {}, so its rows are not blocks of {}", tensor.name,
                    format_shape(tensor.shape), order.size());
    }
    Tensor permuted = tensor;
    permuted.source = std::make_shared<PermutedRows>(tensor, std::move(order));
    return permuted;
}

}  // namespace shardwright
