#include "core/analysis/hash.h"
#include "core/base/little_endian.h"
#include "core/checkpoint/listing.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// Reads all that a checkpoint holds, and returns the hashes of its tensors. Throws if any of it is damaged.
Names read_everything(const fs::path& path) {
    const Checkpoint checkpoint = list(open_checkpoint(path)).checkpoint;
    checkpoint.require_sound();
    Progress progress;
    return sha256_of_tensors(Engine({.threads = 1}, progress), checkpoint);
}

/// The first bytes of a tensor's last shard, by which a test finds the shard in its file.
std::string start_of_last_shard(const Tensor& tensor) {
    TileReader reader;
    const auto bytes = reader.read(tensor, tensor.source->shards().back().box).first(16);
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

fs::path safetensors_file(const TemporaryFolder& folder, const std::string& header, std::size_t data_bytes) {
    std::string content;
    append(content, std::uint64_t{header.size()});
    write_file(folder / "model.safetensors", content + header + std::string(data_bytes, '\1'));
    return folder / "model.safetensors";
}

/// Each row is a case's checkpoint, and the file in it to damage, or "" if it is one file.
void add_damage_rows(std::initializer_list<std::pair<const char*, const char*>> rows) {
    QTest::addColumn<std::string>("path");
    QTest::addColumn<std::string>("member");
    for (const auto& [checkpoint, file] : rows) {
        QTest::addRow("%s %s", checkpoint, file) << std::string(checkpoint) << std::string(file);
    }
}

/// A copy of the current row's checkpoint.
struct Specimen {
    TemporaryFolder folder;
    fs::path checkpoint;
    fs::path file;
    std::string original;

    Specimen() {
        QFETCH(std::string, path);
        QFETCH(std::string, member);
        checkpoint = folder.copy(corpus_folder() / path, "copy");
        file = member.empty() ? checkpoint : checkpoint / member;
        original = read_file(file);
    }
};

}  // namespace

class DamageTest : public QObject {
    Q_OBJECT

private slots:
    void a_flipped_bit_is_never_written_as_sound_data_data() {
        QTest::addColumn<std::string>("path");
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("format");
        for (const std::string format : {"dcp", "torch", "safetensors"}) {
            QTest::addRow("dcp to %s", format.c_str())
                << std::string("dcp-fsdp2-tp/ckpt") << std::string("model.down.weight") << format;
            QTest::addRow("torch to %s", format.c_str())
                << std::string("torch-state-dict/model.pt") << std::string("4.weight") << format;
        }
    }
    void a_flipped_bit_is_never_written_as_sound_data() {
        QFETCH(std::string, path);
        QFETCH(std::string, name);
        QFETCH(std::string, format);
        const TemporaryFolder folder;
        const fs::path source = folder.copy(corpus_folder() / path, "source");
        const Tensor tensor = *open_checkpoint(source).find_tensor(name);
        const std::string file = tensor.source->shards().back().file->label();
        flip_bit_within(file, start_of_last_shard(tensor));
        write_file(folder / "out", "the old target");

        VERIFY_REFUSED(write(open_checkpoint(source), format, folder / "out", {.force = true}), file, name, "CRC-32");
        QCOMPARE(read_file(folder / "out"), "the old target");
        QCOMPARE(names_in(folder.path()), (Names{"out", "source"}));
    }

    void a_flipped_bit_in_a_checksummed_file_is_an_error_or_changes_no_tensor_data() {
        add_damage_rows({{"torch-state-dict/model.pt", ""},
                         {"torch-views/model.pt", ""},
                         {"dcp-views/ckpt", "__0_0.distcp"},
                         {"dcp-zstd/ckpt", "__0_0.distcp"}});
    }
    void a_flipped_bit_in_a_checksummed_file_is_an_error_or_changes_no_tensor() {
        const Specimen specimen;
        const Names sound = read_everything(specimen.checkpoint);
        Dice dice(1);
        int refusals = 0;
        for (int round = 0; round < 300; ++round) {
            std::string content = specimen.original;
            const std::int64_t at = dice.between(0, std::ssize(content) - 1);
            content[at] = static_cast<char>(content[at] ^ (1 << dice.between(0, 7)));
            write_file(specimen.file, content);
            try {
                QVERIFY2(read_everything(specimen.checkpoint) == sound, fmt::format("byte {}", at).c_str());
            } catch (const Error& error) {
                VERIFY_MENTIONS(error.what(), specimen.checkpoint.string());
                ++refusals;
            }
        }
        QVERIFY(refusals > 30);
    }

