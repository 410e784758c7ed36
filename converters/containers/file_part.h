#pragma once

#include "core/storage/byte_source.h"

namespace shardwright {

/// An entry of a Store that is a stretch of some file. Unlike a `range_source` it tells which, so that a shard can be
/// listed and checked by the file that a user would have to fetch again.
class FilePart final : public ByteSource {
public:
    FilePart(ByteRange place, std::string name, std::string label)
        : ByteSource(std::move(name), std::move(label)), place_(std::move(place)) {}

    /// The stretch that `entry` is. For anything but a FilePart, that is all of itself.
    [[nodiscard]] static ByteRange place_of(const SharedSource& entry) {
        const auto* part = dynamic_cast<const FilePart*>(entry.get());
        return part != nullptr ? part->place_ : ByteRange::all_of(entry);
    }

    [[nodiscard]] std::int64_t size() const override { return place_.length; }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        place_.source->require(place_.offset, place_.length);
        place_.source->read(place_.offset + offset, into);
    }

    ByteRange place_;
};

}  // namespace shardwright
