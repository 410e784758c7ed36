#include "converters/containers/zip/layout.h"
#include "converters/containers/zip/reader.h"
#include "core/base/units.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// Zeros but for a few stretches, so that an archive of gigabytes needs no disk. `./run interop --full` has torch
/// load a real one.
class SparseSource final : public ByteSource {
public:
    explicit SparseSource(std::int64_t size) : ByteSource("big.zip", "big.zip"), size_(size) {}

    void put(std::int64_t offset, const std::string& bytes) {
        for (const char byte : bytes) bytes_[offset++] = static_cast<std::byte>(byte);
    }

    [[nodiscard]] std::int64_t size() const override { return size_; }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        for (std::byte& byte : into) {
            const auto known = bytes_.find(offset++);
            byte = known == bytes_.end() ? std::byte{0} : known->second;
        }
    }

    std::int64_t size_;
    std::map<std::int64_t, std::byte> bytes_;
};

}  // namespace

class ZipTest : public QObject {
    Q_OBJECT

private slots:
    void records_around_the_32_bit_limit_are_found_again_data() {
        QTest::addColumn<std::int64_t>("size");
        for (const std::int64_t size : {std::int64_t{1}, 4 * gibibyte - 200, 4 * gibibyte - 1, 5 * gibibyte}) {
            QTest::newRow(std::to_string(size).c_str()) << size;
        }
    }
    void records_around_the_32_bit_limit_are_found_again() {
        QFETCH(std::int64_t, size);
        zip::Layout layout;
        layout.add("large", size);
        layout.add("after", 9);
        const std::array<std::uint32_t, 2> crcs{7, 0xcbf43926};
        const auto archive = std::make_shared<SparseSource>(layout.size());
        for (const std::size_t record : {0, 1}) {
            archive->put(layout.header_offset(record), layout.header(record, crcs[record]));
            QCOMPARE(layout.content_offset(record) % 64, 0);
        }
        archive->put(layout.content_offset(0) + size - 1, "$");
        archive->put(layout.content_offset(1), "123456789");
        archive->put(layout.directory_offset(), layout.directory(crcs));

        const zip::Reader reader(ByteRange::all_of(archive));
        const ByteRange large = reader.locate(reader.records().at("large"));
        QCOMPARE(large.length, size);
        QCOMPARE(archive->read(large.offset + size - 1, 1), "$");
        QCOMPARE(reader.read(reader.records().at("after"), 100), "123456789");
    }
};

SHARDWRIGHT_SUITE(ZipTest)

}  // namespace shardwright::test

#include "zip_test.moc"
