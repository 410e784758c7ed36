#include "core/storage/read_ahead.h"

#include <algorithm>
#include <cstring>

#include "core/base/checked.h"

namespace shardwright {
namespace {

/// What torch's zip records and our DCP items are aligned to.
constexpr std::int64_t alignment = 64;

thread_local const ReadAhead* innermost = nullptr;

std::pair<std::uintptr_t, std::int64_t> place_of(const ByteSource* source, std::int64_t offset) {
    return {reinterpret_cast<std::uintptr_t>(source), offset};
}

std::pair<std::uintptr_t, std::int64_t> start_of(const ByteRange& range) {
    return place_of(range.source.get(), range.offset);
}

/// The runs of neighbours in `ranges`, as far as `max_bytes` goes.
std::vector<ByteRange> runs_in(std::vector<ByteRange> ranges, std::int64_t max_bytes) {
    std::erase_if(ranges, [](const ByteRange& range) {
        return range.length <= 0 || !fits(range.offset, range.length, INT64_MAX - alignment);
    });
    std::ranges::sort(ranges, {}, start_of);
    std::vector<ByteRange> runs;
    for (ByteRange& range : ranges) {
        const std::int64_t end = runs.empty() ? 0 : runs.back().offset + runs.back().length;
        const bool continues = !runs.empty() && runs.back().source == range.source &&
                               (range.offset <= end || range.offset == round_up(end, alignment));
        const std::int64_t more =
            continues ? std::max<std::int64_t>(range.offset + range.length - end, 0) : range.length;
        if (more > max_bytes) continue;
        max_bytes -= more;
        if (continues) {
            runs.back().length += more;
        } else {
            runs.push_back(std::move(range));
        }
    }
    return runs;
}

}  // namespace

ReadAhead::ReadAhead(std::vector<ByteRange> ranges, std::int64_t max_bytes) : outer_(innermost) {
    std::vector<ByteRange> runs = runs_in(std::move(ranges), max_bytes);
    std::size_t total = 0;
    for (const ByteRange& run : runs) total += static_cast<std::size_t>(run.length);
    if (total > 0) memory_ = std::make_unique_for_overwrite<std::byte[]>(total);
    std::byte* free = memory_.get();
    for (ByteRange& run : runs) {
        const std::span into(free, static_cast<std::size_t>(run.length));
        try {
            run.source->read(run.offset, into);
        } catch (const Error&) {
            continue;  // The read that needs these bytes fails again, and knows which tensor to name.
        }
        blocks_.push_back({std::move(run), free});
        free += into.size();
    }
    innermost = this;
}

ReadAhead::~ReadAhead() {
    innermost = outer_;
}

std::size_t ReadAhead::serve(const ByteSource& source, std::int64_t offset, std::span<std::byte> into) {
    std::size_t served = 0;
    for (const ReadAhead* held = innermost; held != nullptr; held = held->outer_) {
        const auto after = std::ranges::upper_bound(held->blocks_, place_of(&source, offset), {},
                                                    [](const Block& block) { return start_of(block.range); });
        if (after == held->blocks_.begin()) continue;
        const auto& [range, bytes] = *std::prev(after);
        const std::int64_t held_bytes = range.offset + range.length - offset;
        if (range.source.get() != &source || held_bytes <= static_cast<std::int64_t>(served)) continue;
        served = std::min(into.size(), static_cast<std::size_t>(held_bytes));
        std::memcpy(into.data(), bytes + (offset - range.offset), served);
        if (served == into.size()) break;
    }
    return served;
}

}  // namespace shardwright