    void a_file_cut_anywhere_is_refused_by_name_data() {
        add_damage_rows({{"torch-state-dict/model.pt", ""},
                         {"torch-legacy/model.pt", ""},
                         {"safetensors-dtypes/all.safetensors", ""},
                         {"safetensors-llama-sharded/ckpt", "model-00002-of-00004.safetensors"},
                         {"dcp-fsdp2/ckpt", "__1_0.distcp"},
                         {"dcp-fsdp2/ckpt", ".metadata"}});
    }
    void a_file_cut_anywhere_is_refused_by_name() {
        const Specimen specimen;
        Dice dice(2);
        const std::int64_t size = std::ssize(specimen.original);
        Dims lengths{0, 1, 8, size - 1};
        while (lengths.size() < 60) lengths.push_back(dice.between(0, size - 1));
        for (const std::int64_t length : lengths) {
            write_file(specimen.file, specimen.original.substr(0, length));
            VERIFY_REFUSED(read_everything(specimen.checkpoint), specimen.file.string());
        }
    }

    void the_sound_part_of_a_damaged_checkpoint_can_be_rescued() {
        const TemporaryFolder folder;
        const Checkpoint sound = open_checkpoint(corpus_folder() / "safetensors-llama-sharded/ckpt");
        const Tensor& kept = *sound.find_tensor("model.embed_tokens.weight");
        const fs::path source = folder.copy(sound.label, "source");
        fs::remove(source / sound.find_tensor("model.layers.2.mlp.up_proj.weight")->source->shards()[0].file->name());

        VERIFY_REFUSED(write(open_checkpoint(source), "torch", folder / "out"), "missing");
        write(select(open_checkpoint(source), {{kept.name}, {}}), "torch", folder / "out");
        QVERIFY(bytes_of(open_checkpoint(folder / "out").tensors.at(0)) == bytes_of(kept));
    }

    void a_wrong_safetensors_header_is_refused_data() {
        QTest::addColumn<QString>("entry");
        QTest::addColumn<QString>("cause");
        const QString entry = R"({"dtype": "F32", "shape": [%1], "data_offsets": [%2]})";
        QTest::newRow("too few bytes") << entry.arg("3", "4, 12") << "8 bytes";
        QTest::newRow("overlap") << entry.arg("2", "2, 10") << "starts at";
        QTest::newRow("gap") << entry.arg("1", "8, 12") << "starts at";
        QTest::newRow("past the end") << entry.arg("4", "4, 20") << "bytes";
        QTest::newRow("backwards") << entry.arg("2", "12, 4") << "data_offsets";
        QTest::newRow("negative extent") << entry.arg("-2", "4, 12") << "shape";
        QTest::newRow("overflow") << entry.arg("4294967296, 4294967296", "4, 4") << "overflow";
        QTest::newRow("unknown dtype") << entry.arg("2", "4, 12").replace("F32", "F31") << "F31";
    }
    void a_wrong_safetensors_header_is_refused() {
        QFETCH(QString, entry);
        QFETCH(QString, cause);
        const TemporaryFolder folder;
        const std::string header =
            R"({"good": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}, "bad": )" + entry.toStdString() + "}";
        VERIFY_REFUSED(read_everything(safetensors_file(folder, header, 12)), "model.safetensors", "'bad'",
                       cause.toStdString());
    }

    void an_index_that_disagrees_with_its_files_is_damage() {
        const TemporaryFolder folder;
        safetensors_file(folder, R"({"a": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}})", 4);
        write_file(folder / "model.safetensors.index.json",
                   R"({"weight_map": {"a": "model.safetensors", "b": "model.safetensors"}})");
        VERIFY_REFUSED(read_everything(folder.path()), "model.safetensors", "'b'");
    }
};

SHARDWRIGHT_SUITE(DamageTest)

}  // namespace shardwright::test

#include "damage_test.moc"
