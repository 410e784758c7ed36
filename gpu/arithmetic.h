#pragma once

#include "core/engine/arithmetic.h"
#include "gpu/gpus.h"

namespace shardwright::gpu {

/// Gives the bits that a processor with FMA does.
class CudaArithmetic final : public Arithmetic {
public:
    explicit CudaArithmetic(Gpus& gpus) : gpus_(gpus) {}

    void add_low_rank(const LowRankSum& sum) const override;
    void scale_blocks(const BlockScaling& scaling, const float* scales, float* tile) const override;
    void look_up(const std::byte* codes, int bits, std::int64_t skipped, const float* table, float* into,
                 std::int64_t count) const override;
    std::int64_t round_update(const Rounding& rounding, UpdateSums& sums) const override;

private:
    Gpus& gpus_;
};

}  // namespace shardwright::gpu
