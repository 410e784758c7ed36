#include "core/storage/store.h"

#include "core/storage/crc32.h"
#include "core/storage/local/disk_store.h"
#include "tests/support/dice.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

std::uint32_t crc_bit_by_bit(std::string_view bytes) {
    std::uint32_t crc = ~0U;
    for (const char byte : bytes) {
        crc ^= static_cast<unsigned char>(byte);
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 == 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

}  // namespace

class StoreTest : public QObject {
    Q_OBJECT

private slots:
    void a_name_cannot_lead_out_of_the_folder() {
        const TemporaryFolder folder;
        write_file(folder / "other", "not part of it");
        write_file(folder / "ckpt/sub/data", "");
        const auto store = folder_store(folder / "ckpt");
        for (const std::string& name : Names{"../other", "sub/../../other", folder / "other"}) {
            VERIFY_REFUSED(store->find(name), name, "outside");
        }
    }

    void files_may_be_links_as_in_the_hugging_face_cache() {
        const TemporaryFolder folder;
        write_file(folder / "blobs/1f", "weights");
        fs::create_directory(folder / "snapshot");
        fs::create_symlink("../blobs/1f", folder / "snapshot/model.bin");
        QCOMPARE(folder_store(folder / "snapshot")->open("model.bin")->read_all(100), "weights");
    }

    void a_link_that_loops_is_no_failure_of_the_storage() {
        const TemporaryFolder folder;
        fs::create_symlink("loop", folder / "loop");
        try {
            std::ignore = folder_store(folder.path())->find("loop");
            QFAIL("it was found");
        } catch (const Error& error) {
            QCOMPARE(error.kind(), ErrorKind::unsupported);
        }
    }

    void reading_past_the_end_names_the_file() {
        const TemporaryFolder folder;
        write_file(folder / "shard", "0123456789");
        const SharedSource file = open_file(folder / "shard");
        QCOMPARE(file->read(6, 4), "6789");
        VERIFY_REFUSED(file->read(6, 5), "shard", "10");
    }

    void a_file_that_shrinks_after_opening_is_an_error() {
        const TemporaryFolder folder;
        write_file(folder / "shard", "0123456789");
        const SharedSource file = open_file(folder / "shard");
        QCOMPARE(file->read(0, 2), "01");
        fs::resize_file(folder / "shard", 4);
        VERIFY_REFUSED(file->read(6, 4), "shard");
    }

    void a_backup_or_a_new_neighbour_is_no_change() {
        const TemporaryFolder folder;
        write_file(folder / "ckpt/shard", "0123456789");
        write_file(folder / "ckpt/train.log", "step 1");
        const auto store = folder_store(folder / "ckpt");
        const std::vector files{store->open("shard"), store->open("train.log")};
        QCOMPARE(files[0]->read(0, 2), "01");
        fs::create_hard_link(folder / "ckpt/shard", folder / "ckpt/backup");
        fs::permissions(folder / "ckpt/shard", fs::perms::owner_read);
        write_file(folder / "ckpt/train.log", "step 1, step 2");
        QCOMPARE(files[0]->read(2, 2), "23");
        QCOMPARE(error_of([&] { require_unchanged(*store); }), "(no error)");
        QCOMPARE(error_of([&] { require_unchanged(files, WhichFiles::read); }), "(no error)");
        VERIFY_REFUSED(require_unchanged(files, WhichFiles::all), "train.log has changed");
    }

    void the_shares_of_any_parts_make_the_crc_of_the_whole() {
        QCOMPARE(crc_bit_by_bit("123456789"), 0xcbf43926);  // The check value of CRC-32.
        Dice dice(1);
        for (int round = 0; round < 100; ++round) {
            const std::string whole = dice.bytes(dice.between(0, 3000));
            std::uint32_t combined = 0;
            for (std::string_view rest = whole; !rest.empty();) {
                const std::string_view part = rest.substr(0, dice.between(1, 700));
                rest.remove_prefix(part.size());
                combined ^= crc_share(crc_of(part), std::ssize(rest));
            }
            QCOMPARE(combined, crc_bit_by_bit(whole));
        }
    }
};

SHARDWRIGHT_SUITE(StoreTest)

}  // namespace shardwright::test

#include "store_test.moc"
