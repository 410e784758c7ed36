#include <cstring>

#include "core/engine/cpu_kernels.h"

namespace shardwright {
namespace {

class CpuReductions final : public Reductions {
public:
    explicit CpuReductions(const cpu::FastKernels* fast) : fast_(fast) {}

    [[nodiscard]] bool are_identical(const std::byte* left, const std::byte* right, std::int64_t bytes) const override {
        return std::memcmp(left, right, static_cast<std::size_t>(bytes)) == 0;
    }

    [[nodiscard]] Summary summarize(Elements elements, std::int64_t count) const override {
        return cpu::summarize(fast_, elements, count);
    }

    [[nodiscard]] Difference compare(Elements left, Elements right, std::int64_t count, const Criterion& criterion,
                                     std::byte* marks) const override {
        return cpu::compare(fast_, left, right, count, criterion, marks);
    }

private:
    const cpu::FastKernels* fast_;
};

}  // namespace

const Reductions& cpu_reductions() {
    static const CpuReductions reductions(cpu::widest_kernels());
    return reductions;
}

const Reductions& portable_reductions() {
    static const CpuReductions reductions(nullptr);
    return reductions;
}

}  // namespace shardwright
