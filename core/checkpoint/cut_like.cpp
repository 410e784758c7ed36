#include "core/checkpoint/cut_like.h"

#include <cmath>

#include "core/checkpoint/tile_program.h"

namespace shardwright {
namespace {

std::vector<Shard> stretched(std::span<const Shard> shards, const Dims& from, const Dims& to) {
    std::vector<Shard> result;
    for (Shard shard : shards) {
        for (std::size_t axis = 0; axis < to.size(); ++axis) {
            if (from[axis] == to[axis]) continue;
            const double ratio = static_cast<double>(to[axis]) / static_cast<double>(from[axis]);
            const std::int64_t end = std::llround(static_cast<double>(shard.box.end(axis)) * ratio);
            shard.box.origin[axis] = std::llround(static_cast<double>(shard.box.origin[axis]) * ratio);
            shard.box.shape[axis] = end - shard.box.origin[axis];
        }
        if (volume(shard.box.shape) > 0) result.push_back(std::move(shard));
    }
    return result;
}

class RecutSource final : public TensorSource {
public:
    RecutSource(const Tensor& tensor, const Tensor& model)
        : inner_(tensor.source),
          shards_(stretched(model.source->shards(), model.shape, tensor.shape)),
          replicas_(stretched(model.source->replicas(), model.shape, tensor.shape)) {}

    [[nodiscard]] std::span<const Shard> shards() const override { return shards_; }
    [[nodiscard]] std::span<const Shard> replicas() const override { return replicas_; }
    [[nodiscard]] TileProgram lower(const Box& box) const override { return inner_->lower(box); }
    [[nodiscard]] AccessPattern access_pattern() const override { return inner_->access_pattern(); }

private:
    std::shared_ptr<const TensorSource> inner_;
    std::vector<Shard> shards_;
    std::vector<Shard> replicas_;
};

}  // namespace

Tensor cut_like(Tensor tensor, const Tensor& model) {
    if (tensor.source == model.source || volume(model.shape) == 0) return tensor;
    tensor.source = std::make_shared<RecutSource>(tensor, model);
    return tensor;
}

}  // namespace shardwright
