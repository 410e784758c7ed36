#include "core/storage/local/written_edges.h"

#include <algorithm>
#include <cstring>

namespace shardwright {

void WrittenEdges::add(std::int64_t offset, std::span<const std::byte> bytes) {
    const auto is_set = [](std::byte value) { return value != std::byte{0}; };
    // Fresh moments are gigabytes of zeros, which memcmp passes far sooner than a search.
    if (bytes.empty() || (!is_set(bytes[0]) && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0)) {
        return;
    }
    const auto first = std::find_if(bytes.begin(), bytes.end(), is_set);
    const auto last = std::find_if(bytes.rbegin(), bytes.rend(), is_set).base() - 1;
    const Stretch added{{offset + (first - bytes.begin()), *first}, {offset + (last - bytes.begin()), *last}};

    const std::scoped_lock lock(mutex_);
    const auto start_of = [](const Stretch& stretch) { return stretch.first.offset; };
    stretches_.insert(std::ranges::upper_bound(stretches_, added.first.offset, {}, start_of), added);
    if (stretches_.size() <= max_stretches) return;
    const auto gap_after = [&](std::size_t i) { return stretches_[i + 1].first.offset - stretches_[i].last.offset; };
    std::size_t nearest = 0;
    for (std::size_t i = 1; i + 1 < stretches_.size(); ++i) {
        if (gap_after(i) < gap_after(nearest)) nearest = i;
    }
    const auto next = stretches_.begin() + static_cast<std::ptrdiff_t>(nearest) + 1;
    if (next->last.offset > stretches_[nearest].last.offset) stretches_[nearest].last = next->last;
    stretches_.erase(next);
}

std::vector<ByteAt> WrittenEdges::bytes() const {
    const std::scoped_lock lock(mutex_);
    std::vector<ByteAt> edges;
    for (const auto& [first, last] : stretches_) edges.insert(edges.end(), {first, last});
    return edges;
}

}  // namespace shardwright
