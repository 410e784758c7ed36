#include "converters/containers/compressed.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <vector>

#include "converters/containers/decoding_cursor.h"
#include "converters/containers/spill.h"
#include "core/base/checked.h"
#include "core/base/units.h"

namespace shardwright {
namespace {

constexpr std::int64_t block_bytes = 128 * kibibyte;

/// A stream, as the pool of cursors knows it.
struct CursorOwner {
    /// How many of its cursors were dropped to make room.
    std::atomic<int> evictions = 0;
};

/// The cursors that no thread is using. There is a limit for the whole process, since each holds megabytes.
class IdleCursors {
public:
    static IdleCursors& instance() {
        static auto* const cursors = new IdleCursors;  // Never destroyed: sources in static objects may outlive it.
        return *cursors;
    }

    /// The cursor of `owner` nearest before `offset`, or null.
    std::unique_ptr<DecodingCursor> take(const CursorOwner& owner, std::int64_t offset) {
        const std::scoped_lock lock(mutex_);
        auto best = idle_.end();
        for (auto it = idle_.begin(); it != idle_.end(); ++it) {
            if (it->owner != &owner || it->cursor->position() > offset) continue;
            if (best == idle_.end() || it->cursor->position() > best->cursor->position()) best = it;
        }
        return best == idle_.end() ? nullptr : remove(best);
    }

    void keep(CursorOwner& owner, std::unique_ptr<DecodingCursor> cursor) {
        const std::scoped_lock lock(mutex_);
        bytes_ += cursor->memory_bytes();
        idle_.push_back({&owner, std::move(cursor)});
        while (bytes_ > capacity_bytes && idle_.size() > 1) {
            ++idle_.front().owner->evictions;
            remove(idle_.begin());
        }
    }

    void forget(const CursorOwner& owner) {
        std::vector<std::unique_ptr<DecodingCursor>> forgotten;  // Destroyed after the lock is released.
        const std::scoped_lock lock(mutex_);
        for (auto it = idle_.begin(); it != idle_.end();) {
            if (const auto entry = it++; entry->owner == &owner) forgotten.push_back(remove(entry));
        }
    }

private:
    struct Idle {
        CursorOwner* owner;
        std::unique_ptr<DecodingCursor> cursor;
    };

    /// Enough for 32 streams at zstd's default level.
    static constexpr std::int64_t capacity_bytes = 88 * mebibyte;

    std::unique_ptr<DecodingCursor> remove(std::list<Idle>::iterator entry) {
        std::unique_ptr<DecodingCursor> cursor = std::move(entry->cursor);
        idle_.erase(entry);
        bytes_ -= cursor->memory_bytes();
        return cursor;
    }

    std::mutex mutex_;
    std::list<Idle> idle_;  // The longest unused comes first.
    std::int64_t bytes_ = 0;
};

struct Stream {
    Codec codec;
    ByteRange compressed;
    std::int64_t decoded_size;
    std::int64_t wanted;    ///< How much of it the source shows.
    std::string tail = {};  ///< The end of those bytes, if it is known.
};

class DecodedSource final : public ByteSource {
public:
    explicit DecodedSource(Stream stream)
        : ByteSource(stream.compressed.source->name(),
                     fmt::format("{} (decompressed from byte {})", stream.compressed.source->label(),
                                 stream.compressed.offset)),
          stream_(std::move(stream)) {}
    ~DecodedSource() override { IdleCursors::instance().forget(owner_); }

    [[nodiscard]] std::int64_t size() const override { return stream_.wanted; }
    [[nodiscard]] bool is_sequential() const override { return true; }

private:
    /// Any pause can cost a stream its cursor once. Losing it again shows that too many streams take turns.
    static constexpr int evictions_before_spill = 2;

    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        const std::string& tail = stream_.tail;
        const std::int64_t tail_begin = size() - std::ssize(tail);
        if (offset >= tail_begin) {
            std::copy_n(std::as_bytes(std::span(tail)).begin() + (offset - tail_begin), into.size(), into.begin());
            return;
        }
        const bool is_last = offset + std::ssize(into) >= tail_begin;
        std::unique_ptr<DecodingCursor> cursor = IdleCursors::instance().take(owner_, offset);
        if (!cursor && owner_.evictions >= evictions_before_spill) {
            spill()->read(offset, into);
        } else {
            if (!cursor) cursor = DecodingCursor::start(stream_.codec, stream_.compressed);
            skip_to(*cursor, offset);
            read_fully(*cursor, into);
            if (cursor->position() == size()) check_end(*cursor);
            if (!is_last) IdleCursors::instance().keep(owner_, std::move(cursor));
        }
        if (is_last) drop_spill();
    }

