#pragma once

#include "gpu/arithmetic.h"
#include "gpu/reductions.h"

namespace shardwright::gpu {

class CudaDevice final : public Device {
public:
    explicit CudaDevice(const CudaOptions& options) : gpus_(options) {}

    [[nodiscard]] std::string_view name() const override { return "cuda"; }

    [[nodiscard]] Buffer allocate(std::int64_t bytes) const override { return gpus_.pinned().take(bytes); }
    [[nodiscard]] Buffer allocate_resident(std::int64_t bytes) const override;
    [[nodiscard]] Buffer borrow_resident(std::int64_t bytes) const override { return gpus_.borrow(bytes); }

    void synchronize() const override;
    [[nodiscard]] std::int64_t least_worthwhile_tile() const override { return gpus_.chunk_bytes(); }

    [[nodiscard]] const Reductions& reductions() const override { return reductions_; }
    [[nodiscard]] const Arithmetic& arithmetic() const override { return arithmetic_; }

    void gather(const StridedCopy& copy, const std::byte* from, std::byte* to) const override;
    std::int64_t gather_all(std::span<const Gather> pieces) const override;
    std::int64_t cast(DType from_type, DType to_type, const std::byte* from, std::byte* to,
                      std::int64_t count) const override;

private:
    mutable Gpus gpus_;
    CudaReductions reductions_{gpus_};
    CudaArithmetic arithmetic_{gpus_};
};

}  // namespace shardwright::gpu
