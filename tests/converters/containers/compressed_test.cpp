#include "converters/containers/compressed.h"

#include <blosc.h>
#include <zlib.h>

#include <QScopeGuard>
#include <atomic>
#include <cstring>

#include "core/base/parallel.h"
#include "tests/support/dice.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"
#include "tests/support/zstd_frames.h"

namespace shardwright::test {
namespace {

class CountingSource final : public ByteSource {
public:
    explicit CountingSource(std::string bytes) : ByteSource("stream", "stream"), bytes_(std::move(bytes)) {}

    [[nodiscard]] std::int64_t size() const override { return std::ssize(bytes_); }
    [[nodiscard]] std::int64_t passes() const { return (bytes_read_ + size() - 1) / size(); }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        bytes_read_ += std::ssize(into);
        std::memcpy(into.data(), bytes_.data() + offset, into.size());
    }

    std::string bytes_;
    mutable std::atomic<std::int64_t> bytes_read_ = 0;
};

/// Streams that are read in turn, a row of each at a time, as the chunks of a tensor that is split by columns.
struct SideBySide {
    static constexpr std::int64_t rows = 40;
    static constexpr std::int64_t row_bytes = 15'001;

    std::vector<std::string> contents;
    std::vector<std::shared_ptr<const CountingSource>> stored;
    std::vector<SharedSource> decoded;

    SideBySide(int count, std::uint64_t seed) {
        const std::string noise = Dice(seed).bytes(rows * row_bytes + count);
        for (int i = 0; i < count; ++i) {
            contents.push_back(noise.substr(i, rows * row_bytes));
            stored.push_back(std::make_shared<CountingSource>(zstd_frame(contents.back())));
            decoded.push_back(
                decoded_source(Codec::zstd, ByteRange::all_of(stored.back()), rows * row_bytes, rows * row_bytes));
        }
    }

    [[nodiscard]] int wrong_rows() const {
        int wrong = 0;
        for (std::int64_t offset = 0; offset < rows * row_bytes; offset += row_bytes) {
            for (std::size_t i = 0; i < decoded.size(); ++i) {
                wrong += decoded[i]->read(offset, row_bytes) != contents[i].substr(offset, row_bytes) ? 1 : 0;
            }
        }
        return wrong;
    }

    [[nodiscard]] std::int64_t most_passes() const {
        std::int64_t most = 0;
        for (const auto& source : stored) most = std::max(most, source->passes());
        return most;
    }
};

SharedSource decoded(std::string frame, std::int64_t size, std::int64_t wanted, Codec codec = Codec::zstd) {
    return decoded_source(codec, ByteRange::all_of(memory_source(std::move(frame), "chunk", "chunk")), size, wanted);
}

}  // namespace

class CompressedTest : public QObject {
    Q_OBJECT

private slots:
    void any_frame_that_blosc_writes_is_decoded() {
        Dice dice(7);
        for (int round = 0; round < 200; ++round) {
            std::string plain;
            for (const std::int64_t size = dice.between(1, dice.one_in(4) ? 300 : 300'000); std::ssize(plain) < size;) {
                plain += dice.one_in(2) ? dice.bytes(dice.between(1, size)) : std::string(dice.between(1, size), 'a');
            }
            std::string frame(plain.size() + BLOSC_MAX_OVERHEAD, '\0');
            const auto level = static_cast<int>(dice.between(0, 9));
            const auto shuffle = static_cast<int>(dice.between(0, 2));
            const int length = blosc_compress_ctx(level, shuffle, dice.pick<std::size_t>({1, 2, 4, 8, 16}),
                                                  plain.size(), plain.data(), frame.data(), frame.size(),
                                                  dice.pick<const char*>({"blosclz", "lz4", "zlib", "zstd"}),
                                                  dice.pick<std::size_t>({0, 1000, 4096}), dice.one_in(2) ? 1 : 3);
            QVERIFY(length > 0);
            frame.resize(static_cast<std::size_t>(length));
            const std::int64_t size = std::ssize(plain);
            QVERIFY(decoded(frame, size, size, Codec::blosc)->read(0, size) == plain);
            VERIFY_REFUSED(decoded(frame, size + 1, size + 1, Codec::blosc)->read(0, size + 1), "ends after");
            frame.pop_back();
            VERIFY_REFUSED(decoded(frame, size, size, Codec::blosc)->read(0, size), "chunk", "damaged");
        }
    }

    void a_zlib_stream_is_held_to_its_checksum() {
        const std::string plain(5000, 'a');
        std::string stream(200, '\0');
        uLongf length = stream.size();
        QCOMPARE(compress(reinterpret_cast<Bytef*>(stream.data()), &length,
                          reinterpret_cast<const Bytef*>(plain.data()), plain.size()),
                 Z_OK);
        stream.resize(length);
        QCOMPARE(decoded(stream, 5000, 5000, Codec::gzip)->read(0, 5000), plain);
        stream.back() = static_cast<char>(stream.back() ^ 1);
        VERIFY_REFUSED(decoded(stream, 5000, 5000, Codec::gzip)->read(0, 5000), "damaged");
    }

    void streams_that_fit_in_memory_are_decoded_once() {
        const SideBySide streams(32, 1);
        QCOMPARE(streams.most_passes(), 0);
        QCOMPARE(streams.wrong_rows(), 0);
        QCOMPARE(streams.most_passes(), 1);
    }

    void more_streams_than_fit_are_not_decoded_anew_for_each_row() {
        std::vector<SideBySide> tensors{{70, 2}, {70, 3}};
        std::atomic<int> wrong = 0;
        parallel_for(tensors.size(), 2, [&](std::size_t i) { wrong += tensors[i].wrong_rows(); });
        QCOMPARE(wrong.load(), 0);
        for (const SideBySide& streams : tensors) QVERIFY(streams.most_passes() <= 2);
        QCOMPARE(tensors.front().wrong_rows(), 0);
    }

    void a_scratch_folder_that_cannot_be_used_is_named() {
        const TemporaryFolder folder;
        const auto restore = qScopeGuard([before = qgetenv("TMPDIR")] { qputenv("TMPDIR", before); });
        qputenv("TMPDIR", (folder / "absent").c_str());
        VERIFY_REFUSED(SideBySide(70, 4).wrong_rows(), "absent", "TMPDIR");
    }

    void a_stream_of_another_length_is_damage() {
        const std::string frame = zstd_frame("0123456789");
        QCOMPARE(decoded(frame, 10, 4)->read(1, 3), "123");
        VERIFY_REFUSED(decoded(frame, 11, 11)->read(0, 11), "chunk", "ends after 10 of 11");
        VERIFY_REFUSED(decoded(frame, 11, 4)->read(0, 4), "ends after 10 of 11");
        VERIFY_REFUSED(decoded(frame, 9, 9)->read(0, 9), "more than the 9 bytes");
        VERIFY_REFUSED(decoded(frame.substr(0, frame.size() - 1), 10, 4)->read(0, 4), "ends early");
    }
};

SHARDWRIGHT_SUITE(CompressedTest)

}  // namespace shardwright::test

#include "compressed_test.moc"
