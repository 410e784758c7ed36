#pragma once

#include "core/checkpoint/tile_program.h"

namespace shardwright {

/// A source that runs steps on the tiles of another, and so has its shards.
class SteppedSource : public TensorSource {
public:
    explicit SteppedSource(std::shared_ptr<const TensorSource> inner) : inner_(std::move(inner)) {}

    [[nodiscard]] std::span<const Shard> shards() const override { return inner_->shards(); }
    [[nodiscard]] std::span<const Shard> replicas() const override { return inner_->replicas(); }
    [[nodiscard]] AccessPattern access_pattern() const override { return inner_->access_pattern(); }

    [[nodiscard]] TileProgram lower(const Box& box) const final {
        TileProgram program = inner_->lower(box);
        add_steps(box, program);
        return program;
    }

private:
    virtual void add_steps(const Box& box, TileProgram& program) const = 0;

    std::shared_ptr<const TensorSource> inner_;
};

}  // namespace shardwright
