#pragma once

#include "core/engine/reductions.h"
#include "gpu/gpus.h"

namespace shardwright::gpu {

/// The kernels take the dtypes that a float32 holds. The others need the host's long double, which no GPU has, and are
/// handed to the host.
class CudaReductions final : public Reductions {
public:
    explicit CudaReductions(Gpus& gpus) : gpus_(gpus) {}

    [[nodiscard]] bool are_identical(const std::byte* left, const std::byte* right, std::int64_t bytes) const override;
    [[nodiscard]] Summary summarize(Elements elements, std::int64_t count) const override;
    [[nodiscard]] Difference compare(Elements left, Elements right, std::int64_t count, const Criterion& criterion,
                                     std::byte* marks) const override;

private:
    Gpus& gpus_;
};

}  // namespace shardwright::gpu
