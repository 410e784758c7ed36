#pragma once

#include <vector>

#include "converters/containers/compressed.h"
#include "core/base/error.h"
#include "core/storage/byte_source.h"

namespace shardwright {

/// A position in a compressed stream, with the decoder's state there. It belongs to one thread at a time.
class DecodingCursor {
public:
    [[nodiscard]] static std::unique_ptr<DecodingCursor> start(Codec codec, ByteRange compressed);

    explicit DecodingCursor(ByteRange compressed) : rest_(std::move(compressed)) {}
    DecodingCursor(const DecodingCursor&) = delete;
    DecodingCursor& operator=(const DecodingCursor&) = delete;
    virtual ~DecodingCursor() = default;

    [[nodiscard]] std::int64_t position() const { return position_; }
    [[nodiscard]] std::int64_t memory_bytes() const {
        return decoder_bytes() + static_cast<std::int64_t>(buffer_.capacity());
    }

    /// Returns how much of `into` it filled, which is less than all only at the end of the stream.
    std::size_t read(std::span<std::byte> into);

protected:
    [[nodiscard]] Error undecodable(std::string_view why) const;

private:
    [[nodiscard]] virtual std::int64_t decoder_bytes() const = 0;
    /// Shortens both spans by what it used. Returns whether the stream may end here.
    virtual bool decode(std::span<std::byte>& input, std::span<std::byte>& output) = 0;

    void refill();

    ByteRange rest_;
    std::vector<std::byte> buffer_;
    std::span<std::byte> input_;
    std::int64_t position_ = 0;
    bool is_complete_ = false;
};

}  // namespace shardwright
