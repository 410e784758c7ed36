#include "core/layout/divisibility.h"

#include <algorithm>
#include <numeric>

#include "core/base/error.h"

namespace shardwright {
namespace {

bool meets(std::int64_t size, const Divisibility::Need& need) {
    return need.count % size == 0 || (need.takes_multiples && size % need.count == 0);
}

std::string sizes_that_meet(const std::vector<Divisibility::Need>& needs) {
    std::int64_t common = 0;
    for (const Divisibility::Need& need : needs) {
        if (!need.takes_multiples) common = std::gcd(common, need.count);
    }
    return divisors_text(common == 0 ? needs.front().count : common, [&](std::int64_t size) {
        return std::ranges::all_of(needs, [&](const Divisibility::Need& need) { return meets(size, need); });
    });
}

}  // namespace

void Divisibility::require(const std::string& axis, Need need) {
    std::vector<Need>& needs = needs_[axis];
    const auto is_same = [&](const Need& known) {
        return known.count == need.count && known.takes_multiples == need.takes_multiples;
    };
    if (std::ranges::none_of(needs, is_same)) needs.push_back(std::move(need));
}

Diagnostics Divisibility::check(const Mesh& mesh) const {
    Diagnostics notices;
    for (const auto& [axis, needs] : needs_) {
        const int size = mesh.size_of(axis);
        for (const Need& need : needs) {
            if (!meets(size, need)) {
                throw Error(ErrorKind::usage, "{0}={1} does not divide {2}. For this model, {0} can be {3}.", axis,
                            size, need.what, sizes_that_meet(needs));
            }
            if (need.count % size == 0) continue;
            notices.push_back(warning("heads-cut",
                                      "{}={} is more than {}, so each is cut across ranks. Recent releases of "
                                      "Megatron can train so, but most trainers cannot.",
                                      axis, size, need.what));
        }
    }
    return notices;
}

}  // namespace shardwright
