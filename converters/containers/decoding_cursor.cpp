#include "converters/containers/decoding_cursor.h"

#include <blosc.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>

#include "core/base/little_endian.h"
#include "core/base/units.h"

namespace shardwright {
namespace {

constexpr std::int64_t input_block_bytes = 128 * kibibyte;

class ZstdCursor final : public DecodingCursor {
public:
    using DecodingCursor::DecodingCursor;

private:
    [[nodiscard]] std::int64_t decoder_bytes() const override {
        return static_cast<std::int64_t>(ZSTD_sizeof_DCtx(context_.get()));
    }

    bool decode(std::span<std::byte>& input, std::span<std::byte>& output) override {
        if (!context_) throw std::bad_alloc();
        ZSTD_inBuffer in{input.data(), input.size(), 0};
        ZSTD_outBuffer out{output.data(), output.size(), 0};
        const std::size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
        if (ZSTD_isError(status) != 0) throw undecodable(ZSTD_getErrorName(status));
        input = input.subspan(in.pos);
        output = output.subspan(out.pos);
        return status == 0;
    }

    std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

class DeflateCursor final : public DecodingCursor {
public:
    DeflateCursor(ByteRange compressed, bool has_header) : DecodingCursor(std::move(compressed)) {
        constexpr int either_header = 32;
        if (inflateInit2(&stream_, has_header ? either_header + MAX_WBITS : -MAX_WBITS) != Z_OK) throw std::bad_alloc();
    }
    ~DeflateCursor() override { inflateEnd(&stream_); }

private:
    /// The window and the tables, as zconf.h gives them.
    [[nodiscard]] std::int64_t decoder_bytes() const override { return 40 * kibibyte; }

    bool decode(std::span<std::byte>& input, std::span<std::byte>& output) override {
        const auto room = static_cast<uInt>(std::min<std::size_t>(output.size(), gibibyte));
        stream_.next_in = reinterpret_cast<Bytef*>(input.data());
        stream_.avail_in = static_cast<uInt>(input.size());
        stream_.next_out = reinterpret_cast<Bytef*>(output.data());
        stream_.avail_out = room;
        const int status = inflate(&stream_, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) throw undecodable(zError(status));
        input = input.last(stream_.avail_in);
        output = output.subspan(room - stream_.avail_out);
        return status == Z_STREAM_END;
    }

    z_stream stream_{};
};

/// The library decodes only a frame that is wholly in memory, and one may have 2 GB. Its blocks are independent, so
/// each is handed over as a frame of its own. They lie in any order, so this reads them itself.
class BloscCursor final : public DecodingCursor {
public:
    explicit BloscCursor(ByteRange frame)
        : DecodingCursor({frame.source, frame.offset + frame.length, 0}), frame_(std::move(frame)) {
        std::memcpy(&header_, bytes_at(0, sizeof header_).data(), sizeof header_);
        if (header_.frame_bytes != frame_.length) {
            throw undecodable(fmt::format("it has {} bytes of {}", frame_.length, header_.frame_bytes));
        }
        if (header_.bytes < 0 || header_.block_bytes <= 0 || header_.block_bytes > 256 * mebibyte) {
            throw undecodable("its header is not blosc's");
        }
    }

private:
    struct Header {
        std::uint8_t version;
        std::uint8_t codec_version;
        std::uint8_t flags;
        std::uint8_t element_bytes;
        std::int32_t bytes;
        std::int32_t block_bytes;
        std::int32_t frame_bytes;
    };
    static_assert(sizeof(Header) == BLOSC_MIN_HEADER_LENGTH);

    [[nodiscard]] std::int64_t decoder_bytes() const override { return std::ssize(block_); }

    bool decode(std::span<std::byte>& /*input*/, std::span<std::byte>& output) override {
        if (pending_.empty() && decoded_ < header_.bytes) decode_block();
        const std::size_t count = std::min(pending_.size(), output.size());
        std::ranges::copy(pending_.first(count), output.begin());
        pending_ = pending_.subspan(count);
        output = output.subspan(count);
        return pending_.empty() && decoded_ == header_.bytes;
    }

    void decode_block() {
        constexpr std::int32_t word = sizeof(std::int32_t);
        constexpr std::int32_t head = sizeof(Header);
        Header own = header_;
        own.bytes = std::min(header_.block_bytes, header_.bytes - decoded_);
        if ((header_.flags & BLOSC_MEMCPYED) != 0) {
            block_ = bytes_at(std::int64_t{head} + decoded_, own.bytes);
        } else {
            const std::int64_t number = decoded_ / header_.block_bytes;
            const auto begin = load<std::int32_t>(bytes_at(head + word * number, word).data());
            // At worst a block is stored as it is, in a stream for each byte of an element, each after its length.
            const std::int64_t most = own.bytes + word * (header_.element_bytes + 1);
            const std::string data = bytes_at(begin, std::min(most, frame_.length - begin));
            const std::int32_t new_begin = head + word;
            own.frame_bytes = new_begin + static_cast<std::int32_t>(data.size());
            std::string frame(new_begin, '\0');
            std::memcpy(frame.data(), &own, head);
            std::memcpy(frame.data() + head, &new_begin, word);
            frame += data;
            block_.resize(static_cast<std::size_t>(header_.block_bytes));
            if (blosc_decompress_ctx(frame.data(), block_.data(), block_.size(), 1) != own.bytes) {
                throw undecodable(fmt::format("blosc cannot decode its block {}", number));
            }
        }
        pending_ = std::as_bytes(std::span(block_)).first(static_cast<std::size_t>(own.bytes));
        decoded_ += own.bytes;
    }

    [[nodiscard]] std::string bytes_at(std::int64_t offset, std::int64_t length) const {
        if (offset < 0 || length < 0 || offset + length > frame_.length) throw undecodable("it ends early");
        return frame_.source->read(frame_.offset + offset, length);
    }

    ByteRange frame_;
    Header header_{};
    std::int32_t decoded_ = 0;
    std::string block_;
    std::span<const std::byte> pending_;
};

}  // namespace

std::unique_ptr<DecodingCursor> DecodingCursor::start(Codec codec, ByteRange compressed) {
    if (codec == Codec::zstd) return std::make_unique<ZstdCursor>(std::move(compressed));
    if (codec == Codec::blosc) return std::make_unique<BloscCursor>(std::move(compressed));
    return std::make_unique<DeflateCursor>(std::move(compressed), codec == Codec::gzip);
}

std::size_t DecodingCursor::read(std::span<std::byte> into) {
    std::span<std::byte> room = into;
    while (!room.empty()) {
        if (input_.empty()) refill();
        const std::size_t before = input_.size() + room.size();
        const bool is_at_an_end = decode(input_, room);
        if (input_.size() + room.size() < before) {
            is_complete_ = is_at_an_end;
            continue;
        }
        if (!is_complete_) throw undecodable("it ends early");
        break;
    }
    position_ += std::ssize(into) - std::ssize(room);
    return into.size() - room.size();
}

Error DecodingCursor::undecodable(std::string_view why) const {
    return {ErrorKind::damaged, "{}: the compressed data before byte {} is damaged: {}", rest_.source->label(),
            rest_.offset, why};
}

void DecodingCursor::refill() {
    buffer_.resize(static_cast<std::size_t>(std::min(rest_.length, input_block_bytes)));
    rest_.source->read(rest_.offset, buffer_);
    rest_.offset += std::ssize(buffer_);
    rest_.length -= std::ssize(buffer_);
    input_ = buffer_;
}

}  // namespace shardwright
