#include "converters/containers/decoding_cursor.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>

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
    explicit DeflateCursor(ByteRange compressed) : DecodingCursor(std::move(compressed)) {
        if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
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

}  // namespace

std::unique_ptr<DecodingCursor> DecodingCursor::start(Codec codec, ByteRange compressed) {
    if (codec == Codec::zstd) return std::make_unique<ZstdCursor>(std::move(compressed));
    return std::make_unique<DeflateCursor>(std::move(compressed));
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
