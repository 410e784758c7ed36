#include "converters/containers/crc32c.h"
#include "converters/containers/ocdbt/database.h"
#include "converters/containers/ocdbt/encoding.h"
#include "core/base/little_endian.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// Numbers below 128, whose varints are single bytes.
template <typename... Numbers>
std::string small(Numbers... numbers) {
    return {static_cast<char>(numbers)...};
}

std::string envelope(std::string_view magic, const std::string& body) {
    std::string bytes(magic);
    append(bytes, std::uint64_t{body.size() + 18});
    bytes += small(0, 0) + body;
    append(bytes, crc32c_of(bytes));
    return bytes;
}

/// A database of one leaf, "base/leaf", with the inline value "k/a" and the value "k/b" in the file `data`.
struct Sample {
    TemporaryFolder folder;

    static std::string leaf_body(const std::string& data = "data") {
        return small(0, 1, data.size(), 0) + data + small(2, 2, 3, 1) + "k/ab" + small(2, 3, 0, 1, 0, 1) + "in";
    }

    explicit Sample(const std::string& body = leaf_body(), int keys = 2) {
        const std::string leaf = envelope(ocdbt::node_magic, body);
        const std::string manifest = std::string(16, 'u') + small(0, 9, 99, 4, 0) + small(1, 9, 5) + "base/leaf" +
                                     small(1, 1, 0, 0, 0, leaf.size(), keys, 0, 0) + std::string(8, 't') + small(0);
        write_file(folder / "item/manifest.ocdbt", envelope(ocdbt::manifest_magic, manifest));
        write_file(folder / "item/base/leaf", leaf);
        write_file(folder / "item/base/data", "-out-");
    }

    [[nodiscard]] ocdbt::Database open() const { return {*folder_store(folder.path()), "item/"}; }
};

}  // namespace

class OcdbtTest : public QObject {
    Q_OBJECT

private slots:
    void values_are_inline_or_in_files_relative_to_their_nodes_base() {
        const Sample sample;
        const ocdbt::Database database = sample.open();
        QCOMPARE(database.open("item/k/a")->read_all(9), "in");
        QCOMPARE(database.open("item/k/b")->read_all(9), "out");
        QVERIFY(!database.find("item/k/c") && !database.find("k/a"));
        QCOMPARE(database.list().folders, Names{"k"});
        QCOMPARE(database.files().back()->name(), "item/base/data");
    }

    void a_lost_or_short_data_file_costs_only_its_values() {
        const Sample sample;
        write_file(sample.folder / "item/base/data", "-ou");
        VERIFY_REFUSED(sample.open().open("item/k/b")->read(0, 1), "base/data", "truncated");
        fs::remove(sample.folder / "item/base/data");
        VERIFY_REFUSED(sample.open().open("item/k/b")->read(0, 1), "base/data is missing");
        QCOMPARE(sample.open().open("item/k/a")->read_all(9), "in");
    }

    void any_flipped_bit_or_cut_in_the_index_is_refused() {
        for (const char* name : {"item/manifest.ocdbt", "item/base/leaf"}) {
            const Sample sample;
            const std::string original = read_file(sample.folder / name);
            for (std::size_t at = 0; at < original.size(); ++at) {
                std::string flipped = original;
                flipped[at] = static_cast<char>(flipped[at] ^ (1 << (at % 8)));
                for (const std::string& content : {flipped, original.substr(0, at)}) {
                    write_file(sample.folder / name, content);
                    VERIFY_REFUSED(sample.open(), name);
                }
            }
        }
    }

    void a_wrong_node_with_a_right_checksum_is_refused() {
        const std::string body = Sample::leaf_body();
        for (std::size_t size = 0; size < body.size(); ++size) {
            VERIFY_REFUSED(Sample(body.substr(0, size)).open(), "base/leaf", "truncated");
        }
        VERIFY_REFUSED(Sample(body + "!").open(), "after its last field");
        VERIFY_REFUSED(Sample(body, 3).open(), "2 keys, but 3");
        VERIFY_REFUSED(Sample(small(1) + body.substr(1)).open(), "height 1");
        VERIFY_REFUSED(Sample(small(0) + std::string(8, '\xff') + small(1)).open(), "truncated");
        VERIFY_REFUSED(Sample(Sample::leaf_body("../data")).open(), "outside the folder");
    }
};

SHARDWRIGHT_SUITE(OcdbtTest)

}  // namespace shardwright::test

#include "ocdbt_test.moc"
