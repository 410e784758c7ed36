#include "converters/formats/hdf5/file_image.h"

#include <algorithm>

namespace shardwright::hdf5 {
namespace {

/// The first stretch that ends after `offset`.
template <typename Stretches>
auto first_reaching(Stretches& stretches, std::int64_t offset) {
    const auto next = stretches.upper_bound(offset);
    if (next == stretches.begin()) return next;
    const auto previous = std::prev(next);
    return previous->first + std::ssize(previous->second) > offset ? previous : next;
}

}  // namespace

void FileImage::write(std::int64_t offset, std::string_view bytes) {
    if (bytes.empty()) return;
    erase(offset, std::ssize(bytes));
    stretches.emplace(offset, bytes);
}

void FileImage::read(std::int64_t offset, std::span<char> bytes) const {
    std::ranges::fill(bytes, '\0');
    const std::int64_t end = offset + std::ssize(bytes);
    for (auto at = first_reaching(stretches, offset); at != stretches.end() && at->first < end; ++at) {
        const std::int64_t from = std::max(offset, at->first);
        at->second.copy(bytes.data() + (from - offset), end - from, from - at->first);
    }
}

void FileImage::erase(std::int64_t offset, std::int64_t length) {
    const std::int64_t end = offset + length;
    auto at = first_reaching(stretches, offset);
    while (length > 0 && at != stretches.end() && at->first < end) {
        auto& [start, bytes] = *at;
        if (start + std::ssize(bytes) > end) stretches.emplace(end, bytes.substr(end - start));
        if (start < offset) {
            bytes.resize(offset - start);
            ++at;
        } else {
            at = stretches.erase(at);
        }
    }
}

}  // namespace shardwright::hdf5