    /// All that the source shows. It is decoded on the first call.
    [[nodiscard]] std::shared_ptr<const Spill> spill() const {
        const std::scoped_lock lock(mutex_);
        if (spill_) return spill_;
        auto spill = std::make_shared<Spill>(size());
        const auto cursor = DecodingCursor::start(stream_.codec, stream_.compressed);
        std::vector<std::byte> block;
        for (std::int64_t offset = 0; offset < size(); offset = cursor->position()) {
            block.resize(static_cast<std::size_t>(std::min(size() - offset, block_bytes)));
            read_fully(*cursor, block);
            spill->write(offset, block);
        }
        check_end(*cursor);
        return spill_ = std::move(spill);
    }

    void drop_spill() const {
        const std::scoped_lock lock(mutex_);
        spill_.reset();
        owner_.evictions = 0;
    }

    void skip_to(DecodingCursor& cursor, std::int64_t offset) const {
        std::vector<std::byte> skipped;
        while (cursor.position() < offset) {
            skipped.resize(static_cast<std::size_t>(std::min(offset - cursor.position(), block_bytes)));
            read_fully(cursor, skipped);
        }
    }

    void read_fully(DecodingCursor& cursor, std::span<std::byte> into) const {
        if (cursor.read(into) == into.size()) return;
        throw Error(ErrorKind::damaged, "{} ends after {} of {} bytes", label(), cursor.position(),
                    stream_.decoded_size);
    }

    void check_end(DecodingCursor& cursor) const {
        skip_to(cursor, stream_.decoded_size);
        std::byte further{};
        if (cursor.read({&further, 1}) == 0) return;
        throw Error(ErrorKind::damaged, "{} holds more than the {} bytes expected", label(), stream_.decoded_size);
    }

    Stream stream_;
    mutable CursorOwner owner_;
    mutable std::mutex mutex_;
    mutable std::shared_ptr<const Spill> spill_;
};

}  // namespace

SharedSource unsized_zstd_source(const ByteRange& compressed, std::int64_t promised) {
    const std::int64_t allowance = checked_add(gibibyte, checked_multiply(compressed.length, 100));
    // The end is kept, since an archive's directory is there and would otherwise cost a second pass.
    constexpr std::size_t tail_bytes = kibibyte;
    const auto cursor = DecodingCursor::start(Codec::zstd, compressed);
    std::string block(block_bytes, '\0');
    std::string tail;
    while (const std::size_t count = cursor->read(std::as_writable_bytes(std::span(block)))) {
        if (cursor->position() - promised > allowance) {
            throw Error(ErrorKind::unsupported, "{}: the {} from byte {} decompress to more than the limit of {}",
                        compressed.source->label(), format_bytes(compressed.length), compressed.offset,
                        format_bytes(promised + allowance));
        }
        tail.append(block, count - std::min(count, tail_bytes), std::min(count, tail_bytes));
        tail.erase(0, tail.size() - std::min(tail.size(), tail_bytes));
    }
    const std::int64_t size = cursor->position();
    return std::make_shared<DecodedSource>(Stream{Codec::zstd, compressed, size, size, std::move(tail)});
}

SharedSource decoded_source(Codec codec, const ByteRange& compressed, std::int64_t size, std::int64_t wanted) {
    return std::make_shared<DecodedSource>(Stream{codec, compressed, size, wanted});
}

SharedSource deflate_source(const ByteRange& compressed, std::int64_t size) {
    return std::make_shared<DecodedSource>(Stream{Codec::deflate, compressed, size, size});
}

}  // namespace shardwright
