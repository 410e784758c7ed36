#include <cstring>

#include "core/engine/reductions.h"

namespace shardwright {
namespace {

class CpuReductions final : public Reductions {
public:
    [[nodiscard]] bool are_identical(const std::byte* left, const std::byte* right, std::int64_t bytes) const override {
        return std::memcmp(left, right, static_cast<std::size_t>(bytes)) == 0;
    }
};

}  // namespace

const Reductions& cpu_reductions() {
    static const CpuReductions reductions;
    return reductions;
}

}  // namespace shardwright
